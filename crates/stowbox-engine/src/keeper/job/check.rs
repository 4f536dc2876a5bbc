//! Runs the check: the user's command that decides whether a job succeeded.

use stowbox_git::Step;
use stowbox_model::error::Result;
use stowbox_model::record::CheckOutcome;

use super::runner::JobRunner;
use crate::keeper::job_state::JobEnd;
use crate::keeper::steps;
use crate::run::relay::{Tail, relay};
use crate::state::log::Stream;

/// Enough for an agent to see what failed, and little enough for a record.
const OUTPUT_BYTES: usize = 16 << 10;

/// Runs the check, if there is one and the job succeeded. If it fails, so does the job, and the
/// second value is what to tell the agent.
pub(super) fn run(job: &JobRunner, end: JobEnd, runs: u32) -> Result<(JobEnd, Option<String>)> {
    let has_work = end.exit_code == Some(0) && !job.request.git.read_only;
    let Some(command) = job.request.job.check.as_ref().filter(|_| has_work) else {
        return Ok((end, None));
    };
    let shown = job.running.masker.mask(command).into_owned();
    job.client.note(&format!("Checking: {shown}"));
    let argv = vec![job.running.shell(), "-c".into(), command.clone()];
    let mut tail = Tail::new(OUTPUT_BYTES);
    let exit_code = steps::watch(job.keeper, job.running, Step::Check, || {
        let mut process = job.spawn(job.running.command(argv, None))?;
        process.stdin = None;
        let exit = relay(process, &job.running.masker, |_, bytes| {
            job.log(Stream::Stderr, bytes);
            tail.push(bytes);
        });
        Ok(exit.code())
    })?;
    // A cancelled check has no result.
    job.check_not_cancelled()?;

    let (passed, output) = (exit_code == 0, tail.into_text());
    job.client.note(if passed { "The check passed" } else { "The check failed" });
    let retry_prompt = format!(
        "The check `{shown}` failed with exit code {exit_code}. Fix the cause, and do not weaken the check. \
         Its output:\n\n{output}"
    );
    let outcome = CheckOutcome { command: shown, passed, exit_code, runs, output };
    job.keeper.run.update(|entry| entry.record.check = Some(outcome))?;
    if passed {
        return Ok((end, None));
    }
    let end = end.failed(format_args!("the check failed with exit code {exit_code}"));
    Ok((end, Some(retry_prompt)))
}
