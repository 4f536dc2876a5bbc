//! The messages between a keeper and its clients. A command's output travels as raw frames, tagged
//! with its stream.
//!
//! A keeper may be older than its client, and ignores the fields that it does not know. So a client
//! first compares [`Request::needs`] with the version in the run's row.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM};
use stowbox_agents::Event;
use stowbox_egress::HostRule;
use stowbox_snapshot::{Note, Progress, Unit};

use super::error::{Error, ErrorKind};
use super::names::RunId;
use super::record::{ExecResult, Record};
use super::request::{ExecRequest, RunRequest, Terminal};
use super::sandbox_api::SandboxOp;
use super::server::submission::Submission;
use super::variables::Variables;

/// Raise it when a request, sent or stored, gains a field or a variant. A keeper that states no
/// version has version 1.
pub const VERSION: u32 = 2;

/// What a client may ask of a keeper about its workspace.
#[derive(Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say what they hold")]
pub enum WorkspaceRequest {
    /// Answered with the [`Checkpoint`] that holds the folders.
    Checkpoint { note: Note, only_if_changed: bool },
    /// Answered with the new [`Checkpoint`].
    Rewind { id: String },
    /// Answered with what is [`injection::Injected`] now.
    Injected,
    /// The client is about to change the files.
    Write,
}

/// How the caller takes part in a run that it starts.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Attachment {
    /// It leaves once the sandbox is up.
    Detached,
    /// It stays, and gives a command its stdin.
    Pipes,
    /// It stays, and the job runs on a terminal.
    Terminal(Terminal),
    /// It is told when the sandbox is up, and stays. The sandbox ends when it goes.
    Tethered,
}

impl Attachment {
    /// Returns the client's terminal, if it has one.
    pub fn terminal(&self) -> Option<&Terminal> {
        match self {
            Self::Terminal(terminal) => Some(terminal),
            Self::Detached | Self::Pipes | Self::Tethered => None,
        }
    }
}

/// How far a long step has come.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StageProgress {
    /// What is being done, such as `restoring`.
    pub stage: String,
    /// Whether `done` and `total` count bytes, and not items.
    pub counts_bytes: bool,
    /// How much is done.
    pub done: u64,
    /// How much there is in all, where that is known.
    pub total: Option<u64>,
}

impl From<Progress> for StageProgress {
    fn from(Progress { stage, unit, done, total }: Progress) -> Self {
        Self { stage: stage.into(), counts_bytes: unit == Unit::Bytes, done, total }
    }
}

/// A run, or a task for a running sandbox, with its caller's environment.
#[derive(Serialize, Deserialize)]
pub struct Start {
    /// The caller's environment.
    pub variables: Variables,
    /// The caller's working directory.
    pub cwd: PathBuf,
    /// What to run.
    pub request: RunRequest,
    /// How the client stays with the job.
    pub attachment: Attachment,
    /// The client is a server, whose end is no reason to end anything.
    pub outlives_client: bool,
    /// Set if a server starts the run.
    pub submission: Option<Submission>,
}

/// The first message on a connection to a keeper's socket.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Runs a command.
    Exec(ExecRequest),
    /// A job for the running sandbox.
    Task(Box<Start>),
    /// Ends the run.
    Stop,
    /// The keeper is about to lose its machine. The text becomes a warning in the record.
    Evict(String),
    /// Moves the deadline.
    Extend(Duration),
    /// Lets the sandbox reach more hosts.
    Allow(Vec<HostRule>),
    /// A connection to this port inside.
    Dial(u16),
    /// A request about the workspace.
    Workspace(WorkspaceRequest),
    /// A request about processes, files or the network.
    #[serde(rename = "Living")]
    SandboxApi(SandboxOp),
}

impl Request {
    /// Returns the oldest version that honours all of this request, with a name for what earlier
    /// ones lack. `None` means that every version does.
    pub fn needs(&self) -> Option<(u32, &'static str)> {
        match self {
            Self::Task(start)
                if !(start.request.job.attach.is_empty()
                    && start.request.job.attachments.is_empty()) =>
            {
                Some((2, "check a task's attachments for links and secrets"))
            }
            Self::SandboxApi(SandboxOp::AddSecret(loan)) if loan.is_model_key => {
                Some((2, "limit a model's key to inference"))
            }
            Self::Workspace(WorkspaceRequest::Write) => {
                Some((2, "tell a client's writes from setup's"))
            }
            _ => None,
        }
    }

    /// Refuses a request that the keeper of `id`, which has `version`, would not honour in full.
    pub fn check_supported(&self, id: &RunId, version: u32) -> Result<(), Error> {
        self.needs().filter(|(needed, _)| version < *needed).map_or(Ok(()), |(_, feature)| {
            let message = format!("{id} was started by an older stowbox, which cannot {feature}");
            Err(Error::new(ErrorKind::Conflict, message)
                .with_hint("Stop it, and start another sandbox on its workspace."))
        })
    }
}

/// What a client says while a job or a command runs.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Control {
    /// The client got this signal.
    Signal(i32),
    /// The client leaves, and the run goes on.
    Detach,
}

impl Control {
    /// Says whether it is a signal that finishes a run. Any other goes to the job.
    pub fn ends_a_run(self) -> bool {
        matches!(self, Self::Signal(SIGINT | SIGTERM | SIGHUP | SIGQUIT | SIGPIPE))
    }
}

/// What a keeper sends to a client.
#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// The run is on record, so it will be finished whatever becomes of the keeper.
    Admitted(RunId),
    /// Carries the command's stdin, or the connection that was dialled.
    Input,
    /// A message for the user.
    Note(String),
    /// How far a long step has come.
    #[serde(rename = "Headway")]
    Progress(StageProgress),
    /// Something that the agent did.
    Event(Event),
    /// The command has ended.
    Exited(ExecResult),
    /// The run's record.
    Record(#[serde(with = "super::stored_record")] Box<Record>),
    /// The answer to a [`WorkspaceRequest`].
    Value(serde_json::Value),
    /// The request failed.
    Failed(Error),
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn task(request: Value) -> Value {
        let start = json!({"variables": {}, "cwd": "/", "request": request, "attachment": "Pipes",
                           "outlives_client": false});
        json!({"Task": start})
    }

    fn loan(is_model_key: bool) -> Value {
        let loan = json!({"name": "KEY", "value": "made-up", "host": "example.test",
                          "is_plain": false, "is_model_key": is_model_key});
        json!({"Living": {"Lend": loan}})
    }

    #[test]
    fn a_request_is_refused_only_for_a_keeper_that_would_do_less() {
        let id = RunId::random().unwrap();
        for (request, refusal) in [
            (json!("Stop"), None),
            (json!({"Exec": {"command": ["true"]}}), None),
            (task(json!({"command": ["true"]})), None),
            (task(json!({"attach": ["notes.txt"]})), Some("attachments")),
            (loan(false), None),
            (loan(true), Some("a model's key")),
        ] {
            let request: Request = serde_json::from_value(request).unwrap();
            assert_eq!(request.check_supported(&id, VERSION), Ok(()));
            match (request.check_supported(&id, 1), refusal) {
                (Err(error), Some(name)) => assert!(error.message.contains(name), "{error}"),
                (result, _) => assert_eq!((result, refusal), (Ok(()), None)),
            }
        }
    }
}
