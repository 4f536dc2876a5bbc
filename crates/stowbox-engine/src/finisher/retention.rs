//! How long a workspace outlives its run. Where the promises conflict, nothing lost wins.

use std::time::Duration;

use jiff::Timestamp;

use crate::duration::after;
use crate::error::Result;
use crate::progress::Progress;
use crate::request::RunRequest;
use crate::state::{Database, Entry, WorkspaceRow};

/// Records when a finished run's workspace expires, and says whether that is later than now.
pub(super) fn settle(database: &Database, request: &RunRequest, entry: &Entry) -> Result<bool> {
    let Some(mut row) = database.workspace(&entry.record.workspace)? else { return Ok(false) };
    // A late delivery says nothing about what another sandbox has done there since.
    if row.last_run.as_ref() != Some(&entry.record.id) {
        return Ok(true);
    }
    let progress = &entry.progress;
    row.has_unpushed_work = match &progress.rescue {
        Some(rescue) => {
            rescue.work_remains || (rescue.has_commits() && progress.delivery.is_none())
        }
        None => row.has_unpushed_work || (row.repo.is_some() && !progress.is_untouched),
    };
    let lifetime = lifetime(&row, request, progress);
    row.expires_at = lifetime.map(|lifetime| after(Timestamp::now(), lifetime));
    database.save_workspace(&row)?;
    Ok(lifetime != Some(Duration::ZERO))
}

/// Returns `None` for a workspace that only the user may delete.
fn lifetime(row: &WorkspaceRow, request: &RunRequest, progress: &Progress) -> Option<Duration> {
    if progress.made_workspace && !progress.has_run {
        Some(Duration::ZERO)
    } else if row.is_named || row.has_unpushed_work {
        None
    } else if request.rm || (request.workspace.is_none() && progress.is_untouched) {
        Some(Duration::ZERO)
    } else {
        Some(request.keep)
    }
}
