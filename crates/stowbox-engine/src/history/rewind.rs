//! Takes files, and an agent's conversation, back to a checkpoint.
//!
//! When a tool call's checkpoint is taken, the agent has not yet written that call's result. So the
//! conversation is attached later, and replaces the checkpoint's own copy whenever that is restored.

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use stowbox_files::Root;
use stowbox_snapshot::{Checkpoint, Folder, Note};

use super::History;
use crate::error::{Attempt, Result};
use crate::finisher::Notes;

/// The name of the attachment that holds an exported conversation.
pub(crate) const CONVERSATION: &str = "conversation";

impl History {
    /// Rewinds `folders`, or with none the history alone. If that fails halfway, they are put back.
    pub(crate) fn rewind(&self, id: &str, folders: &[Folder], note: Note) -> Result<Checkpoint> {
        let (store, name) = (&self.store, self.name());
        let target = store.find(name, Some(id))?;
        let conversation = store.attachment(name, &target.id, CONVERSATION)?;
        let noting = |message| Note { message, ..note.clone() };
        let was_whole = !store.needs_restore(name)?;

        let message = format!("rewind to {}", target.id);
        let rewound = store.rewind(name, &target.id, folders, noting(message));
        if rewound.is_err() && was_whole && store.needs_restore(name)? {
            if let [.., before, _failed] = &store.history(name)?[..] {
                let message = format!("undo the failed rewind to {}", target.id);
                // If this fails too, the workspace stays marked, and the first error says why.
                let _ = store.rewind(name, &before.id, folders, noting(message));
            }
        }
        let rewound = rewound?;
        if let Some(conversation) = conversation {
            store.attach(name, &rewound.id, CONVERSATION, &conversation)?;
        }
        Ok(rewound)
    }

    /// Imports the conversation of the checkpoint `id` into HOME, and says whether it did. No agent
    /// may be running there.
    pub(crate) fn put_conversation_back(&self, id: &str, tell: Notes) -> Result<bool> {
        let export = self.store.attachment(self.name(), id, CONVERSATION)?;
        let is_own_home = self.workspace.host_folder(Root::Home).is_none();
        let Some(export) = export.filter(|_| is_own_home) else { return Ok(false) };
        let home = Dir::open_ambient_dir(self.workspace.folder(Root::Home), ambient_authority())
            .cannot("open the workspace's home")?;
        // What an agent left in HOME can be in the way. The files are still worth having.
        let imported = stowbox_agents::import_conversation(&home, &export)
            .cannot(format_args!("put back the conversation of the checkpoint {id}"));
        Ok(imported.inspect_err(|error| tell(&error.message)).is_ok())
    }
}
