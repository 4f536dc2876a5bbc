//! What a thread remembers of its branch from run to run.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{Branch, BranchName, Oid};

/// The commits that a thread has pushed to its branch, and those that it has seen there.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct BranchHistory {
    /// The branch that `seen` is about.
    pub(crate) branch: Option<BranchName>,
    /// The thread's own commits, which it may replace. Each is listed before it is sent.
    pub(crate) pushed: BTreeSet<Oid>,
    /// The commits that were on the branch, and that the thread has not replaced. So if the branch
    /// lacks one, someone else removed it.
    pub(crate) seen: BTreeSet<Oid>,
    /// The commits whose changes the base has taken in, by a squash or a rebase.
    pub(crate) merged: BTreeSet<Oid>,
    /// Pushes whose commits are not in `pushed` yet: each tip, and the second at which its run began.
    pub(crate) unlisted: Vec<(Oid, i64)>,
}

impl BranchHistory {
    /// Adds a push of which only the tip is known. Its own commits are those that have the run's
    /// committer, and are no older than `started_at`.
    pub fn add_unlisted(&mut self, tip: Oid, started_at: jiff::Timestamp) {
        self.unlisted.push((tip, started_at.as_second()));
    }

    /// Adds the commits that another run of the thread has pushed.
    pub fn add_pushed(&mut self, other: &Self) {
        self.pushed.extend(other.pushed.iter().cloned());
    }

    /// Notes that the base has taken in `tip` and its history.
    pub fn add_merged(&mut self, tip: Oid) {
        self.merged.insert(tip);
    }

    /// Says whether a commit of the thread has reached its branch.
    pub fn has_delivered(&self) -> bool {
        !self.pushed.is_disjoint(&self.seen)
    }

    /// Protects every commit that has been pushed so far, as if it were someone else's.
    pub fn disown(&mut self) {
        self.pushed.clear();
    }
}

/// The other threads of a workspace, whose commits may be checked out when a new branch starts there.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct OtherThreads {
    /// Each one's branch and latest commit, the most recently used first.
    pub branches: Vec<Branch>,
    /// The new branch is for a task of its own, and so leaves their commits behind.
    pub starts_from_base: bool,
}
