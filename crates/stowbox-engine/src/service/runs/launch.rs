//! What a client can start and stay with. It is data, so that it can go to a server as it is.

use serde::{Deserialize, Serialize};

use super::Runs;
use super::attempts::{Attempts, Variant};
use crate::model::error::Result;
use crate::model::protocol::Attachment;
use crate::model::record::{ExecResult, Record};
use crate::model::request::{ExecRequest, RunOptions};
use crate::service::session::{Session, Steering, Update};

/// Hears the updates of an [`Order`], each with the number of its attempt, or else 0.
pub type Listener<'a> = &'a (dyn Fn(usize, Update) + Sync);

/// Something to start.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// A run.
    Run(RunOptions, Attachment),
    /// A sandbox with no job.
    Sandbox(RunOptions),
    /// A job in the living sandbox with this id.
    Task(String, RunOptions, Attachment),
    /// A run for each variant, of which the best is delivered.
    Attempts(RunOptions, Vec<Variant>),
    /// A command in the living sandbox with this id.
    Exec(String, ExecRequest),
}

/// How an [`Order`] ended.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The run or sandbox, as it is now.
    Record(Box<Record>),
    /// Every attempt.
    Attempts(Box<Attempts>),
    /// The command's end.
    Exec(ExecResult),
}

impl Order {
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
    /// Starts `order`, and waits until it has ended or, if it is detached, is under way.
    pub fn launch(&self, order: Order, steering: &Steering, listener: Listener) -> Result<Outcome> {
        let on_update = |update| listener(0, update);
        let follow = |session: Session<Record>| {
            session
                .steered_by(steering)
                .wait(on_update)
                .map(|record| Outcome::Record(record.into()))
        };
        match order {
            Order::Run(options, attachment) => {
                follow(self.start(self.engine.requests().for_run(options)?, attachment)?)
            }
            Order::Sandbox(options) => follow(
                self.start(self.engine.requests().for_sandbox(options)?, Attachment::Detached)?,
            ),
            Order::Task(id, options, attachment) => follow(self.start_in(
                &id,
                self.engine.requests().for_task(&id, options)?,
                attachment,
            )?),
            Order::Attempts(options, variants) => {
                let attempts = self.attempts(
                    self.engine.requests().for_run(options)?,
                    variants,
                    steering,
                    listener,
                )?;
                Ok(Outcome::Attempts(attempts.into()))
            }
            Order::Exec(id, request) => self
                .engine
                .sandboxes()
                .exec(&id, request)?
                .steered_by(steering)
                .wait(on_update)
                .map(Outcome::Exec),
        }
    }
}
