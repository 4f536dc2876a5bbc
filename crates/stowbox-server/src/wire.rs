//! What the server and its own client must agree on, beside the engine's types.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stowbox_engine::{
    Error, Event, Headway, LogContent, LogEntry, Outcome, RunId, Stream, event_json,
};

pub(crate) const SUBPROTOCOL: &str = "stowbox";
/// A token follows it.
pub(crate) const TOKEN_SUBPROTOCOL: &str = "bearer.";
/// A response's header that tells, percent-encoded, what fell short in a call that succeeded.
pub(crate) const WARNING_HEADER: &str = "stowbox-warning";
/// How many pieces of input may be on their way. More would make a signal wait behind them.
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
    /// One piece of input has been passed on.
    Taken,
    Event(usize, Event),
    Note(usize, String),
    Headway(Headway),
    Ended(Result<Outcome, Error>),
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

/// Reverses [`exact_line`]. A kind of line that a later server has added gives nothing.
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
