//! Brings other people's commits into a running sandbox, before one of its tasks.

use stowbox_model::error::Result;

use super::runner::JobRunner;
use crate::keeper::sandbox::project;
use crate::keeper::steps;
use crate::run::byproducts;

/// A remote that is out of reach does not stop the task, whose push merges what it missed.
pub(crate) fn run(job: &JobRunner) -> Result<()> {
    let (keeper, running, run) = (job.keeper, job.running, &job.keeper.run);
    if running.repo.is_none() {
        return Ok(());
    }
    steps::undo_check(keeper, running)?;
    steps::with_project(keeper, running, |repo, git| {
        match byproducts::change(run, repo, || repo.refresh(git)) {
            Ok(resumed) => project::note_resumed(run, resumed),
            Err(error) => run.warn(format_args!("the remote's news was not fetched: {error}")),
        }
        repo.warnings().into_iter().for_each(|warning| run.warn(warning));
        Ok(())
    })?;
    running.update_git_files(run)
}
