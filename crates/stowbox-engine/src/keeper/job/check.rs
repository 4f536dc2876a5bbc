//! Runs the check: the user's command that decides whether a job succeeded.

use stowbox_git::{Preview, Step};
use stowbox_model::description::{CheckState, Verdict};
use stowbox_model::error::Result;
use stowbox_model::record::CheckOutcome;

use super::as_pushed;
use super::runner::JobRunner;
use crate::keeper::job_state::JobEnd;
use crate::keeper::steps;
use crate::run::relay::{Tail, relay};
use crate::state::log::Stream;

/// Enough for an agent to see what failed, and little enough for a record.
const OUTPUT_BYTES: usize = 16 << 10;
const MAX_NAMED: usize = 20;

/// Makes the job's check the thread's. An earlier verdict stays only if it is this command's.
pub(super) fn adopt(job: &JobRunner) {
    let command = job.request.job.check.as_ref().map(|it| job.running.masker.mask(it).into_owned());
    job.keeper.run.amend(|entry| {
        let check = &mut entry.progress.thread.check;
        if check.as_ref().map(|check| &check.command) != command.as_ref() {
            *check = command.map(|command| CheckState { command, verdict: None });
        }
    });
}

/// Runs the check, if there is one and the job succeeded. If it fails, so does the job, and the
/// second value is what to tell the agent.
pub(super) fn run(job: &JobRunner, end: JobEnd, runs: u32) -> Result<(JobEnd, Option<String>)> {
    let has_work = end.exit_code == Some(0) && !job.request.git.read_only;
    let Some(command) = job.request.job.check.as_ref().filter(|_| has_work) else {
        return Ok((end, None));
    };
    let shown = job.running.masker.mask(command).into_owned();
    job.client.note(&format!("Checking: {shown}"));
    let ((exit_code, output), preview) =
        steps::watch(job.keeper, job.running, Step::Check, || {
            as_pushed::run(job, || execute(job, command))
        })?;
    // A cancelled check has no result.
    job.check_not_cancelled()?;

    let passed = exit_code == 0;
    job.client.note(if passed { "The check passed" } else { "The check failed" });
    let unseen = preview.as_ref().and_then(list_differences);
    let retry_prompt = retry_prompt(&shown, exit_code, unseen.as_deref(), &output);
    let verdict = preview.map(|Preview { tree, mut names, .. }| {
        names.truncate(MAX_NAMED);
        Verdict { tree, passed, output: output.clone(), set_aside: names }
    });
    job.keeper.run.update(|entry| {
        entry.progress.thread.check = Some(CheckState { command: shown.clone(), verdict });
        entry.record.check = Some(CheckOutcome { command: shown, passed, exit_code, runs, output });
    })?;
    if passed {
        return Ok((end, None));
    }
    let end = end.failed(format_args!("the check failed with exit code {exit_code}"));
    Ok((end, Some(retry_prompt)))
}

/// Tells the user why a check that has failed may pass in the workspace.
pub(super) fn warn_of_unseen_files(job: &JobRunner) {
    job.keeper.run.amend(|entry| {
        let verdict = entry.progress.thread.check.as_ref().and_then(|it| it.verdict.as_ref());
        let failed = verdict.filter(|verdict| !verdict.passed && entry.record.check.is_some());
        if let Some(names) = failed.map(|it| it.set_aside.join(", ")).filter(|it| !it.is_empty()) {
            entry.record.warn(format_args!("the check ran without what is not pushed: {names}"));
        }
    });
}

/// Returns the command's exit code, and the end of its output.
fn execute(job: &JobRunner, command: &str) -> Result<(i32, String)> {
    let argv = vec![job.running.shell(), "-c".into(), command.into()];
    let mut process = job.spawn(job.running.command(argv, None))?;
    process.stdin = None;
    let mut tail = Tail::new(OUTPUT_BYTES);
    let exit = relay(process, &job.running.masker, |_, bytes| {
        job.log(Stream::Stderr, bytes);
        tail.push(bytes);
    });
    Ok((exit.code(), tail.into_text()))
}

fn list_differences(Preview { names, .. }: &Preview) -> Option<String> {
    let (named, rest) = names.split_at(names.len().min(MAX_NAMED));
    let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
    (!named.is_empty()).then(|| named.join(", ") + &more)
}

fn retry_prompt(command: &str, exit_code: i32, unseen: Option<&str>, output: &str) -> String {
    let unseen = unseen.map(|names| {
        format!(
            "\n\nIt ran on what will be pushed, so it did not see your versions of these paths: \
             {names}. Git ignores them, or stowbox keeps them out of the branch, as it does changes \
             to CI definitions and submodules. If the check needs an ignored source file, correct \
             .gitignore or use `git add -f`."
        )
    });
    format!(
        "The check `{command}` failed with exit code {exit_code}. Fix the cause, and do not weaken \
         the check.{}\n\nIts output:\n\n{output}",
        unseen.unwrap_or_default()
    )
}
