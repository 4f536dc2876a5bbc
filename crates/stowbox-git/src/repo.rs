//! A run's own repository, outside the sandbox. Everything that is pushed is validated here first.
//!
//! It borrows the mirror's objects, and its refs are the remote's as last seen. The agent's objects
//! enter only through `index-pack --strict`, and its configuration never does.

use std::collections::BTreeSet;
use std::fs;
use std::num::NonZeroU32;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use stowbox_util::lock;

use crate::error::At;
use crate::fork::ForkBranches;
use crate::gitdir;
use crate::host::{HostCommand, Owner};
use crate::mirror::{DETACHED_HEAD, RemoteListing};
use crate::process::{Runnable, Running};
use crate::refs::Refs;
use crate::state_file::{self, Alternate, PrivateGitDir, Progress, RepoSpec};
use crate::text::revisions;
use crate::{
    BranchName, Byproducts, CommitRules, Error, HostGit, Identity, Mirrors, Oid, Remote, Result,
    Source,
};

/// The options for [`RunRepo::create`].
#[derive(Debug, Clone)]
pub struct RepoRequest {
    /// The repository.
    pub remote: Remote,
    /// Its fork, if the run's branches are there.
    pub fork: Option<Remote>,
    /// A branch, tag or commit. The default is the remote's default branch.
    pub base: Option<String>,
    /// The run's branch. If the remote has it, it is continued.
    pub branch: BranchName,
    /// How many commits of history the project gets. The default is all.
    pub depth: Option<NonZeroU32>,
    /// The author of rescue commits.
    pub identity: Identity,
}

/// A run's repository. Clones share it; only one process may use it at a time.
///
/// Delete its folder when the run is done, so that the sweeper can prune the mirror.
#[derive(Clone)]
pub struct RunRepo {
    pub(crate) host: HostGit,
    pub(crate) dir: PathBuf,
    pub(crate) spec: Arc<RepoSpec>,
    pub(crate) commit_rules: Arc<CommitRules>,
    progress: Arc<Mutex<Progress>>,
    byproducts: Arc<Mutex<Byproducts>>,
}

impl RunRepo {
    /// Authenticates to the remote, refreshes its mirror, and makes the repository in the absolute
    /// path `dir`.
    pub fn create(
        git: &HostGit,
        mirrors: &Mirrors,
        dir: &Path,
        request: RepoRequest,
    ) -> Result<Self> {
        let RepoRequest { remote, fork, base, branch, depth, identity } = request;
        branch.check_side_branch_length()?;
        let mut listing = RemoteListing::of(git, &remote)?;
        if listing.refs.0.is_empty() {
            return Err(Error::EmptyRemote { remote: remote.to_string() });
        }
        let mirror = mirrors.of(&remote);
        fs::create_dir_all(dir).at(dir)?;
        mirror.add_borrower(dir)?;
        listing.refs = mirror.update(git, &remote, &listing)?;
        let branch = usable_name(&listing.refs, branch)?;
        if let Some(fork) = &fork {
            let branches = ForkBranches { git, fork, branch: &branch };
            branches.fetch(&mirror, &mut listing.refs, &branches.list()?)?;
        }

        let (base_branch, base_commit) = match base {
            None => default_base(&listing)
                .ok_or_else(|| Error::NoDefaultBranch { remote: remote.to_string() })?,
            Some(base) => named_base(git.local(&mirror.dir), &listing, &base)?
                .ok_or_else(|| Error::UnknownBase { remote: remote.to_string(), base })?,
        };
        let continued_from = listing.refs.branch(&branch).cloned();
        let base_commit = Some(base_commit);
        let spec = RepoSpec {
            source: Source { remote, base_branch, base_commit, branch, continued_from },
            alternate: Alternate::Mirror(mirror),
            format: listing.format(),
            default_branch: listing.default_branch,
            identity,
            depth: depth.map(NonZeroU32::get),
            private_git_dir: PrivateGitDir::default(),
            submodule: None,
            fork,
        };
        let repo = Self::assemble(git, dir, spec, Progress::default())?;
        repo.set_refs(&listing.refs)?;
        Ok(repo)
    }

