//! Exports a conversation from a home as it was after one tool call, and imports it again.
//!
//! An export is a JSON header line, then the agent's own format.

use cap_std::fs::Dir;
use serde::{Deserialize, Serialize};

use crate::conversation::ConversationFile;
use crate::session_id::check_session;
use crate::{AgentKind, Error, Result};

const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
struct ExportHeader {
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
    Ok(saved.map(|ConversationFile { path, bytes }| {
        let path = path.to_string_lossy().into();
        let header = serde_json::json!(ExportHeader {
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
    let ExportHeader { agent, session, path, .. } =
        serde_json::from_value(header).map_err(malformed)?;
    check_session(&session)?;
    let saved =
        ConversationFile { path: path.into(), bytes: parts.next().unwrap_or_default().to_vec() };
    agent.agent().store().import(home, &session, saved)?;
    Ok((agent, session))
}
