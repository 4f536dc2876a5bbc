//! What users and programs are told about a run. `stored_record` has the form that is stored.

use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stowbox_agents::AgentKind;
use stowbox_egress::{NetworkReport, Usage};
use stowbox_git::{Branch, BranchName, ChangeSize, Oid, Remote};
use stowbox_sandbox::Exit;

use super::duration::after;
use super::error::{Error, ErrorKind};
use super::limits::effective::EffectiveLimits;
use super::names::{RunId, WorkspaceName};
use super::ports::Published;
use super::request::{E2bSettings, RunRequest};

/// The job succeeded and its work is safe, but has not been delivered.
pub const EXIT_UNDELIVERED: i32 = 75;
/// The deadline passed.
pub const EXIT_TIMED_OUT: i32 = 124;

/// A sandbox or run, from its admission on. A field that does not apply is `None`.
#[derive(Debug, Clone, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Record {
    /// Its id.
    pub id: RunId,
    /// The same for all runs that continue one another: the id of the first.
    #[serde(default)]
    #[schema(required = true)]
    pub thread: RunId,
    /// The workspace that it works on.
    pub workspace: WorkspaceName,
    /// The project that it belongs to.
    pub project: Option<String>,
    /// Its caller's own notes on it.
    pub labels: BTreeMap<String, String>,
    /// Where it is in its life.
    pub state: State,
    /// The job's own code, or the one that stands for its `ending`.
    pub exit_code: Option<i32>,
    /// The signal that ended the job, such as `SIGKILL`.
    pub signal: Option<String>,
    /// Why it ended.
    pub ending: Option<Ending>,
    /// Why it could not start, why its agent or check failed, or which limit it passed.
    pub error: Option<Error>,
    /// Why it is `undelivered`, or could not be removed.
    pub delivery_error: Option<Error>,
    /// Its keeper, while that lives.
    pub keeper_pid: Option<i32>,
    /// When it was admitted.
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    /// When it is ended if it still runs.
    #[schema(value_type = String, format = DateTime)]
    pub deadline: Timestamp,
    /// When it was paused, unless it has been resumed.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub paused_at: Option<Timestamp>,
    /// When its processes ended.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub ended_at: Option<Timestamp>,
    /// The task.
    pub task: Option<String>,
    /// The command, if the job is one.
    pub command: Option<Vec<String>>,
    /// The agent, if the job is an agent's.
    pub agent: Option<AgentKind>,
    /// The model, if one was named.
    pub model: Option<String>,
    /// Where the agent's credential came from.
    pub credential: Option<String>,
    /// The agent's final message.
    pub last_words: Option<String>,
    /// The hash of the agent's conversation, for `--resume`.
    pub session: Option<String>,
    /// That conversation's id, which `resume` takes too. Unlike a hash, no two share one.
    pub conversation_id: Option<String>,
    /// What the check found when it last ran.
    pub check: Option<CheckOutcome>,
    /// The run that this one took up.
    pub continues: Option<RunId>,
    /// Whether it could only read. Its answer is `last_words`.
    #[serde(default)]
    pub read_only: bool,
    /// The tokens that the proxy counted.
    pub usage: Option<Usage>,
    /// Its image, unless that is `host`.
    pub image: Option<String>,
    /// The id that the image had when it started.
    pub image_id: Option<String>,
    /// The host folder that it works in.
    #[schema(value_type = Option<String>)]
    pub dir: Option<PathBuf>,
    /// The repository.
    #[schema(value_type = Option<String>)]
    pub repo: Option<Remote>,
    /// The fork of `repo` that has its branch, with `--via-fork`.
    #[serde(default)]
    #[schema(value_type = Option<String>)]
    pub head_repo: Option<Remote>,
    /// The branch that a pull request targets.
    #[schema(value_type = Option<String>)]
    pub base: Option<BranchName>,
    /// Its branch. A run that ended with no changes has none.
    #[schema(value_type = Option<String>)]
    pub branch: Option<BranchName>,
    /// The commit that holds its work.
    #[schema(value_type = Option<String>)]
    pub commit: Option<Oid>,
    /// Whether the remote was seen to hold `commit`.
    pub pushed: bool,
    /// The difference between the base and `commit`.
    pub changes: Option<ChangeSize>,
    /// Other work that was pushed: the agent's own branches and stashes.
    pub side_branches: Vec<Branch>,
    /// The pull request's web page.
    pub pull_request: Option<String>,
    /// Why it has no pull request, once it has ended.
    #[serde(default)]
    pub no_pull_request: Option<String>,
    /// Whether the pull request is a draft.
    pub draft: Option<bool>,
    /// How many comments it posted on the pull request, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comments_posted: Option<usize>,
    /// The last checkpoint that it took.
    pub checkpoint: Option<String>,
    /// Whether its workspace was kept when it finished.
    pub workspace_kept: Option<bool>,
    /// The workspace that has its work, if another machine wrote `workspace` first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fork: Option<WorkspaceName>,
    /// Its limits, and what enforces them.
    #[schema(value_type = Option<Object>)]
    pub limits: Option<EffectiveLimits>,
    /// The hosts that it reached and was refused.
    pub network: NetworkReport,
    /// Its ports that answer on the host while it lives.
    #[serde(default)]
    pub published: Vec<Published>,
    /// What the user should know, such as files that stayed behind.
    pub warnings: Vec<String>,
}

