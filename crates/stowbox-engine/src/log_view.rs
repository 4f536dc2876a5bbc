//! A run's log as callers read it.

use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::Engine;
use crate::cluster::LogCopy;
use crate::error::Result;
use crate::home::Lock;
use crate::log::{LogContent, LogEntry, LogReader, Stream, event_json};
use crate::names::RunId;
use crate::record::State;

const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// A run's log, read from its start.
pub struct Log {
    engine: Engine,
    id: RunId,
    reader: LogReader,
    copy: Option<LogCopy>,
}

impl Engine {
    /// Opens a run's log.
    pub fn log(&self, id: &str) -> Result<Log> {
        let id = self.show(id)?.id;
        let copy = LogCopy::if_needed(&self.home)?;
        let reader =
            LogReader::new(copy.as_ref().map_or_else(|| self.home.log(&id), LogCopy::path));
        Ok(Log { engine: self.clone(), id, reader, copy })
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
            while let Some(entry) = self.next()? {
                on_entry(Some(entry))?;
            }
            if is_last_pass {
                return Ok(());
            }
            on_entry(None)?;
            // A pod sends its log no more often than that.
            thread::sleep(if self.copy.is_some() { 10 * POLL_INTERVAL } else { POLL_INTERVAL });
        }
    }

    fn next(&mut self) -> Result<Option<LogEntry>> {
        loop {
            let entry = self.reader.next()?;
            let Some(copy) = self.copy.as_mut().filter(|_| entry.is_none()) else {
                return Ok(entry);
            };
            if !copy.extend(&self.engine.database()?, &self.id)? {
                return Ok(None);
            }
        }
    }

    fn is_complete(&self) -> Result<bool> {
        let has_no_keeper = || self.engine.home.is_free(Lock::Run(&self.id));
        let has_started =
            || Ok::<_, crate::Error>(self.engine.show(self.id.as_str())?.state != State::Queued);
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
