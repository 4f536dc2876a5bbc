//! Takes and uploads checkpoints, and decides what they leave out.

use std::path::PathBuf;

use stowbox_agents::AgentKind;
use stowbox_files::Root;
use stowbox_model::error::Result;
use stowbox_model::notes::Notes;
use stowbox_model::progress::Injected;
use stowbox_snapshot::{CheckpointOptions, CheckpointOutcome, Folder, Note};

use super::ignored;
use super::store::{History, is_project, stored_as};
use crate::run::git_credentials;

/// Under HOME, for any program.
const CACHE_PATHS: &[&str] = &[".cache", ".npm"];

impl History {
    /// The folders that a checkpoint covers.
    pub(crate) fn folders(&self, injected: &Injected) -> Result<Vec<Folder>> {
        self.without_ignored(self.whole_folders(injected)?)
    }

    pub(super) fn without_ignored(&self, mut folders: Vec<Folder>) -> Result<Vec<Folder>> {
        if let Some(project) = folders.iter_mut().find(|folder| is_project(folder)) {
            project.excluded.extend(self.ignored()?);
        }
        Ok(folders)
    }

    /// The folders with their ignored files. A user's own HOME is never among them.
    pub(super) fn whole_folders(&self, injected: &Injected) -> Result<Vec<Folder>> {
        let is_covered = |root: &Root| match self.workspace.host_folder(*root) {
            Some(folder) => *root == Root::Project && folder.exists(),
            None => true,
        };
        let describe = |root| {
            let mut folder = Folder::new(stored_as(root), self.workspace.folder(root));
            folder.excluded = injected.paths(root);
            folder.excluded.extend(self.home.path().strip_prefix(&folder.path).map(PathBuf::from));
            if self.workspace.host_folder(root).is_some() {
                folder.keep_git = true;
                self.note_ignored(&folder.path)?;
                git_credentials::leave_out_of(&mut folder)?;
            } else if root == Root::Project {
                self.refresh_ignored()?;
            }
            if root == Root::Home {
                let caches = AgentKind::ALL.into_iter().flat_map(AgentKind::cache_paths);
                folder.excluded.extend(caches.chain(CACHE_PATHS).map(PathBuf::from));
            }
            Ok(folder)
        };
        Root::ALL.into_iter().filter(is_covered).map(describe).collect()
    }

    /// Takes a checkpoint of a workspace on which nothing runs.
    pub(crate) fn save(&self, note: Note, only_if_changed: bool) -> Result<CheckpointOutcome> {
        self.take(&Injected::default(), CheckpointOptions { note, only_if_changed, watcher: None })
    }

    /// Takes a checkpoint, after saving the ignored files that it leaves out.
    pub(super) fn take(
        &self,
        injected: &Injected,
        mut take: CheckpointOptions,
    ) -> Result<CheckpointOutcome> {
        take.note = self.inherit_repo(take.note);
        let folders = self.whole_folders(injected)?;
        let project = folders.iter().find(|folder| is_project(folder));
        let ignored = project.map(|project| self.save_ignored(project)).transpose()?.flatten();
        if let Some(ignored) = &ignored {
            take.note.labels.insert(ignored::LABEL.into(), ignored.checkpoint.id.clone());
            take.only_if_changed &= !ignored.changed;
        }
        let mut taken =
            self.store.checkpoint(self.name(), &self.without_ignored(folders)?, take)?;
        if let Some(ignored) = ignored {
            if taken.checkpoint.labels.get(ignored::LABEL) == Some(&ignored.checkpoint.id) {
                self.record_left_out(&taken.checkpoint, &self.ignored()?)?;
            }
            taken.skipped.extend(ignored.skipped);
        }
        Ok(taken)
    }

    /// Sends the bucket what it lacks.
    pub(crate) fn upload(&self, warn: Notes) -> Result<()> {
        let name = self.name();
        if !self.store.is_upload_pending(name)? {
            return Ok(());
        }
        let uploaded = self.store.upload(name)?;
        if let Some(fork) = uploaded.fork {
            warn(&format!(
                "another machine wrote {name} first; this work is kept as the workspace {fork}"
            ));
        }
        for id in uploaded.left_out {
            warn(&format!("the checkpoint {id} is damaged, and was not uploaded"));
        }
        Ok(())
    }
}
