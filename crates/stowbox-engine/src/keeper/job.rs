//! Runs one job in a sandbox: a command or an agent's task, and then its check.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use serde_json::json;
use stowbox_sandbox::{Bind, Command, Exit, GeneratedFile, Launcher, Process, Signaller};
use stowbox_util::lock;

use super::agent::Agent;
use super::client::Client;
use super::start::Live;
use super::{EXIT_TERMINATED, GRACE, Keeper, check, image, steps};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::process_kind::GUEST_ARGUMENT;
use crate::model::protocol::{Attachment, Reply};
use crate::model::record::Ending;
use crate::model::request::{JobSpec, RunRequest};
use crate::model::variables::Variables;
use crate::run::git_credentials;
use crate::run::relay::relay;
use crate::state::log::Stream;

/// An agent whose budget is spent gets this long to finish the tool call that it has paid for.
const BUDGET_GRACE: Duration = Duration::from_secs(15);

/// A sandbox's own job, or one that it is given later.
pub(super) struct Job<'a> {
    pub(super) keeper: &'a Arc<Keeper>,
    pub(super) live: &'a Live,
    /// Only what it says of the job counts here. The rest is the run's.
    pub(super) request: &'a RunRequest,
    /// Its caller's, which hold the model's key.
    pub(super) variables: &'a Variables,
    pub(super) client: &'a Client,
    pub(super) attachment: &'a Attachment,
}

pub(super) struct JobEnd {
    pub(super) ending: Ending,
    /// How its process ended.
    pub(super) exit: Option<Exit>,
    pub(super) exit_code: Option<i32>,
    /// Why an agent or the check failed.
    pub(super) error: Option<Error>,
}

impl JobEnd {
    pub(super) fn of(exit: Exit) -> Self {
        Self { ending: Ending::Exited, exit: Some(exit), exit_code: Some(exit.code()), error: None }
    }

    pub(super) fn failed(self, cause: impl ToString) -> Self {
        let exit_code =
            self.exit_code.filter(|_| matches!(self.exit, Some(Exit::Signal(_)))).or(Some(1));
        Self { exit_code, error: Some(Error::new(ErrorKind::Failed, cause.to_string())), ..self }
    }
}

/// What other threads know of the job that is running.
#[derive(Default)]
pub(super) struct JobState {
    /// How many jobs the sandbox has been given before it.
    number: u64,
    process: Option<Signaller>,
    cut_short: Option<(Ending, Option<i32>)>,
    /// A task that came after the start is at work.
    pub(super) is_taken: bool,
}

impl JobState {
    pub(super) fn begin_next(&mut self) {
        *self = Self { number: self.number + 1, is_taken: true, ..Self::default() };
    }

    pub(super) fn signal(&self, signal: i32) {
        self.process.iter().for_each(|process| process.signal(signal));
    }

    /// Ends the job, and leaves the sandbox running. A second call skips the grace.
    pub(super) fn cut_short(&mut self, ending: Ending, exit_code: Option<i32>) {
        let grace = if self.cut_short.is_some() { Duration::ZERO } else { GRACE };
        self.cut_short.get_or_insert((ending, exit_code));
        self.process.iter().for_each(|process| process.end_with_descendants(grace));
    }
}

pub(super) fn end_over_budget(keeper: &Arc<Keeper>) {
    let number = lock(&keeper.job).number;
    keeper.spawn(move |keeper| {
        thread::sleep(BUDGET_GRACE);
        let mut job = lock(&keeper.job);
        if job.number == number {
            job.cut_short(Ending::Budget, Some(1));
        }
    });
}

