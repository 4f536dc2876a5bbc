//! The finisher's step that opens a run's pull request, or brings it up to date.

use stowbox_git::forge::PullRequestSpec;
use stowbox_model::error::Result;
use stowbox_model::notes::Notes;

use super::description;
use crate::run::handle::Run;
use crate::run::origin::Origin;

pub(super) fn open_or_update(
    run: &Run,
    origin: &Origin,
    incomplete_reason: Option<String>,
    notes: Notes,
) -> Result<()> {
    let record = run.record();
    // Work that was pushed straight to its base has nothing to be merged into.
    let ends =
        record.branch.as_ref().zip(record.base.as_ref()).filter(|(branch, base)| branch != base);
    let Some(((branch, base), forge)) = ends.zip(origin.forge()?) else { return Ok(()) };
    let is_retry = run.read(|entry| entry.progress.failed_deliveries > 0);
    let later = if is_retry { run.later_runs()? } else { Vec::new() };
    if let Some(later) =
        later.into_iter().find(|later| later.branch == record.branch && later.draft.is_some())
    {
        // The pull request describes that run's work, of which this is an earlier state.
        return run.update(|entry| {
            (entry.record.pull_request, entry.progress.is_proposed) = (later.pull_request, true)
        });
    }
    notes("Opening the pull request");

    let description = description::of(run, incomplete_reason.as_deref())?;
    let draft = run.request.git.draft || incomplete_reason.is_some();
    let spec = PullRequestSpec {
        branch: branch.as_str(),
        base: base.as_str(),
        title: &description.title,
        body: &description.body,
        draft,
    };
    let pull_request = run.effect("pull-request", || forge.open_or_update(&spec))?;
    run.update(|entry| {
        (entry.record.pull_request, entry.record.draft) = (Some(pull_request.url), Some(draft));
        entry.progress.is_proposed = true;
    })
}
