//! Brings a workspace's own folders up to its newest checkpoint, which another machine or a run in
//! a host folder may have taken.

use std::fs;

use stowbox_files::Root;
use stowbox_model::error::{Cannot, Error, ErrorKind, Result};
use stowbox_model::notes::Notes;
use stowbox_model::progress::Injected;
use stowbox_snapshot::{CheckpointOptions, Skipped};

use super::store::{History, is_project, stored_as};
use crate::run::workspace::Workspace;
use crate::state::home::{unless_missing, write_durably};

/// Present while the history has the project of a `--dir`, and the workspace's own folder does not.
const STALE_PROJECT: &str = "stale-project";
/// Names the fork that has this machine's work, once the name has gone to another machine's.
const FORKED_TO: &str = "forked-to";

impl History {
    /// Notes that a host folder has replaced the project. Call it before the row's `dir` changes.
    pub(crate) fn mark_project_stale(&self) -> Result<()> {
        if self.has_stale_mark() || !self.workspace.exists() || !self.has_checkpoints()? {
            return Ok(());
        }
        write_durably(&self.workspace.path().join(STALE_PROJECT), b"")
            .cannot("note that the project was a host folder")
    }

    /// Says whether the project's folder must be restored before it is used or saved.
    pub(super) fn is_project_stale(&self) -> bool {
        !self.is_in_place() && self.has_stale_mark()
    }

    fn has_stale_mark(&self) -> bool {
        self.workspace.path().join(STALE_PROJECT).exists()
    }

    /// Pulls other machines' checkpoints, and says whether there were any. Nothing may be running.
    pub(crate) fn catch_up(&self, warn: Notes) -> Result<bool> {
        let (name, own) = (self.name(), self.own());
        if !self.store.has_remote_changes(name)? {
            return Ok(false);
        }
        let skipped = own.save_unsaved("before another machine's work came in")?;
        if let Some(unsaved) = skipped.iter().find(|skipped| skipped.holds_data()) {
            let (path, reason) = (unsaved.path.display(), unsaved.reason);
            let message = format!("another machine's work would replace {path}, which {reason}");
            return Err(Error::new(ErrorKind::Conflict, message).with_hint(format_args!(
                "Move it out of {}, and try again.",
                self.workspace.path().display()
            )));
        }
        let pulled = self.store.pull(name)?;
        if let Some(fork) = pulled.fork.filter(|_| pulled.changed) {
            warn(&format!(
                "another machine wrote {name} first, and {name} now holds its work; \
                 this machine's earlier work is the workspace {fork}"
            ));
            if self.workspace.exists() {
                write_durably(&self.workspace.path().join(FORKED_TO), fork.as_bytes())
                    .cannot("note the fork's name")?;
            }
        }
        if pulled.changed && !own.is_ahead_of_folders()? {
            own.adopt_left_out(&self.store.find(name, None)?)?;
        }
        Ok(pulled.changed)
    }

    /// Returns the fork that this machine's work went to when it gave up the name, while that exists.
    pub(crate) fn earlier_fork(&self) -> Option<String> {
        let fork = fs::read_to_string(self.workspace.path().join(FORKED_TO)).ok()?;
        self.store.exists(&fork).unwrap_or(true).then_some(fork)
    }

    /// Makes the workspace's own folders hold its newest checkpoint. Files that `similar` also has
    /// may share their blocks.
    pub(crate) fn restore(&self, similar: Option<&Workspace>, warn: Notes) -> Result<()> {
        let own = self.own();
        if own.is_project_stale() {
            own.save_unsaved("before the host folder's files came in")?;
        }
        // The list is kept beside the folders, which must not count as restored once it is there.
        self.store.require_restore(self.name())?;
        own.adopt_left_out(&self.store.find(self.name(), None)?)?;
        own.unlist_saved_paths()?;
        let mut folders = own.folders(&Injected::default())?;
        for (folder, root) in folders.iter_mut().zip(Root::ALL) {
            folder.similar = similar.map(|source| source.folder(root));
        }
        let restored = self.store.restore(self.name(), &folders)?;
        own.workspace.make()?;
        unless_missing(fs::remove_file(self.workspace.path().join(STALE_PROJECT)))
            .cannot("note that the project is restored")?;
        own.put_conversation_back(&restored.id, warn).map(drop)
    }

    /// Saves and names the workspace's own project, if a host folder is about to take its place.
    pub(super) fn warn_of_replaced_project(&self, warn: Notes) -> Result<()> {
        let (name, folder) = (self.name(), self.workspace.host_folder(Root::Project));
        let Some(folder) = folder.filter(|_| !self.has_stale_mark()) else { return Ok(()) };
        if !self.has_checkpoints()? {
            return Ok(());
        }
        self.own().save_unsaved("before a host folder took the project's place")?;
        let files = self.store.snapshot(name, None)?.list(&stored_as(Root::Project).join(""));
        if files.is_ok_and(|files| !files.is_empty()) {
            let (id, folder) = (self.store.find(name, None)?.id, folder.display());
            warn(&format!(
                "{folder} takes the place of the project in {name}, and gets none of the work \
                 that was done there; `stowbox fork {name}@{id} NEW` has that work"
            ));
        }
        Ok(())
    }

    /// Saves what the workspace's own folders hold beyond its newest checkpoint.
    ///
    /// A restore leaves the ignored files alone, so a change in them is no reason for a checkpoint.
    fn save_unsaved(&self, message: &str) -> Result<Vec<Skipped>> {
        if !self.workspace.exists() || self.store.needs_restore(self.name())? {
            return Ok(Vec::new());
        }
        let mut folders = self.folders(&Injected::default())?;
        folders.retain(|folder| !(is_project(folder) && self.is_project_stale()));
        let left_out = self.left_out_now()?;
        let note = self.inherit_repo(message.into());
        let take = CheckpointOptions { note, only_if_changed: true, watcher: None };
        let taken = self.store.checkpoint(self.name(), &folders, take)?;
        if taken.changed {
            self.record_left_out(&taken.checkpoint, &left_out)?;
        }
        Ok(taken.skipped)
    }

    /// Returns this history with the workspace's own folders in place of host folders.
    fn own(&self) -> Self {
        Self { workspace: Workspace::new(&self.home, self.workspace.name.clone()), ..self.clone() }
    }
}
