//! A workspace whose lock this process holds, so that no run starts on it and nobody removes it.
//!
//! This is the one place that tells a running workspace from a stopped one. A live keeper takes
//! its own checkpoints, since only it knows what is injected and has the watcher.

use std::thread;
use std::time::Duration;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use stowbox_files::Root;
use stowbox_git::HostGit;
use stowbox_model::duration::after;
use stowbox_model::error::{Cannot, Error, ErrorKind, Result};
use stowbox_model::names::{RunId, WorkspaceName};
use stowbox_model::progress::Injected;
use stowbox_model::protocol::{Reply, Request, WorkspaceRequest};
use stowbox_model::record::State;
use stowbox_snapshot::{Checkpoint, Note, Snapshot};

use super::Workspaces;
use crate::placement::RemoteWorkspaces;
use crate::run::history::History;
use crate::run::owner::no_such_workspace;
use crate::run::workspace::Workspace;
use crate::service::engine::Engine;
use crate::state::database::{Database, WorkspaceRow};
use crate::state::home::{Guard, Lock};

const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// Why a workspace is locked.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Intent {
    /// To read it, whatever the state of its run.
    Read,
    /// To save or rewrite it: a run that is starting or ending is waited for, and a dead one
    /// finished.
    Write,
}

pub(super) struct LockedWorkspace<'a> {
    workspaces: &'a Workspaces<'a>,
    pub(super) database: Database,
    pub(super) row: WorkspaceRow,
    pub(super) history: History,
    /// The run that is using it.
    pub(super) active_run: Option<RunId>,
    /// This machine had a row for it.
    is_known: bool,
    /// The bucket has failed once, and is not waited for again.
    is_offline: bool,
    pub(super) lock: Guard,
}

impl Workspaces<'_> {
    /// Runs `work`, which must be safe to repeat, on a workspace locked to write, and then
    /// publishes it. If the sandbox ends under it, it runs again on the stopped workspace.
    pub(super) fn change<T>(
        &self,
        name: &WorkspaceName,
        mut work: impl FnMut(&mut LockedWorkspace) -> Result<T>,
    ) -> Result<T> {
        loop {
            let mut locked = self.open(name, Intent::Write)?;
            let result = work(&mut locked);
            if !locked.failed_as_sandbox_ended(&result)? {
                let published = locked.publish();
                return result.and_then(|value| published.map(|()| value));
            }
        }
    }

    /// Locks a workspace that exists, and fetches its newer checkpoints from the bucket.
    pub(super) fn open(&self, name: &WorkspaceName, intent: Intent) -> Result<LockedWorkspace<'_>> {
        let mut locked = self.lock(name, intent)?;
        locked.catch_up()?;
        locked.existing()
    }

    /// Locks a name, which need not be any workspace's yet. It uses no network.
    pub(super) fn lock(&self, name: &WorkspaceName, intent: Intent) -> Result<LockedWorkspace<'_>> {
        let locked = self.lock_any(name, intent)?;
        let is_seen = self.engine.principal.sees(locked.row.project.as_deref());
        if is_seen { Ok(locked) } else { Err(no_such_workspace(name)) }
    }

    /// Locks a name even if it is another project's.
    pub(super) fn lock_any(
        &self,
        name: &WorkspaceName,
        intent: Intent,
    ) -> Result<LockedWorkspace<'_>> {
        let (Engine { home, placement, .. }, database) = (self.engine, self.engine.database()?);
        let (lock, active_run) = loop {
            let lock = home.lock(Lock::Workspace(name))?;
            let active_run = database.active_run(name)?;
            let Some(run) = active_run.as_ref().filter(|_| intent == Intent::Write) else {
                break (lock, active_run);
            };
            let is_alive = placement.is_alive(&database.entry(&run.id)?);
            if is_alive && run.state == State::Running {
                break (lock, active_run);
            }
            drop(lock);
            if is_alive {
                thread::sleep(POLL_INTERVAL);
            } else {
                placement.free_workspace(run, self.notes)?;
            }
        };

        let known = database.workspace(name)?;
        let is_known = known.is_some();
        let row = known.unwrap_or_else(|| WorkspaceRow::new(name.clone(), true));
        placement.remote_workspaces().map_or(Ok(()), |remote| remote.discard_if_stale(&row))?;
        let active_run = active_run.map(|record| record.id);
        let workspace = match &active_run {
            Some(id) => Workspace::new(home, name.clone()).for_run(&database.request(id)?.0),
            None => Workspace::new(home, name.clone()).in_place(row.dir.clone()),
        };
        let history = self.history_of(workspace, row.store.as_deref())?;
        Ok(LockedWorkspace {
            workspaces: self,
            database,
            row,
            history,
            active_run,
            is_known,
            is_offline: false,
            lock,
        })
    }

    /// Returns the store that the settings name, with a folder's path made absolute.
    pub(super) fn configured_store(&self) -> Result<Option<String>> {
        Ok(self.engine.defaults()?.sandbox.store.map(|url| self.absolute(&url)))
    }

    pub(super) fn absolute(&self, target: &str) -> String {
        match target.contains("://") {
            true => target.into(),
            false => self.engine.cwd.join(target).to_string_lossy().into_owned(),
        }
    }

    /// Opens a history in the configured store, or else in the one that it last used.
    pub(super) fn history_of(&self, workspace: Workspace, used: Option<&str>) -> Result<History> {
        let variables = &self.engine.variables;
        let local =
            History::local(&self.engine.home, workspace).with_git(HostGit::new(&variables.0));
        let history = match self.configured_store()? {
            Some(url) => local.with_bucket(Some(&url), variables)?,
            // This caller did not ask for that bucket, and may have no keys to it.
            None => local.clone().with_bucket(used, variables).unwrap_or_else(|error| {
                (self.warnings)(&format!("only this machine's copy is used: {error}"));
                local
            }),
        };
        let progress = self.progress.clone();
        Ok(history.with_progress(move |report| progress(report)))
    }
}

