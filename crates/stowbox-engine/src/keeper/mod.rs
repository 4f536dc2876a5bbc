//! The keeper: the one process that answers for a sandbox, from its record to its removal.
//!
//! The main thread only waits for the first cause to end the run, and then ends it. A worker starts
//! the sandbox and runs the job; each client has a thread of its own. So a slow clone, a stalled
//! client or a stuck job can never delay a deadline.

mod agent;
mod check;
pub(crate) mod checkpoints;
pub(crate) mod client;
mod configure;
mod control;
mod ending;
mod exec;
mod feedback;
mod github;
pub(crate) mod guest;
mod image;
pub mod inside;
mod job;
mod limits;
mod mail;
pub(crate) mod network;
mod phase;
mod ports;
pub(crate) mod project;
mod sandbox_api;
pub(crate) mod secrets;
mod setup;
mod start;
mod steps;
pub(crate) mod superuser;
mod task;

use std::io::Write;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};
use std::{fs, panic, process, thread};

use stowbox_sandbox::Launcher;
use stowbox_util::lock;

use crate::model::duration::until;
use crate::model::error::Result;
use crate::model::protocol::{Attachment, Reply, StageProgress};
use crate::model::record::{EXIT_TIMED_OUT, Ending};
use crate::model::request::setup::Setup;
use crate::run::handle::Run;
use crate::state::home::Home;
use crate::state::log::LogWriter;
use client::Client;
use guest::Guest;
use job::{Job, JobEnd, JobState};
use phase::Phase;
use start::Live;

/// What a shell gives for a process that TERM ended.
const EXIT_TERMINATED: i32 = 143;
/// How long processes have between TERM and KILL.
const GRACE: Duration = Duration::from_secs(3);
/// A run that is over sooner than this need not pay for a sync of its first record.
const FLUSH_DELAY: Duration = Duration::from_millis(100);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
/// The wall clock can jump, as after a suspend, so the deadline is looked at this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);

struct Keeper {
    run: Run,
    /// The client that started the run.
    client: Client,
    attachment: Attachment,
    /// That client is a server, whose end is no reason to end anything.
    outlives_client: bool,
    guest: Guest,
    log: Mutex<LogWriter>,
    job: Mutex<JobState>,
    /// Held while a thread other than the main one changes the workspace from outside.
    outside_work: Mutex<()>,
    phase: Mutex<Phase>,
    phase_changed: Condvar,
    happenings: Sender<Happening>,
}

/// What the main thread is told.
enum Happening {
    /// The worker has nothing more to do.
    WorkerEnded(Result<JobEnd>),
    /// The run is to end, with this exit code in place of the job's.
    End(Ending, Option<i32>),
    /// Skip the grace. Before the end, it only has the deadline read again.
    Hurry,
}

/// Takes an admitted run to its end. `start_sweeper` is called while the sandbox starts.
pub(crate) fn keep(
    run: Run,
    launcher: Launcher,
    guest: Guest,
    (client, attachment, outlives_client): (Client, Attachment, bool),
    start_sweeper: fn(&Run) -> Result<()>,
) -> Result<()> {
    let (sender, happenings) = mpsc::channel();
    let keeper = Arc::new(Keeper {
        log: Mutex::new(LogWriter::new(run.home.log(&run.id))),
        run,
        client,
        attachment,
        outlives_client,
        guest,
        job: Mutex::default(),
        outside_work: Mutex::new(()),
        phase: Mutex::new(Phase::Starting),
        phase_changed: Condvar::new(),
        happenings: sender,
    });
    keeper.report_progress();
    let worker = keeper.spawn(move |keeper| {
        let end = control::listen(&keeper)
            .and_then(|()| start::start(&keeper, launcher))
            .and_then(|live| keeper.work(&live));
        keeper.tell(Happening::WorkerEnded(end));
    });
    // Without a sweeper now, the next run starts one.
    let _ = start_sweeper(&keeper.run);

    let cause = keeper.wait_for_cause(&happenings);
    let finished = keeper.end(cause, &happenings);
    keeper.run.release();
    if keeper.client.is_attached() {
        // It may still be passing the job's last output to a slow client.
        let _ = worker.join();
    }
    keeper.client.send(&finished.map_or_else(Reply::Failed, |record| Reply::Record(record.into())));
    Ok(())
}

