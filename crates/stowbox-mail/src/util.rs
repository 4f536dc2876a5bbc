//! Small helpers that several modules share.

use stowbox_engine::mail::Mailbox;
use stowbox_engine::{Cannot, Engine, Error, ErrorKind, Result};

/// Returns the configured mail agents, and fails if there are none.
pub fn agents(engine: &Engine) -> Result<Vec<Mailbox>> {
    Some(engine.mailboxes().list()?).filter(|all| !all.is_empty()).ok_or_else(|| {
        Error::invalid("the settings describe no agent that can be written to")
            .with_hint("Add a `[mail]` table with `address` and `owner`, as docs/mail.md shows.")
    })
}

/// Turns a `NotFound` error into `None`.
pub(crate) fn if_found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Returns a deterministic id: a hash of `parts`.
pub(crate) fn id_of(parts: &[&[u8]]) -> String {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(blake3::hash(part).as_bytes());
    }
    hasher.finalize().to_hex()[..24].to_owned()
}

pub(crate) fn runtime() -> Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build().cannot("start a runtime")
}
