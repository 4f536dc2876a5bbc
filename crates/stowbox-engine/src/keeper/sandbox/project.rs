//! Makes the project ready for a sandbox: a clone, a host folder, or whatever the workspace holds.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use jiff::Timestamp;
use rustix::time::{ClockId, clock_gettime};
use stowbox_files::Root;
use stowbox_git::{
    BranchName, Checkout, HookSnapshot, Identity, InPlace, Layout, Mirrors, RepoRequest, Resumed,
    RunRepo,
};
use stowbox_model::error::{Cannot, Error, Result};
use stowbox_model::notes::Notes;
use stowbox_model::request::workdir_outside;
use stowbox_sandbox::Bind;

use super::thread;
use crate::config::exposed::DetectedSecret;
use crate::run::git_sandbox::{self, bind};
use crate::run::handle::Run;
use crate::run::origin::Origin;
use crate::run::thread::NOT_MERGED;
use crate::run::{byproducts, git_credentials, history, injection, set_aside, summary};
use crate::state::home::change_time;

#[derive(Default)]
pub(crate) struct PreparedProject {
    /// What the gateway serves.
    pub(crate) repo: Option<RunRepo>,
    /// What keeps a host folder's `.git` and git's credentials out of reach.
    pub(crate) binds: Vec<Bind>,
}

pub(crate) fn prepare_project(run: &Run, notes: Notes) -> Result<PreparedProject> {
    let mut project = fill(run, notes)?;
    summary::claim(run)?;
    let dir =
        run.request.sandbox.dir.iter().map(|dir| Bind::new(dir, Root::Project.mount_point(), true));
    let mounts =
        run.request.sandbox.mounts.iter().map(|it| Bind::new(&it.source, &it.target, it.writable));
    let shown: Vec<_> = dir.chain(mounts).chain(project.binds.clone()).collect();
    project.binds.extend(git_credentials::covers(run, &shown)?);
    Ok(project)
}

fn fill(run: &Run, notes: Notes) -> Result<PreparedProject> {
    run.effect("restore", || history::bring_up_to_date(run, notes))?;
    // The workspace may come from a checkpoint that was taken during a check.
    set_aside::put_back(run)?;
    match (run.read(|entry| entry.record.branch.clone()), run.origin()?, &run.request.sandbox.dir) {
        (Some(branch), Some(origin), _) => Ok(PreparedProject {
            repo: Some(check_out(run, &origin, branch, notes)?),
            binds: Vec::new(),
        }),
        (Some(branch), None, Some(dir)) => {
            Ok(PreparedProject { repo: None, binds: protect_host_folder(run, dir, branch)? })
        }
        _ => {
            // The workspace may have a repository from an earlier run, which would then lack this work.
            if !run.read(|entry| entry.progress.made_workspace) {
                mark_time(run, None)?;
            }
            Ok(PreparedProject::default())
        }
    }
}

fn check_out(run: &Run, origin: &Origin, branch: BranchName, notes: Notes) -> Result<RunRepo> {
    notes(&format!("Cloning {}", origin.remote));
    let request = RepoRequest {
        remote: origin.remote.clone(),
        fork: origin.fork.clone(),
        base: run.request.git.base.clone(),
        branch,
        depth: run.request.git.depth,
        identity: run.request.git.identity()?,
    };
    let (mirrors, folder) = (Mirrors::new(run.home.mirrors()), run.git_folder());
    let repo = run.effect("mirror", || RunRepo::create(&origin.git(), &mirrors, &folder, request));
    let repo = repo.map_err(|error| origin.explain_clone_failure(error))?;
    refuse_default_branch(run, &repo)?;
    let mut repo = with_commit_rules(run, repo)?;
    thread::join(run, origin, &mut repo)?;

    let project = run.workspace.folder(Root::Project);
    if run.effect("checkout", || repo.check_out(&project))? == Checkout::Done {
        // The clone's last step renames the folder into place.
        mark_time(run, Some(&project))?;
    } else {
        expose_local_secrets(run, &repo)?;
        let git = git_sandbox::start(run, &[])?;
        byproducts::end_step(run, &repo, &*git)?;
        let resumed = byproducts::change(run, &repo, || repo.resume(&*git))?;
        note_resumed(run, resumed);
    }
    for warning in repo.warnings() {
        run.amend(|entry| entry.record.warn(warning));
    }
    thread::update(run, &repo, notes)?;
    Ok(repo)
}

/// Records what came of merging in the remote's commits.
pub(crate) fn note_resumed(run: &Run, resumed: Resumed) {
    run.amend(|entry| {
        let stacked_on = &mut entry.progress.thread.stacked_on;
        *stacked_on = resumed.stacked_on.or(stacked_on.take());
        if let Some(reason) = resumed.not_merged {
            entry.record.warn(format_args!("{NOT_MERGED} {reason}"));
        }
        if let Some(removed) = resumed.removed {
            entry.record.warn(format_args!(
                "someone took {removed} off the branch; taken out of the workspace too, and kept \
                 only in its reflog and checkpoints"
            ));
        }
        if resumed.history_replaced {
            entry.record.warn("the project's .git was unusable, and was moved to .git/unusable");
        }
    });
}

