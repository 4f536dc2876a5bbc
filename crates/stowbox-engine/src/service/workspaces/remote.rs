//! The files of a workspace that runs on another machine. A server sends each operation there.

use std::io::{self, Read, Write};
use std::ops::Range;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use stowbox_model::error::{Cannot, Error, Result};
use stowbox_model::names::RunId;
use stowbox_sandbox::Channel;

use super::condition::Condition;
use super::locked::Intent;
use super::{WorkspaceRef, Workspaces};
use crate::service::engine::Engine;

const BYTES_TAG: u8 = 1;
const FRAME_BYTES: usize = 256 << 10;

/// Every answer is a `Result`.
#[derive(Serialize, Deserialize)]
pub(super) enum RemoteOp {
    List(String),
    /// Answered with the size and the tag. The server then sends a range, and gets those bytes.
    Open(String),
    /// Each file's bytes follow, in order.
    Edit(Vec<(String, Condition, RemoteEdit)>),
}

#[derive(Serialize, Deserialize)]
pub(super) enum RemoteEdit {
    Put { length: u64 },
    Remove { recursive: bool },
}

/// A connection for one operation.
pub(super) struct RemoteFiles(Channel);

impl Workspaces<'_> {
    /// Runs `ask`, which must be safe to repeat, if `reference` is running on another machine.
    pub(super) fn if_remote<T>(
        &self,
        reference: &WorkspaceRef,
        mut ask: impl FnMut(RemoteFiles) -> Result<T>,
    ) -> Result<Option<T>> {
        let Some(remote) = self.engine.placement.remote_workspaces() else { return Ok(None) };
        while reference.checkpoint.is_none() {
            let locked = self.lock(&reference.workspace, Intent::Write)?;
            let Some(id) = &locked.active_run else { break };
            let channel = remote.connect_to_files(id).map_err(no_answer);
            let result = channel.map(RemoteFiles).and_then(&mut ask);
            if !locked.failed_as_sandbox_ended(&result)? {
                return result.map(Some);
            }
        }
        Ok(None)
    }
}

impl RemoteFiles {
    pub(super) fn ask<T: DeserializeOwned>(&self, ask: &RemoteOp) -> Result<T> {
        self.0.send(ask).map_err(no_answer).and_then(|()| self.answer())
    }

    /// Asks for an edit, whose bytes `fill` writes.
    pub(super) fn edit<T: DeserializeOwned>(
        &self,
        edit: &RemoteOp,
        fill: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<T> {
        self.0.send(edit).map_err(no_answer)?;
        let mut out = io::BufWriter::with_capacity(FRAME_BYTES, Frames::of(&self.0));
        fill(&mut out)?;
        out.flush().map_err(no_answer).and_then(|()| self.answer())
    }

    /// Streams a part of the file that was opened.
    pub(super) fn read(&self, range: Range<u64>, out: &mut dyn Write) -> io::Result<()> {
        self.0.send(&range)?;
        let length = range.end - range.start;
        io::copy(&mut Frames::of(&self.0).take(length), out).map(drop)
    }

    fn answer<T: DeserializeOwned>(&self) -> Result<T> {
        self.0.receive().map_err(no_answer)?
    }
}

fn no_answer(error: io::Error) -> Error {
    Error::conflict(format_args!("the sandbox's pod does not answer: {error}"))
}

/// On the keeper's machine, does what a server asks on `channel`.
pub(crate) fn serve(engine: &Engine, id: &RunId, channel: &Channel) -> io::Result<()> {
    let (ask, files) = (channel.receive()?, engine.workspaces());
    let reference = engine.runs().get(id.as_str()).and_then(|record| match record.ending {
        None => Ok(WorkspaceRef { workspace: record.workspace, checkpoint: None }),
        Some(_) => Err(record.not_running_error()),
    });
    match ask {
        RemoteOp::List(path) => {
            channel.send(&reference.and_then(|now| files.list_files(&now, &parse(&path)?)))
        }
        RemoteOp::Open(path) => {
            let file = reference.and_then(|now| files.open_file(&now, &parse(&path)?));
            channel.send(&file.as_ref().map(|file| (file.size, &file.etag)))?;
            let mut out = io::BufWriter::with_capacity(FRAME_BYTES, Frames::of(channel));
            let range = channel.receive()?;
            file.and_then(|file| file.write_range(range, &mut out)).map_err(io::Error::other)?;
            out.flush()
        }
        RemoteOp::Edit(steps) => channel.send(&reference.and_then(|now| {
            let (mut edit, mut bytes) = (files.edit(&now.workspace, None)?, Frames::of(channel));
            for (path, condition, change) in steps {
                match change {
                    RemoteEdit::Put { length } => {
                        edit.put(parse(&path)?, Read::by_ref(&mut bytes).take(length), condition)
                    }
                    RemoteEdit::Remove { recursive } => {
                        edit.remove(parse(&path)?, recursive, condition)
                    }
                }?;
            }
            edit.apply()
        })),
    }
}

fn parse(path: &str) -> Result<stowbox_files::WorkspacePath> {
    path.parse().cannot("read the path")
}

/// Bytes as frames. Both sides know how many there are, so an early end is an error.
struct Frames<'a> {
    channel: &'a Channel,
    piece: io::Cursor<Vec<u8>>,
}

impl<'a> Frames<'a> {
    fn of(channel: &'a Channel) -> Self {
        Self { channel, piece: io::Cursor::default() }
    }
}

impl Read for Frames<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.piece.position() == self.piece.get_ref().len() as u64 {
            self.piece = io::Cursor::new(self.channel.receive_frame()?.bytes);
        }
        self.piece.read(buffer)
    }
}

impl Write for Frames<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(FRAME_BYTES)];
        self.channel.send_bytes(BYTES_TAG, piece).map(|()| piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
