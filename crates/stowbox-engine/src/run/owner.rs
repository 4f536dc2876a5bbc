//! Which project a workspace belongs to, and which runs may use it.

use stowbox_model::error::{Error, ErrorKind, Result};
use stowbox_model::names::WorkspaceName;
use stowbox_model::request::RunRequest;
use stowbox_snapshot::Store;

use crate::state::database::{Database, WorkspaceRow};

pub(crate) fn no_such_workspace(name: &WorkspaceName) -> Error {
    Error::new(ErrorKind::NotFound, format_args!("there is no workspace {name}"))
        .with_hint("List the workspaces with `stowbox workspace ls`.")
}

/// Checks the owner of the workspace that a run names, before the run waits for it or finishes its
/// active run.
pub(super) fn check_named(database: &Database, store: &Store, request: &RunRequest) -> Result<()> {
    let Some(name) = &request.sandbox.workspace else { return Ok(()) };
    match database.workspace(name)? {
        Some(row) => check_owner(&row, request),
        None if is_bound(request) && store.exists(name.as_str())? => Err(no_such_workspace(name)),
        None => Ok(()),
    }
}

fn is_bound(request: &RunRequest) -> bool {
    request.internal.policy.as_ref().is_some_and(|policy| policy.is_bound_to_project)
}

/// Refuses another project's workspace. A workspace with no project becomes the run's, unless the
/// caller could not have seen it.
pub(crate) fn check_owner(row: &WorkspaceRow, request: &RunRequest) -> Result<()> {
    let name = &row.name;
    match (&row.project, &request.sandbox.project) {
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
