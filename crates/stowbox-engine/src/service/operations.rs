//! What can be done with sandboxes and runs. Every front end calls these.

use std::thread;
use std::time::{Duration, Instant};

use stowbox_egress::HostRule;
use stowbox_sandbox::Channel;

use super::engine::Engine;
use super::session::Session;
use crate::config::credentials::Credentials;
use crate::config::host_paths;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::names::RunId;
use crate::model::notes::Notes;
use crate::model::protocol::{Attachment, Reply, Request, Start};
use crate::model::record::{ExecResult, Record, State};
use crate::model::request::{ExecRequest, RunRequest};
use crate::model::server::submission::Submission;
use crate::placement::{Redelivery, Started};
use crate::state::database::Database;

const POLL_INTERVAL: Duration = Duration::from_millis(25);

impl Engine {
    /// Starts a keeper for `request`. It outlives this process if it has to.
    pub fn start(&self, request: RunRequest, attachment: Attachment) -> Result<Session<Record>> {
        let submission = self.serving.as_ref().map(|_| RunId::random()).transpose()?;
        self.start_as(request, attachment, submission.map(|id| self.submission(id)))
    }

    pub(crate) fn start_as(
        &self,
        request: RunRequest,
        attachment: Attachment,
        submission: Option<Submission>,
    ) -> Result<Session<Record>> {
        let start = Start { submission, ..self.as_start(request, attachment)? };
        let Started { channel, keeper } = self.placement.start(start)?;
        Ok(Session::new(self, channel, keeper))
    }

    /// Gives a living sandbox the job of `request`; the rest of that is the sandbox's own affair. When
    /// the job has ended, its work is checkpointed and delivered, and the sandbox lives on.
    pub fn start_in(
        &self,
        id: &str,
        request: RunRequest,
        attachment: Attachment,
    ) -> Result<Session<Record>> {
        let task = Request::Task(self.as_start(request, attachment)?.into());
        Ok(Session::new(self, self.call(id, task)?, None))
    }

    fn as_start(&self, request: RunRequest, attachment: Attachment) -> Result<Start> {
        request.check(attachment.terminal().is_some())?;
        let (variables, cwd) = (self.variables_for_child(), self.cwd.clone());
        let (request, outlives_client) = (self.confine(request)?, self.serving.is_some());
        self.workspaces(&|_| {}, &|_| {}).prepare_mounts(&request)?;
        Ok(Start { variables, cwd, request, attachment, outlives_client, submission: None })
    }

    /// Starts a command in a living sandbox.
    pub fn exec(&self, id: &str, request: ExecRequest) -> Result<Session<ExecResult>> {
        self.check_may_write()?;
        request.check()?;
        Ok(Session::new(self, self.call(id, Request::Exec(request))?, None))
    }

    /// Returns the runs that are not done, or all of them, oldest first.
    pub fn list(&self, all: bool) -> Result<Vec<Record>> {
        let database = self.database()?;
        let records = match all {
            true => database.all_records()?,
            false => database.unfinished_runs()?.into_iter().map(|entry| entry.record).collect(),
        };
        let seen = records.into_iter().filter(|record| self.sees(record.project.as_deref()));
        seen.map(|record| self.with_living_keeper(record)).collect()
    }

    /// Returns one run. `id` may be a unique prefix, or the name of a workspace with a sandbox.
    pub fn show(&self, id: &str) -> Result<Record> {
        self.with_living_keeper(self.database()?.find_run(id, self.project_scope())?)
    }

    /// Returns a run once it is over, or as it is when `patience` runs out.
    pub fn wait_for(&self, id: &str, patience: Duration) -> Result<Record> {
        let start = Instant::now();
        let mut record = self.show(id)?;
        while !record.state.is_over() && start.elapsed() < patience {
            thread::sleep((start.elapsed() / 8).clamp(POLL_INTERVAL / 5, 10 * POLL_INTERVAL));
            record = self.show(record.id.as_str())?;
        }
        Ok(record)
    }

