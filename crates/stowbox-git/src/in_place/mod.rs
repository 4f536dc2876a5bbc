//! Lets an agent work in the user's own folder without reaching its `.git`.
//!
//! A private git directory is mounted over the real one, and borrows its objects read-only. At the
//! end, the agent's commits are checked and pushed to the real repository like to any remote.

mod continued;
mod filtered;
mod hook_snapshot;
mod ignored;
mod owner;
mod user_repo;

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub use self::hook_snapshot::HookSnapshot;
use self::user_repo::UserRepo;
use crate::gitdir;
use crate::process::Runnable;
use crate::refs::Refs;
use crate::state_file::{Alternate, Progress, RepoSpec};
use crate::text::records;
use crate::{
    BranchHistory, BranchName, CommitRules, Delivery, Error, GitSandbox, HostGit, Identity, Layout,
    Mount, Oid, Policy, Remote, Rescue, Result, RunRepo, Source,
};

/// A run in a folder that has a `.git`.
#[derive(Clone)]
pub struct InPlace {
    repo: RunRepo,
}

impl InPlace {
    /// Prepares a private git directory under `dir`, on `branch` at the user's `HEAD` and index.
    /// If the folder holds the changes of an existing `branch`, it starts at that branch's tip.
    ///
    /// Returns `None` for a folder with no `.git`. Nothing in the folder is changed.
    pub fn create(
        git: &HostGit,
        dir: &Path,
        folder: &Path,
        branch: BranchName,
        layout: &Layout,
    ) -> Result<Option<Self>> {
        let Some(user_repo) = UserRepo::find(git, folder)? else { return Ok(None) };
        let ask = |args: &[&str]| git.local(&user_repo.git_dir).args(args).output(io::empty());
        let head = Oid::parse(ask(&["rev-parse", "--quiet", "--verify", "HEAD"])?.stdout);
        if ask(&["symbolic-ref", "--quiet", "HEAD"])?.stdout.trim_ascii()
            == branch.to_ref().as_bytes()
        {
            let reason = "it is checked out in the folder, whose HEAD must not move";
            return Err(Error::InvalidBranch { name: branch.to_string(), reason });
        }
        let list = ["for-each-ref", Refs::FORMAT, "refs/heads", "refs/tags", "refs/remotes"];
        let refs = Refs::parse(&ask(&list)?.success()?);
        branch.check_side_branch_length()?;
        let branch = crate::repo::usable_name(&refs, branch)?;

        let private = dir.join("private");
        let mut private_refs = refs.clone();
        private_refs.0.remove(&branch.to_ref());
        private_refs.0.extend(head.clone().map(|head| (branch.to_ref(), head)));
        user_repo.copy_to(git, &private, &branch, &private_refs)?;
        let continued_from = match refs.branch(&branch) {
            Some(tip) => user_repo.continue_branch(git, &private, head.as_ref(), tip)?,
            None => None,
        };

        let remote = Remote::local(&user_repo.common_dir)?;
        let spec = RepoSpec {
            source: Source { remote, base_branch: None, base_commit: head, branch, continued_from },
            private_git_dir: user_repo.private_git_dir(dir, &private, layout)?,
            alternate: Alternate::Folder(user_repo.common_dir.clone()),
            format: user_repo.format,
            default_branch: None,
            identity: Identity::default(),
            depth: None,
            submodule: None,
            fork: None,
        };
        let progress =
            Progress { inherited: refs.0.values().cloned().collect(), ..Progress::default() };
        let repo = RunRepo::assemble(git, dir, spec, progress)?;
        repo.set_refs(&refs)?;
        // Filters named only in the user's `info/attributes` apply to the agent's commits too.
        gitdir::copy_if_present(&private, dir, "info/attributes")?;
        user_repo.remember_filtered_files(&repo, &private)?;
        repo.save(&repo.progress())?;
        Ok(Some(Self { repo }))
    }

    /// Makes this a run of the thread that has `history`. A run that did not start at the branch's
    /// tip never had the thread's commits, and so replaces none.
    pub fn join_thread(&self, mut history: BranchHistory) -> Result<()> {
        if self.repo.source().continued_from.is_none() {
            history = BranchHistory::default();
        }
        self.repo.inherit(history, &self.repo.refs()?)?;
        self.repo.save(&self.repo.progress())
    }

    /// Opens what an earlier process made in `dir`, or returns `None` if it did not get that far.
    pub fn open(git: &HostGit, dir: &Path) -> Result<Option<Self>> {
        Ok(RunRepo::open(git, dir)?.map(|repo| Self { repo }))
    }

    /// Applies `rules` to the commits that are collected.
    #[must_use]
    pub fn with_commit_rules(self, rules: CommitRules) -> Self {
        Self { repo: self.repo.with_commit_rules(rules) }
    }

    /// Returns the run's own repository, whose remote is the folder's.
    pub fn repo(&self) -> &RunRepo {
        &self.repo
    }

    /// Returns the mounts to make, in order, after the project's: in the sandbox, and again in the
    /// git sandbox for [`Self::collect`].
    pub fn mounts(&self) -> &[Mount] {
        &self.repo.spec.private_git_dir.mounts
    }

    /// Lists the files at or below `path` in the commit that the run began on.
    pub fn tracked(&self, path: &Path) -> Result<Vec<PathBuf>> {
        let Some(commit) = self.repo.source().start() else { return Ok(Vec::new()) };
        let list = ["ls-tree", "-r", "-z", "--name-only", commit.as_str(), "--"];
        let names = self.repo.git(&list).arg(path).env("GIT_LITERAL_PATHSPECS", "1").run()?;
        Ok(records(&names).map(|name| OsStr::from_bytes(name).into()).collect())
    }

    /// Pushes the agent's commits, if any, to the user's repository as the run's branch.
    ///
    /// Uncommitted files stay as they are, as do the user's `HEAD`, index and configuration. It can
    /// be repeated.
    pub fn collect(&self, sandbox: &dyn GitSandbox, policy: &Policy) -> Result<(Rescue, Delivery)> {
        // No CI runs on a branch in the user's own repository.
        let policy = Policy { allow_ci_changes: true, ..policy.clone() };
        let gathered = self.repo.gather_commits(sandbox, &policy)?;
        let delivery = self.repo.push(&gathered);
        if gathered.has_commits() {
            self.repo.chown_new_files()?;
        }
        Ok((gathered, delivery?))
    }
}
