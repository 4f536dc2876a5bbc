//! Deletes expired workspaces, logs, E2B sandboxes and idempotency keys.

use std::fs;
use std::time::Duration;

use jiff::Timestamp;
use stowbox_files::remove_tree;
use stowbox_model::duration::after;
use stowbox_model::e2b::sandbox::E2bSandbox;
use stowbox_model::error::{Cannot, Result};
use stowbox_model::names::{RunId, WorkspaceName};

use super::history::History;
use super::workspace::Workspace;
use crate::state::database::Database;
use crate::state::home::{Guard, Home, Lock, make_folder, unless_missing};
use crate::state::trace::{self, OrWarn};

/// Deletes the E2B sandboxes that have reached their deadline or outlived their retention.
pub(crate) fn delete_ended_e2b_sandboxes(database: &Database) -> Result<()> {
    let has_ended = |sandbox: &E2bSandbox| sandbox.record.state.is_over() && sandbox.is_over();
    for sandbox in database.e2b_sandboxes()?.into_iter().filter(has_ended) {
        database.atomically(|database| match database.e2b_sandbox(sandbox.id().as_str())? {
            Some(sandbox) if has_ended(&sandbox) => database.delete_role(sandbox.id()),
            _ => Ok(()),
        })?;
    }
    Ok(())
}

/// Postpones the expiry of a paused E2B sandbox's workspace, and says whether it did.
pub(crate) fn extend_if_paused(database: &Database, workspace: &WorkspaceName) -> Result<bool> {
    const EXTENSION: Duration = Duration::from_secs(24 * 3600);
    let is_paused =
        database.e2b_sandbox(workspace.as_str())?.is_some_and(|sandbox| !sandbox.is_over());
    if is_paused {
        postpone_expiry(database, workspace, EXTENSION)?;
    }
    Ok(is_paused)
}

/// Moves a workspace's expiry, if it has one, to `time` from now.
pub(crate) fn postpone_expiry(
    database: &Database,
    workspace: &WorkspaceName,
    time: Duration,
) -> Result<()> {
    database.atomically(|database| match database.workspace(workspace)? {
        Some(mut row) if row.expires_at.is_some() => {
            row.expires_at = Some(after(Timestamp::now(), time));
            database.save_workspace(&row)
        }
        _ => Ok(()),
    })
}

const KEY_LIFETIME: Duration = Duration::from_secs(24 * 3600);

/// Deletes the idempotency keys that have expired.
pub(crate) fn delete_old_keys(database: &Database) -> Result<()> {
    database.delete_keys_before(Timestamp::now() - KEY_LIFETIME)
}

pub(crate) fn delete_log(home: &Home, database: &Database, id: &RunId) -> Result<()> {
    unless_missing(fs::remove_file(home.log(id)))
        .and(trace::delete(&home.trace(id)))
        .cannot(format_args!("delete the log of {id}"))?;
    database.delete_log(id)?;
    let mut entry = database.entry(id)?;
    entry.progress.due_at = None;
    database.update_run(&entry)
}

impl Workspace {
    /// Deletes the workspace if its time is up and no run needs it. Says whether it did.
    pub(crate) fn expire(&self, home: &Home, database: &Database) -> Result<bool> {
        let lock = home.lock(Lock::Workspace(&self.name))?;
        let expired = database.expired_workspaces()?;
        if !expired.contains(&self.name) || extend_if_paused(database, &self.name)? {
            return Ok(false);
        }
        let history = History::local(home, self.clone());
        let had_checkpoints = history.has_checkpoints()?;
        self.delete(home, database, lock)?;
        // When several expire, the last one frees the space of all. A sweep repeats this, and reports a
        // failure.
        if had_checkpoints && expired.len() == 1 {
            history.free_space(database).or_warn("free a workspace's space");
        }
        Ok(true)
    }

    /// Deletes this machine's folders, checkpoints and row, and releases the workspace's `lock`.
    pub(crate) fn delete(&self, home: &Home, database: &Database, lock: Guard) -> Result<()> {
        let trash = home.trash().join(RunId::random()?.as_str());
        (make_folder(&home.trash()).and_then(|()| unless_missing(fs::rename(&self.path, &trash))))
            .cannot(format_args!("delete the workspace {}", self.name))?;
        History::local(home, self.clone()).forget()?;
        database.delete_workspace(&self.name)?;
        drop(lock);
        Ok(remove_tree(&trash)?)
    }
}