    /// Moves a sandbox's deadline later.
    pub fn extend(&self, id: &str, by: Duration) -> Result<Record> {
        self.ask(id, Request::Extend(by))
    }

    /// Lets a living sandbox reach more hosts.
    pub fn allow(&self, id: &str, rules: Vec<HostRule>) -> Result<Record> {
        let rules = rules.iter().map(|rule| self.admit_host_rule(rule)).collect::<Result<_>>()?;
        self.ask(id, Request::Allow(rules))
    }

    /// Ends a sandbox, and returns when its finisher has. Stopping one that has ended is harmless.
    pub fn stop(&self, id: &str, notes: Notes) -> Result<Record> {
        self.check_may_write()?;
        let Record { id, state, .. } = self.database()?.find_run(id, self.project_scope())?;
        if state == State::Queued
            && let Some(ended) = self.end_queued(&id, None)?
        {
            return Ok(ended);
        }
        self.placement.stop(&id, notes)
    }

    /// Tries again to deliver a run, with this caller's credentials.
    pub fn deliver(&self, id: &str, notes: Notes) -> Result<Record> {
        self.check_may_write()?;
        let record = self.show(id)?;
        let is_at_work = record.keeper_pid.is_some() && record.state != State::Finishing;
        if is_at_work || record.state == State::Queued {
            return Err(Error::new(
                ErrorKind::Conflict,
                format_args!("{} is still running", record.id),
            )
            .with_hint(format_args!("`stowbox stop {}` ends and delivers it.", record.id)));
        }
        if let (State::Done, false, Some(repo), Some(branch)) =
            (record.state, record.pushed, &record.repo, &record.branch)
        {
            let (id, workspace) = (&record.id, &record.workspace);
            return Err(Error::new(ErrorKind::Conflict, format_args!("{id} is done, and was not to be pushed")).with_hint(
                format_args!("Push its work with `stowbox run -w {workspace} --repo {repo} --branch {branch} -- true`."),
            ));
        }
        let update_credentials = &|sealed: &mut Credentials| {
            sealed.prefer(&self.variables);
            host_paths::clean_search_path(&self.home, &mut sealed.variables, &[]);
        };
        self.placement.deliver(
            &record.id,
            Redelivery { is_chosen: true, update_credentials },
            notes,
        )
    }

    pub(crate) fn database(&self) -> Result<Database> {
        Database::open(&self.home)
    }

    pub(crate) fn with_living_keeper(&self, mut record: Record) -> Result<Record> {
        if record.keeper_pid.is_some() && !self.placement.is_held(&record.id)? {
            record.keeper_pid = None;
        }
        Ok(record)
    }

    /// Sends a request to the keeper of a living sandbox.
    pub(crate) fn call(&self, id: &str, mut request: Request) -> Result<Channel> {
        if matches!(request, Request::Exec(_) | Request::Task(_) | Request::Living(_)) {
            self.check_may_enter(id)?;
        }
        self.placement.prepare_request(&mut request, &|| Ok(self.show(id)?.workspace))?;
        // A whole id names its socket, which saves opening the database.
        let whole = RunId::parse(id).filter(|_| self.project_scope().is_none());
        if let Some(channel) = whole.and_then(|id| self.placement.send(&id, &request).ok()) {
            return Ok(channel);
        }
        loop {
            let record = self.show(id)?;
            match self.placement.send(&record.id, &request) {
                Ok(channel) => return Ok(channel),
                Err(_) if record.state == State::Starting && record.keeper_pid.is_some() => {
                    thread::sleep(POLL_INTERVAL);
                }
                Err(_) => return Err(record.is_not_running()),
            }
        }
    }

    fn ask(&self, id: &str, request: Request) -> Result<Record> {
        self.check_may_write()?;
        match self.call(id, request)?.receive() {
            Ok(Reply::Record(record)) => Ok(*record),
            Ok(Reply::Failed(error)) => Err(error),
            _ => Err(self.show(id)?.is_not_running()),
        }
    }
}
