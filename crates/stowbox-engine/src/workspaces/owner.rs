//! Whose a workspace is, and who may reach it.
//!
//! Invariant: a caller that is bound to a project reaches only workspaces whose row names that
//! project. One with no row, as in a bucket that another machine filled, is no project's.

use std::path::Path;

use stowbox_files::{Folder, Root};
use stowbox_snapshot::Store;

use super::held::{Held, no_such_workspace};
use crate::Engine;
use crate::error::{Error, ErrorKind, Result};
use crate::names::{RunId, WorkspaceName};
use crate::request::RunRequest;
use crate::state::{Database, WorkspaceRow};

impl Engine {
    /// Returns the workspace of a container, which is named by a run's whole id or by the
    /// workspace's own name.
    pub fn workspace_of(&self, container: &str) -> Result<WorkspaceName> {
        let run = RunId::parse(container).map(|id| self.show(id.as_str()));
        match run {
            Some(Ok(record)) if record.id.as_str() == container => Ok(record.workspace),
            Some(Err(error)) if error.kind != ErrorKind::NotFound => Err(error),
            _ => container.parse().map_err(|_| {
                Error::new(ErrorKind::NotFound, format_args!("there is no container {container:?}"))
            }),
        }
    }
}

/// Refuses a run the workspace that it names, before it waits for it or finishes what is there.
pub(crate) fn check_named(database: &Database, store: &Store, request: &RunRequest) -> Result<()> {
    let Some(name) = &request.workspace else { return Ok(()) };
    match database.workspace(name)? {
        Some(row) => check_owner(&row, request),
        None if is_bound(request) && store.exists(name.as_str())? => Err(no_such_workspace(name)),
        None => Ok(()),
    }
}

fn is_bound(request: &RunRequest) -> bool {
    request.confinement.as_ref().is_some_and(|bounds| bounds.is_bound_to_project)
}

/// Refuses a run the workspace of another project. One that is no project's becomes the run's, unless
/// its caller could not have seen it.
pub(crate) fn check_owner(row: &WorkspaceRow, request: &RunRequest) -> Result<()> {
    let name = &row.name;
    match (&row.project, &request.project) {
        (owner, own) if owner == own => Ok(()),
        _ if is_bound(request) => Err(no_such_workspace(name)),
        (Some(owner), Some(own)) => {
            let message = format!("the workspace {name} belongs to project {owner}, not to {own}");
            Err(Error::new(ErrorKind::Conflict, message)
                .with_hint(format_args!("Add `--project {owner}`, or choose another workspace.")))
        }
        _ => Ok(()),
    }
}

impl Held<'_> {
    /// Returns the host folder that stands in for `root`, if this caller may reach it.
    pub(super) fn host_folder(&self, root: Root) -> Result<Option<&Path>> {
        let folder = self.history.workspace.host_folder(root);
        if let Some(folder) = folder {
            self.engine().check_host_path(folder)?;
            self.engine().resolve_path(folder)?;
        }
        Ok(folder)
    }

    /// Opens one of the workspace's folders, so that no path leads out of it.
    pub(super) fn folder(&self, root: Root) -> Result<Folder> {
        self.host_folder(root)?;
        self.check_is_here()?;
        self.history.workspace.open(root)
    }
}
