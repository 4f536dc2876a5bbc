//! Lists a workspace's conversations.

use std::io::Cursor;
use std::path::Path;

use stowbox_files::{Root, WorkspacePath};
use stowbox_model::error::Result;
use stowbox_model::names::WorkspaceName;

use super::agents::Agents;
use super::workspaces::{WorkspaceRef, Workspaces};
use crate::run::conversations::{Conversation, FOLDER, LONGEST_LINE, USUAL_LINE, list};

impl Agents<'_> {
    /// Lists a workspace's conversations, oldest first.
    pub fn conversations(&self, workspace: &WorkspaceName) -> Result<Vec<Conversation>> {
        let workspaces = self.engine.workspaces();
        let now = WorkspaceRef { workspace: workspace.clone(), checkpoint: None };
        let folder = Root::Data.mount_point().join(FOLDER);
        let folder_path = WorkspacePath::parse(&folder)?;
        let entries = workspaces.list_files(&now, &folder_path)?;
        // A conversation that the caller may not read can still be listed and resumed.
        let can_mask = workspaces.can_mask(&now, &folder_path);
        let open = if can_mask { Workspaces::open_file } else { Workspaces::open_exact };
        let read = |name: &Path| {
            let mut bytes = Vec::new();
            let path = WorkspacePath::parse(folder.join(name)).ok()?;
            // A first line is mostly short, and the rest of the file may be of any size.
            for most in [USUAL_LINE, LONGEST_LINE] {
                let file = open(&workspaces, &now, &path).ok()?;
                let range = bytes.len() as u64..file.size.min(most);
                if !bytes.contains(&b'\n') && !range.is_empty() {
                    file.write_range(range, &mut bytes).ok()?;
                }
            }
            Some(Cursor::new(bytes))
        };
        let mut all = list(entries, read);
        if !can_mask {
            all.iter_mut().for_each(|conversation| conversation.first_words = "[masked]".into());
        }
        Ok(all)
    }
}