impl LockedWorkspace<'_> {
    pub(super) fn engine(&self) -> &Engine {
        self.workspaces.engine
    }

    pub(super) fn exists(&self) -> Result<bool> {
        Ok(self.is_known || self.history.has_checkpoints()?)
    }

    pub(super) fn existing(self) -> Result<Self> {
        if self.exists()? { Ok(self) } else { Err(no_such_workspace(&self.row.name)) }
    }

    /// Learns what other machines have added. What this machine has is usable without the bucket.
    pub(super) fn catch_up(&mut self) -> Result<()> {
        if let Some(remote) = self.remote() {
            // A keeper that is starting or gone has nothing more to upload.
            self.active_run.iter().for_each(|id| drop(remote.upload_checkpoints(id)));
            return self.pull();
        }
        if self.active_run.is_some() {
            return Ok(());
        }
        if self.row.dir.is_some() {
            self.history.mark_project_stale()?;
        }
        match self.history.catch_up(self.workspaces.warnings) {
            Ok(false) => Ok(()),
            // One that another machine has used since is no longer this one's to expire.
            Ok(true) => {
                (self.row.is_named, self.row.expires_at) = (true, None);
                self.history.update_row(&mut self.row)?;
                self.leave_host_folder()
            }
            Err(error) if self.exists()? => {
                (self.workspaces.warnings)(&format!("only this machine's copy is used: {error}"));
                self.is_offline = true;
                Ok(())
            }
            Err(error) => Err(error),
        }
    }

    /// Returns the runs on it that have started and are not done.
    pub(super) fn unfinished_runs(&self) -> Result<Vec<RunId>> {
        let records = self.database.unfinished_runs()?.into_iter().map(|entry| entry.record);
        let own = records.filter(|it| it.workspace == self.row.name && it.state != State::Queued);
        Ok(own.map(|record| record.id).collect())
    }

    pub(super) fn remote(&self) -> Option<&dyn RemoteWorkspaces> {
        self.engine().placement.remote_workspaces()
    }

    /// Returns the active run, if that is on another machine.
    pub(super) fn remote_run(&self) -> Option<&RunId> {
        self.remote().and(self.active_run.as_ref())
    }

    /// Refuses to work on folders that are on another machine.
    pub(super) fn check_is_here(&self) -> Result<()> {
        self.remote_run()
            .map_or(Ok(()), |id| Err(self.database.entry(id)?.record.workspace_in_use_error()))
    }

    /// Brings the cached copy of a remote workspace up to date.
    fn pull(&self) -> Result<()> {
        let (store, name) = (&self.history.store, self.history.name());
        if store.has_remote_changes(name)? {
            store.pull(name)?;
        }
        Ok(())
    }

    pub(super) fn save_row(&mut self) -> Result<()> {
        self.row.store = self.history.bucket_url().map(Into::into).or(self.row.store.take());
        self.database.save_workspace(&self.row)?;
        self.is_known = true;
        self.database.flush()
    }

    fn leave_host_folder(&mut self) -> Result<()> {
        self.row.dir = None;
        self.history.workspace = self.history.workspace.clone().in_place(None);
        self.save_row()
    }

    /// Restores the newest checkpoint into the folders if they are behind, so that they can be
    /// written.
    pub(super) fn fill(&mut self) -> Result<()> {
        if self.active_run.is_none() && self.history.is_ahead_of_folders()? {
            self.leave_host_folder()?;
            let home = &self.workspaces.engine.home;
            let source = self.row.forked_from.clone().map(|name| Workspace::new(home, name));
            self.history.restore(source.as_ref(), self.workspaces.warnings)?;
        }
        self.history.workspace.make()
    }

    /// Notes that the user changes the files, which must not expire with the run that made them.
    pub(super) fn note_change(&mut self) -> Result<()> {
        if let Some(id) = &self.active_run {
            // A keeper of version 1 takes every change for work, and so needs no notice.
            if self.database.protocol_version(id)? == 1 {
                return Ok(());
            }
            return self.ask::<()>(WorkspaceRequest::Write).map(drop);
        }
        self.row.has_unpushed_work |= self.row.repo.is_some();
        let earliest = after(Timestamp::now(), self.workspaces.engine.defaults()?.sandbox.keep);
        let last_run = self.row.last_run.as_ref().map(|id| self.database.entry(id));
        if last_run.is_some_and(|run| run.is_ok_and(|run| run.record.state == State::Undelivered)) {
            // Its delivery would otherwise settle how long the workspace stays.
            (self.row.last_run, self.row.expires_at) =
                (None, (!self.row.is_named).then_some(earliest));
        }
        let expiry = self.row.expires_at.filter(|_| !self.row.has_unpushed_work);
        self.row.expires_at = expiry.map(|time| time.max(earliest));
        self.save_row()
    }

    /// Returns a checkpoint of the current files. It takes a new one only if they have changed.
    pub(super) fn save(&mut self, message: &str) -> Result<Checkpoint> {
        if self.active_run.is_none() && self.history.is_ahead_of_folders()? {
            return Ok(self.history.store.find(self.history.name(), None)?);
        }
        self.checkpoint(message.into(), true)
    }

    /// Takes a checkpoint of folders that are [filled](Self::fill).
    pub(super) fn checkpoint(&mut self, note: Note, only_if_changed: bool) -> Result<Checkpoint> {
        self.host_folder(Root::Project)?;
        let request = WorkspaceRequest::Checkpoint { note: note.clone(), only_if_changed };
        if let Some(checkpoint) = self.ask(request)? {
            return Ok(checkpoint);
        }
        self.history.workspace.make()?;
        self.history.record_pending_upload()?;
        let taken = self.history.save(note, only_if_changed)?;
        for skipped in taken.skipped.iter().filter(|_| taken.changed || !only_if_changed) {
            let (path, reason) = (skipped.path.display(), skipped.reason);
            (self.workspaces.warnings)(&format!("not in the checkpoint: {path} {reason}"));
        }
        Ok(taken.checkpoint)
    }

    /// Returns what the sandbox on it has had injected.
    pub(super) fn injected(&self) -> Result<Injected> {
        Ok(self.ask(WorkspaceRequest::Injected)?.unwrap_or_default())
    }

    /// Asks the keeper, if there is one.
    pub(super) fn ask<T: DeserializeOwned>(&self, request: WorkspaceRequest) -> Result<Option<T>> {
        let Some(id) = &self.active_run else { return Ok(None) };
        let engine = self.workspaces.engine;
        match engine.sandboxes().call(id.as_str(), Request::Workspace(request))?.receive() {
            Ok(Reply::Value(value)) => {
                if let Some(remote) = self.remote() {
                    remote.upload_checkpoints(id).and_then(|()| self.pull())?;
                }
                serde_json::from_value(value).cannot("read the keeper's answer")
            }
            Ok(Reply::Failed(error)) => Err(error),
            _ => Err(engine.runs().get(id.as_str())?.not_running_error()),
        }
    }

    /// Finds a checkpoint by the start of its id.
    pub(super) fn find(&self, id: &str) -> Result<Checkpoint> {
        let name = self.history.name();
        if !self.history.has_checkpoints()? {
            let (workspace, id) = (name.into(), id.into());
            return Err(stowbox_snapshot::Error::NoCheckpoint { workspace, id }.into());
        }
        Ok(self.history.store.find(name, Some(id))?)
    }

    pub(super) fn snapshot(&self, id: &str) -> Result<Snapshot> {
        Ok(self.history.store.snapshot(self.history.name(), Some(&self.find(id)?.id))?)
    }

    /// Unlocks the workspace, and uploads its new checkpoints unless a keeper does.
    pub(super) fn publish(self) -> Result<()> {
        let Self { workspaces, database, history, active_run, is_offline, lock, row, .. } = self;
        let warn = workspaces.warnings;
        if active_run.is_some() {
            return Ok(());
        }
        if row.has_unpushed_work && history.mark_unpushed(true)? {
            history.record_pending_upload()?;
        }
        if let Some(remote) = workspaces.engine.placement.remote_workspaces() {
            // No other server could see the change, so it is in the bucket by now or never was
            // made.
            let uploaded = history.upload(warn);
            return uploaded.or_else(|error| remote.discard_copy(&row.name).and(Err(error)));
        }
        drop(lock);
        if is_offline {
            if history.store.is_upload_pending(history.name()).unwrap_or(true) {
                warn("saved on this machine; `stowbox sweep` uploads it");
            }
        } else if let Err(error) = history.publish(&database, warn) {
            warn(&format!("saved on this machine; `stowbox sweep` uploads it: {error}"));
        }
        Ok(())
    }

    /// Says whether `result` is a failure because the keeper ended or died.
    pub(super) fn failed_as_sandbox_ended<T>(&self, result: &Result<T>) -> Result<bool> {
        let (Some(id), Err(Error { kind: ErrorKind::Conflict, .. })) = (&self.active_run, result)
        else {
            return Ok(false);
        };
        // A keeper refuses requests a moment before its record says why.
        thread::sleep(POLL_INTERVAL * 4);
        Ok(!self.engine().placement.is_alive(&self.database.entry(id)?))
    }
}
