//! Runs the job that a sandbox was made for.

use stowbox_sandbox::{Command, Exit, Process};

use super::start::Live;
use super::{Keeper, setup};
use crate::error::{Error, Result};
use crate::lock;
use crate::log::Stream;
use crate::protocol::{Attachment, Reply};
use crate::record::Ending;
use crate::relay::relay;

pub(super) struct JobEnd {
    pub(super) ending: Ending,
    /// How its process ended.
    pub(super) exit: Option<Exit>,
    pub(super) exit_code: Option<i32>,
    /// Why an agent failed.
    pub(super) error: Option<Error>,
}

impl JobEnd {
    pub(super) fn of(exit: Exit) -> Self {
        Self { ending: Ending::Exited, exit: Some(exit), exit_code: Some(exit.code()), error: None }
    }
}

pub(super) fn run(keeper: &Keeper, live: &Live) -> Result<JobEnd> {
    let request = &keeper.run.request;
    setup::run(keeper, live)?;
    if let Some(agent) = &live.agent {
        agent.work(keeper, live)
    } else if !request.command.is_empty() {
        run_command(keeper, live, live.command(request.command.clone(), keeper.terminal()))
            .map(JobEnd::of)
    } else {
        keeper.release_detached_client();
        live.sandbox.wait(None);
        Ok(JobEnd { ending: Ending::SandboxDied, exit: None, exit_code: None, error: None })
    }
}

/// Runs a command that has the client's stdin, and whose output is logged and shown.
pub(super) fn run_command(keeper: &Keeper, live: &Live, command: Command) -> Result<Exit> {
    let mut process = keeper.spawn_job(live, command)?;
    process.stdin.take().inspect(|input| keeper.client.give_input(input));
    Ok(relay(process, &live.masker, |stream, bytes| keeper.output(stream, bytes)))
}

impl Keeper {
    pub(super) fn spawn_job(&self, live: &Live, command: Command) -> Result<Process> {
        let process = live.sandbox.spawn(command)?;
        *lock(&self.job) = Some(process.remote());
        self.release_detached_client();
        Ok(process)
    }

    pub(super) fn output(&self, stream: Stream, bytes: &[u8]) {
        lock(&self.log).output(stream, bytes);
        self.client.output(stream, bytes);
    }

    pub(super) fn terminal(&self) -> Option<&crate::Terminal> {
        match &self.attachment {
            Attachment::Terminal(terminal) => Some(terminal),
            _ => None,
        }
    }

    /// Such a client stays only to hear that the start went well.
    fn release_detached_client(&self) {
        if matches!(self.attachment, Attachment::Detached) {
            self.client.send_last(&Reply::Record(self.run.record().into()));
        }
    }
}
