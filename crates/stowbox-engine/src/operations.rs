//! What can be done with sandboxes and runs. Every front end calls these.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use stowbox_egress::HostRule;
use stowbox_sandbox::Channel;

use crate::error::{Attempt, Error, ErrorKind, Result};
use crate::exposed::{Given, Pool};
use crate::finisher::{self, Notes};
use crate::home::Lock;
use crate::living::Ask;
use crate::names::RunId;
use crate::protocol::{Attachment, Reply, Request, Start};
use crate::record::{ExecResult, Record, State};
use crate::request::{ExecRequest, RunRequest};
use crate::run::Run;
use crate::serving::Submission;
use crate::session::Session;
use crate::state::Database;
use crate::{Engine, KEEPER_ARGUMENT, cluster};

/// A keeper that says nothing for this long is stopped or stuck.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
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
        if let Some(cluster) = self.home.cluster() {
            return cluster::start(self, cluster, start);
        }
        let (channel, theirs) = Channel::pair().cannot("make a socket")?;
        let keeper = own_program(KEEPER_ARGUMENT, theirs).spawn().cannot("start the keeper")?;
        channel.send(&start).cannot("reach the keeper")?;
        Ok(Session::new(self, channel, Some(keeper)))
    }

    /// Gives a living sandbox the job of `request`; the rest of that is the sandbox's own affair. When
    /// the job has ended, its work is checkpointed and delivered, and the sandbox lives on.
    pub fn start_in(
        &self,
        id: &str,
        request: RunRequest,
        attachment: Attachment,
    ) -> Result<Session<Record>> {
        let mut start = self.as_start(request, attachment)?;
        if self.home.cluster().is_some() {
            cluster::check(&self.home, &start.request)?;
            start.variables = cluster::for_pod(start.variables);
        }
        let task = Request::Task(start.into());
        Ok(Session::new(self, self.call(id, &task)?, None))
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
        Ok(Session::new(self, self.call(id, &Request::Exec(request))?, None))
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
        self.ask(id, &Request::Extend(by))
    }

    /// Lets a living sandbox reach more hosts.
    pub fn allow(&self, id: &str, rules: Vec<HostRule>) -> Result<Record> {
        let rules = rules.iter().map(|rule| self.admit_host_rule(rule)).collect::<Result<_>>()?;
        self.ask(id, &Request::Allow(rules))
    }

    /// Ends a sandbox, and returns when its finisher has. Stopping one that has ended is harmless.
    pub fn stop(&self, id: &str, notes: Notes) -> Result<Record> {
        self.check_may_write()?;
        let database = self.database()?;
        let Record { id, state, .. } = database.find_run(id, self.project_scope())?;
        if state == State::Queued
            && let Some(ended) = self.end_queued(&id, None)?
        {
            return Ok(ended);
        }
        if let Some(cluster) = self.home.cluster() {
            return cluster::stop(self, cluster, &id);
        }
        let keeper = database.entry(&id)?.progress.keeper;
        while !self.home.is_free(Lock::Run(&id))? {
            match (self.request_stop(&id), &keeper) {
                (Ok(()), _) => {
                    drop(self.home.lock(Lock::Run(&id))?);
                    // What is left for the keeper to do is `on_finish`, and its client's last output.
                    let has_hook = database.request(&id)?.0.on_finish.is_some();
                    let patience = if has_hook {
                        finisher::on_finish::TIME_LIMIT
                    } else {
                        Duration::from_secs(1)
                    };
                    keeper.iter().for_each(|keeper| keeper.wait(patience));
                    break;
                }
                (Err(error), Some(keeper)) if error.kind() == io::ErrorKind::WouldBlock => {
                    keeper.kill_and_wait().cannot("end a keeper that does not answer")?;
                }
                // Its keeper is not listening yet or is dying, or another finisher has the run.
                (Err(_), _) => thread::sleep(POLL_INTERVAL),
            }
        }
        let lock = self.home.lock(Lock::Run(&id))?;
        match database.entry(&id)?.record {
            record if record.state.is_live() => {
                finisher::take_over(&Run::load(&self.home, &id, lock)?, notes)
            }
            record => Ok(record),
        }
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
        if let Some(cluster) = self.home.cluster() {
            return cluster::deliver(self, cluster, &record.id, true);
        }
        let mut run = Run::load(&self.home, &record.id, self.home.lock(Lock::Run(&record.id))?)?;
        run.credentials.prefer(&self.variables);
        crate::host_paths::clean_search_path(&self.home, &mut run.credentials.variables, &[]);
        run.amend(|entry| entry.progress.is_chosen = Some(true));
        finisher::take_over(&run, notes)
    }

    pub(crate) fn database(&self) -> Result<Database> {
        Database::open(&self.home)
    }

    pub(crate) fn with_living_keeper(&self, mut record: Record) -> Result<Record> {
        if record.keeper_pid.is_some() && self.home.is_free(Lock::Run(&record.id))? {
            record.keeper_pid = None;
        }
        Ok(record)
    }

    pub(crate) fn connect(&self, id: &RunId, request: &Request) -> io::Result<Channel> {
        let channel = match self.home.cluster() {
            Some(_) => cluster::connect(&self.home, id)?,
            None => OwnedFd::from(self.home.with_socket(id, UnixStream::connect)?).into(),
        };
        channel.send(request).map(|()| channel)
    }

    pub(crate) fn request_stop(&self, id: &RunId) -> io::Result<()> {
        let channel = self.connect(id, &Request::Stop)?;
        channel.set_timeout(Some(ANSWER_TIMEOUT))?;
        channel.receive::<Reply>().map(drop)
    }

    /// Sends a request to the keeper of a living sandbox.
    pub(crate) fn call(&self, id: &str, request: &Request) -> Result<Channel> {
        if matches!(request, Request::Exec(_) | Request::Task(_) | Request::Living(_)) {
            self.check_may_enter(id)?;
        }
        if self.home.cluster().is_some() {
            self.pool_for_pod(id, request)?;
        }
        // A whole id names its socket, which saves opening the database.
        let whole = RunId::parse(id).filter(|_| self.project_scope().is_none());
        if let Some(channel) = whole.and_then(|id| self.connect(&id, request).ok()) {
            return Ok(channel);
        }
        loop {
            let record = self.show(id)?;
            match self.connect(&record.id, request) {
                Ok(channel) => return Ok(channel),
                Err(_) if record.state == State::Starting && record.keeper_pid.is_some() => {
                    thread::sleep(POLL_INTERVAL);
                }
                Err(_) => return Err(record.is_not_running()),
            }
        }
    }

    /// A pod's own database goes with it, so the server records the secrets that it passes on.
    fn pool_for_pod(&self, id: &str, request: &Request) -> Result<()> {
        let given = match request {
            Request::Exec(exec) => Given::in_variables(&exec.env),
            Request::Living(Ask::Start(process)) => Given::in_variables(&process.env),
            Request::Task(start) => Given::in_attachments(&start.request),
            _ => Vec::new(),
        };
        if given.is_empty() {
            return Ok(());
        }
        let workspace = self.show(id)?.workspace;
        self.database()?
            .atomically(|database| Pool::record(&self.home, database, &workspace, &given))
    }

    fn ask(&self, id: &str, request: &Request) -> Result<Record> {
        self.check_may_write()?;
        match self.call(id, request)?.receive() {
            Ok(Reply::Record(record)) => Ok(*record),
            Ok(Reply::Failed(error)) => Err(error),
            _ => Err(self.show(id)?.is_not_running()),
        }
    }
}

/// Prepares another process of this program that holds nothing of ours but `channel`.
pub(crate) fn own_program(argument: &str, channel: Channel) -> Command {
    // This path still works after an upgrade has replaced the file.
    let mut command = Command::new("/proc/self/exe");
    command.arg0("stowbox").arg(argument).env_clear().current_dir("/");
    command.stdin(OwnedFd::from(channel)).stdout(Stdio::null()).stderr(Stdio::null());
    command
}
