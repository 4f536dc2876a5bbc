//! What a run settles with its forge before its job: its fork, and whether it could deliver.

use std::thread;

use stowbox_git::{RunRepo, Source};
use stowbox_model::error::{Error, Result};
use stowbox_model::notes::Notes;
use stowbox_model::request::RunRequest;

use super::handle::Run;
use super::origin::check::{AccessCheck, Prospect};

/// Finds or makes the fork through which the run delivers, if it does.
pub(crate) fn prepare_fork(run: &Run, notes: Notes) -> Result<()> {
    let has_fork = run.read(|entry| entry.progress.thread.fork.is_some());
    let origin = run.origin()?.filter(|_| run.request.git.via_fork || has_fork);
    let Some(origin) = origin else { return Ok(()) };
    notes("Preparing the fork");
    let Some(fork) = run.effect("forge-fork", || origin.find_or_create_fork())? else {
        return Ok(());
    };
    let origin = origin.with_fork(Some(fork.clone()))?;
    origin.git().wait_for_fork(origin.push_remote())?;
    run.update(|entry| {
        entry.record.head_repo = Some(origin.push_remote().clone());
        entry.progress.thread.fork = Some(fork);
    })
}

/// Does `work`, which clones, and meanwhile finds out whether an agent's work could be delivered.
///
/// A command is not checked: it costs nothing to repeat, and often changes nothing.
pub(crate) fn check_during<T>(
    run: &Run,
    job: &RunRequest,
    notes: Notes,
    work: impl FnOnce() -> Result<T>,
    repo: impl FnOnce(&T) -> Option<&RunRepo>,
) -> Result<T> {
    let git = &run.request.git;
    let is_wanted = job.job.agent.is_some() && !git.no_push;
    let Some(origin) = run.origin()?.filter(|it| is_wanted && !it.remote.is_local()) else {
        return work();
    };
    let scratch = run.home.scratch(&run.id).join("push-probe");
    let (done, check) = thread::scope(|scope| {
        let check = scope.spawn(|| AccessCheck::run(&origin, &scratch, !git.no_pr));
        (work(), check.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    let done = done?;
    let Some(Source { branch, base_branch, continued_from, .. }) =
        repo(&done).map(|it| it.source().clone())
    else {
        return Ok(done);
    };
    let exists = continued_from.is_some();
    let has_target = base_branch.is_some_and(|base| base != branch);
    let pull_request = (has_target && !git.no_pr).then(|| check.pull_request(exists));
    for prospect in [check.push(exists)].into_iter().chain(pull_request) {
        match prospect {
            Prospect::Works => {}
            // A mail may only ask a question, and its sender cannot add --no-push.
            Prospect::Fails(error) if job.internal.trigger.is_some() => run.warn(error.explained()),
            Prospect::Fails(error) => return Err(masked(run, error)),
            Prospect::Doubtful(doubt) => {
                notes(&format!("This run {}", masked(run, doubt).explained()));
            }
        }
    }
    Ok(done)
}

/// The error may quote the remote.
fn masked(run: &Run, error: Error) -> Error {
    Error { message: run.trace.mask(&error.message), ..error }
}
