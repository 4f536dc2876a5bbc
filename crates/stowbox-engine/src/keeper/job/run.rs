//! Runs one job in a sandbox: a command or an agent's task, and then its check.

use stowbox_model::error::Result;
use stowbox_model::record::Ending;
use stowbox_sandbox::Exit;
use stowbox_util::lock;

use super::agent::AgentRunner;
use super::check;
use super::runner::JobRunner;
use crate::keeper::job_state::{EXIT_TERMINATED, JobEnd};
use crate::keeper::sandbox::image;
use crate::keeper::steps;
use crate::run::summary;

pub(crate) fn run_job(job: &JobRunner) -> Result<JobEnd> {
    steps::undo_check(job.keeper, job.running)?;
    if job.request.git.read_only {
        let run = &job.keeper.run;
        let message = format!("before the job of run {}", run.id);
        let before = job.running.checkpoints.take(run, message.as_str().into(), true)?;
        run.update(|entry| entry.progress.before_job = Some(before.id))?;
    } else {
        summary::begin_job(&job.keeper.run, job.request)?;
        check::adopt(job);
    }
    let end = match job.request.job.agent {
        Some(kind) => {
            AgentRunner::install(job, kind).and_then(|agent| run_until_checked(job, agent))
        }
        None => run_command(job).and_then(|end| Ok(check::run(job, end, 1)?.0)),
    };
    check::warn_of_unseen_files(job);
    let is_over_budget = job.request.job.agent.is_some() && job.running.network.is_budget_spent();
    let state = lock(&job.keeper.job);
    let Some((ending, exit_code)) =
        state.cancelled.or(is_over_budget.then_some((Ending::Budget, Some(1))))
    else {
        // Once a process has run, an error is the job's failure and not one to start it.
        let failed = JobEnd::without_process(Ending::Exited, Some(1));
        let failure = |error| JobEnd { error: Some(error), ..failed };
        return if state.process.is_some() { Ok(end.unwrap_or_else(failure)) } else { end };
    };
    let exit = end.ok().and_then(|end| end.exit);
    let exit_code = exit_code.or(exit.map(Exit::code)).or(Some(EXIT_TERMINATED));
    Ok(JobEnd { ending, exit, exit_code, error: None })
}

fn run_command(job: &JobRunner) -> Result<JobEnd> {
    let command = job.running.command(job.request.job.command.clone(), job.attachment.terminal());
    let exit = job.run_attached(command)?;
    image::hint_for_exit(&job.keeper.run, exit.code()).inspect(|hint| job.client.note(hint));
    Ok(JobEnd::of(exit))
}

fn run_until_checked(job: &JobRunner, mut agent: AgentRunner) -> Result<JobEnd> {
    let mut end = agent.first_turn(job)?;
    let mut check_runs = 0;
    loop {
        check_runs += 1;
        let (checked, retry_prompt) = check::run(job, end, check_runs)?;
        let has_turns_left =
            check_runs <= job.request.job.check_retries && job.attachment.terminal().is_none();
        let may_retry = has_turns_left && !job.running.network.is_budget_spent();
        let Some(prompt) = retry_prompt.filter(|_| may_retry) else { return Ok(checked) };
        steps::undo_check(job.keeper, job.running)?;
        end = agent.turn(job, &prompt)?;
    }
}
