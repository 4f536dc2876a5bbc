//! Delivery through a fork: the run's own branches are read from the fork and pushed to it, and
//! every other ref is the remote's. So the project starts from the remote's base, however old the
//! fork's copy is.

use std::thread;
use std::time::{Duration, Instant};

use crate::mirror::{Mirror, RemoteListing};
use crate::refs::Refs;
use crate::{BranchName, Error, HostGit, Remote, Result};

/// Forges copy a new fork's history in the background.
const LONGEST_COPY: Duration = Duration::from_secs(300);
const PAUSE: Duration = Duration::from_secs(2);

/// The branches of one run in a fork.
pub(crate) struct ForkBranches<'a> {
    pub(crate) git: &'a HostGit,
    pub(crate) fork: &'a Remote,
    pub(crate) branch: &'a BranchName,
}

impl ForkBranches<'_> {
    /// Returns the refs that the fork has now.
    pub(crate) fn list(&self) -> Result<Refs> {
        Ok(RemoteListing::of(self.git, self.fork)?.refs)
    }

    /// Replaces the run's branches in `refs` with those in `listed`.
    pub(crate) fn overlay(&self, refs: &mut Refs, listed: &Refs) {
        refs.0.retain(|name, _| !self.is_own(name));
        refs.0.extend(listed.0.clone().into_iter().filter(|(name, _)| self.is_own(name)));
    }

    /// Like [`Self::overlay`], and fetches their commits into the remote's mirror, which keeps them
    /// while a run borrows from it.
    pub(crate) fn fetch(&self, mirror: &Mirror, refs: &mut Refs, listed: &Refs) -> Result<()> {
        self.overlay(refs, listed);
        for (name, commit) in refs.0.iter().filter(|(name, _)| self.is_own(name)) {
            if !mirror.fetch_commit(self.git, self.fork, commit)? {
                let detail = format!("it did not send {name}");
                return Err(Error::Unreachable { remote: self.fork.to_string(), detail });
            }
        }
        Ok(())
    }

    fn is_own(&self, name: &str) -> bool {
        let branch = name.strip_prefix("refs/heads/").and_then(|name| BranchName::new(name).ok());
        branch.is_some_and(|branch| self.branch.covers(&branch))
    }
}

impl HostGit {
    /// Waits until a fork that may be new has its history.
    pub fn wait_for_fork(&self, fork: &Remote) -> Result<()> {
        let start = Instant::now();
        loop {
            let not_yet = match RemoteListing::of(self, fork) {
                Ok(listing) if listing.refs.0.is_empty() => {
                    let detail = "the forge has not copied its history yet".into();
                    Error::Unreachable { remote: fork.to_string(), detail }
                }
                Err(error @ Error::NoRepository { .. }) => error,
                outcome => return outcome.map(drop),
            };
            if start.elapsed() > LONGEST_COPY {
                return Err(not_yet);
            }
            thread::sleep(PAUSE);
        }
    }
}