impl Keeper {
    /// Sets the project up, and then runs the sandbox's own job or waits for its end.
    fn work(self: &Arc<Self>, live: &Live) -> Result<JobEnd> {
        let (request, variables) = (&self.run.request, &self.run.credentials.variables);
        let job = Job {
            keeper: self,
            live,
            request,
            variables,
            client: &self.client,
            attachment: &self.attachment,
        };
        let busy = live.warden.busy();
        // An install script has no business with the attachments, unless the user's command names them.
        let is_inbox_for_setup = matches!(&request.sandbox.setup, Setup::Commands(commands)
            if commands.iter().any(|command| command.contains("/inbox")));
        if is_inbox_for_setup {
            job.fill_inbox()?;
        }
        setup::run(self, live)?;
        if !is_inbox_for_setup {
            job.fill_inbox()?;
        }
        self.end_setup();
        if request.has_job() {
            return job.run();
        }
        drop(busy);
        job.release_detached_client();
        if matches!(self.attachment, Attachment::Tethered) {
            self.client.send(&Reply::Record(self.run.record().into()));
        }
        stowbox_sandbox::release_free_memory();
        live.sandbox.wait(None);
        Ok(JobEnd { ending: Ending::SandboxDied, exit: None, exit_code: None, error: None })
    }

    fn report_progress(self: &Arc<Self>) {
        let report = self.progress_reporter();
        self.run.on_progress.get_or_init(|| Arc::new(move |progress| report(progress.into())));
    }

    /// Tells the client how the start and the finish are getting on. In between, the job has its screen.
    fn progress_reporter(self: &Arc<Self>) -> impl Fn(StageProgress) + Send + Sync + use<> {
        let (keeper, last_report) = (Arc::clone(self), Mutex::new(Instant::now()));
        move |progress| {
            let mut last_report = lock(&last_report);
            if last_report.elapsed() > PROGRESS_INTERVAL
                && matches!(*lock(&keeper.phase), Phase::Starting | Phase::Ending)
            {
                *last_report = Instant::now();
                keeper.client.offer(&Reply::Progress(progress));
            }
        }
    }

    fn wait_for_cause(&self, happenings: &Receiver<Happening>) -> Happening {
        let mut nap = FLUSH_DELAY;
        loop {
            let left = until(self.run.read(|entry| entry.record.deadline));
            match happenings.recv_timeout(left.min(nap)) {
                Ok(Happening::Hurry) => {}
                Ok(cause) => return cause,
                Err(_) if left.is_zero() && sandbox_api::freeze_at_deadline(self) => {}
                Err(_) if left.is_zero() => {
                    return Happening::End(Ending::Deadline, Some(EXIT_TIMED_OUT));
                }
                Err(_) if nap == FLUSH_DELAY => {
                    // The finisher syncs again, and reports a disk that fails.
                    let _ = self.run.with_database(|database| database.flush());
                    nap = LONGEST_SLEEP;
                }
                Err(_) => {}
            }
        }
    }

    fn tell(&self, happening: Happening) {
        // Once the main thread has stopped listening, the run is over.
        let _ = self.happenings.send(happening);
    }

    fn spawn(
        self: &Arc<Self>,
        work: impl FnOnce(Arc<Self>) + Send + 'static,
    ) -> thread::JoinHandle<()> {
        let keeper = Arc::clone(self);
        thread::spawn(move || work(keeper))
    }
}

/// A dead keeper's run is finished by the next sweep; one that lost a thread might hang for ever.
pub(crate) fn die_on_panic(home: &Home) {
    let path = home.path().join("panics.log");
    panic::set_hook(Box::new(move |panic| {
        if let Ok(mut file) = fs::File::options().create(true).append(true).open(&path) {
            let _ = writeln!(file, "{} {panic}", jiff::Timestamp::now());
        }
        process::abort();
    }));
}
