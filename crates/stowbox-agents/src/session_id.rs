//! The form of a conversation's id.

use crate::{Error, Result};

/// Validates a session id, which comes from the agent and goes into paths and command lines.
pub(crate) fn check_session(id: &str) -> Result<()> {
    let plain = id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if plain && (1..=128).contains(&id.len()) && !id.starts_with('-') {
        return Ok(());
    }
    Err(Error::invalid("session", id, "is not a conversation's id"))
}
