//! The stream of events that every agent's stdout is turned into.
//!
//! Whatever the agent prints, the stream has one `start` first and one `end` last, and a
//! `tool_result` for every `tool_call`. Lines that are not understood are dropped.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::AgentKind;
use crate::tool_call::one_line;
use crate::tool_call::summarize;

const MAX_OPEN_CALLS: usize = 1024;
const MAX_ID: usize = 256;
const MAX_CAUSE: usize = 1000;

/// Something that an agent did.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = AgentEvent)]
#[serde(tag = "type", rename_all = "snake_case")]
#[allow(missing_docs, reason = "the fields' names say what they hold")]
pub enum Event {
    /// The turn began. There is no session if the agent failed before it opened one.
    Start {
        agent: AgentKind,
        #[serde(rename = "agent_session")]
        session: Option<String>,
    },
    /// The model called a tool.
    ToolCall { id: String, name: String, input: Value, summary: String },
    /// A tool call ended.
    ToolResult { id: String, output: String, is_error: bool },
    /// The model said something to the user.
    Text { text: String },
    /// The turn ended.
    End { success: bool, error: Option<String>, usage: TurnUsage },
}

/// The tokens of one turn. No token is counted in two fields.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct TurnUsage {
    /// Input that was neither read from the provider's cache nor written to it.
    pub input_tokens: u64,
    /// Output, with reasoning.
    pub output_tokens: u64,
    /// Input read from the cache.
    pub cache_read_tokens: u64,
    /// Input written to the cache.
    pub cache_write_tokens: u64,
}

impl TurnUsage {
    /// Reads the four counts, in the order of the fields, at these JSON pointers.
    pub(crate) fn at(value: &Value, pointers: [&str; 4]) -> Self {
        let [input_tokens, output_tokens, cache_read_tokens, cache_write_tokens] =
            pointers.map(|pointer| value.pointer(pointer).and_then(Value::as_u64).unwrap_or(0));
        Self { input_tokens, output_tokens, cache_read_tokens, cache_write_tokens }
    }

    pub(crate) fn combine(self, other: Self, operation: fn(u64, u64) -> u64) -> Self {
        Self {
            input_tokens: operation(self.input_tokens, other.input_tokens),
            output_tokens: operation(self.output_tokens, other.output_tokens),
            cache_read_tokens: operation(self.cache_read_tokens, other.cache_read_tokens),
            cache_write_tokens: operation(self.cache_write_tokens, other.cache_write_tokens),
        }
    }
}

/// The result of a turn.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TurnOutcome {
    /// Why the turn failed, in one line. `None` means success.
    pub error: Option<String>,
    /// The model's final message.
    pub final_message: Option<String>,
    /// The conversation, to resume.
    pub session: Option<String>,
    /// This turn's own tokens.
    pub usage: TurnUsage,
}