/// Tries the signing key now, so that no job is paid for whose commits cannot be signed.
fn with_commit_rules(run: &Run, repo: RunRepo) -> Result<RunRepo> {
    let rules = run.commit_rules()?;
    if rules.signing_key.is_some() && rules.committer == Identity::default() {
        run.warn("no forge will verify the signatures: set `git.email` to the key's owner");
    }
    let repo = repo.with_commit_rules(rules);
    Ok(repo.check_signing_key().map(|()| repo)?)
}

/// Makes the secrets in the project's `.env` and similar files the run's own, as a mount's are.
fn expose_local_secrets(run: &Run, repo: &RunRepo) -> Result<()> {
    let secrets = repo.local_secrets(&run.workspace.folder(Root::Project))?;
    run.expose(secrets.into_iter().map(|(name, value)| DetectedSecret { name, value }).collect())
}

/// `--branch main` is most often a mistake for `--base main`.
fn refuse_default_branch(run: &Run, repo: &RunRepo) -> Result<()> {
    if run.request.git.allow_default_branch || !repo.is_on_default_branch()? {
        return Ok(());
    }
    let branch = &repo.source().branch;
    let remote = &repo.source().remote;
    if remote.is_local() && Path::new(remote.as_str()).join(".git").exists() {
        let message =
            format!("--branch {branch} is checked out in {remote}, or is its main branch");
        return Err(Error::invalid(message).with_hint(format_args!(
            "To start from it, use `--base {branch}`. To push to it, switch that checkout to another \
             branch; `main` and `master` need `--allow-default-branch` too."
        )));
    }
    let message = format!("--branch {branch} would push straight to the default branch");
    Err(Error::invalid(message).with_hint(format_args!(
        "To start from it, use `--base {branch}`. To push to it, add `--allow-default-branch`."
    )))
}

/// Records the change time of `just_changed`, or else now, and waits until a write gets a later one.
fn mark_time(run: &Run, just_changed: Option<&Path>) -> Result<()> {
    let changed = just_changed.map(|path| fs::metadata(path).and_then(|found| change_time(&found)));
    let mark = changed.transpose().cannot("read the time")?.unwrap_or_else(Timestamp::now);
    // Files get their times from a clock that ticks every few milliseconds.
    for _ in 0..20 {
        let now = clock_gettime(ClockId::RealtimeCoarse);
        if (now.tv_sec, now.tv_nsec) > (mark.as_second(), mark.subsec_nanosecond().into()) {
            break;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    run.amend(|entry| entry.progress.project_mark = Some(mark));
    Ok(())
}

/// Makes only later changes count as changes to the project.
pub(crate) fn renew_mark(run: &Run) -> Result<()> {
    run.read(|entry| entry.progress.project_mark).map_or(Ok(()), |_| mark_time(run, None))
}

fn protect_host_folder(run: &Run, dir: &Path, branch: BranchName) -> Result<Vec<Bind>> {
    let git = run.local_git();
    let survey = HookSnapshot::take(&git, dir)?;
    run.amend(|entry| entry.progress.hooks = Some(survey));
    let in_place = InPlace::create(&git, &run.git_folder(), dir, branch, &Layout::default())?;
    match &in_place {
        Some(in_place) => {
            refuse_default_branch(run, in_place.repo())?;
            with_commit_rules(run, in_place.repo().clone())?;
            in_place.join_thread(run.read(|entry| entry.progress.thread.commits.clone()))?;
            run.amend(|entry| thread::note_branch(entry, &in_place.repo().source().branch));
            expose_local_secrets(run, in_place.repo())?;
        }
        None => run.amend(|entry| entry.record.branch = None),
    }
    mark_time(run, None)?;
    Ok(in_place.iter().flat_map(InPlace::mounts).map(bind).collect())
}

/// Returns the path inside of the project's subfolder `workdir`, which is made if it is missing.
pub(crate) fn working_directory(run: &Run, workdir: Option<&Path>) -> Result<PathBuf> {
    let Some(workdir) = workdir else { return Ok(Root::Project.mount_point().to_owned()) };
    let project = injection::open(run, Root::Project)?;
    let found = match project.canonicalize(workdir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            project.create_dir_all(workdir).and_then(|()| project.canonicalize(workdir))
        }
        other => other,
    };
    match found {
        // This is how cap-std refuses a link that leads out.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            Err(workdir_outside(workdir))
        }
        found => {
            let relative = found.cannot(format_args!("use {} for --workdir", workdir.display()))?;
            Ok(Root::Project.mount_point().join(relative).components().collect())
        }
    }
}
