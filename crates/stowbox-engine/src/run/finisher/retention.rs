//! How long a workspace outlives its run. Where rules conflict, the work is kept.

use std::time::Duration;

use jiff::Timestamp;
use stowbox_model::duration::after;
use stowbox_model::error::Result;
use stowbox_model::progress::Touched;
use stowbox_model::request::RunRequest;

use crate::run::handle::Run;
use crate::state::database::{Database, Entry, WorkspaceRow};

/// Records when a finished run's workspace expires, and says whether that is later than now.
pub(super) fn set_expiry(
    database: &Database,
    request: &RunRequest,
    entry: &mut Entry,
) -> Result<bool> {
    let Some(mut row) = database.workspace(&entry.record.workspace)? else { return Ok(false) };
    // A late delivery says nothing about what another sandbox has done there since.
    if row.last_run.as_ref() != Some(&entry.record.id) {
        if entry.progress.withheld_commits.is_some() {
            // No later work there can have delivered these.
            (row.has_unpushed_work, row.expires_at) = (true, None);
            database.save_workspace(&row)?;
        }
        return Ok(true);
    }
    let progress = &entry.progress;
    row.has_unpushed_work = row.is_unpushed_after(progress);
    if let Some(repo) =
        row.repo.as_ref().filter(|_| progress.touched == Touched::Project && !request.has_git())
    {
        entry.record.warn(format_args!("this run had no repository, so its changes are not on {repo}; `--continue` a run that had one"));
    }
    let lifetime = lifetime(&row, request, entry);
    row.expires_at = lifetime.map(|lifetime| after(Timestamp::now(), lifetime));
    database.save_workspace(&row)?;
    Ok(lifetime != Some(Duration::ZERO))
}

/// Keeps a workspace whose work could not be rescued, even if another run then takes it over.
pub(super) fn pin_unsaved(run: &Run) -> Result<()> {
    if run.request.git.repo.is_none() || run.read(|entry| entry.progress.is_saved) {
        return Ok(());
    }
    run.with_database(|database| match database.workspace(&run.workspace.name)? {
        Some(row) => database.save_workspace(&WorkspaceRow { has_unpushed_work: true, ..row }),
        None => Ok(()),
    })
}

/// Returns `None` for a workspace that only the user may delete.
fn lifetime(row: &WorkspaceRow, request: &RunRequest, entry: &Entry) -> Option<Duration> {
    let Entry { record, progress } = entry;
    let is_deleted_if_unused = match &request.internal.e2b {
        Some(duties) => progress.made_workspace && !record.may_be_resumed(duties),
        None => {
            request.sandbox.workspace.is_none() && !request.internal.lineage.keeps_empty_workspace
        }
    };
    if progress.made_workspace && !progress.has_run {
        Some(Duration::ZERO)
    } else if row.is_named || row.has_unpushed_work {
        None
    } else if request.sandbox.rm || (is_deleted_if_unused && progress.touched == Touched::Nothing) {
        Some(Duration::ZERO)
    } else {
        Some(request.sandbox.keep)
    }
}
