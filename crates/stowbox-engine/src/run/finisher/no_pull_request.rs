//! Records why a run has no pull request.

use stowbox_model::error::Result;
use stowbox_model::record::Ending;

use crate::run::handle::Run;

/// Call it after a delivery, with its outcome. The next commit stores the reason.
pub(super) fn explain(run: &Run, delivered: &Result<()>) {
    let reason = reason(run, delivered.is_ok());
    run.amend(|entry| entry.record.no_pull_request = reason);
}

fn reason(run: &Run, is_delivered: bool) -> Option<String> {
    let (record, git) = (run.record(), &run.request.git);
    if record.pull_request.is_some() || record.ending == Some(Ending::StartFailed) {
        return None;
    }
    if record.repo.is_none() {
        return record.commit.map(|_| "--dir pushes nothing".into());
    }
    let is_chosen = run.read(|entry| entry.progress.is_chosen);
    let reason = if git.read_only {
        "the run was read-only"
    } else if git.no_push {
        "--no-push was given"
    } else if git.no_pr {
        "--no-pr was given"
    } else if is_chosen == Some(false) {
        "another attempt was chosen"
    } else if !is_delivered {
        "the work is not delivered yet"
    } else if !record.pushed {
        "the run pushed no change"
    } else if record.base.is_none() {
        "the remote has no branch to merge into"
    } else if record.branch == record.base {
        "the work was pushed straight to its base"
    } else {
        let origin = run.origin().ok()?.filter(|origin| origin.repository.is_none());
        let unknown_forge = origin.map(|origin| origin.without_forge().explained());
        return Some(unknown_forge.unwrap_or("the branch has no open pull request".into()));
    };
    Some(reason.into())
}
