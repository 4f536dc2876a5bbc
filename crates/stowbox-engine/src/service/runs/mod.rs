//! Starts, lists, stops and delivers runs. A sandbox is a run with no job.

pub(crate) mod attempts;
pub(crate) mod client_lock;
pub(crate) mod launch;
mod listing;
pub(crate) mod logs;
pub(crate) mod metrics;
pub(crate) mod template;

use std::thread;
use std::time::{Duration, Instant};

use stowbox_model::error::{Error, ErrorKind, Result};
use stowbox_model::names::{RunId, WorkspaceName};
use stowbox_model::notes::Notes;
use stowbox_model::protocol::{Attachment, Request, Start};
use stowbox_model::record::{Record, State};
use stowbox_model::request::RunRequest;
use stowbox_model::server::submission::Submission;

use super::engine::handle;
use super::session::Session;
use crate::config::credentials::Credentials;
use crate::config::host_paths;
use crate::placement::{Redelivery, Started};
use crate::state::trace::OrWarn;

const POLL_INTERVAL: Duration = Duration::from_millis(25);

handle! {
    /// The operations on runs.
    pub fn runs() -> Runs
}

impl Runs<'_> {
    /// Starts a keeper for `request`. It outlives this process if it has to.
    pub fn start(&self, request: RunRequest, attachment: Attachment) -> Result<Session<Record>> {
        let submission = self.engine.principal.is_served().then(RunId::random).transpose()?;
        self.start_as(request, attachment, submission.map(|id| self.engine.queue().submission(id)))
    }

    pub(crate) fn start_as(
        &self,
        request: RunRequest,
        attachment: Attachment,
        submission: Option<Submission>,
    ) -> Result<Session<Record>> {
        let start = Start { submission, ..self.as_start(request, attachment)? };
        let Started { channel, keeper } = self.engine.placement.start(start)?;
        Ok(Session::new(self.engine, channel, keeper))
    }

    /// Gives a running sandbox the job of `request`; its other fields are ignored. When
    /// the job has ended, its work is checkpointed and delivered, and the sandbox lives on.
    pub fn start_in(
        &self,
        id: &str,
        request: RunRequest,
        attachment: Attachment,
    ) -> Result<Session<Record>> {
        let task = Request::Task(self.as_start(request, attachment)?.into());
        Ok(Session::new(self.engine, self.engine.sandboxes().call(id, task)?, None))
    }

    fn as_start(&self, request: RunRequest, attachment: Attachment) -> Result<Start> {
        request.check(attachment.terminal().is_some())?;
        let (variables, cwd) = (self.engine.variables_for_child(), self.engine.cwd.clone());
        let (mut request, outlives_client) =
            (self.engine.authorizer().authorize(request)?, self.engine.principal.is_served());
        self.engine.workspaces().prepare_mounts(&request.sandbox)?;
        // The machine's user did not ask for what an API caller or a mail's sender did.
        let is_users = !outlives_client && request.internal.trigger.is_none() && request.has_git();
        request.git.commits.user =
            is_users.then(|| self.engine.host().git_user(&request)).flatten();
        Ok(Start { variables, cwd, request, attachment, outlives_client, submission: None })
    }

    /// Returns the runs that are not done, or all of them, oldest first.
    pub fn list(&self, all: bool) -> Result<Vec<Record>> {
        let database = self.engine.database()?;
        let mut records = match all {
            true => database.all_records()?,
            false => database.unfinished_runs()?.into_iter().map(|entry| entry.record).collect(),
        };
        records.retain(|record| self.engine.principal.sees(record.project.as_deref()));
        records.into_iter().map(|record| self.with_keeper_status(record)).collect()
    }

    /// Returns one run. `id` may be a unique prefix, or the name of a workspace with a sandbox.
    pub fn get(&self, id: &str) -> Result<Record> {
        let project = self.engine.principal.project();
        self.with_keeper_status(self.engine.database()?.find_run(id, project)?)
    }

    /// Returns a run once it is over, or as it is when `timeout` runs out.
    pub fn wait(&self, id: &str, timeout: Duration) -> Result<Record> {
        let start = Instant::now();
        let mut record = self.get(id)?;
        while !record.state.is_over() && start.elapsed() < timeout {
            thread::sleep((start.elapsed() / 8).clamp(POLL_INTERVAL / 5, 10 * POLL_INTERVAL));
            record = self.get(record.id.as_str())?;
        }
        Ok(record)
    }

    /// Ends a sandbox, and returns when its finisher has. Stopping one that has ended is harmless.
    pub fn stop(&self, id: &str, notes: Notes) -> Result<Record> {
        self.engine.principal.check_may_write()?;
        let Record { id, state, .. } =
            self.engine.database()?.find_run(id, self.engine.principal.project())?;
        if state == State::Queued
            && let Some(ended) = self.engine.queue().end(&id, None)?
        {
            return Ok(ended);
        }
        self.engine.placement.stop(&id, notes)
    }

    /// Tries again to deliver a run, with this caller's credentials.
    pub fn deliver(&self, id: &str, notes: Notes) -> Result<Record> {
        self.engine.principal.check_may_write()?;
        let record = self.get(id)?;
        let Record { id, workspace, .. } = &record;
        let is_running = record.keeper_pid.is_some() && record.state != State::Finishing;
        if is_running || record.state == State::Queued {
            return Err(Error::conflict(format_args!("{id} is still running"))
                .with_hint(format_args!("`stowbox stop {id}` ends and delivers it.")));
        }
        if let (State::Done, false, Some(repo), Some(branch)) =
            (record.state, record.pushed, &record.repo, &record.branch)
        {
            return Err(Error::conflict(format_args!("{id} is done, and was not to be pushed")).with_hint(
                format_args!("Push its work with `stowbox run -w {workspace} --repo {repo} --branch {branch} -- true`."),
            ));
        }
        if record.state == State::Undelivered {
            // Settings that cannot be read must not keep the work from its remote.
            self.engine.forges().locate_again(&record).or_warn("look for the run's forge");
        }
        let update_credentials = &|sealed: &mut Credentials| {
            sealed.prefer(&self.engine.home, &self.engine.variables);
            host_paths::clean_search_path(&self.engine.home, &mut sealed.variables, &[]);
        };
        let redelivery = Redelivery { is_chosen: true, update_credentials };
        self.engine.placement.deliver(id, redelivery, notes)
    }

    pub(crate) fn with_keeper_status(&self, mut record: Record) -> Result<Record> {
        if record.keeper_pid.is_some() && !self.engine.placement.is_held(&record.id)? {
            record.keeper_pid = None;
        }
        Ok(record)
    }

    /// Returns the workspace of a container, which is named by a run's whole id or by the
    /// workspace's own name.
    pub fn workspace_of(&self, container: &str) -> Result<WorkspaceName> {
        let run = RunId::parse(container).map(|id| self.get(id.as_str()));
        match run {
            Some(Ok(record)) if record.id.as_str() == container => Ok(record.workspace),
            Some(Err(error)) if error.kind != ErrorKind::NotFound => Err(error),
            _ => container
                .parse()
                .map_err(|_| Error::not_found(format_args!("there is no container {container:?}"))),
        }
    }
}