impl Record {
    /// Returns the record of a run that is about to start.
    pub fn new(id: RunId, workspace: WorkspaceName, request: &RunRequest) -> Self {
        let created_at = Timestamp::now();
        Self {
            thread: id.clone(),
            id,
            workspace,
            project: request.sandbox.project.clone(),
            labels: request.sandbox.labels.clone(),
            state: State::Starting,
            exit_code: None,
            signal: None,
            ending: None,
            error: None,
            delivery_error: None,
            keeper_pid: None,
            created_at,
            deadline: after(created_at, request.sandbox.timeout),
            paused_at: None,
            ended_at: None,
            task: request.job.task.clone(),
            command: Some(request.job.command.clone()).filter(|argv| !argv.is_empty()),
            agent: request.job.agent,
            model: None,
            credential: None,
            last_words: None,
            session: None,
            conversation_id: None,
            check: None,
            continues: request.internal.lineage.continues.clone(),
            read_only: request.git.read_only,
            usage: None,
            image: request.sandbox.image.clone().filter(|_| request.sandbox.has_image()),
            image_id: None,
            dir: request.sandbox.dir.clone(),
            repo: None,
            head_repo: None,
            base: None,
            branch: None,
            commit: None,
            pushed: false,
            changes: None,
            side_branches: Vec::new(),
            pull_request: request.internal.lineage.pull_request.clone(),
            no_pull_request: None,
            draft: None,
            comments_posted: None,
            checkpoint: None,
            workspace_kept: None,
            fork: None,
            limits: None,
            network: NetworkReport::default(),
            published: Vec::new(),
            warnings: Vec::new(),
        }
    }

    /// Returns the code with which a program that waited for this run exits.
    pub fn status(&self) -> i32 {
        match self.exit_code.unwrap_or(0) {
            0 if self.delivery_error.is_some() => EXIT_UNDELIVERED,
            code => code,
        }
    }

    /// Fails with the reason if its sandbox could not start.
    pub fn unless_start_failed(self) -> Result<Self, Error> {
        match (self.ending, &self.error) {
            (Some(Ending::StartFailed), Some(error)) => Err(error.clone()),
            _ => Ok(self),
        }
    }

    /// Says why the work may be incomplete, as a clause, unless the run ended well.
    pub fn draft_reason(&self) -> Option<String> {
        let has_job = self.command.is_some() || self.agent.is_some();
        let failure = self.error.as_ref().map(|error| format!("the run failed: {error}"));
        Some(match self.ending? {
            Ending::Exited => match (failure, &self.signal, self.exit_code?) {
                (Some(failure), ..) => failure,
                (_, Some(signal), code) => {
                    format!("the run failed: it was killed by {signal} (exit code {code})")
                }
                (.., 0) => return None,
                (.., code) => format!("the run failed with exit code {code}"),
            },
            // A sandbox that is given tasks has the result of the last one.
            Ending::Stopped if !has_job => return self.error.as_ref().map(ToString::to_string),
            Ending::Limit => format!("a limit ended the run: {}", self.error.as_ref()?),
            Ending::Budget => "the run reached its token budget (--max-tokens)".into(),
            Ending::Stopped => "the run was stopped before it finished".into(),
            Ending::StartFailed => "the run failed to start".into(),
            Ending::Interrupted => "the run was interrupted".into(),
            Ending::Deadline => "the run timed out: its deadline passed".into(),
            Ending::ClientDied => {
                "the run was interrupted: the program that started it died".into()
            }
            Ending::KeeperDied => "the run was interrupted: its keeper died".into(),
            Ending::SandboxDied => "the run was interrupted: its sandbox was killed".into(),
        })
    }

    /// Says whether the E2B sandbox that this run served may be resumed after it.
    pub fn may_be_resumed(&self, e2b: &E2bSettings) -> bool {
        let pauses_by_itself = e2b.frozen_at_deadline.is_some();
        self.paused_at.is_some() || (pauses_by_itself && self.ending != Some(Ending::Stopped))
    }

    /// Records the end, unless an earlier cause is recorded already.
    pub fn end(&mut self, ending: Ending, exit_code: Option<i32>) {
        if self.ending.is_none() {
            self.state = State::Finishing;
            (self.ending, self.exit_code) = (Some(ending), exit_code);
            self.ended_at = Some(Timestamp::now());
        }
    }

    /// Returns the error for a caller that needs this run's workspace.
    pub fn workspace_in_use_error(&self) -> Error {
        let Self { id, workspace, .. } = self;
        let hint =
            format!("Work in that sandbox with `stowbox exec {id}`, or `stowbox stop {id}`.");
        Error::conflict(format_args!("the workspace {workspace} is in use by {id}")).with_hint(hint)
    }

