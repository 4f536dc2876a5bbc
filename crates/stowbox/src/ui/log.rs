//! Lines of stowbox's own log, for a terminal or a log collector.

use std::io::{self, IsTerminal};

use stowbox_engine::{Stream, TraceEntry};

use super::{printable, write_all};

/// Formats an entry as one line. An error may quote a remote, which must not add lines of its own.
pub(crate) fn text_line(entry: &TraceEntry) -> String {
    printable(entry.to_string().trim_end()).replace('\n', "\\n") + "\n"
}

pub(crate) fn json_line(entry: &TraceEntry) -> String {
    format!("{}\n", serde_json::json!(entry))
}

/// Prints text on a terminal, and JSON elsewhere.
pub(crate) fn print(entry: &TraceEntry) {
    match io::stderr().is_terminal() {
        true => _ = write_all(Stream::Stderr, text_line(entry).as_bytes()),
        false => print_json(entry),
    }
}

pub(crate) fn print_json(entry: &TraceEntry) {
    // A failure to write to stderr cannot be reported.
    let _ = write_all(Stream::Stderr, json_line(entry).as_bytes());
}
