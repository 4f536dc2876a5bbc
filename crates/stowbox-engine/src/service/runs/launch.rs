//! What a client can start and attach to. It is plain data, so that it can be sent to a server.

use serde::{Deserialize, Serialize};
use stowbox_model::error::Result;
use stowbox_model::protocol::Attachment;
use stowbox_model::record::{ExecResult, Record};
use stowbox_model::request::{ExecRequest, RunOptions};

use super::Runs;
use super::attempts::{Attempts, Variant};
use crate::service::session::{Session, SessionControl, Update};

/// Gets the updates of a [`LaunchRequest`], each with the number of its attempt, or else 0.
pub type OnUpdate<'a> = &'a (dyn Fn(usize, Update) + Sync);

/// What to start.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LaunchRequest {
    /// A run.
    Run(RunOptions, Attachment),
    /// A sandbox with no job.
    Sandbox(RunOptions),
    /// A job in the running sandbox with this id.
    Task(String, RunOptions, Attachment),
    /// A run for each variant, of which the best is delivered.
    Attempts(RunOptions, Vec<Variant>),
    /// A command in the running sandbox with this id.
    Exec(String, ExecRequest),
}

/// How a [`LaunchRequest`] ended.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LaunchResult {
    /// The run or sandbox, as it is now.
    Record(Box<Record>),
    /// Every attempt.
    Attempts(Box<Attempts>),
    /// The command's end.
    Exec(ExecResult),
}

impl LaunchRequest {
    /// Says whether it is an agent's job that needs nobody to watch it.
    pub fn is_unattended(&self) -> bool {
        match self {
            Self::Run(options, Attachment::Pipes)
            | Self::Task(_, options, Attachment::Pipes)
            | Self::Attempts(options, _) => options.instructs_an_agent(),
            _ => false,
        }
    }
}

impl Runs<'_> {
    /// Starts `launch`, and waits until it has ended or, if it is detached, is under way.
    pub fn launch(
        &self,
        launch: LaunchRequest,
        control: &SessionControl,
        observer: OnUpdate,
    ) -> Result<LaunchResult> {
        let on_update = |update| observer(0, update);
        let requests = self.engine.requests();
        let follow = |session: Session<Record>| {
            Ok(LaunchResult::Record(session.controlled_by(control).wait(on_update)?.into()))
        };
        match launch {
            LaunchRequest::Run(options, attachment) => {
                let request = match attachment.terminal() {
                    Some(_) => requests.for_run_as_configured(options)?,
                    None => requests.for_run(options)?,
                };
                follow(self.start(request, attachment)?)
            }
            LaunchRequest::Sandbox(options) => {
                follow(self.start(requests.for_sandbox(options)?, Attachment::Detached)?)
            }
            LaunchRequest::Task(id, options, attachment) => {
                follow(self.start_in(&id, requests.for_task(&id, options)?, attachment)?)
            }
            LaunchRequest::Attempts(options, variants) => {
                let request = requests.for_run(options)?;
                let attempts = self.attempts(request, variants, control, observer)?;
                Ok(LaunchResult::Attempts(attempts.into()))
            }
            LaunchRequest::Exec(id, request) => {
                let session = self.engine.sandboxes().exec(&id, request)?;
                session.controlled_by(control).wait(on_update).map(LaunchResult::Exec)
            }
        }
    }
}
