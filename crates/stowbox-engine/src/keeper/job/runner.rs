//! What every part of a job needs: its request, its client, and a way to start its processes.

use std::sync::Arc;

use stowbox_model::error::Result;
use stowbox_model::process_kind::GUEST_ARGUMENT;
use stowbox_model::protocol::{Attachment, Reply};
use stowbox_model::request::{JobSpec, RunRequest};
use stowbox_model::variables::Variables;
use stowbox_sandbox::{Bind, Command, Exit, Launcher, Process};
use stowbox_util::lock;

use crate::keeper::client::Client;
use crate::keeper::event::ending_error;
use crate::keeper::sandbox::{RunningSandbox, image};
use crate::keeper::shared::Keeper;
use crate::run::relay::relay;
use crate::state::log::Stream;

/// Runs a sandbox's own job, or one that it is given later.
pub(crate) struct JobRunner<'a> {
    pub(crate) keeper: &'a Arc<Keeper>,
    pub(crate) running: &'a RunningSandbox,
    /// Only its job's fields are read. The sandbox's settings come from the run.
    pub(crate) request: &'a RunRequest,
    /// The caller's variables, which hold the model's key.
    pub(crate) variables: &'a Variables,
    pub(crate) client: &'a Client,
    pub(crate) attachment: &'a Attachment,
}

impl JobRunner<'_> {
    /// Runs a command that has the client's stdin, and whose output is logged and shown.
    pub(crate) fn run_attached(&self, command: Command) -> Result<Exit> {
        let mut process = self.spawn(command)?;
        process.stdin.take().inspect(|input| self.client.send_descriptor(input));
        Ok(relay(process, &self.running.masker, |stream, bytes| {
            self.log(stream, bytes);
            self.client.output(stream, bytes);
        }))
    }

    /// Starts the job's next process, unless the job is over.
    pub(crate) fn spawn(&self, command: Command) -> Result<Process> {
        self.check_not_cancelled()?;
        let (run, program) = (&self.keeper.run, command.argv.first().cloned().unwrap_or_default());
        let process = (run.effect("spawn", || self.running.sandbox.spawn(command)))
            .map_err(|error| image::explain_missing(run, &program, error.into()))?;
        let mut state = lock(&self.keeper.job);
        state.process = Some(process.signaller());
        if let Some((ending, exit_code)) = state.cancelled {
            state.cancel(ending, exit_code);
        }
        drop(state);
        self.release_detached_client();
        Ok(process)
    }

    /// Fails once the job has been cancelled, or its sandbox is ending.
    pub(crate) fn check_not_cancelled(&self) -> Result<()> {
        self.keeper.running()?;
        lock(&self.keeper.job).cancelled.map_or(Ok(()), |_| Err(ending_error(&self.keeper.run)))
    }

    pub(crate) fn log(&self, stream: Stream, bytes: &[u8]) {
        lock(&self.keeper.log).output(stream, bytes);
    }

    /// A detached client waits only to learn that the start succeeded.
    pub(crate) fn release_detached_client(&self) {
        if matches!(self.attachment, Attachment::Detached) {
            self.client.send_last(&Reply::Record(self.keeper.run.record().into()));
        }
    }

    /// Mounts host files and folders in the running sandbox, read-only.
    pub(crate) fn mount(&self, binds: Vec<Bind>) -> Result<()> {
        if binds.is_empty() {
            return Ok(());
        }
        let hidden = vec![self.keeper.run.home.path().to_owned()];
        Ok(self.running.sandbox.mount(Launcher::spawn(GUEST_ARGUMENT)?, binds, hidden)?)
    }

    /// Returns where each attachment is inside. Two of one name are told apart by a number.
    pub(crate) fn attachments(&self) -> Vec<String> {
        let mut paths: Vec<String> = Vec::new();
        let JobSpec { attach, attachments, .. } = &self.request.job;
        let from_host =
            attach.iter().map(|path| path.file_name().unwrap_or_default().to_string_lossy());
        let names = from_host.chain(attachments.iter().map(|it| (&it.filename).into()));
        for (number, name) in (1..).zip(names) {
            let plain = format!("/inbox/attachments/{name}");
            let numbered = format!("/inbox/attachments/{number}-{name}");
            paths.push(if paths.contains(&plain) { numbered } else { plain });
        }
        paths
    }
}