    /// Opens the repository that an earlier process made in `dir`, without touching the network.
    ///
    /// Returns `None` if that process ended before the project was checked out or resumed. No agent
    /// has run then, so there is nothing to rescue.
    pub fn open(git: &HostGit, dir: &Path) -> Result<Option<Self>> {
        if !state_file::exists(dir)? {
            return Ok(None);
        }
        let (spec, progress) = state_file::load(dir)?;
        Self::assemble(git, dir, spec, progress).map(Some)
    }

    /// Rewrites every file but the state file, since only that is sure to survive a power loss.
    pub(crate) fn assemble(
        git: &HostGit,
        dir: &Path,
        spec: RepoSpec,
        progress: Progress,
    ) -> Result<Self> {
        let head = spec.default_branch.as_ref().unwrap_or(&spec.source.branch);
        // Streaming blobs above the threshold bounds the memory that the agent's objects can take.
        let config = "\tbare = true\n\tfsync = objects\n\tbigFileThreshold = 32m\n";
        gitdir::create(dir, spec.format, head.as_str(), config)?;
        gitdir::borrow(dir, &[spec.alternate.git_dir().join("objects")])?;
        Ok(Self::at(git, dir, spec, progress))
    }

    pub(crate) fn at(git: &HostGit, dir: &Path, spec: RepoSpec, progress: Progress) -> Self {
        let progress = Arc::new(Mutex::new(progress));
        let (spec, commit_rules, byproducts) = (Arc::new(spec), Arc::default(), Arc::default());
        Self { host: git.clone(), dir: dir.to_owned(), spec, commit_rules, progress, byproducts }
    }

    /// Returns what the checkout or resume could not bring in: submodules and LFS content.
    pub fn warnings(&self) -> Vec<String> {
        self.progress().warnings.clone()
    }

    /// Returns the remote, the base and the branch.
    pub fn source(&self) -> &Source {
        &self.spec.source
    }

    /// Returns whether the run's branch is the one that others build on: the remote's default
    /// branch, or else a `main` or `master` that it has. A checkout's default is only what is
    /// checked out.
    pub fn is_on_default_branch(&self) -> Result<bool> {
        let branch = &self.source().branch;
        Ok(self.spec.default_branch.as_ref() == Some(branch)
            || (matches!(branch.as_str(), "main" | "master")
                && self.refs()?.branch(branch).is_some()))
    }

    /// Returns whether the base is in the history of the remote's default branch.
    pub fn is_base_merged(&self) -> Result<bool> {
        let default_branch = self.spec.default_branch.clone();
        let default = default_base(&RemoteListing { refs: self.refs()?, default_branch });
        match default.zip(self.source().base_commit.as_ref()) {
            Some(((_, tip), base)) => self.contains(&tip, base),
            None => Ok(false),
        }
    }

