//! Decides whether an earlier job could have written anything that setup will read or run.
//!
//! Setup's inputs cannot be listed: an install script may load any file of the project or of HOME.
//! So this asks where those folders come from, and only of records that no sandbox can edit.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use stowbox_git::RunRepo;
use stowbox_model::error::{Cannot, Result};
use stowbox_model::names::RunId;
use stowbox_model::record::{Ending, Record, State};
use stowbox_model::request::SandboxSpec;

use crate::config::host_paths;
use crate::run::handle::Run;
use crate::run::history::{History, RUN_LABEL};
use crate::state::database::Database;
use crate::state::home::{make_folder, unless_missing};

const GENERATED_BRANCH_PREFIX: &str = "stowbox/";

/// Marks the runs that have begun a setup and not got past it, and so have run no job.
pub(crate) struct UnfinishedSetups(PathBuf);

impl UnfinishedSetups {
    /// `folder` must not be visible in any sandbox.
    pub(crate) fn in_folder(folder: &Path) -> Self {
        Self(folder.join("unfinished-setups"))
    }

    pub(crate) fn add(&self, id: &RunId) -> Result<()> {
        let mark = || fs::write(self.0.join(id.as_str()), "");
        make_folder(&self.0).and_then(|()| mark()).cannot("record the start of setup")
    }

    pub(crate) fn remove(&self, id: &RunId) -> Result<()> {
        unless_missing(fs::remove_file(self.0.join(id.as_str()))).cannot("record the end of setup")
    }

    fn has(&self, id: &RunId) -> bool {
        self.0.join(id.as_str()).exists()
    }
}

/// Names a source of this run's files that a job could write, such as "the workspace shop".
pub(crate) fn source_a_job_could_write(
    run: &Run,
    repo: Option<&RunRepo>,
    unfinished: &UnfinishedSetups,
) -> Result<Option<String>> {
    let ran_a_job = |other: &Record| {
        other.id != run.id
            && other.state != State::Queued
            && other.ending != Some(Ending::StartFailed)
            && !unfinished.has(&other.id)
    };
    if run.request.sandbox.sync.is_some() {
        return Ok(Some("the files that `sync` brings".into()));
    }
    if had_workspace(run, ran_a_job)? {
        return Ok(Some(format!("the workspace {}", run.workspace.name)));
    }
    run.with_database(|database| match repo.map(|it| branch(run, database, it)) {
        None | Some(Ok(None)) => host_folder(run, database, ran_a_job),
        Some(found) => found,
    })
}

fn had_workspace(run: &Run, ran_a_job: impl Fn(&Record) -> bool) -> Result<bool> {
    if run.read(|entry| entry.progress.made_workspace) {
        return Ok(false);
    }
    let mut jobless = BTreeSet::new();
    for entry in run.with_database(|database| database.runs_on(&run.workspace.name))? {
        if ran_a_job(&entry.record) {
            return Ok(true);
        }
        jobless.insert(entry.record.id.to_string());
    }
    // A fork, an import, a sync or another machine can bring files of runs that are not on record here.
    let history = History::local(&run.home, run.workspace.clone());
    if !history.has_checkpoints()? {
        return Ok(false);
    }
    let checkpoints = history.store.history(history.name())?;
    Ok(checkpoints.iter().enumerate().any(|(index, it)| match it.labels.get(RUN_LABEL) {
        Some(id) => !jobless.contains(id),
        None if index == 0 => it.message != "created",
        None => it.message.starts_with("sync with "),
    }))
}

fn branch(run: &Run, database: &Database, repo: &RunRepo) -> Result<Option<String>> {
    let (request, source) = (&run.request, repo.source());
    if source.continued_from.is_some() {
        return Ok(Some(format!("the branch {}", source.branch)));
    }
    if request.git.repo.is_none() {
        return Ok(None);
    }
    if source.remote.is_local() {
        let folder = Path::new(source.remote.as_str());
        let git_dir = Some(folder.join(".git")).filter(|it| it.exists()).unwrap_or(folder.into());
        if host_paths::was_ever_writable(&run.home, &git_dir.join("HEAD"))? {
            return Ok(Some(format!("the repository {}", source.remote)));
        }
    }
    // Any job or stranger may have pushed a branch. A settings file names one that people build on.
    if let Some(base) = &request.git.base
        && request.git.base_in_file.as_ref() != Some(base)
        && !repo.is_base_merged()?
    {
        return Ok(Some(format!("the unmerged base {base}")));
    }
    let Some(branch) = &source.base_branch else { return Ok(None) };
    // One repository has many addresses, but a commit has one name.
    let pushed_it = |record: &Record| {
        let own = record.branch.iter().zip(&record.commit);
        let sides = record.side_branches.iter().map(|side| (&side.name, &side.commit));
        own.chain(sides)
            .any(|(name, commit)| name == branch && source.base_commit.as_ref() == Some(commit))
    };
    let is_jobs = branch.as_str().starts_with(GENERATED_BRANCH_PREFIX)
        || database.all_records()?.iter().any(pushed_it);
    Ok(is_jobs.then(|| format!("the base {branch}")))
}

fn host_folder(
    run: &Run,
    database: &Database,
    ran_a_job: impl Fn(&Record) -> bool,
) -> Result<Option<String>> {
    let folders = Vec::from_iter(run.request.sandbox.dir.iter().chain(&run.request.sandbox.home));
    if folders.is_empty() {
        return Ok(None);
    }
    let (with_job, jobless): (Vec<_>, Vec<_>) =
        database.all_records()?.into_iter().partition(ran_a_job);
    let is_jobless = |id: &RunId| jobless.iter().any(|record| record.id == *id);
    for folder in &folders {
        if host_paths::has_had_job(&run.home, folder, is_jobless)? {
            return Ok(Some(folder.display().to_string()));
        }
    }
    // A run from before folders were recorded is known by its request alone.
    for record in with_job.iter().rev() {
        let (earlier, _) = database.request(&record.id)?;
        let overlap = writable_folders(&earlier.sandbox).find_map(|other| {
            folders.iter().find(|folder| folder.starts_with(other) || other.starts_with(folder))
        });
        if let Some(folder) = overlap {
            return Ok(Some(folder.display().to_string()));
        }
    }
    Ok(None)
}

fn writable_folders(sandbox: &SandboxSpec) -> impl Iterator<Item = &Path> {
    let mounts = sandbox.mounts.iter().filter(|mount| mount.writable);
    let mounts = mounts.filter_map(|mount| mount.host_path());
    sandbox.dir.iter().chain(&sandbox.home).chain(mounts).map(|path| path.as_path())
}
