//! Outgoing mail, from the agent's files or from stowbox itself: recorded first, and then sent.

mod collect;
mod draft;
mod file;
mod send;

use jiff::Timestamp;
use serde_json::json;
use stowbox_engine::mail::{Account, Incoming, MailStore, Mailbox, Outgoing, OutgoingState};
use stowbox_engine::{Engine, Error, ErrorKind, Paging, Result};

pub(crate) use collect::FinishedTurn;
pub(crate) use file::prune;
pub(crate) use send::is_due;

use crate::text::truncate;
use crate::util::id_of;

const WAITING: &str = "/data/outbox/email";
const SENT: &str = "/data/outbox/sent";
const FAILED: &str = "/data/outbox/failed";
/// How much of a body a list shows.
const SHOWN_BYTES: usize = 64 << 10;

/// An outgoing mail that is not yet in the mail store.
pub(crate) struct PendingMail {
    mail: Outgoing,
    /// The mail's JSON, from which each attempt reads the body and the attachments.
    draft: Vec<u8>,
}

impl PendingMail {
    /// Builds a reply. Only the first reply with a given `dedup_key` is ever sent.
    pub(crate) fn reply(
        mailbox: &Mailbox,
        parent: &Incoming,
        dedup_key: &str,
        text: String,
    ) -> Self {
        let account = &mailbox.account;
        let mail = Outgoing {
            cause: Some(parent.id.clone()),
            body: truncate(&text, SHOWN_BYTES).into(),
            ..as_reply_to(account, parent, new_outgoing(account, id_of(&[dedup_key.as_bytes()])))
        };
        Self { mail, draft: json!({"body": text}).to_string().into() }
    }

    pub(crate) fn to(mut self, address: &str) -> Self {
        self.mail.to = vec![address.into()];
        self
    }

    /// Adds the mail to the mail store, unless it is there. Call this in a transaction.
    pub(crate) fn enqueue(self, store: &MailStore) -> Result<()> {
        if store.outgoing_of_anyone(&self.mail.id)?.is_some() {
            return Ok(());
        }
        store.add_content(&self.mail.id, &self.draft)?;
        store.save_outgoing(&self.mail)
    }
}

fn new_outgoing(account: &Account, id: String) -> Outgoing {
    let message_id = format!("<{id}@{}>", account.domain());
    Outgoing {
        id,
        message_id,
        can_retry: true,
        created_at: Timestamp::now(),
        ..Outgoing::default()
    }
}

/// Addresses `mail` as the reply to `parent`.
fn as_reply_to(account: &Account, parent: &Incoming, mail: Outgoing) -> Outgoing {
    let reply_to = parent.reply_to.as_ref().filter(|address| account.may_send_to(address));
    let is_marked = parent.subject.get(..3).is_some_and(|start| start.eq_ignore_ascii_case("re:"));
    let mut references = parent.references.clone();
    if references.is_empty() {
        references.extend(parent.in_reply_to.clone());
    }
    references.extend(parent.message_id.clone());
    Outgoing {
        thread: parent.thread.clone(),
        to: vec![reply_to.unwrap_or(&parent.from).clone()],
        subject: if is_marked { parent.subject.clone() } else { format!("Re: {}", parent.subject) },
        in_reply_to: parent.message_id.clone(),
        references,
        ..mail
    }
}

/// Queues an unsent mail again, and resets its count of attempts.
pub fn retry(mailbox: &Mailbox, id: &str) -> Result<Outgoing> {
    mailbox.engine.principal().check_may_write()?;
    let store = mailbox.store()?;
    store.durably(|| {
        let mut mail = store.outgoing(id)?;
        let refuse =
            |why: &str| Err(Error::new(ErrorKind::Conflict, format_args!("the mail {id} {why}")));
        if mail.state == OutgoingState::Sent {
            return refuse("has been sent");
        } else if !mail.can_retry {
            return refuse("cannot be sent as it is written");
        } else if store.content(id)?.is_none() {
            return refuse("is older than `mail.keep`, and its content is gone");
        }
        (mail.state, mail.attempts) = (OutgoingState::Waiting, 0);
        (mail.next_attempt_at, mail.ended_at) = (None, None);
        store.save_outgoing(&mail).map(|()| mail)
    })
}

/// Retries every mail that a server refused, or that ran out of attempts.
pub fn retry_all(engine: &Engine) -> Result<()> {
    for mailbox in crate::util::agents(engine)? {
        let mut paging = Some(Paging::default());
        while let Some(wanted) = paging {
            let page = mailbox.store()?.outbox(Some(OutgoingState::Failed), &wanted)?;
            for mail in page.items.iter().filter(|mail| mail.attempts > 0) {
                match retry(&mailbox, &mail.id) {
                    Err(error) if error.kind != ErrorKind::Conflict => return Err(error),
                    _ => {}
                }
            }
            paging = page.next.map(|cursor| Paging { cursor: Some(cursor), ..wanted });
        }
    }
    Ok(())
}
