//! `logs`.

use clap::Args;
use serde_json::json;
use stowbox_engine::{LogContent, LogEntry, Result, Stream, event_json};

use super::Status;
use crate::Context;
use crate::ui::{TextDecoder, describe_event};

/// Print what a run's job wrote, or what its agent did
#[derive(Args)]
#[command(after_help = "Example:\n  stowbox logs -f 3f2a")]
pub(crate) struct Logs {
    /// The run: its id, or a unique prefix of that
    id: String,
    /// Go on printing until the run has ended
    #[arg(short, long)]
    follow: bool,
}

impl Logs {
    pub(super) fn run(self, context: &Context) -> Result<Status> {
        let ui = &context.ui;
        let (mut stdout, mut stderr) = (TextDecoder::default(), TextDecoder::default());
        context.engine()?.logs(&self.id, self.follow, |LogEntry { time, content }| {
            if !ui.json {
                return match content {
                    LogContent::Output(stream, bytes) => ui.write(stream, &bytes),
                    LogContent::Event(event) => describe_event(&event).map_or(Ok(()), |text| {
                        ui.write(Stream::Stdout, format!("{text}\n").as_bytes())
                    }),
                    LogContent::Cut(bytes) => ui.write(
                        Stream::Stderr,
                        format!("[the log was cut: {bytes} bytes are left out]\n").as_bytes(),
                    ),
                };
            }
            let line = match content {
                LogContent::Output(stream, bytes) => {
                    let decoder = if stream == Stream::Stdout { &mut stdout } else { &mut stderr };
                    match decoder.push(&bytes) {
                        text if text.is_empty() => return Ok(()),
                        text => json!({"type": stream, "text": text, "time": time}),
                    }
                }
                LogContent::Event(event) => event_json(&event, time),
                LogContent::Cut(bytes) => json!({"type": "cut", "bytes": bytes, "time": time}),
            };
            ui.write(Stream::Stdout, format!("{line}\n").as_bytes())
        })?;
        Ok(0)
    }
}