    /// Returns the error for a caller that needs this run's sandbox.
    pub fn not_running_error(&self) -> Error {
        let error = Error::conflict(format_args!("the sandbox {} is not running", self.id));
        match (self.ending, self.workspace_kept) {
            _ if self.state == State::Queued => error.with_hint("It is queued."),
            (None, _) => error.with_hint("Its keeper has died. `stowbox sweep` saves its work."),
            (_, Some(true)) => error.with_hint(format_args!(
                "Start another on its workspace: `stowbox run -w {} -- bash`.",
                self.fork.as_ref().unwrap_or(&self.workspace)
            )),
            _ => error,
        }
    }

    /// Adds a warning, unless it is there already.
    pub fn warn(&mut self, warning: impl ToString) {
        let warning = warning.to_string();
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}

/// The stages of a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// It waits for a server to have room for it.
    Queued,
    /// The workspace and the sandbox are being prepared.
    Starting,
    /// The sandbox is up.
    Running,
    /// The finisher is running, or has yet to run.
    Finishing,
    /// The sandbox is gone and the work is safe, but a push, pull request or upload is pending.
    Undelivered,
    /// Nothing is pending.
    Done,
}

impl State {
    /// The states in which a run holds its workspace.
    pub const LIVE: [Self; 3] = [Self::Starting, Self::Running, Self::Finishing];
    /// Every state but `done`.
    pub const UNFINISHED: [Self; 5] =
        [Self::Queued, Self::Starting, Self::Running, Self::Finishing, Self::Undelivered];

    /// Returns the name that JSON gives it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Finishing => "finishing",
            Self::Undelivered => "undelivered",
            Self::Done => "done",
        }
    }

    /// Says whether a run in this state has been through its finisher.
    pub fn is_over(self) -> bool {
        matches!(self, Self::Undelivered | Self::Done)
    }

    /// Says whether a run in this state holds its workspace.
    pub fn is_live(self) -> bool {
        Self::LIVE.contains(&self)
    }
}

/// Why a run ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// Its job ended by itself.
    Exited,
    /// The sandbox or the job could not be started.
    StartFailed,
    /// Ctrl-C, or another signal to the program that started it.
    Interrupted,
    /// It was asked to stop.
    Stopped,
    /// Its deadline passed.
    Deadline,
    /// The program that started it died.
    ClientDied,
    /// Its keeper died, perhaps with the machine.
    KeeperDied,
    /// It passed a limit, which `error` names.
    Limit,
    /// Its token budget was spent.
    Budget,
    /// Something outside killed the sandbox.
    SandboxDied,
}

impl Ending {
    /// Every ending.
    pub const ALL: [Self; 10] = [
        Self::Exited,
        Self::StartFailed,
        Self::Interrupted,
        Self::Stopped,
        Self::Deadline,
        Self::ClientDied,
        Self::KeeperDied,
        Self::Limit,
        Self::Budget,
        Self::SandboxDied,
    ];

    /// Returns the name that JSON gives it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Exited => "exited",
            Self::StartFailed => "start_failed",
            Self::Interrupted => "interrupted",
            Self::Stopped => "stopped",
            Self::Deadline => "deadline",
            Self::ClientDied => "client_died",
            Self::KeeperDied => "keeper_died",
            Self::Limit => "limit",
            Self::Budget => "budget",
            Self::SandboxDied => "sandbox_died",
        }
    }
}

/// What a run's check found.
#[derive(Debug, Clone, Serialize, Deserialize, utoipa::ToSchema)]
pub struct CheckOutcome {
    /// The shell command.
    pub command: String,
    /// Whether it succeeded.
    pub passed: bool,
    /// Its exit code.
    pub exit_code: i32,
    /// How many times it ran.
    pub runs: u32,
    /// The end of its output.
    pub output: String,
}

/// How a command that was run in a running sandbox ended.
#[derive(Debug, Clone, Serialize, Deserialize, utoipa::ToSchema)]
pub struct ExecResult {
    /// Its own code, 128 plus its signal, or 124 if it timed out.
    pub exit_code: i32,
    /// The signal that ended it.
    pub signal: Option<String>,
    /// Whether it was ended because its time was up.
    pub timed_out: bool,
}

impl ExecResult {
    /// Describes a command that ended with `exit`, perhaps because it `timed_out`.
    pub fn new(exit: Exit, timed_out: bool) -> Self {
        let exit_code = if timed_out { EXIT_TIMED_OUT } else { exit.code() };
        Self { exit_code, signal: signal_name(exit), timed_out }
    }
}

/// Returns the name of the signal that ended a process, if one did.
pub fn signal_name(exit: Exit) -> Option<String> {
    let Exit::Signal(number) = exit else { return None };
    let name = signal_hook::low_level::signal_name(number);
    Some(name.map_or_else(|| format!("signal {number}"), str::to_owned))
}

impl ErrorKind {
    /// Returns the exit code for a job that this kept from starting.
    pub fn start_failure_code(self) -> i32 {
        match self {
            Self::CommandNotFound => 127,
            Self::NotExecutable => 126,
            _ => 125,
        }
    }
}
