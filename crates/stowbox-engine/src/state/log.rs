//! The keeper's record of a job's output and events. Nothing inside can reach it.
//!
//! After a header that names the format, each entry is a tag byte, the time in microseconds (`i64`),
//! a length (`u32`), both little-endian, and that many bytes. Output is kept byte for byte.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stowbox_model::error::{Cannot, Result};
use stowbox_model::limits::DEFAULT_LIMIT_BYTES;

use super::home::make_folder;

const HEADER: &[u8; 14] = b"stowbox log 1\n";
const ENTRY_HEADER_BYTES: usize = 13;
const EVENT_TAG: u8 = 3;
const CUT_TAG: u8 = 4;

/// One of a command's two outputs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    /// Standard output, or a terminal.
    Stdout = 1,
    /// Standard error.
    Stderr = 2,
}

impl Stream {
    pub(crate) fn from_tag(tag: u8) -> Option<Self> {
        [Self::Stdout, Self::Stderr].into_iter().find(|stream| *stream as u8 == tag)
    }
}

/// One thing that a job said or did.
#[derive(Debug)]
pub struct LogEntry {
    /// When the keeper received it.
    pub time: Timestamp,
    /// What it was.
    pub content: LogContent,
}

/// The kinds of [`LogEntry`].
#[derive(Debug)]
pub enum LogContent {
    /// Bytes of output. A character may be split between two entries.
    Output(Stream, Vec<u8>),
    /// A step of an agent.
    Event(stowbox_agents::Event),
    /// This many bytes were left out, because the log was full.
    Cut(u64),
}

/// Returns an event as a line of `logs --json` has it.
pub fn event_json(event: &stowbox_agents::Event, time: Timestamp) -> serde_json::Value {
    let mut line = serde_json::json!(event);
    line["time"] = time.to_string().into();
    line
}

/// Appends to a log, which it creates with the first entry.
pub(crate) struct LogWriter {
    path: PathBuf,
    file: Option<File>,
    limit_bytes: u64,
    output_bytes: u64,
    event_bytes: u64,
    left_out: u64,
}

impl LogWriter {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self {
            path,
            file: None,
            limit_bytes: DEFAULT_LIMIT_BYTES,
            output_bytes: 0,
            event_bytes: 0,
            left_out: 0,
        }
    }

    pub(crate) fn set_limit(&mut self, bytes: u64) {
        self.limit_bytes = bytes;
    }

    pub(crate) fn output(&mut self, stream: Stream, bytes: &[u8]) {
        self.output_bytes += ENTRY_HEADER_BYTES as u64;
        let room = self.limit_bytes.saturating_sub(self.output_bytes);
        let (kept, rest) = bytes.split_at(bytes.len().min(room.try_into().unwrap_or(usize::MAX)));
        self.output_bytes += bytes.len() as u64;
        self.append_if(!kept.is_empty(), stream as u8, kept);
        self.left_out += rest.len() as u64;
    }

    pub(crate) fn event(&mut self, event: &stowbox_agents::Event) {
        let bytes = serde_json::to_vec(event).unwrap_or_default();
        self.event_bytes += (ENTRY_HEADER_BYTES + bytes.len()) as u64;
        self.append_if(self.event_bytes <= self.limit_bytes, EVENT_TAG, &bytes);
    }

    /// Notes how much was left out, if anything was.
    pub(crate) fn close(&mut self) {
        let left_out = std::mem::take(&mut self.left_out);
        if left_out > 0 {
            self.append_if(true, CUT_TAG, &left_out.to_le_bytes());
        }
    }

    /// A log that cannot be written must not stop the job.
    fn append_if(&mut self, has_room: bool, tag: u8, bytes: &[u8]) {
        if !has_room || self.append(tag, bytes).is_err() {
            self.left_out += bytes.len() as u64;
        }
    }

    fn append(&mut self, tag: u8, bytes: &[u8]) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => {
                self.path.parent().map_or(Ok(()), make_folder)?;
                let mut file = File::create(&self.path)?;
                file.write_all(HEADER)?;
                none.insert(file)
            }
        };
        let time = Timestamp::now().as_microsecond().to_le_bytes();
        let length = u32::try_from(bytes.len()).map_err(io::Error::other)?.to_le_bytes();
        let start = file.stream_position()?;
        file.write_all(&[&[tag][..], &time, &length, bytes].concat()).inspect_err(|_| {
            // Half an entry would garble those after it.
            let _ = file.set_len(start).and_then(|()| file.seek(SeekFrom::Start(start)));
        })
    }
}

/// Reads a log that may still be growing, or may not exist yet.
pub(crate) struct LogReader {
    path: PathBuf,
    file: Option<BufReader<File>>,
    position: u64,
}

impl LogReader {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self { path, file: None, position: HEADER.len() as u64 }
    }

    /// Returns the next entry, or `None` if no whole one is there yet.
    pub(crate) fn next(&mut self) -> Result<Option<LogEntry>> {
        match self.read() {
            Ok(entry) => Ok(Some(entry)),
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof
                ) =>
            {
                self.file = None;
                Ok(None)
            }
            Err(error) => Err(error).cannot(format_args!("read {}", self.path.display())),
        }
    }

    fn read(&mut self) -> io::Result<LogEntry> {
        let file = match &mut self.file {
            Some(file) => file,
            none => {
                let mut file = BufReader::new(File::open(&self.path)?);
                if read_array(&mut file)? != *HEADER {
                    return Err(io::Error::other("it is not a log of format 1; upgrade stowbox"));
                }
                file.seek(SeekFrom::Start(self.position))?;
                none.insert(file)
            }
        };
        let [tag] = read_array(file)?;
        let time = Timestamp::from_microsecond(i64::from_le_bytes(read_array(file)?))
            .map_err(io::Error::other)?;
        let length = u64::from(u32::from_le_bytes(read_array(file)?));
        let mut bytes = Vec::new();
        if file.take(length).read_to_end(&mut bytes)? as u64 != length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.position += ENTRY_HEADER_BYTES as u64 + length;
        let content = match (Stream::from_tag(tag), tag) {
            (Some(stream), _) => LogContent::Output(stream, bytes),
            (_, EVENT_TAG) => LogContent::Event(serde_json::from_slice(&bytes)?),
            (_, CUT_TAG) => LogContent::Cut(u64::from_le_bytes(read_array(&mut bytes.as_slice())?)),
            _ => return Err(io::Error::other("it is damaged")),
        };
        Ok(LogEntry { time, content })
    }
}

fn read_array<const N: usize>(reader: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    reader.read_exact(&mut bytes).map(|()| bytes)
}
