//! Shows the check the project as it will be pushed, with only what was installed.
//!
//! The check runs once, in `/workspace`, where editable installs and links expect the project. What
//! differs from the commit is set aside meanwhile; where nothing does, no file moves.

use std::fs;
use std::path::{Path, PathBuf};

use stowbox_files::Root;
use stowbox_git::{Environment, GitSandbox, Preview, RepoPath, RunRepo};
use stowbox_model::error::Result;

use super::runner::JobRunner;
use crate::keeper::sandbox::setup_plan::open_results;
use crate::keeper::steps;
use crate::run::set_aside;

/// Runs `check`, and returns with its result what it ran on. That is `None` if the run has no
/// remote, or the project could not be made to match the commit.
pub(super) fn run<T>(
    job: &JobRunner,
    check: impl FnOnce() -> Result<T>,
) -> Result<(T, Option<Preview>)> {
    if job.running.repo.is_none() {
        return Ok((check()?, None));
    }
    let run = &job.keeper.run;
    let mut preview = None;
    steps::with_project(job.keeper, job.running, |repo, git| {
        match match_commit(job, repo, git) {
            Ok(matched) => preview = Some(matched),
            Err(error) => {
                set_aside::put_back(run)?;
                run.warn(format_args!("the check ran on the workspace, not the commit: {error}"));
            }
        }
        Ok(())
    })?;
    let outcome = check();
    // If the run is ending, the finisher puts the files back once nothing can write.
    let restored = job.keeper.while_running(|| set_aside::put_back(run));
    outcome.and_then(|value| restored.map(|()| (value, preview)))
}

fn match_commit(job: &JobRunner, repo: &RunRepo, git: &dyn GitSandbox) -> Result<Preview> {
    let (run, running) = (&job.keeper.run, job.running);
    let mounts = run.request.sandbox.mounts.iter().map(|mount| &*mount.target);
    let fixed: Vec<_> = mounts.chain([&*running.cwd]).filter_map(in_project).collect();
    let open: Vec<_> = open_files(job).iter().filter_map(|path| in_project(path)).collect();
    let setup = open_results(run)?;
    let (installed, setup_times) = (&setup.installed(), setup.times());
    let environment = Environment { installed, setup_times, fixed: &fixed, open: &open };
    let preview = repo.preview(git, &run.policy()?, environment)?;
    if !preview.differences.is_empty() {
        running.checkpoints.take_due(run, "before the check of run")?;
        let _no_sync = running.checkpoints.pause_sync();
        run.effect("set-aside", || set_aside::take(run, &preview.differences))?;
        repo.write_pushed_files(git, &preview)?;
    }
    Ok(preview)
}

/// Lists what the sandbox's background processes have open, such as a database's files.
fn open_files(job: &JobRunner) -> Vec<PathBuf> {
    let list = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    let descriptors = list(job.running.sandbox.proc_folder()).filter_map(|process| {
        // `self` would be the keeper.
        process.file_name().to_str()?.parse::<u32>().ok().map(|_| list(process.path().join("fd")))
    });
    descriptors.flatten().filter_map(|descriptor| fs::read_link(descriptor.path()).ok()).collect()
}

fn in_project(path: &Path) -> Option<RepoPath> {
    RepoPath::new(path.strip_prefix(Root::Project.mount_point()).ok()?.to_str()?).ok()
}
