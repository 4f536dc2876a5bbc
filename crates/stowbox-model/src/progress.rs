//! A run's private state, from which a finisher can take it over at any point.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stowbox_files::Root;
use stowbox_git::{Delivery, HookSnapshot, OtherThreads, RepoPath, Rescue};
use stowbox_sandbox::{ProcessId, SubordinateIds};

use super::error::{Error, Result};
use super::thread::ThreadState;

/// What was written into a workspace, and so belongs in no checkpoint and no commit.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Injected {
    /// The files in the home.
    pub home: Vec<PathBuf>,
    /// The files in the project, with their content.
    pub project: Vec<(RepoPath, Vec<u8>)>,
}

impl Injected {
    /// Returns the paths below `root`.
    pub fn paths(&self, root: Root) -> Vec<PathBuf> {
        match root {
            Root::Home => self.home.clone(),
            Root::Project => self.project.iter().map(|(path, _)| path.as_str().into()).collect(),
            Root::Data => Vec::new(),
        }
    }

    /// Returns the project's files, as the rescue takes them.
    pub fn project_files(self) -> Vec<stowbox_git::Injected> {
        let file = |(path, content)| stowbox_git::Injected { path, content };
        self.project.into_iter().map(file).collect()
    }
}

/// What was created on the host to enforce a run's limits. The finisher removes it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LimitResources {
    /// The folders of its cgroups.
    pub cgroups: Vec<PathBuf>,
}

/// The steps that a run has taken, and what they left behind.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RunProgress {
    /// The keeper's process.
    pub keeper: Option<ProcessId>,
    /// The guests that may exist: the sandbox's, and a rescue's. Each is recorded before it runs anything.
    pub guests: Vec<ProcessId>,
    /// What was made to enforce the limits.
    pub limits: LimitResources,
    /// The ids that may own files which the host's user cannot touch, and the folders of those files.
    #[serde(rename = "lent")]
    pub subordinate_ids: Option<(SubordinateIds, Vec<PathBuf>)>,
    /// The workspace did not exist before this run.
    pub made_workspace: bool,
    /// The sandbox has been able to write.
    pub has_run: bool,
    /// In a project with a repository, only a write after this time counts as a change.
    pub project_mark: Option<Timestamp>,
    /// What setup installed in the project, by the setup ledger.
    pub installed: Vec<RepoPath>,
    /// The places in a `--dir` at which the sandbox has an environment of its own.
    pub environments: Vec<RepoPath>,
    /// Setup or the check has begun, and nothing else has been able to write in the project since.
    pub is_step_alone: bool,
    /// For a read-only run, the checkpoint from before its job, to which the project goes back.
    pub before_job: Option<String>,
    /// The warnings about a running sandbox's last task, which the next task's replace.
    pub task_warnings: Vec<String>,
    /// The hooks and repositories of a host folder, before the run.
    #[serde(rename = "survey")]
    pub hooks: Option<HookSnapshot>,

    /// In a pod, what was injected, for a finisher in another.
    pub injected: Option<Injected>,
    /// In a pod, when Kubernetes ends it. No deadline can be moved past this.
    pub last_deadline: Option<Timestamp>,

    /// What the run's thread has done, in earlier runs too.
    #[serde(flatten)]
    pub thread: ThreadState,
    /// The last of the thread's tasks is this run's.
    pub has_added_task: bool,
    /// The other threads of its workspace.
    pub other_threads: OtherThreads,
    /// A later run of the thread delivers the branch, so a retry of this one leaves it alone.
    pub is_superseded: bool,

    /// Every step that needs the workspace is done, so another sandbox may use it.
    #[serde(rename = "is_gathered")]
    pub is_saved: bool,
    /// How much of the workspace changed.
    pub touched: Touched,
    /// A host folder's private git directory, if it holds commits that the folder's repository did not get.
    pub withheld_commits: Option<PathBuf>,
    /// What the rescue found, once it has run.
    pub rescue: Option<Rescue>,
    /// What the push did, once it has run.
    pub delivery: Option<Delivery>,
    /// The agent's final message may be posted on the pull request.
    pub may_post_message: bool,
    /// The pull request step is done.
    pub is_proposed: bool,

    /// For one of several attempts, whether it is to be delivered.
    pub is_chosen: Option<bool>,
    /// How many deliveries have failed.
    pub failed_deliveries: u32,
    /// When to retry an undelivered run, or to delete a done one's log.
    pub due_at: Option<Timestamp>,

    /// For metrics: when it left a server's queue, if it was queued.
    pub left_queue_at: Option<Timestamp>,
    /// For metrics: when the bucket had its last checkpoint.
    pub uploaded_at: Option<Timestamp>,
}

/// How much of its workspace a run may have changed.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Touched {
    /// It is as this run made it.
    Nothing,
    /// The project is as it was.
    HomeOrData,
    /// This is assumed until the finisher has looked.
    #[default]
    Project,
}

impl RunProgress {
    /// Refuses a deadline after the end of the sandbox's pod.
    pub fn check_deadline(&self, deadline: Timestamp) -> Result<()> {
        self.last_deadline.filter(|last| *last < deadline).map_or(Ok(()), |last| {
            let message = format!("the sandbox cannot outlive its pod, which ends at {last:.0}");
            Err(Error::conflict(message)
                .with_hint("Start another on its workspace, with a longer timeout."))
        })
    }

    /// Drops what only an unfinished run needs.
    pub fn forget_steps(&mut self) {
        let old = std::mem::take(self);
        *self = Self {
            keeper: old.keeper,
            thread: old.thread,
            failed_deliveries: old.failed_deliveries,
            left_queue_at: old.left_queue_at,
            uploaded_at: old.uploaded_at,
            ..Self::default()
        };
    }
}
