//! Shows a branch's whole change as a patch, as its pull request would.

use crate::host::HostCommand;
use crate::mirror::RemoteListing;
use crate::process::Runnable;
use crate::{BranchName, Error, HostGit, Mirrors, Oid, Remote, Result, RunRepo};

/// A pushed commit, and what it is to be compared with.
#[derive(Debug, Clone, Copy)]
pub struct PushedChange<'a> {
    /// The repository that has the base.
    pub remote: &'a Remote,
    /// The repository that has the commit, if that is a fork.
    pub fork: Option<&'a Remote>,
    /// The branch that its pull request targets.
    pub base: Option<&'a BranchName>,
    /// That branch's tip when the commit was made.
    pub earlier_base: Option<&'a Oid>,
    /// The commit.
    pub commit: &'a Oid,
}

impl Mirrors {
    /// Refreshes the remote's mirror, and returns the patch.
    pub fn patch(&self, git: &HostGit, change: PushedChange<'_>) -> Result<Vec<u8>> {
        let PushedChange { remote, fork, base, earlier_base, commit } = change;
        let (listing, mirror) = (RemoteListing::of(git, remote)?, self.of(remote));
        let _lock = mirror.lock_shared()?;
        let refs = mirror.update(git, remote, &listing)?;
        let local = || git.local(&mirror.dir);
        let missing = |what: String| Error::Missing { remote: remote.to_string(), what };
        // A forge keeps a pull request's commits after its branch is deleted.
        if !local().args(["cat-file", "-e", commit.as_str()]).test()?
            && !mirror.fetch_commit(git, fork.unwrap_or(remote), commit)?
        {
            return Err(missing(format!("the commit {}", commit.short())));
        }
        let tip = base.and_then(|base| refs.branch(base));
        let is_merged = |tip: &Oid| {
            local().args(["merge-base", "--is-ancestor", commit.as_str(), tip.as_str()]).test()
        };
        let base = match tip {
            Some(tip) if !is_merged(tip)? => Some(tip),
            _ => earlier_base,
        };
        let base = base.ok_or_else(|| missing("a base that lacks this change".into()))?;
        since_fork(local(), base, commit)
    }
}

impl RunRepo {
    /// Returns the patch of a commit that a rescue has gathered.
    pub fn patch(&self, base: &Oid, commit: &Oid) -> Result<Vec<u8>> {
        since_fork(self.git(&[]), base, commit)
    }
}

fn since_fork(git: HostCommand, base: &Oid, commit: &Oid) -> Result<Vec<u8>> {
    let diff = ["diff", "--binary", "--find-renames", &format!("{base}...{commit}"), "--"];
    git.config("core.quotePath", "false").args(diff).run()
}
