//! Does for ever what a flush does once, with a thread for each job that is at work.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use stowbox_engine::mail::Mailbox;
use stowbox_engine::{Attempt, Engine, Error, ErrorKind, Result, WorkspaceName};

use crate::clerk::{Clerk, Report};
use crate::{Log, imap, outbox};

const TICK: Duration = Duration::from_millis(500);
/// How often the settings are read.
const SETTINGS_INTERVAL: Duration = Duration::from_secs(3);
/// How often an outbox is searched for files that no turn wrote.
const SCAN_INTERVAL: Duration = Duration::from_secs(15);
const TIDY_INTERVAL: Duration = Duration::from_secs(3600);
const LONGEST_PAUSE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Job {
    Listen,
    Work,
    Tidy,
}

#[derive(Default)]
struct Post<'scope> {
    thread: Option<ScopedJoinHandle<'scope, Result<()>>>,
    started_at: Option<Instant>,
    /// How long it rests after its last start, because it has failed.
    pause: Duration,
}

/// Fetches, answers and sends the mail of every agent that the settings have, now or later.
pub fn watch(engine: &Engine, log: Log) -> ! {
    thread::scope(|scope| {
        let mut posts: BTreeMap<(WorkspaceName, Job), Post> = BTreeMap::new();
        let (mut agents, mut last_fault) = (Vec::new(), None);
        let mut round = || {
            match engine.mailboxes() {
                Ok(all) => (agents, last_fault) = (all, None),
                Err(error) if last_fault.as_ref() == Some(&error) => {}
                Err(error) => (log.warnings)(&last_fault.insert(error).explained()),
            }
            let read_at = Instant::now();
            while read_at.elapsed() < SETTINGS_INTERVAL {
                for (mailbox, job) in agents.iter().flat_map(|it| Job::ALL.map(|job| (it, job))) {
                    let post = posts.entry((mailbox.account.workspace.clone(), job)).or_default();
                    if post.is_free(log) && job.is_due(mailbox, post.started_at) {
                        // What somebody has just mended in the settings counts.
                        let mailbox =
                            engine.mailbox(&mailbox.account.address).unwrap_or(mailbox.clone());
                        post.started_at = Some(Instant::now());
                        let thread = thread::Builder::new()
                            .spawn_scoped(scope, move || job.run(&mailbox, log));
                        post.thread = log.tolerate(thread.cannot("start a thread for mail"));
                    }
                }
                thread::sleep(if agents.is_empty() { SETTINGS_INTERVAL } else { TICK });
            }
        };
        // A panic that left the scope would wait there for ever, for the threads that listen.
        loop {
            if catch_unwind(AssertUnwindSafe(&mut round)).is_err() {
                (log.warnings)("the watch over mail panicked, and starts again");
                thread::sleep(SETTINGS_INTERVAL);
            }
        }
    })
}

impl Post<'_> {
    fn is_free(&mut self, log: Log) -> bool {
        let age = self.started_at.map_or(Duration::MAX, |start| start.elapsed());
        if let Some(thread) = self.thread.take_if(|thread| thread.is_finished()) {
            let panicked = |_| Err(Error::new(ErrorKind::Failed, "a mail thread panicked"));
            self.pause = match log.tolerate(thread.join().unwrap_or_else(panicked)) {
                Some(()) => Duration::ZERO,
                None if age > LONGEST_PAUSE => TICK,
                None => (self.pause * 2).clamp(TICK, LONGEST_PAUSE),
            };
        }
        self.thread.is_none() && age >= self.pause
    }
}

impl Job {
    const ALL: [Self; 3] = [Self::Listen, Self::Work, Self::Tidy];

    fn is_due(self, mailbox: &Mailbox, last_start: Option<Instant>) -> bool {
        let has_rested = |time| last_start.is_none_or(|start| start.elapsed() >= time);
        let has_work = || -> Result<bool> {
            let ledger = mailbox.ledger()?;
            Ok(ledger.next_incoming()?.is_some() || ledger.unsent()?.iter().any(outbox::is_due))
        };
        match self {
            Self::Listen => mailbox.settings.imap.is_some(),
            // If the ledger cannot be read, the clerk says why.
            Self::Work => has_rested(SCAN_INTERVAL) || has_work().unwrap_or(true),
            Self::Tidy => has_rested(TIDY_INTERVAL),
        }
    }

    fn run(self, mailbox: &Mailbox, log: Log) -> Result<()> {
        match self {
            Self::Listen => imap::listen(mailbox, log),
            Self::Work => {
                let mut report = Report::default();
                let done = Clerk::on_duty(mailbox, log, &mut report, |clerk| clerk.work());
                // A mail that was not sent has its own time to wait, and holds up no other.
                report.errors.iter().for_each(|error| (log.warnings)(&error.explained()));
                done.map(drop)
            }
            Self::Tidy => outbox::tidy(mailbox, log),
        }
    }
}
