//! What a thread knows that its pull request's description is made of.

use serde::{Deserialize, Serialize};
use stowbox_git::Oid;

/// What the thread's jobs have said of its change.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SummaryState {
    /// The text of `/data/pull-request.md` when the latest job began, or when its work was saved.
    pub text: Option<String>,
    /// The commit that was saved then.
    pub commit: Option<Oid>,
    /// The positions of the thread's tasks that no rewind has undone. `None` stands for all.
    pub tasks: Option<Vec<usize>>,
    /// The latest job, until its work is saved.
    pub job: Option<JobAccount>,
    /// What was said of the last work that reached the thread's own branch.
    pub on_branch: Option<Account>,
}

/// A summary, and the tasks that it is the work of.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Account {
    /// As in `/data/pull-request.md`.
    pub text: String,
    /// The user's words.
    pub tasks: Vec<String>,
}

/// What is known of a job's change besides `/data/pull-request.md`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobAccount {
    /// A command, or a sandbox with no job, and the `--task` that names it.
    Command(Option<String>),
    /// An agent, and the final message of each of its turns.
    Agent(Vec<String>),
}

/// The thread's check.
#[derive(Clone, Serialize, Deserialize)]
pub struct CheckState {
    /// The shell command, with secrets masked.
    pub command: String,
    /// What it last found, if it is known which files it ran on.
    pub verdict: Option<Verdict>,
}

/// What the check found. It holds for every commit that has this tree, and for no other.
#[derive(Clone, Serialize, Deserialize)]
pub struct Verdict {
    /// The files that it ran on.
    pub tree: Oid,
    /// Whether it succeeded.
    pub passed: bool,
    /// The end of its output.
    pub output: String,
    /// The first of the workspace's paths that it did not see, as they are not pushed.
    pub set_aside: Vec<String>,
}
