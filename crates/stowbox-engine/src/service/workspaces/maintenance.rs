//! Verifies and prunes the store. Both are safe beside running sandboxes.

use std::num::NonZeroUsize;

use stowbox_model::error::{Error, Result};
use stowbox_model::names::WorkspaceName;
use stowbox_snapshot::{Prune, Pruned, Retention, Store, Verified};

use super::Workspaces;
use super::locked::Intent;
use crate::run::history::{History, delete_packs_later, open_store};
use crate::run::workspace::Workspace;
use crate::state::crash;

impl Workspaces<'_> {
    /// Drops the checkpoints of one workspace, or of all, but for the newest `keep` or else those
    /// of the default retention, and frees the space that no checkpoint needs.
    pub fn prune(
        &self,
        name: Option<&WorkspaceName>,
        keep: Option<NonZeroUsize>,
    ) -> Result<Pruned> {
        self.engine.principal.check_may_write()?;
        let retention = keep.map_or_else(Retention::default, |count| Retention::last(count.get()));
        let mut total = Pruned::default();
        self.for_each_store(name, |store, workspace| {
            let retention = Some(retention.clone());
            let prune = Prune { workspace, retention, ..Prune::default() };
            let pruned = crash::around(&self.engine.home, "prune", || store.prune(&prune))?;
            total.checkpoints += pruned.checkpoints;
            total.bytes += pruned.bytes;
            total.remote_packs_deleted += pruned.remote_packs_deleted;
            total.remote_packs_waiting =
                total.remote_packs_waiting.max(pruned.remote_packs_waiting);
            if pruned.remote_packs_waiting > 0 {
                delete_packs_later(&self.engine.home, store, &self.engine.variables)?;
            }
            Ok(())
        })?;
        for row in self.engine.database()?.workspaces()? {
            if name.is_none_or(|name| *name == row.name) {
                let workspace = Workspace::new(&self.engine.home, row.name);
                total.bytes += History::local(&self.engine.home, workspace).prune_ignored()?;
            }
        }
        Ok(total)
    }

    /// Reads all that one workspace needs, or all of them, here and in the bucket. With `repair`,
    /// a bad pack is replaced where the other side has a sound one.
    pub fn verify(&self, name: Option<&WorkspaceName>, repair: bool) -> Result<Verified> {
        self.engine.principal.check_may_write()?;
        let mut total = Verified::default();
        self.for_each_store(name, |store, workspace| {
            let verified = store.verify(workspace, repair)?;
            total.packs += verified.packs;
            total.faults.extend(verified.faults);
            Ok(())
        })?;
        Ok(total)
    }

    /// Calls `work` with a store and the workspace in it, or with `None` for all in it.
    fn for_each_store(
        &self,
        name: Option<&WorkspaceName>,
        mut work: impl FnMut(&Store, Option<&str>) -> Result<()>,
    ) -> Result<()> {
        if name.is_none() {
            let hint = |error: Error| error.with_hint("Name one of its workspaces.");
            self.engine.principal.check_project(None).map_err(hint)?;
        }
        let (home, configured) = (&self.engine.home, self.configured_store()?);
        let rows = self.engine.database()?.workspaces()?;
        let histories = match name {
            Some(name) => vec![self.open(name, Intent::Read)?.history],
            // With no store in the settings, each workspace has the one that it last used.
            None if configured.is_none() && rows.iter().any(|row| row.store.is_some()) => rows
                .iter()
                .map(|row| {
                    self.history_of(Workspace::new(home, row.name.clone()), row.store.as_deref())
                })
                .collect::<Result<_>>()?,
            None => {
                let progress = self.progress.clone();
                let store = open_store(home, configured.as_deref(), &self.engine.variables)?;
                return work(&store.with_progress(move |report| progress(report)), None);
            }
        };
        for history in histories {
            if history.has_checkpoints()? {
                work(&history.store, Some(history.name()))?;
            }
        }
        Ok(())
    }
}
