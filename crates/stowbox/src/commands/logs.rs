//! `logs`.

use std::fmt::Display;

use clap::Args;
use stowbox_engine::{JsonLines, LogContent, LogEntry, Result, Stream};

use super::Status;
use crate::context::Context;
use crate::ui::{Ui, describe_event, log};

#[derive(Args)]
#[command(after_help = "Example:\n  stowbox logs -f 3f2a")]
pub(crate) struct Logs {
    /// The run: its id, or a unique prefix of that
    id: String,
    /// Go on printing until the run has ended
    #[arg(short, long)]
    follow: bool,
    /// Print stowbox's own steps for the run, with their times and errors
    #[arg(long, conflicts_with = "follow")]
    trace: bool,
}

impl Logs {
    pub(super) fn run(self, context: &Context) -> Result<Status> {
        let ui = &context.ui;
        if self.trace {
            let entries = context.dispatch(
                |engine| engine.runs().trace(&self.id),
                |server| server.get(&["runs", &self.id, "trace"], &()),
            )?;
            if entries.is_empty() {
                ui.note("This run has no trace: it has expired, or none was written.");
            }
            let lines = entries.iter().map(if ui.json { log::json_line } else { log::text_line });
            return ui.write(Stream::Stdout, lines.collect::<String>().as_bytes()).map(|()| 0);
        }
        let mut lines = JsonLines::default();
        let mut print = |entry: LogEntry| match ui.json {
            true => lines.line(entry).map_or(Ok(()), |line| write_line(ui, Stream::Stdout, line)),
            false => show(ui, entry.content),
        };
        match context.remote()? {
            Some(server) => server.read_log(&self.id, self.follow, print).map(drop)?,
            None => {
                let log = context.engine()?.runs().log(&self.id)?;
                log.read(self.follow, |entry| entry.map_or(Ok(()), &mut print))?;
            }
        }
        Ok(0)
    }
}

fn show(ui: &Ui, content: LogContent) -> Result<()> {
    match content {
        LogContent::Output(stream, bytes) => ui.write(stream, &bytes),
        LogContent::Event(event) => {
            describe_event(&event).map_or(Ok(()), |text| write_line(ui, Stream::Stdout, text))
        }
        LogContent::Cut(bytes) => {
            write_line(ui, Stream::Stderr, format!("[the log was cut: {bytes} bytes are left out]"))
        }
    }
}

fn write_line(ui: &Ui, stream: Stream, line: impl Display) -> Result<()> {
    ui.write(stream, format!("{line}\n").as_bytes())
}
