//! Processes all pending mail once: fetches it, answers it, and sends the replies.

use std::thread;
use std::time::Duration;

use stowbox_engine::mail::{IncomingState, Outgoing};
use stowbox_engine::{Engine, Result};

use crate::log::Log;
use crate::worker::{FlushReport, Worker};
use crate::{imap, outbox};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Fetches, answers and sends all pending mail, including mail that is waiting for a retry.
pub fn flush(engine: &Engine, log: Log) -> Result<FlushReport> {
    let mut report = FlushReport::default();
    for mailbox in crate::util::agents(engine)? {
        report.errors.extend(imap::fetch(&mailbox, log).err());
        let work = |worker: &mut Worker| {
            worker.clear_retry_delays().and_then(|()| worker.process_pending())
        };
        let mut has_warned = false;
        let done = loop {
            if let Some(done) = Worker::with_lock(&mailbox, log, &mut report, work).transpose() {
                break done;
            }
            if !std::mem::replace(&mut has_warned, true) {
                (log.notes)("Waiting for another process that is handling this mail");
            }
            thread::sleep(POLL_INTERVAL);
        };
        report.errors.extend(done.and_then(|()| outbox::prune(&mailbox, log)).err());
    }
    Ok(report)
}

impl Worker<'_> {
    pub(crate) fn process_pending(&mut self) -> Result<()> {
        loop {
            let next = self.store.next_incoming()?;
            // The outbox is not scanned during a turn: those files are collected when the turn
            // ends.
            let is_between_turns =
                next.as_ref().is_none_or(|mail| mail.state != IncomingState::Running);
            if is_between_turns {
                self.collect(None)?;
            }
            self.send_due()?;
            if is_between_turns {
                self.move_finished()?;
            }
            let Some(mail) = next else { return Ok(()) };
            self.take_turn(mail)?;
        }
    }

    fn clear_retry_delays(&self) -> Result<()> {
        let mut unsent = self.store.unsent()?.into_iter();
        unsent.try_for_each(|mail| {
            self.store.save_outgoing(&Outgoing { next_attempt_at: None, ..mail })
        })
    }
}
