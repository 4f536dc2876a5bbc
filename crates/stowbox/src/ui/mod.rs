//! Terminal output. Results go to stdout; stowbox's own messages go to stderr.

mod bar;
mod escapes;
pub(crate) mod log;
pub(crate) mod records;
mod text;

use std::borrow::Cow;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use serde::Serialize;
use stowbox_engine::{Cannot, Error, ErrorKind, Event, Record, Result, Stream, Variables};
use stowbox_util::lock;

pub(crate) use bar::Bar;
use escapes::EscapeFilter;
pub(crate) use text::{columns, one_line, printable};

/// The code that the process exits with.
pub(crate) type Status = i32;

const DIM: &str = "2";
const RED: &str = "1;31";

#[derive(Clone)]
pub(crate) struct Ui {
    pub(crate) json: bool,
    pub(crate) quiet: bool,
    has_colour: bool,
    /// The escape filters of stdout and stderr, for each that is a terminal.
    filters: Arc<[Option<Mutex<EscapeFilter>>; 2]>,
}

impl Ui {
    pub(crate) fn new(json: bool, quiet: bool, variables: &Variables) -> Self {
        let wants_colour =
            variables.get("NO_COLOR").is_none() && variables.get("TERM") != Some("dumb");
        let terminals = [io::stdout().is_terminal(), io::stderr().is_terminal()];
        let filters = terminals.map(|is_one| is_one.then(|| Mutex::new(EscapeFilter::Text))).into();
        Self { json, quiet, has_colour: wants_colour && terminals[1], filters }
    }

    /// Prints a command's result: `value` as JSON, or else `text`.
    pub(crate) fn result(
        &self,
        value: &impl Serialize,
        text: impl FnOnce() -> String,
    ) -> Result<()> {
        let text = match self.json {
            true => serde_json::to_string(value).cannot("print the result as JSON")? + "\n",
            false => text(),
        };
        self.write(Stream::Stdout, text.as_bytes())
    }

    /// Like [`Self::try_write`], but exits on a broken pipe, as when piped to `head`.
    pub(crate) fn write(&self, stream: Stream, bytes: &[u8]) -> Result<()> {
        match self.try_write(stream, bytes) {
            Err(Errno::PIPE) => std::process::exit(141),
            written => written.cannot("write the output"),
        }
    }

    /// Writes bytes as they are, but gives a terminal only the escape codes that draw.
    pub(crate) fn try_write(&self, stream: Stream, bytes: &[u8]) -> Result<(), Errno> {
        let Some(filter) = &self.filters[usize::from(stream != Stream::Stdout)] else {
            return write_all(stream, bytes);
        };
        let mut filter = lock(filter);
        write_all(stream, &filter.filter(bytes))
    }

    /// Returns untrusted text for stdout: escaped on a terminal, and unchanged in a pipe.
    pub(crate) fn for_stdout<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if io::stdout().is_terminal() { printable(text).into() } else { text.into() }
    }

    /// Prints a progress note.
    pub(crate) fn note(&self, note: &str) {
        self.say(&self.paint(DIM, &printable(note)));
    }

    /// Prints a warning, even with `--quiet`.
    pub(crate) fn warn(&self, warning: &str) {
        let _ = write_all(Stream::Stderr, format!("warning: {}\n", printable(warning)).as_bytes());
    }

    /// Shows an agent's step, after `prefix`.
    pub(crate) fn event(&self, prefix: &str, event: &Event) {
        // `End` is skipped, since the summary reports the outcome.
        if let (Some(text), false) = (describe_event(event), matches!(event, Event::End { .. })) {
            self.say(&format!("{prefix}{text}"));
        }
    }

    /// Prints a run's summary. A failed delivery is printed even with `--quiet`.
    pub(crate) fn summary(&self, record: &Record) {
        let summary = records::summary(record);
        if !summary.is_empty() {
            self.say(summary.trim_end());
        }
        if let Some(error) = &record.delivery_error {
            self.error(error);
        }
    }

    pub(crate) fn error(&self, error: &Error) {
        let hint = error
            .hint
            .as_ref()
            .map(|hint| format!("hint: {}\n", printable(hint)))
            .unwrap_or_default();
        let text = format!("{} {}\n{hint}", self.paint(RED, "error:"), printable(&error.message));
        // A failure to write to stderr cannot be reported.
        let _ = write_all(Stream::Stderr, text.as_bytes());
    }

    /// Reports the error that ended a command, and returns the code to exit with.
    pub(crate) fn fail(&self, error: &Error, starts_a_process: bool) -> Status {
        self.error(error);
        if self.json {
            let _ = self.result(&serde_json::json!({"error": error}), String::new);
        }
        match error.kind {
            kind if starts_a_process => kind.start_failure_code(),
            ErrorKind::Invalid => 2,
            _ => 1,
        }
    }

    pub(crate) fn say(&self, line: &str) {
        if !self.quiet {
            let _ = write_all(Stream::Stderr, format!("{line}\n").as_bytes());
        }
    }

    fn paint(&self, style: &str, text: &str) -> String {
        if self.has_colour { format!("\x1b[{style}m{text}\x1b[0m") } else { text.to_owned() }
    }
}

fn write_all(stream: Stream, mut bytes: &[u8]) -> Result<(), Errno> {
    let (stdout, stderr) = (io::stdout(), io::stderr());
    let target = if stream == Stream::Stdout { stdout.as_fd() } else { stderr.as_fd() };
    while !bytes.is_empty() {
        match rustix::io::write(target, bytes) {
            Ok(count) => bytes = &bytes[count..],
            // Some parents, such as Node, give their children non-blocking pipes.
            Err(Errno::AGAIN) => drop(poll(&mut [PollFd::new(&target, PollFlags::OUT)], None)),
            Err(Errno::INTR) => {}
            Err(errno) => return Err(errno),
        }
    }
    Ok(())
}

/// Formats an agent's step, or returns `None` for one that is not shown.
pub(crate) fn describe_event(event: &Event) -> Option<String> {
    match event {
        Event::ToolCall { summary, .. } => Some(format!("> {}", printable(summary))),
        Event::ToolResult { is_error: true, output, .. } => {
            Some(format!("  failed: {}", one_line(output, 100)))
        }
        Event::Text { text } => Some(printable(text.trim_end())),
        Event::End { error: Some(error), .. } => {
            Some(format!("The agent failed: {}", printable(error)))
        }
        _ => None,
    }
}
