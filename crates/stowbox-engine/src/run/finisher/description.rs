//! Gathers what a pull request says of a run.

use stowbox_git::forge::{CheckResult, Description, RunSummary, describe};
use stowbox_model::error::Result;

use crate::run::handle::Run;

/// `incomplete_reason` says why the pull request is a draft.
pub(super) fn of(run: &Run, incomplete_reason: Option<&str>) -> Result<Description> {
    let record = run.record();
    let tasks = run.read(|entry| entry.progress.thread.tasks.join("\n\nThen: "));
    let draft_reason =
        incomplete_reason.map(|clause| format!("This is a draft, because {clause}."));
    let side_branches =
        record.side_branches.iter().map(|side| format!("more work is on the branch {}", side.name));
    let remarks: Vec<String> = record.warnings.iter().cloned().chain(side_branches).collect();
    let summary = RunSummary {
        task: &if tasks.trim().is_empty() { run.request.title() } else { tasks },
        final_message: record.last_words.as_deref(),
        run_id: run.id.as_str(),
        draft_reason: draft_reason.as_deref(),
        check: record.check.as_ref().map(|check| CheckResult {
            command: &check.command,
            passed: check.passed,
            output: &check.output,
        }),
        notes: &remarks,
    };
    Ok(describe(&summary, &run.scanner()?))
}
