//! Names a tool call in a few words, and reads what an agent tells the hook about one.

use serde::Deserialize;
use serde_json::Value;

use crate::session_id::check_session;
use crate::{Error, Result};

const SUMMARY_WIDTH: usize = 100;
/// The fields of a tool's input that name its subject, the most informative first.
const SUBJECTS: [&str; 10] = [
    "command",
    "cmd",
    "file_path",
    "filePath",
    "pattern",
    "path",
    "url",
    "query",
    "skill",
    "description",
];

/// A tool call that has just ended, as the agent reports it on the hook's stdin.
///
/// An agent may report one call twice. The hook should exit with 0 and print nothing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HookCall {
    /// The conversation.
    pub session: String,
    /// The call, for [`export_conversation`](crate::export_conversation). Codex's events give the
    /// same call another id.
    pub call: String,
    /// One short line that is safe on a terminal, such as `Bash: cargo test`.
    pub summary: String,
    /// A subagent made the call, so the main conversation will never hold its result.
    pub nested: bool,
}

impl HookCall {
    /// Reads the JSON object that any of the agents gives the hook.
    pub fn parse(json: &[u8]) -> Result<Self> {
        /// Claude Code and Codex share this form, and our plugins for the others copy it.
        #[derive(Deserialize)]
        struct HookInput {
            session_id: String,
            tool_use_id: String,
            tool_name: String,
            #[serde(default)]
            tool_input: Value,
            agent_id: Option<String>,
        }
        let report: HookInput = serde_json::from_slice(json).map_err(|error| {
            Error::invalid("the hook's input", "stdin", format!("is no tool call: {error}"))
        })?;
        check_session(&report.session_id)?;
        Ok(Self {
            summary: summarize(&report.tool_name, &report.tool_input),
            session: report.session_id,
            call: report.tool_use_id,
            nested: report.agent_id.is_some(),
        })
    }
}

/// Describes a call in one short line that is safe on a terminal, such as `Bash: cargo test`.
pub(crate) fn summarize(tool: &str, input: &Value) -> String {
    let subject = SUBJECTS.iter().find_map(|field| input[field].as_str()).unwrap_or_default();
    let subject = patched_file(subject).unwrap_or(subject).trim();
    one_line(
        &if subject.is_empty() { tool.into() } else { format!("{tool}: {subject}") },
        SUMMARY_WIDTH,
    )
}

/// The first file that one of Codex's patches names.
fn patched_file(patch: &str) -> Option<&str> {
    let mut lines = patch.strip_prefix("*** Begin Patch")?.lines();
    lines.find_map(|line| Some(line.strip_prefix("*** ")?.split_once(" File: ")?.1))
}

/// Folds `text` into at most `width` characters, none of which moves the cursor or changes the text
/// direction.
pub(crate) fn one_line(text: &str, width: usize) -> String {
    let is_gap = |c: char| {
        c.is_whitespace()
            || c.is_control()
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    let words = text.split(is_gap).filter(|word| !word.is_empty());
    let mut line: Vec<_> =
        words.flat_map(|word| " ".chars().chain(word.chars())).skip(1).take(width + 1).collect();
    if line.len() > width {
        line.truncate(width - 1);
        line.push('…');
    }
    line.into_iter().collect()
}
