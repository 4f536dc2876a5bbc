//! Removing a workspace on request, which is the only way to discard work that is not delivered.

use jiff::Timestamp;
use stowbox_files::remove_tree;
use stowbox_model::duration::after;
use stowbox_model::error::{Error, Result};
use stowbox_model::names::{RunId, WorkspaceName};
use stowbox_model::record::State;

use super::Workspaces;
use super::locked::{Intent, LockedWorkspace};
use crate::run::owner::no_such_workspace;
use crate::state::home::Lock;

impl Workspaces<'_> {
    /// Deletes a workspace and its checkpoints, here and in the bucket.
    ///
    /// Without `force`, one with a sandbox, an undelivered run or unpushed work is refused.
    pub fn remove(&self, name: &WorkspaceName, force: bool) -> Result<()> {
        self.engine.principal.check_may_write()?;
        // Finishing its last run can remove an unnamed one.
        let was_known = self.engine.database()?.workspace(name)?.is_some();
        loop {
            let locked = self.lock(name, Intent::Write)?;
            if !force {
                locked.check_nothing_would_be_lost()?;
            }
            match (locked.active_run.clone(), locked.unfinished_runs()?.pop()) {
                // A run's lock comes before its workspace's.
                (Some(id), _) => {
                    drop(locked);
                    self.engine.runs().stop(id.as_str(), self.notes)?;
                }
                (_, Some(id)) => {
                    drop(locked);
                    self.abandon(&id)?;
                }
                (None, None) => return self.delete(locked, was_known, force),
            }
        }
    }

    fn delete(&self, locked: LockedWorkspace, was_known: bool, force: bool) -> Result<()> {
        let (history, name) = (&locked.history, &locked.row.name);
        let is_here = was_known || locked.exists()? || history.workspace.exists();
        let fork = history.store.fork_in_bucket(name.as_str()).ok().flatten();
        match history.store.remove_from_bucket(name.as_str()) {
            Ok(false) if !is_here => return Err(no_such_workspace(name)),
            Ok(false) => {}
            Ok(true) => match (fork, history.bucket_url().unwrap_or_default()) {
                (Some(fork), url) => (self.warnings)(&format!(
                    "removed this machine's work, {fork}; the {name} in {url} is another \
                     machine's, and stays"
                )),
                (None, url) => (self.notes)(&format!("Removed {name} from {url}")),
            },
            Err(_) if force && is_here => {}
            Err(error) => return Err(error.into()),
        }
        // The pending upload frees the bucket's packs, and takes the heads too if they are still
        // there.
        history.record_pending_upload()?;
        let LockedWorkspace { history, database, lock, .. } = locked;
        history.workspace.delete(&self.engine.home, &database, lock)?;
        if let Err(error) = history.free_space(&database) {
            (self.warnings)(&format!("`stowbox sweep` removes the rest of it: {error}"));
        }
        Ok(())
    }

    /// Gives up on delivering a run.
    fn abandon(&self, id: &RunId) -> Result<()> {
        let (home, database) = (&self.engine.home, self.engine.database()?);
        let _lock = home.lock(Lock::Run(id))?;
        let mut entry = database.entry(id)?;
        if entry.record.state != State::Undelivered {
            return Ok(());
        }
        remove_tree(&home.scratch(id))?;
        let record = &mut entry.record;
        let cause =
            record.delivery_error.take().map_or(String::new(), |error| format!(": {error}"));
        record.warn(format_args!("its workspace was removed before its work was delivered{cause}"));
        (record.state, record.workspace_kept) = (State::Done, Some(false));
        entry.progress.forget_steps();
        entry.progress.due_at = Some(after(Timestamp::now(), database.request(id)?.0.sandbox.keep));
        database.update_run(&entry)
    }
}

impl LockedWorkspace<'_> {
    /// Refuses with every reason, since `--force` overrides them all.
    fn check_nothing_would_be_lost(&self) -> Result<()> {
        let (name, mut reasons, mut steps) = (&self.row.name, Vec::new(), Vec::new());
        for id in self.unfinished_runs()? {
            if self.active_run.as_ref() != Some(&id) {
                reasons.push(format!("has the undelivered run {id}"));
                steps.push(format!("run `stowbox deliver {id}`"));
                continue;
            }
            let unpushed = self.row.repo.as_ref().map(|_| ", whose work may not be pushed yet");
            reasons.push(format!("is in use by {id}{}", unpushed.unwrap_or_default()));
            steps.push(format!("run `stowbox stop {id}`"));
        }
        if let Some(fork) = self.history.earlier_fork() {
            reasons.push(format!("holds another machine's work, while this one's went to {fork}"));
            steps.push(format!("run `stowbox workspace rm {fork}` if you mean that one"));
        }
        let elsewhere = self.history.is_unpushed_elsewhere();
        if self.row.has_unpushed_work || matches!(elsewhere, Ok(true)) {
            reasons.push("has work that its repository lacks".into());
            steps.push(format!("save it with `stowbox workspace export {name} FILE.tar`"));
            let commits = self.history.workspace.withheld_commits();
            steps.extend(commits.map(|commits| format!("copy {}", commits.display())));
        }
        if reasons.is_empty() {
            return elsewhere.map(drop);
        }
        reasons.extend(elsewhere.err().map(|error| format!("may have more in its store: {error}")));
        let message = format!("the workspace {name} {}", reasons.join(", and "));
        let mut hint = format!("{}, or add --force to remove it anyway.", steps.join(", "));
        hint[..1].make_ascii_uppercase();
        Err(Error::conflict(message).with_hint(hint))
    }
}
