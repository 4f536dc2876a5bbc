//! Takes a conversation out of a home as it was after one tool call, and puts it back.
//!
//! An export is a line of JSON that says what follows, then the agent's own format.

mod transcripts;

use std::path::PathBuf;

use cap_std::fs::Dir;
use serde::{Deserialize, Serialize};

pub(crate) use self::transcripts::{Mark, Transcripts};
use crate::{AgentKind, Error, Result, Usage};

const VERSION: u64 = 1;
/// The largest conversation file that is read.
pub(crate) const MAX_SIZE: u64 = 512 << 20;

/// Where an agent keeps its conversations. Each call gives `None` if `home` lacks what it asks for.
pub(crate) trait Store {
    /// The tokens that the agent will count again in a resumed turn.
    fn earlier_usage(&self, home: &Dir, session: &str) -> Result<Option<Usage>>;

    fn export(&self, home: &Dir, session: &str, call: Option<&str>) -> Result<Option<Saved>>;

    fn import(&self, home: &Dir, session: &str, saved: Saved) -> Result<()>;
}

/// A conversation in the agent's format, and its path under HOME.
pub(crate) struct Saved {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
struct Header {
    version: u64,
    agent: AgentKind,
    session: String,
    path: String,
}

/// Exports a conversation from `home`, which the agent may be writing.
///
/// With `after_call`, a [`HookCall::call`](crate::HookCall::call), it ends at that call's result and
/// those of the calls that ran beside it. Returns `None` while the agent has not written that far.
pub fn export_conversation(
    kind: AgentKind,
    home: &Dir,
    session: &str,
    after_call: Option<&str>,
) -> Result<Option<Vec<u8>>> {
    check_session(session)?;
    let saved = kind.agent().store().export(home, session, after_call)?;
    Ok(saved.map(|Saved { path, bytes }| {
        let path = path.to_string_lossy().into();
        let header = serde_json::json!(Header {
            version: VERSION,
            agent: kind,
            session: session.into(),
            path
        });
        [format!("{header}\n").into_bytes(), bytes].concat()
    }))
}

/// Puts an exported conversation in `home`, in place of any other state of it, and returns its
/// agent and session. Other conversations stay. No agent may be running there. Safe to repeat.
pub fn import_conversation(home: &Dir, export: &[u8]) -> Result<(AgentKind, String)> {
    let malformed = |error| Error::malformed("the saved conversation", error);
    let mut parts = export.splitn(2, |&byte| byte == b'\n');
    let header: serde_json::Value =
        serde_json::from_slice(parts.next().unwrap_or_default()).map_err(malformed)?;
    if let Some(found) = header["version"].as_u64().filter(|&found| found > VERSION) {
        return Err(Error::NewerFormat { what: "the saved conversation", found });
    }
    let Header { agent, session, path, .. } = serde_json::from_value(header).map_err(malformed)?;
    check_session(&session)?;
    let saved = Saved { path: path.into(), bytes: parts.next().unwrap_or_default().to_vec() };
    agent.agent().store().import(home, &session, saved)?;
    Ok((agent, session))
}

/// Session ids come from the agent, and go into paths and command lines.
pub(crate) fn check_session(id: &str) -> Result<()> {
    let plain = id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if plain && (1..=128).contains(&id.len()) && !id.starts_with('-') {
        return Ok(());
    }
    Err(Error::invalid("session", id, "is not a conversation's id"))
}
