//! Processes mail continuously, with a thread for each running job of each agent.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use stowbox_engine::mail::Mailbox;
use stowbox_engine::{Cannot, Engine, Error, ErrorKind, Result, WorkspaceName};

use crate::log::Log;
use crate::worker::{FlushReport, Worker};
use crate::{imap, outbox};

const TICK: Duration = Duration::from_millis(500);
/// How often the settings are read.
const SETTINGS_INTERVAL: Duration = Duration::from_secs(3);
/// How often an outbox is searched for files that no turn wrote.
const SCAN_INTERVAL: Duration = Duration::from_secs(15);
const PRUNE_INTERVAL: Duration = Duration::from_secs(3600);
const MAX_BACKOFF: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Job {
    Listen,
    Work,
    Prune,
}

#[derive(Default)]
struct JobSlot<'scope> {
    thread: Option<ScopedJoinHandle<'scope, Result<()>>>,
    started_at: Option<Instant>,
    /// The backoff after a failure, counted from the job's last start.
    backoff: Duration,
}

/// Fetches, answers and sends the mail of every agent that the settings have, now or later.
pub fn watch(engine: &Engine, log: Log) -> ! {
    thread::scope(|scope| {
        let mut slots: BTreeMap<(WorkspaceName, Job), JobSlot> = BTreeMap::new();
        let (mut agents, mut last_error) = (Vec::new(), None);
        let mut round = || {
            match engine.mailboxes().list() {
                Ok(all) => (agents, last_error) = (all, None),
                Err(error) if last_error.as_ref() == Some(&error) => {}
                Err(error) => (log.warnings)(&last_error.insert(error).explained()),
            }
            let read_at = Instant::now();
            while read_at.elapsed() < SETTINGS_INTERVAL {
                for (mailbox, job) in agents.iter().flat_map(|it| Job::ALL.map(|job| (it, job))) {
                    let slot = slots.entry((mailbox.account.workspace.clone(), job)).or_default();
                    if slot.is_free(log) && job.is_due(mailbox, slot.started_at) {
                        // The settings are read again, so that a retry sees a fix at once.
                        let mailbox = engine
                            .mailboxes()
                            .get(&mailbox.account.address)
                            .unwrap_or(mailbox.clone());
                        slot.started_at = Some(Instant::now());
                        let thread = thread::Builder::new()
                            .spawn_scoped(scope, move || job.run(&mailbox, log));
                        slot.thread = log.warn_on_error(thread.cannot("start a thread for mail"));
                    }
                }
                thread::sleep(if agents.is_empty() { SETTINGS_INTERVAL } else { TICK });
            }
        };
        // Panics are caught here: leaving the scope would wait for ever on the IMAP threads.
        loop {
            if catch_unwind(AssertUnwindSafe(&mut round)).is_err() {
                (log.warnings)("the mail watcher panicked, and restarts");
                thread::sleep(SETTINGS_INTERVAL);
            }
        }
    })
}

impl JobSlot<'_> {
    fn is_free(&mut self, log: Log) -> bool {
        let age = self.started_at.map_or(Duration::MAX, |start| start.elapsed());
        if let Some(thread) = self.thread.take_if(|thread| thread.is_finished()) {
            let panicked = |_| Err(Error::new(ErrorKind::Failed, "a mail thread panicked"));
            self.backoff = match log.warn_on_error(thread.join().unwrap_or_else(panicked)) {
                Some(()) => Duration::ZERO,
                None if age > MAX_BACKOFF => TICK,
                None => (self.backoff * 2).clamp(TICK, MAX_BACKOFF),
            };
        }
        self.thread.is_none() && age >= self.backoff
    }
}

impl Job {
    const ALL: [Self; 3] = [Self::Listen, Self::Work, Self::Prune];

    fn is_due(self, mailbox: &Mailbox, last_start: Option<Instant>) -> bool {
        let has_elapsed = |time| last_start.is_none_or(|start| start.elapsed() >= time);
        let has_work = || -> Result<bool> {
            let store = mailbox.store()?;
            Ok(store.next_incoming()?.is_some() || store.unsent()?.iter().any(outbox::is_due))
        };
        match self {
            Self::Listen => mailbox.settings.imap.is_some(),
            // A mail store error counts as work, so that the worker reports it.
            Self::Work => has_elapsed(SCAN_INTERVAL) || has_work().unwrap_or(true),
            Self::Prune => has_elapsed(PRUNE_INTERVAL),
        }
    }

    fn run(self, mailbox: &Mailbox, log: Log) -> Result<()> {
        match self {
            Self::Listen => imap::listen(mailbox, log),
            Self::Work => {
                let mut report = FlushReport::default();
                let done =
                    Worker::with_lock(mailbox, log, &mut report, |worker| worker.process_pending());
                // Send errors do not fail the job: each mail has its own backoff, and must not
                // delay others.
                report.errors.iter().for_each(|error| (log.warnings)(&error.explained()));
                done.map(drop)
            }
            Self::Prune => outbox::prune(mailbox, log),
        }
    }
}
