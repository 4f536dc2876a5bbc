//! A run's log as callers read it.

use std::thread;

use serde_json::{Value, json};

use super::engine::Engine;
use crate::model::error::{Error, Result};
use crate::model::names::RunId;
use crate::model::record::State;
use crate::placement::LogSource;
use crate::state::log::{LogContent, LogEntry, Stream, event_json};

/// A run's log, read from its start.
pub struct Log {
    engine: Engine,
    id: RunId,
    source: Box<dyn LogSource>,
}

impl Engine {
    /// Opens a run's log.
    pub fn log(&self, id: &str) -> Result<Log> {
        let id = self.show(id)?.id;
        Ok(Log { engine: self.clone(), source: self.placement.open_log(&id)?, id })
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
            || Ok::<_, Error>(self.engine.show(self.id.as_str())?.state != State::Queued);
        // It may leave the queue between the first two looks.
        Ok(has_no_keeper()? && has_started()? && has_no_keeper()?)
    }
}

/// Turns a log's entries, in order, into the lines of `logs --json`.
#[derive(Default)]
pub struct JsonLines {
    stdout: TextDecoder,
    stderr: TextDecoder,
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

/// Decodes UTF-8 that arrives in pieces, keeping a split character for the next one.
#[derive(Default)]
pub struct TextDecoder {
    pending: Vec<u8>,
}

impl TextDecoder {
    /// Returns the text that `bytes` complete.
    pub fn push(&mut self, bytes: &[u8]) -> String {
        self.pending.extend(bytes);
        let last = self.pending.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let may_continue =
            std::str::from_utf8(last).is_err_and(|error| error.error_len().is_none());
        let whole = self.pending.len() - if may_continue { last.len() } else { 0 };
        String::from_utf8_lossy(self.pending.drain(..whole).as_slice()).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_split_character_comes_out_whole_and_a_broken_one_is_replaced() {
        let mut decoder = TextDecoder::default();
        let pieces = [&b"a\xe2"[..], b"\x82", b"\xac\xff"].map(|piece| decoder.push(piece));
        assert_eq!(pieces, ["a", "", "€\u{fffd}"]);
    }
}
