//! Agents that can be written to: mail in, a turn for each, and mail out.
//!
//! Every step starts from the engine's ledger and ends in a commit to it, so any process may die
//! anywhere and any other go on. The ledger is outside every workspace, where no rewind reaches it.
//!
//! Invariants: a mail is on record before it is acknowledged; it counts as answered only in the commit
//! that records its answer; and an answer is on record, with its `Message-ID`, before it is sent.

#![forbid(unsafe_code)]

mod clerk;
mod desk;
mod imap;
mod intake;
mod memory;
mod outbox;
mod read;
mod resend;
mod sender;
mod smtp;
mod turn;
mod watch;

use stowbox_engine::mail::Mailbox;
use stowbox_engine::{Engine, Error, ErrorKind, Notes, Result};

pub use clerk::{Report, flush};
pub use intake::{Receipt, receive};
pub use memory::{memory, set_memory};
pub use outbox::{retry, retry_all};
pub use resend::{Webhook, receive_webhook};
pub use watch::watch;

/// Who hears of what happens.
#[derive(Clone, Copy)]
pub struct Log<'a> {
    /// Hears what is being done.
    pub notes: Notes<'a>,
    /// Hears what went wrong, and did not stop the work.
    pub warnings: Notes<'a>,
}

impl Log<'_> {
    const SILENT: Log<'static> = Log { notes: &|_| {}, warnings: &|_| {} };

    /// Passes over a failure that must not hold up other mail.
    fn tolerate<T>(&self, result: Result<T>) -> Option<T> {
        result.map_err(|error| (self.warnings)(&error.explained())).ok()
    }
}

/// Returns the agents of the settings, of which there must be one.
pub fn agents(engine: &Engine) -> Result<Vec<Mailbox>> {
    Some(engine.mailboxes()?).filter(|all| !all.is_empty()).ok_or_else(|| {
        Error::invalid("the settings describe no agent that can be written to")
            .with_hint("Add a `[mail]` table with `address` and `owner`, as docs/mail.md shows.")
    })
}

/// Tells "there is none" from a failure to look.
fn found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Returns the id that these parts always get.
fn id_of(parts: &[&[u8]]) -> String {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(blake3::hash(part).as_bytes());
    }
    hasher.finalize().to_hex()[..24].to_owned()
}

/// Returns the start of `text`, of at most `bytes`.
fn cut(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// Makes text fit for a header: short, and with no line break or other control character.
fn one_line(text: &str, bytes: usize) -> String {
    let words = cut(text, 4 * bytes).split(|next: char| next.is_whitespace() || next.is_control());
    cut(&words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" "), bytes).to_owned()
}

fn runtime() -> Result<tokio::runtime::Runtime> {
    use stowbox_engine::Attempt;
    tokio::runtime::Builder::new_current_thread().enable_all().build().cannot("start a runtime")
}
