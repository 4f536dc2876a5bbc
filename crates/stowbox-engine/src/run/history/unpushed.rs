//! Copies a workspace's repository and its "has unpushed work" to its newest checkpoint, with which
//! they reach forks and other machines.

use std::path::Path;

use stowbox_git::Remote;
use stowbox_model::error::Result;
use stowbox_snapshot::Note;

use super::store::History;
use crate::run::handle::Run;
use crate::state::database::WorkspaceRow;
use crate::state::home::Lock;

/// The label that names the repository which the workspace was last run on.
pub(super) const REPO_LABEL: &str = "repo";

impl History {
    /// Adds to `row` what the newest checkpoint, which is another machine's, says of the workspace.
    pub(crate) fn update_row(&self, row: &mut WorkspaceRow) -> Result<()> {
        row.has_unpushed_work |= self.is_unpushed()?;
        let repo = self.repo_label().and_then(|url| Remote::parse(&url, Path::new("/")).ok());
        row.repo = repo.map(|(remote, _)| remote).or(row.repo.take());
        Ok(())
    }

    /// Gives a new checkpoint the repository of the one before, unless it names one.
    pub(super) fn inherit_repo(&self, mut note: Note) -> Note {
        if !note.labels.contains_key(REPO_LABEL) {
            note.labels.extend(self.repo_label().map(|url| (REPO_LABEL.into(), url)));
        }
        note
    }

    /// A damaged checkpoint has none, and must not prevent the next.
    fn repo_label(&self) -> Option<String> {
        self.store.local().find(self.name(), None).ok()?.labels.remove(REPO_LABEL)
    }

    /// Says whether the newest checkpoint is marked, if this machine has one.
    fn is_unpushed(&self) -> Result<bool> {
        Ok(self.has_checkpoints()? && self.store.is_unpushed(self.name(), None)?)
    }

    /// Says whether the bucket's newest checkpoint is marked, where that is another machine's.
    pub(crate) fn is_unpushed_elsewhere(&self) -> Result<bool> {
        // A late delivery updates only the shared row, so the mark may be stale.
        if self.home.capabilities().shares_database {
            return Ok(false);
        }
        match self.store.is_unpushed_in_bucket(self.name()) {
            Err(error @ stowbox_snapshot::Error::Bucket { .. }) => Err(error.into()),
            // Damage must not keep a workspace from being removed.
            other => Ok(other.unwrap_or(false)),
        }
    }

    /// Sets or clears the newest checkpoint's mark, and says whether that changed it.
    pub(crate) fn mark_unpushed(&self, is_unpushed: bool) -> Result<bool> {
        let is_changed = self.has_checkpoints()? && self.is_unpushed()? != is_unpushed;
        if is_changed {
            self.store.set_unpushed(self.name(), is_unpushed)?;
        }
        Ok(is_changed)
    }
}

/// Marks what a run leaves, if it has ended.
pub(super) fn mark_end_of(run: &Run) -> Result<()> {
    if run.read(|entry| entry.record.ending.is_none() || !entry.progress.has_run) {
        return Ok(());
    }
    let name = &run.workspace.name;
    let _lock = run.home.lock(Lock::Workspace(name))?;
    let row = run.with_database(|database| database.workspace(name))?;
    // A late delivery says nothing about what another sandbox has done there since.
    let Some(row) = row.filter(|row| row.last_run.as_ref() == Some(&run.id)) else { return Ok(()) };
    let is_unpushed = run.read(|entry| {
        let is_unrescued = run.request.git.repo.is_some() && !entry.progress.is_saved;
        is_unrescued || row.is_unpushed_after(&entry.progress)
    });
    History::local(&run.home, run.workspace.clone()).mark_unpushed(is_unpushed).map(drop)
}
