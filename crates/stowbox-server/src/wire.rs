//! The protocol between the server and its own client, beyond the engine's types.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stowbox_engine::{
    Error, Event, LaunchResult, LogContent, LogEntry, RunId, StageProgress, Stream, event_json,
};

/// The path under which the REST API is served.
pub(crate) const API_PREFIX: &str = "/api/v1";
pub(crate) const SUBPROTOCOL: &str = "stowbox";
/// The prefix of the WebSocket subprotocol that carries a token.
pub(crate) const TOKEN_SUBPROTOCOL: &str = "bearer.";
/// The response header that carries a percent-encoded warning.
pub(crate) const WARNING_HEADER: &str = "stowbox-warning";
/// How many input chunks may be unacknowledged. More would delay a signal queued behind them.
pub(crate) const INPUT_WINDOW: usize = 16;

/// A text message to the server on a WebSocket. A binary one is input.
#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum FromClient {
    Resize { cols: u16, rows: u16 },
    Signal { signal: i32 },
    EndOfInput,
    Detach,
}

/// A text message from the server on `/attach`. A binary one is a [`Stream`]'s number, then output.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum FromServer {
    Admitted(RunId),
    /// The command has started, and takes input.
    Input,
    /// Acknowledges one input chunk.
    Taken,
    Event(usize, Event),
    Note(usize, String),
    #[serde(rename = "headway")]
    Progress(StageProgress),
    Ended(Result<LaunchResult, Error>),
}

/// Returns an entry as a line of `logs --json`, but with output byte for byte.
pub(crate) fn exact_line(LogEntry { time, content }: LogEntry) -> Value {
    match content {
        LogContent::Output(stream, bytes) => {
            json!({"type": stream, "base64": BASE64_STANDARD.encode(bytes), "time": time})
        }
        LogContent::Event(event) => event_json(&event, time),
        LogContent::Cut(bytes) => json!({"type": "cut", "bytes": bytes, "time": time}),
    }
}

/// The inverse of [`exact_line`]. Returns `None` for an unknown line type from a newer server.
pub(crate) fn read_exact_line(line: &Value) -> Option<LogEntry> {
    let content = match Stream::deserialize(&line["type"]) {
        Ok(stream) => {
            LogContent::Output(stream, BASE64_STANDARD.decode(line["base64"].as_str()?).ok()?)
        }
        Err(_) if line["type"] == "cut" => LogContent::Cut(line["bytes"].as_u64()?),
        Err(_) => LogContent::Event(Event::deserialize(line).ok()?),
    };
    Some(LogEntry { time: Timestamp::deserialize(&line["time"]).ok()?, content })
}