/// Parses a line of JSON. JavaScript that cuts a string may leave half of a surrogate pair, which
/// is read as U+FFFD rather than costing the whole line.
pub(crate) fn parse_line(line: &[u8]) -> Option<Value> {
    serde_json::from_slice(line).ok().or_else(|| {
        let text = String::from_utf8_lossy(line);
        let (mut repaired, mut rest) = (String::new(), &*text);
        while let Some((before, escaped)) = rest.split_once('\\') {
            let unit = |text: &str| u16::from_str_radix(text.strip_prefix('u')?.get(..4)?, 16).ok();
            let next = escaped.get(5..).and_then(|next| unit(next.strip_prefix('\\')?));
            let (length, lone) = match (unit(escaped), next) {
                (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => (11, false),
                (Some(0xd800..0xe000), _) => (5, true),
                _ => (1, false),
            };
            let (escape, after) = escaped.split_at_checked(length)?;
            repaired.extend([before, "\\", if lone { "ufffd" } else { escape }]);
            rest = after;
        }
        serde_json::from_str(&(repaired + rest)).ok()
    })
}

fn with_stderr(what: String, stderr: &str) -> String {
    let mut last: Vec<_> = stderr.lines().rev().filter(|l| !l.trim().is_empty()).take(3).collect();
    last.reverse();
    if last.is_empty() { what } else { format!("{what}: {}", last.join(" ")) }
}

/// The state of a turn so far. Each agent's parser reports its events here.
#[derive(Debug)]
pub(crate) struct TurnState {
    pub agent: AgentKind,
    earlier: TurnUsage,
    pub events: Vec<Event>,
    started: bool,
    session: Option<String>,
    open: Vec<String>,
    final_message: Option<String>,
    usage: TurnUsage,
    /// The agent's latest report of success or failure. A retry may still change it.
    pub verdict: Option<Result<(), String>>,
}

impl TurnState {
    pub(crate) fn new(agent: AgentKind, earlier: TurnUsage) -> Self {
        Self {
            agent,
            earlier,
            events: Vec::new(),
            started: false,
            session: None,
            open: Vec::new(),
            final_message: None,
            usage: TurnUsage::default(),
            verdict: None,
        }
    }

    /// Closes the open calls, and returns the last events and the outcome.
    pub(crate) fn finish(mut self, exit_code: i32, stderr: &str) -> (Vec<Event>, TurnOutcome) {
        for id in self.open.clone() {
            self.result(&id, "The turn ended before this call did.".into(), true);
        }
        let name = self.agent;
        let error = match (self.verdict.take(), exit_code) {
            (Some(Ok(())), 0) => None,
            (Some(Err(cause)), _) => Some(cause),
            (None, 0) => Some(with_stderr(format!("{name} stopped before the turn's end"), stderr)),
            (_, code) => Some(with_stderr(format!("{name} exited with {code}"), stderr)),
        };
        let (error, usage) = (error.map(|cause| one_line(&cause, MAX_CAUSE)), self.usage);
        self.emit(Event::End { success: error.is_none(), error: error.clone(), usage });
        let Self { events, final_message, session, .. } = self;
        (events, TurnOutcome { error, final_message, session, usage })
    }

    pub(crate) fn start(&mut self, session: &str) {
        if self.session.is_none() && crate::session_id::check_session(session).is_ok() {
            self.session = Some(session.into());
            self.announce();
        }
    }

    /// Reports a call, unless it is already open.
    pub(crate) fn call(&mut self, id: &str, name: &str, input: &Value) {
        if id.len() <= MAX_ID
            && self.open.len() < MAX_OPEN_CALLS
            && !self.open.iter().any(|o| o == id)
        {
            self.open.push(id.into());
            let summary = summarize(name, input);
            self.emit(Event::ToolCall {
                id: id.into(),
                name: name.into(),
                input: input.clone(),
                summary,
            });
        }
    }

    pub(crate) fn result(&mut self, id: &str, output: String, is_error: bool) {
        if let Some(index) = self.open.iter().position(|open| open == id) {
            let id = self.open.remove(index);
            self.emit(Event::ToolResult { id, output, is_error });
        }
    }

    pub(crate) fn text(&mut self, text: &str) {
        if !text.trim().is_empty() {
            self.final_message = Some(text.into());
            self.emit(Event::Text { text: text.into() });
        }
    }

    pub(crate) fn add_usage(&mut self, usage: TurnUsage) {
        self.usage = self.usage.combine(usage, u64::saturating_add);
    }

    /// Sets the usage from a total for the whole conversation.
    pub(crate) fn set_total_usage(&mut self, total: TurnUsage) {
        self.usage = total.combine(self.earlier, u64::saturating_sub);
    }

    fn emit(&mut self, event: Event) {
        self.announce();
        self.events.push(event);
    }

    fn announce(&mut self) {
        if !std::mem::replace(&mut self.started, true) {
            self.events.push(Event::Start { agent: self.agent, session: self.session.clone() });
        }
    }
}

/// Lenient reading of the agents' JSON, whose shape changes between versions.
pub(crate) trait LenientJson {
    /// The string, or an empty one.
    fn text(&self) -> &str;
    /// The array's items, or none.
    fn items(&self) -> &[Value];
    /// A string, or the text of a list of content blocks.
    fn prose(&self) -> String;
}

impl LenientJson for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn prose(&self) -> String {
        let blocks = self.items().iter().filter_map(|block| block["text"].as_str());
        self.as_str().into_iter().chain(blocks).collect::<Vec<_>>().join("\n")
    }
}
