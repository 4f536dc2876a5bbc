//! Puts a mail on record once, with its thread and what is to become of it.

use std::fmt::{self, Display};
use std::io::Read;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use stowbox_engine::mail::{Incoming, IncomingState, Ledger, Mailbox, Thread};
use stowbox_engine::{Attempt, Engine, Error, Result, WorkspaceName};

use crate::outbox::Letter;
use crate::read::{Body, File, Heading, without_envelope};
use crate::sender::{self, Channel};
use crate::{found, id_of};

const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(24 * 3600);
/// A mail whose run failed gets another when it is delivered again, up to this many in all.
const MOST_RUNS: u32 = 6;

/// What became of a mail that was delivered.
#[derive(Debug, Serialize)]
pub struct Receipt {
    /// The workspace of the agent that got it.
    pub agent: WorkspaceName,
    /// It had been delivered before, and nothing was changed.
    #[serde(rename = "repeat")]
    pub is_repeat: bool,
    /// The mail, as it is on record.
    #[serde(flatten)]
    pub mail: Incoming,
}

impl Display for Receipt {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { agent, mail: Incoming { from, subject, reason, .. }, .. } = self;
        match reason {
            _ if self.is_repeat => write!(formatter, "{agent} has {subject:?} from {from} already"),
            None => write!(formatter, "{agent} got {subject:?} from {from}"),
            Some(reason) => write!(formatter, "{agent} will not read {subject:?}: {reason}"),
        }
    }
}

/// Stores a mail that the machine's own user vouches for, for `agent` or else for each that it is to.
pub fn receive(engine: &Engine, agent: Option<&str>, input: impl Read) -> Result<Vec<Receipt>> {
    let mut agents = match agent {
        Some(name) => vec![engine.mailbox(name)?],
        None => crate::agents(engine)?,
    };
    let limit = agents.iter().map(|mailbox| mailbox.settings.max_size.0).max().unwrap_or(0);
    let mut raw = Vec::new();
    input.take(limit + 1).read_to_end(&mut raw).cannot("read the mail")?;
    let (size, raw) = (raw.len(), without_envelope(&raw));

    let heading = Heading::read(raw)?;
    if agents.len() > 1 {
        let envelope = heading.values("Delivered-To");
        agents.retain(|Mailbox { account, .. }| {
            account.is_recipient_of(&heading.mail)
                || envelope.iter().any(|address| account.is_own_address(address))
        });
    }
    if agents.is_empty() {
        return Err(Error::invalid("the mail is not addressed to any agent")
            .with_hint("Name the one that it is for with --to."));
    }
    agents.iter().map(|mailbox| take(mailbox, raw, size, Channel::Local)).collect()
}

/// Stores a mail of `size` bytes or more, of which `raw` may be only the start.
pub(crate) fn take(
    mailbox: &Mailbox,
    raw: &[u8],
    size: usize,
    channel: Channel,
) -> Result<Receipt> {
    let heading = Heading::read(raw)?;
    let agent = mailbox.account.workspace.clone();
    let mut mail = heading.mail.clone();
    let identity = mail.message_id.as_ref().map_or(raw, |id| id.as_bytes());
    mail.id = id_of(&[agent.as_str().as_bytes(), mail.from.as_bytes(), identity]);

    let objection = match sender::objection(&mailbox.account, &heading, channel) {
        None if channel == Channel::Remote => sender::doubt(mailbox, &heading, raw)?,
        other => other,
    };
    let limit = mailbox.settings.max_size;
    let body = match objection {
        Some(reason) => Err((IncomingState::Ignored, reason)),
        None if size as u64 > limit.0 => {
            Err((IncomingState::TooLarge, format!("it is larger than the limit of {limit}")))
        }
        None => Body::read(raw, &mail).map_err(|reason| (IncomingState::TooLarge, reason)),
    };
    match body {
        Ok(Body { text, files }) => {
            (mail.body, mail.attachments) = (text, files.iter().map(File::summary).collect());
        }
        Err((state, reason)) => (mail.state, mail.reason) = (state, Some(reason)),
    }

    let ledger = mailbox.ledger()?;
    let store = || ledger.durably(|| record(mailbox, &ledger, mail, raw));
    let (mail, is_repeat) = mailbox.effect("mail-store", store)?;
    Ok(Receipt { agent, is_repeat, mail })
}

/// Returns the mail as it now is on record, and whether it was so before.
fn record(
    mailbox: &Mailbox,
    ledger: &Ledger,
    mut mail: Incoming,
    raw: &[u8],
) -> Result<(Incoming, bool)> {
    use IncomingState::{Failed, Ignored, Limited, TooLarge, Waiting};
    if let Some(old) = found(ledger.incoming(&mail.id))? {
        // A forged copy must neither displace the real mail nor keep it out.
        match (old.state, mail.state) {
            (Ignored, _) | (Limited | TooLarge, Waiting) => {}
            (Failed, Waiting) if old.attempts < MOST_RUNS => mail.attempts = old.attempts,
            _ => return Ok((old, true)),
        }
        mail.thread = old.thread;
    }
    if mail.state == Ignored {
        mail.references.clear();
        return ledger.save_incoming(&mail).map(|()| (mail, false));
    }

    let thread = Thread { updated_at: mail.created_at, ..thread_for(ledger, &mail)? };
    ledger.save_thread(&thread)?;
    mail.thread = Some(thread.id.clone());
    let notice = match over_rate(mailbox, ledger, &mail, &thread)? {
        Some((reason, occasion)) => {
            (mail.state, mail.reason) = (Limited, Some(reason));
            Some((occasion, "Please send it again later. You get no further notice until then."))
        }
        None if mail.state == TooLarge => {
            Some((format!("size of {}", mail.id), "Please send a smaller one."))
        }
        None => None,
    };
    match notice.zip(mail.reason.as_ref()) {
        Some(((occasion, advice), reason)) => {
            let text =
                format!("{} has not read your mail: {reason}.\n\n{advice}\n", mailbox.account.name);
            Letter::reply(mailbox, &mail, &occasion, text).post(ledger)?;
        }
        None => ledger.add_content(&mail.id, raw)?,
    }
    ledger.save_incoming(&mail).map(|()| (mail, false))
}

fn thread_for(ledger: &Ledger, mail: &Incoming) -> Result<Thread> {
    if let Some(id) = &mail.thread {
        return ledger.thread(id);
    }
    let known = ledger.thread_of(mail.references.iter().chain(&mail.in_reply_to))?;
    Ok(known.unwrap_or_else(|| Thread {
        id: mail.id.clone(),
        subject: mail.subject.clone(),
        correspondent: mail.from.clone(),
        ..Thread::default()
    }))
}

/// Says which rate the mail is over, and names the period in which its sender is told only once.
fn over_rate(
    mailbox: &Mailbox,
    ledger: &Ledger,
    mail: &Incoming,
    thread: &Thread,
) -> Result<Option<(String, String)>> {
    let (now, settings) = (Timestamp::now(), &mailbox.settings);
    let (per_hour, per_thread) = (settings.max_per_hour, settings.max_per_thread);
    let (reason, earliest) =
        if let Some(id) = ledger.limit_of_sender(&mail.from, now - HOUR, per_hour)? {
            (format!("it is over the limit of {per_hour} an hour from one sender"), id)
        } else if let Some(id) = ledger.limit_of_thread(&thread.id, now - DAY, per_thread)? {
            (format!("it is over the limit of {per_thread} a day in one thread"), id)
        } else {
            return Ok(None);
        };
    Ok(Some((reason, format!("limit after {earliest}"))))
}
