//! Records a received mail exactly once, with its thread and its initial state.

use std::fmt::{self, Display};
use std::io::Read;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use stowbox_engine::mail::{Incoming, IncomingState, MailStore, Mailbox, RateKey, Thread};
use stowbox_engine::{Cannot, Engine, Error, Result, WorkspaceName};

use crate::outbox::PendingMail;
use crate::read::{Body, File, Headers, without_envelope};
use crate::sender::{self, Origin};
use crate::util::{id_of, if_found};

const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(24 * 3600);
/// Delivering a failed mail again starts another run, up to this many in all.
const MAX_RUNS_WITH_REDELIVERY: u32 = 6;

/// The outcome of delivering a mail.
#[derive(Debug, Serialize)]
pub struct Receipt {
    /// The workspace of the agent that got it.
    pub agent: WorkspaceName,
    /// Whether the mail was a duplicate, in which case nothing changed.
    #[serde(rename = "repeat")]
    pub is_repeat: bool,
    /// The stored mail.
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

/// Stores a mail from the local user, with no sender check, for `agent` or else each recipient.
pub fn receive(engine: &Engine, agent: Option<&str>, input: impl Read) -> Result<Vec<Receipt>> {
    let mut agents = match agent {
        Some(name) => vec![engine.mailboxes().get(name)?],
        None => crate::util::agents(engine)?,
    };
    let limit = agents.iter().map(|mailbox| mailbox.settings.max_size.0).max().unwrap_or(0);
    let mut raw = Vec::new();
    input.take(limit + 1).read_to_end(&mut raw).cannot("read the mail")?;
    let (size, raw) = (raw.len(), without_envelope(&raw));

    let headers = Headers::read(raw)?;
    if agents.len() > 1 {
        let envelope = headers.values("Delivered-To");
        agents.retain(|Mailbox { account, .. }| {
            account.is_recipient_of(&headers.mail)
                || envelope.iter().any(|address| account.is_own_address(address))
        });
    }
    if agents.is_empty() {
        return Err(Error::invalid("the mail is not addressed to any agent")
            .with_hint("Name the one that it is for with --to."));
    }
    agents.iter().map(|mailbox| ingest(mailbox, raw, size, Origin::Local)).collect()
}

/// Stores a mail of `size` bytes or more, of which `raw` may be only the start.
pub(crate) fn ingest(
    mailbox: &Mailbox,
    raw: &[u8],
    size: usize,
    origin: Origin,
) -> Result<Receipt> {
    let headers = Headers::read(raw)?;
    let agent = mailbox.account.workspace.clone();
    let mut mail = headers.mail.clone();
    let identity = mail.message_id.as_ref().map_or(raw, |id| id.as_bytes());
    mail.id = id_of(&[agent.as_str().as_bytes(), mail.from.as_bytes(), identity]);

    let reason_to_ignore = match sender::reason_to_ignore(&mailbox.account, &headers, origin) {
        None if origin == Origin::Remote => sender::authentication_failure(mailbox, &headers, raw)?,
        other => other,
    };
    let limit = mailbox.settings.max_size;
    let body = match reason_to_ignore {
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

    let store = mailbox.store()?;
    let save = || store.durably(|| record(mailbox, &store, mail, raw));
    let (mail, is_repeat) = mailbox.effect("mail-store", save)?;
    Ok(Receipt { agent, is_repeat, mail })
}

/// Returns the stored mail, and whether it was a duplicate.
fn record(
    mailbox: &Mailbox,
    store: &MailStore,
    mut mail: Incoming,
    raw: &[u8],
) -> Result<(Incoming, bool)> {
    use IncomingState::{Failed, Ignored, Limited, TooLarge, Waiting};
    if let Some(old) = if_found(store.incoming(&mail.id))? {
        // A forged copy must neither displace the real mail nor keep it out.
        match (old.state, mail.state) {
            (Ignored, _) | (Limited | TooLarge, Waiting) => {}
            (Failed, Waiting) if old.attempts < MAX_RUNS_WITH_REDELIVERY => {
                mail.attempts = old.attempts
            }
            _ => return Ok((old, true)),
        }
        mail.thread = old.thread;
    }
    if mail.state == Ignored {
        mail.references.clear();
        return store.save_incoming(&mail).map(|()| (mail, false));
    }

    let thread = Thread { updated_at: mail.created_at, ..thread_for(store, &mail)? };
    store.save_thread(&thread)?;
    mail.thread = Some(thread.id.clone());
    let notice = match over_rate(mailbox, store, &mail, &thread)? {
        Some((reason, dedup_key)) => {
            (mail.state, mail.reason) = (Limited, Some(reason));
            Some((dedup_key, "Please send it again later. You get no further notice until then."))
        }
        None if mail.state == TooLarge => {
            Some((format!("size of {}", mail.id), "Please send a smaller one."))
        }
        None => None,
    };
    match notice.zip(mail.reason.as_ref()) {
        Some(((dedup_key, advice), reason)) => {
            let text =
                format!("{} has not read your mail: {reason}.\n\n{advice}\n", mailbox.account.name);
            PendingMail::reply(mailbox, &mail, &dedup_key, text).enqueue(store)?;
        }
        None => store.add_content(&mail.id, raw)?,
    }
    store.save_incoming(&mail).map(|()| (mail, false))
}

fn thread_for(store: &MailStore, mail: &Incoming) -> Result<Thread> {
    if let Some(id) = &mail.thread {
        return store.thread(id);
    }
    let known = store.thread_of(mail.references.iter().chain(&mail.in_reply_to))?;
    Ok(known.unwrap_or_else(|| Thread {
        id: mail.id.clone(),
        subject: mail.subject.clone(),
        correspondent: mail.from.clone(),
        ..Thread::default()
    }))
}

/// Returns the rate limit that the mail exceeds, and a key that limits notices to one a period.
fn over_rate(
    mailbox: &Mailbox,
    store: &MailStore,
    mail: &Incoming,
    thread: &Thread,
) -> Result<Option<(String, String)>> {
    let (now, settings) = (Timestamp::now(), &mailbox.settings);
    let (per_hour, per_thread) = (settings.max_per_hour, settings.max_per_thread);
    let (by_sender, by_thread) = (RateKey::Sender(&mail.from), RateKey::Thread(&thread.id));
    let (reason, earliest) = if let Some(id) = store.limit_of(by_sender, now - HOUR, per_hour)? {
        (format!("it is over the limit of {per_hour} an hour from one sender"), id)
    } else if let Some(id) = store.limit_of(by_thread, now - DAY, per_thread)? {
        (format!("it is over the limit of {per_thread} a day in one thread"), id)
    } else {
        return Ok(None);
    };
    Ok(Some((reason, format!("limit after {earliest}"))))
}
