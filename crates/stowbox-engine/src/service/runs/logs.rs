//! A run's log as callers read it.

use std::thread;

use serde_json::{Value, json};
use stowbox_model::error::{Cannot, Error, Result};
use stowbox_model::names::RunId;
use stowbox_model::record::State;
use stowbox_util::text::StreamDecoder;

use super::Runs;
use crate::placement::{Feature, LogSource};
use crate::service::engine::Engine;
use crate::state::log::{LogContent, LogEntry, Stream, event_json};
use crate::state::trace::{self, TraceEntry};

/// A run's log, read from its start.
pub struct Log {
    engine: Engine,
    id: RunId,
    source: Box<dyn LogSource>,
}

impl Runs<'_> {
    /// Opens a run's log.
    pub fn log(&self, id: &str) -> Result<Log> {
        let id = self.get(id)?.id;
        Ok(Log { engine: self.engine.clone(), source: self.engine.placement.open_log(&id)?, id })
    }

    /// Returns stowbox's own steps for a run, oldest first.
    pub fn trace(&self, id: &str) -> Result<Vec<TraceEntry>> {
        let id = self.get(id)?.id;
        self.engine.placement.require(Feature::Traces)?;
        trace::read(&self.engine.home.trace(&id)).cannot(format_args!("read the trace of {id}"))
    }
}

impl Log {
    /// Passes on each entry. With `follow`, goes on until the run has ended, and passes on `None`
    /// each time that it has caught up. An error from `on_entry` ends it.
    pub fn read(
        mut self,
        follow: bool,
        mut on_entry: impl FnMut(Option<LogEntry>) -> Result<()>,
    ) -> Result<()> {
        loop {
            let is_last_pass = !follow || self.is_complete()?;
            while let Some(entry) = self.source.next_entry()? {
                on_entry(Some(entry))?;
            }
            if is_last_pass {
                return Ok(());
            }
            on_entry(None)?;
            thread::sleep(self.source.poll_interval());
        }
    }

    fn is_complete(&self) -> Result<bool> {
        let has_no_keeper = || self.engine.placement.is_held(&self.id).map(|is_held| !is_held);
        let has_started =
            || Ok::<_, Error>(self.engine.runs().get(self.id.as_str())?.state != State::Queued);
        // It may leave the queue between the first two looks.
        Ok(has_no_keeper()? && has_started()? && has_no_keeper()?)
    }
}

/// Turns a log's entries, in order, into the lines of `logs --json`.
#[derive(Default)]
pub struct JsonLines {
    stdout: StreamDecoder,
    stderr: StreamDecoder,
}

impl JsonLines {
    /// Returns nothing for output that is only the start of a character.
    pub fn line(&mut self, LogEntry { time, content }: LogEntry) -> Option<Value> {
        Some(match content {
            LogContent::Output(stream, bytes) => {
                let decoder =
                    if stream == Stream::Stdout { &mut self.stdout } else { &mut self.stderr };
                let text = Some(decoder.push(&bytes)).filter(|text| !text.is_empty())?;
                json!({"type": stream, "text": text, "time": time})
            }
            LogContent::Event(event) => event_json(&event, time),
            LogContent::Cut(bytes) => json!({"type": "cut", "bytes": bytes, "time": time}),
        })
    }
}
