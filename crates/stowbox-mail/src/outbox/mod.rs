//! Mail on its way out: from a file or from stowbox itself, onto the record, to a server.

mod collect;
mod draft;
mod file;
mod send;

use jiff::Timestamp;
use serde_json::json;
use stowbox_engine::mail::{Account, Incoming, Ledger, Mailbox, Outgoing, OutgoingState};
use stowbox_engine::{Engine, Error, ErrorKind, Paging, Result};

pub(crate) use collect::Turn;
pub(crate) use file::tidy;
pub(crate) use send::{Parcel, is_due};

use crate::{cut, id_of};

const WAITING: &str = "/data/outbox/email";
const SENT: &str = "/data/outbox/sent";
const FAILED: &str = "/data/outbox/failed";
/// How much of a body a list shows.
const SHOWN_BYTES: usize = 64 << 10;

/// A mail that is about to go on record.
pub(crate) struct Letter {
    mail: Outgoing,
    /// Its JSON, from which its body and its files are taken at each attempt.
    draft: Vec<u8>,
}

impl Letter {
    /// Writes a reply. Of those for one `occasion`, only the first is ever sent.
    pub(crate) fn reply(
        mailbox: &Mailbox,
        parent: &Incoming,
        occasion: &str,
        text: String,
    ) -> Self {
        let account = &mailbox.account;
        let mail = Outgoing {
            cause: Some(parent.id.clone()),
            body: cut(&text, SHOWN_BYTES).into(),
            ..answering(account, parent, blank(account, id_of(&[occasion.as_bytes()])))
        };
        Self { mail, draft: json!({"body": text}).to_string().into() }
    }

    pub(crate) fn to(mut self, address: &str) -> Self {
        self.mail.to = vec![address.into()];
        self
    }

    /// Puts it on record, unless it is there. It belongs in a transaction.
    pub(crate) fn post(self, ledger: &Ledger) -> Result<()> {
        if ledger.outgoing_of_anyone(&self.mail.id)?.is_some() {
            return Ok(());
        }
        ledger.add_content(&self.mail.id, &self.draft)?;
        ledger.save_outgoing(&self.mail)
    }
}

fn blank(account: &Account, id: String) -> Outgoing {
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
fn answering(account: &Account, parent: &Incoming, mail: Outgoing) -> Outgoing {
    let reply_to = parent.reply_to.as_ref().filter(|address| account.writes_to(address));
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

/// Has a mail that is not sent yet offered to its server again, with all its attempts.
pub fn retry(mailbox: &Mailbox, id: &str) -> Result<Outgoing> {
    mailbox.engine.check_may_write()?;
    let ledger = mailbox.ledger()?;
    ledger.durably(|| {
        let mut mail = ledger.outgoing(id)?;
        let refuse =
            |why: &str| Err(Error::new(ErrorKind::Conflict, format_args!("the mail {id} {why}")));
        if mail.state == OutgoingState::Sent {
            return refuse("has been sent");
        } else if !mail.can_retry {
            return refuse("cannot be sent as it is written");
        } else if ledger.content(id)?.is_none() {
            return refuse("is older than `mail.keep`, and its content is gone");
        }
        (mail.state, mail.attempts) = (OutgoingState::Waiting, 0);
        (mail.next_attempt_at, mail.ended_at) = (None, None);
        ledger.save_outgoing(&mail).map(|()| mail)
    })
}

/// Does so for every mail that a server has refused, or that was given up.
pub fn retry_all(engine: &Engine) -> Result<()> {
    for mailbox in crate::agents(engine)? {
        let mut paging = Some(Paging::default());
        while let Some(wanted) = paging {
            let page = mailbox.ledger()?.outbox(Some(OutgoingState::Failed), &wanted)?;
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
