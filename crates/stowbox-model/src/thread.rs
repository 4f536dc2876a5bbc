//! What the runs of a thread hand on to one another.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use stowbox_git::forge::{Authorship, CommentCursor, Fork, Reply};
use stowbox_git::{BranchHistory, BranchName};

use crate::description::{CheckState, SummaryState};

/// The state of a thread. Each run starts with a copy of its predecessor's.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ThreadState {
    /// The thread's one branch, which has its pull request.
    pub branch: Option<BranchName>,
    /// Which commits on that branch are its own.
    pub commits: BranchHistory,
    /// The side branches that its runs have pushed, and that the remote still has.
    pub side_branches: BTreeSet<BranchName>,
    /// The branch of another thread that it builds on, until that is merged.
    pub stacked_on: Option<BranchName>,
    /// It was stacked once, so its pull request has to move to the base.
    pub was_stacked: bool,
    /// If it began in a fork of a workspace, the branches of the pull requests that came from there.
    pub source_branches: Vec<BranchName>,
    /// Those of them that shared unmerged commits with its last push.
    pub overlapping: Vec<BranchName>,
    /// The base's tip at the last rescue, which still shows the change once that is merged.
    pub base_commit: Option<stowbox_git::Oid>,
    /// The tasks that the branch has been given.
    pub tasks: Vec<String>,
    /// The fork on the forge that has the branch, if the repository does not.
    pub fork: Option<Fork>,
    /// What its jobs have said of its change.
    pub summary: SummaryState,
    /// Its latest job's check.
    pub check: Option<CheckState>,
    /// The review comments that an agent has acted on.
    pub comments_read: Option<CommentCursor>,
    /// The agent's answers to them, until they are posted.
    pub replies: Vec<Reply>,
    /// What the thread wrote on its pull request.
    pub authorship: Authorship,
    /// The last commit of which the pull request was told.
    pub described_commit: Option<stowbox_git::Oid>,
    /// Why the work in that commit is incomplete, if it is.
    pub draft_reason: Option<String>,
}
