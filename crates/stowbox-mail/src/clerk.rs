//! Does all that waits for one agent. Only one clerk is at work for it, on any number of servers.

use std::thread;
use std::time::Duration;

use serde::Serialize;
use stowbox_engine::mail::{IncomingState, Ledger, Mailbox, Outgoing};
use stowbox_engine::{Engine, Error, Result};

use crate::desk::Desk;
use crate::{Log, imap, outbox};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// What a flush did.
#[derive(Debug, Default, Serialize)]
pub struct Report {
    /// How many mails had their turn.
    pub handled: u32,
    /// How many a server took.
    pub sent: u32,
    /// Why mail could not be fetched, answered or sent.
    pub errors: Vec<Error>,
}

/// Fetches, answers and sends all that waits, and offers again what a server has put off.
pub fn flush(engine: &Engine, log: Log) -> Result<Report> {
    let mut report = Report::default();
    for mailbox in crate::agents(engine)? {
        report.errors.extend(imap::fetch(&mailbox, log).err());
        let work = |clerk: &mut Clerk| clerk.hurry().and_then(|()| clerk.work());
        let mut has_said = false;
        let done = loop {
            if let Some(done) = Clerk::on_duty(&mailbox, log, &mut report, work).transpose() {
                break done;
            }
            if !std::mem::replace(&mut has_said, true) {
                (log.notes)("Waiting for another process, which is at this mail");
            }
            thread::sleep(POLL_INTERVAL);
        };
        report.errors.extend(done.and_then(|()| outbox::tidy(&mailbox, log)).err());
    }
    Ok(report)
}

pub(crate) struct Clerk<'a> {
    pub(crate) mailbox: &'a Mailbox,
    pub(crate) ledger: Ledger,
    pub(crate) desk: Desk<'a>,
    pub(crate) log: Log<'a>,
    pub(crate) report: &'a mut Report,
}

impl Clerk<'_> {
    /// Has a clerk do `work`, unless another is on duty.
    pub(crate) fn on_duty(
        mailbox: &Mailbox,
        log: Log,
        report: &mut Report,
        work: impl FnOnce(&mut Clerk) -> Result<()>,
    ) -> Result<Option<()>> {
        let done = mailbox.engine.alone(&format!("mail of {}", mailbox.account.workspace), || {
            let (ledger, desk) = (mailbox.ledger()?, Desk::new(mailbox, log));
            work(&mut Clerk { mailbox, ledger, desk, log, report })
        });
        done?.transpose()
    }

    pub(crate) fn work(&mut self) -> Result<()> {
        loop {
            let next = self.ledger.next_incoming()?;
            // What an unfinished turn has written belongs to that turn.
            let is_between_turns =
                next.as_ref().is_none_or(|mail| mail.state != IncomingState::Running);
            if is_between_turns {
                self.collect(None)?;
            }
            self.send_due()?;
            if is_between_turns {
                self.file_ended()?;
            }
            let Some(mail) = next else { return Ok(()) };
            self.take_turn(mail)?;
        }
    }

    fn hurry(&self) -> Result<()> {
        let mut unsent = self.ledger.unsent()?.into_iter();
        unsent.try_for_each(|mail| {
            self.ledger.save_outgoing(&Outgoing { next_attempt_at: None, ..mail })
        })
    }
}