impl Job<'_> {
    pub(super) fn run(&self) -> Result<JobEnd> {
        steps::undo_check(self.keeper, self.live)?;
        let end = match self.request.job.agent {
            Some(kind) => Agent::equip(self, kind).and_then(|agent| self.work_until_checked(agent)),
            None => self.run_command().and_then(|end| Ok(check::judge(self, end, 1)?.0)),
        };
        let is_over_budget =
            self.request.job.agent.is_some() && self.live.network.is_budget_spent();
        let state = lock(&self.keeper.job);
        let Some((ending, exit_code)) =
            state.cut_short.or(is_over_budget.then_some((Ending::Budget, Some(1))))
        else {
            // Once a process has run, an error is the job's failure and not one to start it.
            let failure = |error| JobEnd {
                ending: Ending::Exited,
                exit: None,
                exit_code: Some(1),
                error: Some(error),
            };
            return if state.process.is_some() { Ok(end.unwrap_or_else(failure)) } else { end };
        };
        let exit = end.ok().and_then(|end| end.exit);
        Ok(JobEnd {
            ending,
            exit,
            exit_code: exit_code.or(exit.map(Exit::code)).or(Some(EXIT_TERMINATED)),
            error: None,
        })
    }

    fn run_command(&self) -> Result<JobEnd> {
        self.run_attached(
            self.live.command(self.request.job.command.clone(), self.attachment.terminal()),
        )
        .inspect(|exit| {
            image::hint_for_exit(&self.keeper.run, exit.code()).inspect(|it| self.client.note(it));
        })
        .map(JobEnd::of)
    }

    fn work_until_checked(&self, mut agent: Agent) -> Result<JobEnd> {
        let mut end = agent.first_turn(self)?;
        let mut check_runs = 0;
        loop {
            check_runs += 1;
            let (judged, complaint) = check::judge(self, end, check_runs)?;
            let has_turns_left = check_runs <= self.request.job.check_retries
                && self.attachment.terminal().is_none();
            match complaint.filter(|_| has_turns_left && !self.live.network.is_budget_spent()) {
                Some(complaint) => {
                    steps::undo_check(self.keeper, self.live)?;
                    end = agent.turn(self, &complaint)?;
                }
                None => return Ok(judged),
            }
        }
    }

    /// Runs a command that has the client's stdin, and whose output is logged and shown.
    pub(super) fn run_attached(&self, command: Command) -> Result<Exit> {
        let mut process = self.spawn(command)?;
        process.stdin.take().inspect(|input| self.client.give_input(input));
        Ok(relay(process, &self.live.masker, |stream, bytes| {
            self.log(stream, bytes);
            self.client.output(stream, bytes);
        }))
    }

    /// Starts the job's next process, unless the job is over.
    pub(super) fn spawn(&self, command: Command) -> Result<Process> {
        self.check_is_wanted()?;
        let (run, program) = (&self.keeper.run, command.argv.first().cloned().unwrap_or_default());
        let process = (run.effect("spawn", || self.live.sandbox.spawn(command)))
            .map_err(|error| image::explain_missing(run, &program, error.into()))?;
        let mut state = lock(&self.keeper.job);
        state.process = Some(process.signaller());
        if let Some((ending, exit_code)) = state.cut_short {
            state.cut_short(ending, exit_code);
        }
        drop(state);
        self.release_detached_client();
        Ok(process)
    }

    /// Fails once the job has been cut short, or its sandbox is ending.
    pub(super) fn check_is_wanted(&self) -> Result<()> {
        self.keeper.live()?;
        lock(&self.keeper.job).cut_short.map_or(Ok(()), |_| Err(self.keeper.has_ended()))
    }

    pub(super) fn log(&self, stream: Stream, bytes: &[u8]) {
        lock(&self.keeper.log).output(stream, bytes);
    }

    /// Such a client stays only to hear that the start went well.
    pub(super) fn release_detached_client(&self) {
        if matches!(self.attachment, Attachment::Detached) {
            self.client.send_last(&Reply::Record(self.keeper.run.record().into()));
        }
    }

    /// Shows host files and folders in the running sandbox, read-only.
    pub(super) fn mount(&self, binds: Vec<Bind>) -> Result<()> {
        if binds.is_empty() {
            return Ok(());
        }
        let hidden = vec![self.keeper.run.home.path().to_owned()];
        Ok(self.live.sandbox.mount(Launcher::spawn(GUEST_ARGUMENT)?, binds, hidden)?)
    }

    /// Returns where each attachment is inside. Two of one name are told apart by a number.
    pub(super) fn attachments(&self) -> Vec<String> {
        let mut paths: Vec<String> = Vec::new();
        let JobSpec { attach, attachments, .. } = &self.request.job;
        let from_host =
            attach.iter().map(|path| path.file_name().unwrap_or_default().to_string_lossy());
        for (number, name) in
            from_host.chain(attachments.iter().map(|it| (&it.filename).into())).enumerate()
        {
            let plain = format!("/inbox/attachments/{name}");
            paths.push(if paths.contains(&plain) {
                format!("/inbox/attachments/{}-{name}", number + 1)
            } else {
                plain
            });
        }
        paths
    }

    pub(super) fn fill_inbox(&self) -> Result<()> {
        if let Some(turn) = &self.request.internal.mail {
            return super::mail::fill_inbox(self, turn);
        }
        let attachments = self.attachments();
        if attachments.is_empty() && self.request.job.agent.is_none() {
            return Ok(());
        }
        let sources = self.request.job.attach.iter().zip(&attachments);
        let bind = |(source, target)| Bind::new(source, target, false).canonical();
        let mut binds: Vec<_> = sources.map(bind).collect();
        binds.extend(git_credentials::covers(&self.keeper.run, &binds)?);
        self.mount(binds)?;
        let input = json!({"task": self.request.job.task, "attachments": attachments});
        let mut files = vec![GeneratedFile::new("/inbox/input.json", format!("{input:#}\n"))];
        for (upload, path) in
            self.request.job.attachments.iter().zip(&attachments[self.request.job.attach.len()..])
        {
            files.push(GeneratedFile::new(path, upload.bytes()?));
        }
        Ok(self.live.sandbox.place(files)?)
    }
}
