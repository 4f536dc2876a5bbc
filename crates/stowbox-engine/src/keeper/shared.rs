//! The state that a keeper's threads share: the run, its client, its job and its sandbox's phase.

use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use stowbox_model::error::Result;
use stowbox_model::protocol::{Attachment, Reply, StageProgress};
use stowbox_model::record::{Ending, State};
use stowbox_util::lock;

use super::client::Client;
use super::event::{KeeperEvent, ending_error};
use super::job_state::JobState;
use super::sandbox::RunningSandbox;
use super::sandbox_kind::SandboxKind;
use crate::run::handle::Run;
use crate::state::log::LogWriter;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
/// An agent whose budget is spent gets this long to finish the tool call that it has paid for.
const BUDGET_GRACE: Duration = Duration::from_secs(15);

pub(super) struct Keeper {
    pub(super) run: Arc<Run>,
    /// The client that started the run.
    pub(super) client: Client,
    pub(super) attachment: Attachment,
    /// That client is a server, so the run goes on when it disconnects.
    pub(super) outlives_client: bool,
    pub(super) guest: SandboxKind,
    pub(super) log: Mutex<LogWriter>,
    pub(super) job: Mutex<JobState>,
    /// Held while a thread other than the main one changes the workspace from outside.
    pub(super) workspace_lock: Mutex<()>,
    phase: Mutex<Phase>,
    phase_changed: Condvar,
    events: Sender<KeeperEvent>,
}

pub(super) enum Phase {
    Starting,
    /// The sandbox is up, and the project is being set up in it.
    SettingUp(Arc<RunningSandbox>),
    Ready(Arc<RunningSandbox>),
    Ending,
}

impl Keeper {
    pub(super) fn new(
        run: Run,
        guest: SandboxKind,
        (client, attachment, outlives_client): (Client, Attachment, bool),
    ) -> (Arc<Self>, Receiver<KeeperEvent>) {
        let (sender, events) = mpsc::channel();
        let keeper = Arc::new(Self {
            log: Mutex::new(LogWriter::new(run.home.log(&run.id))),
            run: Arc::new(run),
            client,
            attachment,
            outlives_client,
            guest,
            job: Mutex::default(),
            workspace_lock: Mutex::new(()),
            phase: Mutex::new(Phase::Starting),
            phase_changed: Condvar::new(),
            events: sender,
        });
        let report = keeper.progress_reporter();
        keeper.run.on_progress.get_or_init(|| Arc::new(move |progress| report(progress.into())));
        (keeper, events)
    }

    /// Reports the progress of the start and the finish. In between, the terminal is the job's.
    pub(super) fn progress_reporter(
        self: &Arc<Self>,
    ) -> impl Fn(StageProgress) + Send + Sync + use<> {
        let (keeper, last_report) = (Arc::clone(self), Mutex::new(Instant::now()));
        move |progress| {
            let mut last_report = lock(&last_report);
            if last_report.elapsed() > PROGRESS_INTERVAL
                && matches!(*lock(&keeper.phase), Phase::Starting | Phase::Ending)
            {
                *last_report = Instant::now();
                keeper.client.try_send(&Reply::Progress(progress));
            }
        }
    }

    pub(super) fn notify(&self, event: KeeperEvent) {
        // Once the main thread has stopped listening, the run is over.
        let _ = self.events.send(event);
    }

    pub(super) fn spawn(
        self: &Arc<Self>,
        work: impl FnOnce(Arc<Self>) + Send + 'static,
    ) -> thread::JoinHandle<()> {
        let keeper = Arc::clone(self);
        thread::spawn(move || work(keeper))
    }

    pub(super) fn end_over_budget(self: &Arc<Self>) {
        let number = lock(&self.job).number;
        self.spawn(move |keeper| {
            thread::sleep(BUDGET_GRACE);
            let mut job = lock(&keeper.job);
            if job.number == number {
                job.cancel(Ending::Budget, Some(1));
            }
        });
    }

    pub(super) fn is_frozen(&self) -> bool {
        self.run.read(|entry| entry.record.paused_at.is_some())
    }

    pub(super) fn is_starting(&self) -> bool {
        matches!(*lock(&self.phase), Phase::Starting)
    }

    pub(super) fn set_phase(&self, next: Phase) -> Phase {
        let previous = std::mem::replace(&mut *lock(&self.phase), next);
        self.phase_changed.notify_all();
        previous
    }

    /// Hands the sandbox over to the main thread, unless the run has begun to end.
    pub(super) fn begin_setup(&self, running: &Arc<RunningSandbox>) -> Result<()> {
        let mut phase = lock(&self.phase);
        if !matches!(*phase, Phase::Starting) {
            return Err(ending_error(&self.run));
        }
        self.run.update(|entry| {
            (entry.record.state, entry.progress.has_run) = (State::Running, true)
        })?;
        *phase = Phase::SettingUp(Arc::clone(running));
        self.phase_changed.notify_all();
        Ok(())
    }

    pub(super) fn end_setup(&self) {
        let mut phase = lock(&self.phase);
        if let Phase::SettingUp(running) = &*phase {
            *phase = Phase::Ready(Arc::clone(running));
            self.phase_changed.notify_all();
        }
    }

    /// Returns the sandbox, waiting for it to start.
    pub(super) fn running(&self) -> Result<Arc<RunningSandbox>> {
        self.running_after(|phase| matches!(phase, Phase::Starting))
    }

    /// Also waits for setup, which has a wider network and would count a command's files as its own.
    pub(super) fn ready(&self) -> Result<Arc<RunningSandbox>> {
        self.running_after(|phase| matches!(phase, Phase::Starting | Phase::SettingUp(_)))
    }

    fn running_after(&self, is_too_early: fn(&mut Phase) -> bool) -> Result<Arc<RunningSandbox>> {
        let phase = self.phase_changed.wait_while(lock(&self.phase), is_too_early);
        match &*phase.unwrap_or_else(PoisonError::into_inner) {
            Phase::SettingUp(running) | Phase::Ready(running) => Ok(Arc::clone(running)),
            Phase::Starting | Phase::Ending => Err(ending_error(&self.run)),
        }
    }

    /// Does `work` unless the run is ending. If it begins, the finisher waits for it.
    pub(super) fn while_running<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _guard = lock(&self.workspace_lock);
        self.running().and_then(|_| work())
    }
}
