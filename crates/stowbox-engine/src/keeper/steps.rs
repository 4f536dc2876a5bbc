//! Watches what setup and the check change in the project, which is no work of the job's.

use stowbox_git::{GitSandbox, InPlace, Mount, RunRepo, Step};
use stowbox_util::lock;

use super::start::Live;
use super::{Keeper, configure};
use crate::model::error::Result;
use crate::run::{byproducts, git_sandbox};

/// Runs `work` as `step`. If the run ends meanwhile, the finisher ends the step.
pub(super) fn watch<T>(
    keeper: &Keeper,
    live: &Live,
    step: Step,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let run = &keeper.run;
    // In a host folder, what changes during a check may well be the user's own editing.
    if step == Step::Check && run.request.sandbox.dir.is_some() {
        return work();
    }
    with_project(keeper, live, |repo, enclosure| {
        let no_sync = live.checkpoints.pause_sync();
        run.update(|entry| entry.progress.is_step_alone = true)?;
        drop(no_sync);
        if live.sandbox.stats_reader()?.process_stats().threads > 0 {
            byproducts::note_other_writer(run)?;
        }
        byproducts::change(run, repo, || repo.begin_step(enclosure, step))?;
        let is_work_at_risk = repo.byproducts().is_work_at_risk();
        match (is_work_at_risk, step) {
            (true, Step::Setup) => live.checkpoints.take_due(run, "before the setup of run"),
            (true, Step::Check) => live.checkpoints.take_due(run, "before the check of run"),
            (false, _) => Ok(()),
        }
    })?;
    let outcome = work();
    let ended = end_step(keeper, live);
    outcome.and_then(|value| ended.map(|()| value))
}

/// Ends the open step, if there is one.
pub(super) fn end_step(keeper: &Keeper, live: &Live) -> Result<()> {
    if byproducts::read(&keeper.run)?.is_step_open() {
        with_project(keeper, live, |repo, git| byproducts::end_step(&keeper.run, repo, git))?;
    }
    byproducts::note_other_writer(&keeper.run)
}

/// Takes the check's changes out of the files, so that the next job starts from the last one's work.
pub(super) fn undo_check(keeper: &Keeper, live: &Live) -> Result<()> {
    let run = &keeper.run;
    if run.request.git.repo.is_none() || !byproducts::read(run)?.has_files_of(Step::Check) {
        return Ok(());
    }
    with_project(keeper, live, |repo, git| byproducts::change(run, repo, || repo.undo_check(git)))?;
    let git_files = configure::configure_git(run, live.repo.as_ref(), &mut lock(&live.own_env))?;
    Ok(live.sandbox.place(git_files)?)
}

/// Runs `work` if the project has a repository.
fn with_project(
    keeper: &Keeper,
    live: &Live,
    work: impl FnOnce(&RunRepo, &dyn GitSandbox) -> Result<()>,
) -> Result<()> {
    let run = &keeper.run;
    let in_place = match run.request.sandbox.dir {
        Some(_) => InPlace::open(&run.local_git(), &run.git_folder())?,
        None => None,
    };
    let Some(repo) = live.repo.as_ref().or(in_place.as_ref().map(InPlace::repo)) else {
        return Ok(());
    };
    let mut mounts = in_place.as_ref().map_or(Vec::new(), |it| it.mounts().to_vec());
    let environments = live.setup.environments()?.into_iter();
    mounts.extend(environments.map(|it| Mount {
        source: it.source,
        target: it.target,
        writable: false,
    }));
    keeper.while_running(|| work(repo, &*git_sandbox::start(run, &mounts)?))
}
