//! Tracks what setup and the check change in the project, which does not count as the job's work.

use stowbox_git::{GitSandbox, InPlace, Mount, RunRepo, Step};
use stowbox_model::error::Result;
use stowbox_sandbox::Bind;

use super::sandbox::RunningSandbox;
use super::shared::Keeper;
use crate::run::{byproducts, git_sandbox};

/// Runs `work` as `step`. If the run ends meanwhile, the finisher ends the step.
pub(super) fn watch<T>(
    keeper: &Keeper,
    running: &RunningSandbox,
    step: Step,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let run = &keeper.run;
    // In a host folder, what changes during a check may well be the user's own editing.
    if step == Step::Check && run.request.sandbox.dir.is_some() {
        return work();
    }
    with_project(keeper, running, |repo, git| {
        let no_sync = running.checkpoints.pause_sync();
        run.update(|entry| entry.progress.is_step_alone = true)?;
        drop(no_sync);
        if running.sandbox.stats_reader()?.process_stats().threads > 0 {
            byproducts::note_other_writer(run)?;
        }
        byproducts::change(run, repo, || repo.begin_step(git, step))?;
        let is_work_at_risk = repo.byproducts().is_work_at_risk();
        match (is_work_at_risk, step) {
            (true, Step::Setup) => running.checkpoints.take_due(run, "before the setup of run"),
            (true, Step::Check) => running.checkpoints.take_due(run, "before the check of run"),
            (false, _) => Ok(()),
        }
    })?;
    let outcome = work();
    let ended = end_step(keeper, running);
    outcome.and_then(|value| ended.map(|()| value))
}

/// Ends the open step, if there is one.
pub(super) fn end_step(keeper: &Keeper, running: &RunningSandbox) -> Result<()> {
    if byproducts::read(&keeper.run)?.is_step_open() {
        with_project(keeper, running, |repo, git| byproducts::end_step(&keeper.run, repo, git))?;
    }
    byproducts::note_other_writer(&keeper.run)
}

/// Tells the run's repository that the project has been rewound.
pub(super) fn note_rewind(keeper: &Keeper, running: &RunningSandbox) -> Result<()> {
    // That checkpoint may be from the middle of setup or a check.
    end_step(keeper, running)?;
    match running.repo {
        Some(_) => with_project(keeper, running, |repo, git| Ok(repo.note_rewind(git)?)),
        None => Ok(()),
    }
}

/// Takes the check's changes out of the files, so that the next job starts from the last one's work.
pub(super) fn undo_check(keeper: &Keeper, running: &RunningSandbox) -> Result<()> {
    let run = &keeper.run;
    if run.request.git.repo.is_none() || !byproducts::read(run)?.has_files_of(Step::Check) {
        return Ok(());
    }
    with_project(keeper, running, |repo, git| {
        byproducts::change(run, repo, || repo.undo_check(git))
    })?;
    running.update_git_files(run)
}

/// Runs `work` if the project has a repository.
pub(super) fn with_project(
    keeper: &Keeper,
    running: &RunningSandbox,
    work: impl FnOnce(&RunRepo, &dyn GitSandbox) -> Result<()>,
) -> Result<()> {
    let run = &keeper.run;
    let in_place = match run.request.sandbox.dir {
        Some(_) => InPlace::open(&run.local_git(), &run.git_folder())?,
        None => None,
    };
    let Some(repo) = running.repo.as_ref().or(in_place.as_ref().map(InPlace::repo)) else {
        return Ok(());
    };
    let mut mounts = in_place.as_ref().map_or(Vec::new(), |it| it.mounts().to_vec());
    let read_only = |Bind { source, target, .. }| Mount { source, target, writable: false };
    mounts.extend(running.setup.environments()?.into_iter().map(read_only));
    keeper.while_running(|| work(repo, &*git_sandbox::start(run, &mounts)?))
}