    /// Locks the record of byproducts, which are kept out of commits. It starts empty: the caller
    /// stores it with the workspace.
    pub fn byproducts(&self) -> MutexGuard<'_, Byproducts> {
        lock(&self.byproducts)
    }

    /// Reads `commit` into a scratch index, and returns that file.
    pub(crate) fn scratch_index(&self, commit: &Oid) -> Result<PathBuf> {
        let index = self.dir.join("attributes-index");
        // Only one operation runs at a time, so any lock file is stale.
        let _ = fs::remove_file(index.with_extension("lock"));
        self.git(&["read-tree", commit.as_str()]).env("GIT_INDEX_FILE", &index).run()?;
        Ok(index)
    }

    /// Locks the run's state. Hold this lock for any change to the repository.
    pub(crate) fn progress(&self) -> MutexGuard<'_, Progress> {
        lock(&self.progress)
    }

    pub(crate) fn save(&self, progress: &Progress) -> Result<()> {
        state_file::save(&self.dir, &self.spec, progress)
    }

    pub(crate) fn git(&self, args: &[&str]) -> HostCommand {
        self.host.local(&self.dir).args(args)
    }

    /// The remote's refs as last seen.
    pub(crate) fn refs(&self) -> Result<Refs> {
        Ok(Refs::parse(
            &gitdir::read_if_present(&self.dir.join("packed-refs"))?.unwrap_or_default(),
        ))
    }

    pub(crate) fn set_refs(&self, refs: &Refs) -> Result<()> {
        gitdir::copy_if_present(self.spec.alternate.git_dir(), &self.dir, "shallow")?;
        gitdir::replace(&self.dir.join("packed-refs"), refs.to_text())
    }

    pub(crate) fn owner(&self) -> Option<Owner> {
        let Alternate::Folder(git_dir) = &self.spec.alternate else { return None };
        let is_untrusted = |found: &fs::Metadata| found.uid() != 0;
        let found = git_dir.metadata().ok().filter(is_untrusted)?;
        let mut owner = Owner { uid: found.uid(), gid: found.gid(), has_access: true };
        rustix::process::geteuid().is_root().then(|| {
            let look = self.host.acting_for(owner).local(git_dir).args(["rev-parse", "--git-dir"]);
            owner.has_access = look.output(std::io::empty()).is_ok_and(|output| output.code == 0);
            owner
        })
    }

    /// Returns the git that reads and writes the remote.
    pub(crate) fn remote_git(&self) -> HostGit {
        self.owner().map_or_else(|| self.host.clone(), |owner| self.host.acting_for(owner))
    }

    pub(crate) fn list_remote(&self) -> Result<RemoteListing> {
        let mut listing = RemoteListing::of(&self.remote_git(), &self.source().remote)?;
        if let Some(fork) = self.fork_branches() {
            fork.overlay(&mut listing.refs, &fork.list()?);
        }
        Ok(listing)
    }

    /// Returns the repository that the run's branches are pushed to.
    pub(crate) fn push_remote(&self) -> &Remote {
        self.spec.fork.as_ref().unwrap_or(&self.source().remote)
    }

    fn fork_branches(&self) -> Option<ForkBranches<'_>> {
        let fork = self.spec.fork.as_ref()?;
        Some(ForkBranches { git: &self.host, fork, branch: &self.source().branch })
    }

    /// Fetches the refs in `listing`, and records them as the remote's state.
    pub(crate) fn update(&self, listing: RemoteListing) -> Result<Refs> {
        let refs = match &self.spec.alternate {
            Alternate::Mirror(mirror) => {
                let mut refs = mirror.update(&self.host, &self.source().remote, &listing)?;
                if let Some(fork) = self.fork_branches() {
                    fork.fetch(mirror, &mut refs, &listing.refs)?;
                }
                refs
            }
            Alternate::Folder(_) => listing.refs,
        };
        self.set_refs(&refs)?;
        Ok(refs)
    }

    /// Tips whose history the remote has, or had when the run began.
    pub(crate) fn published(&self, refs: &Refs) -> BTreeSet<Oid> {
        let Source { base_commit, continued_from, .. } = self.source();
        refs.0.values().chain(base_commit).chain(continued_from).cloned().collect()
    }

    /// The base branch's tip as last seen, or else the base's commit.
    pub(crate) fn base_tip<'a>(&'a self, refs: &'a Refs) -> Option<&'a Oid> {
        let Source { base_branch, base_commit, branch, .. } = self.source();
        let other = base_branch.as_ref().filter(|base| *base != branch);
        other.and_then(|base| refs.branch(base)).or(base_commit.as_ref())
    }

    /// Returns whether `ancestor` is `tip` or in its history.
    pub(crate) fn contains(&self, tip: &Oid, ancestor: &Oid) -> Result<bool> {
        let ask = ["merge-base", "--is-ancestor", ancestor.as_str(), tip.as_str()];
        Ok(tip == ancestor || self.git(&ask).test()?)
    }

    /// Returns a command that indexes an untrusted pack of at most `limit` bytes.
    pub(crate) fn pack_receiver(&self, limit: u64) -> HostCommand {
        // Validation checks each `.gitmodules` later, so one bad file does not reject the pack.
        let strict = "--strict=gitmodulesName=ignore,gitmodulesPath=ignore,gitmodulesUpdate=ignore,\
                      gitmodulesUrl=ignore";
        self.git(&["index-pack", "--stdin", strict, "--fix-thin"])
            .arg(format!("--max-input-size={}", limit.max(1)))
    }

    /// Streams a pack of what `wanted` reach and `known` do not, for a repository whose history
    /// stops at `shallow`.
    pub(crate) fn pack<'a>(
        &self,
        wanted: impl IntoIterator<Item = &'a Oid>,
        known: impl IntoIterator<Item = &'a Oid>,
        shallow: &[Oid],
    ) -> Result<Running<'static>> {
        let mut input: String = shallow.iter().map(|oid| format!("--shallow {oid}\n")).collect();
        input.push_str(revisions(wanted, known).get_ref());
        self.git(&["pack-objects", "--revs", "--stdout", "--delta-base-offset", "--quiet"])
            .start(std::io::Cursor::new(input))
    }
}

/// Refuses `a/b` beside `a`, which git cannot store, before the job runs and not at the push. A
/// generated name gets another prefix instead.
pub(crate) fn usable_name(refs: &Refs, branch: BranchName) -> Result<BranchName> {
    let below = |a: &str, b: &str| a.strip_prefix(b).is_some_and(|rest| rest.starts_with('/'));
    let name = branch.as_str();
    match refs.under("refs/heads/").find(|(other, _)| below(name, other) || below(other, name)) {
        Some((other, _)) => match branch.without_folder() {
            Some(renamed) => usable_name(refs, renamed),
            None => Err(Error::BranchClash { branch: branch.to_string(), other: other.into() }),
        },
        None => Ok(branch),
    }
}

type Base = (Option<BranchName>, Oid);

fn default_base(listing: &RemoteListing) -> Option<Base> {
    let RemoteListing { refs, default_branch } = listing;
    if let Some(branch) = default_branch {
        return Some((Some(branch.clone()), refs.branch(branch)?.clone()));
    }
    if let Some(commit) = refs.0.get(DETACHED_HEAD) {
        return Some((None, commit.clone()));
    }
    // `git init --bare` leaves HEAD on master, whichever branch is pushed afterwards.
    let branches: Vec<_> = refs.under("refs/heads/").collect();
    let (name, commit) =
        branches.iter().find(|(name, _)| branches.len() == 1 || *name == "main")?;
    Some((name.parse().ok(), (*commit).clone()))
}

fn named_base(mirror: HostCommand, listing: &RemoteListing, base: &str) -> Result<Option<Base>> {
    if base == "HEAD" {
        return Ok(default_base(listing));
    }
    let tag = format!("refs/tags/{base}");
    let names = [Some(base), base.strip_prefix("refs/heads/"), base.strip_prefix("origin/")];
    for branch in names.into_iter().flatten().filter_map(|name| BranchName::new(name).ok()) {
        if let Some(commit) = listing.refs.branch(&branch) {
            return Ok(Some((Some(branch), commit.clone())));
        }
    }
    let revision =
        format!("{}^{{commit}}", if listing.refs.0.contains_key(&tag) { &tag } else { base });
    let ask = mirror.args(["rev-parse", "--quiet", "--verify", "--end-of-options", &revision]);
    let commit = Oid::parse(ask.output(std::io::empty())?.stdout);
    Ok(commit.map(|commit| (default_base(listing).and_then(|(branch, _)| branch), commit)))
}
