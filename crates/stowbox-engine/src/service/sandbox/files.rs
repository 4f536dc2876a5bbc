//! Files anywhere in a sandbox. A helper inside does the work, with one user's rights and view.
//!
//! A path is absolute, or starts at that user's home. Nothing that the helper says is trusted.

use std::collections::BTreeMap;
use std::io::{self, Cursor, Read, Write};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use stowbox_model::sandbox_api::SandboxOp;
use stowbox_model::sandbox_api::error::{OpError, OpErrorKind, OpResult};
use stowbox_model::sandbox_api::files::{FileEvent, FileInfo, FileOp, WatchRequest};
use stowbox_sandbox::Channel;

use super::{CloseGuard, RunningSandbox, answer};
use crate::keeper::frames;
use crate::state::log::Stream;

/// One user's work on files. The helper lives as long as this does.
pub struct Files {
    channel: Arc<Channel>,
    unread: Cursor<Vec<u8>>,
}

/// A stream of the changes in a folder.
pub struct WatchStream(Files);

impl RunningSandbox {
    /// Opens the sandbox's files to `user`, or to its own user.
    pub fn files(&self, user: Option<String>) -> OpResult<Files> {
        let channel = self.call(SandboxOp::Files(user))?;
        answer(&channel).map(|()| Files { channel: Arc::new(channel), unread: Cursor::default() })
    }

    /// Starts a watch whose changes wait in the sandbox, and returns its id.
    pub fn start_watcher(&self, user: Option<String>, watch: WatchRequest) -> OpResult<String> {
        self.ask(SandboxOp::StartWatcher(user, watch))
    }

    /// Returns a watcher's changes since the last call.
    pub fn poll_watcher(&self, id: String) -> OpResult<Vec<FileEvent>> {
        self.ask(SandboxOp::PollWatcher(id))
    }

    /// Ends a watcher.
    pub fn remove_watcher(&self, id: String) -> OpResult<()> {
        self.ask(SandboxOp::RemoveWatcher(id))
    }
}

impl Files {
    /// Describes a file, a folder or a link.
    pub fn describe(&mut self, path: String) -> OpResult<FileInfo> {
        self.ask(&FileOp::Describe(path))
    }

    /// Lists `depth` levels of a folder, depth first and by name.
    pub fn list(&mut self, path: String, depth: u32) -> OpResult<Vec<FileInfo>> {
        self.ask(&FileOp::List { path, depth })
    }

    /// Makes a folder and its parents.
    pub fn make_folder(&mut self, path: String) -> OpResult<FileInfo> {
        self.ask(&FileOp::MakeFolder(path))
    }

    /// Moves a file or a folder, across mounts too, and makes the parents of its new place.
    pub fn rename(&mut self, from: String, to: String) -> OpResult<FileInfo> {
        self.ask(&FileOp::Rename { from, to })
    }

    /// Removes a file, or a folder with all that it holds. One that is missing is no error.
    pub fn remove(&mut self, path: String) -> OpResult<()> {
        self.ask(&FileOp::Remove(path))
    }

    /// Opens a regular file, and returns its content piece by piece.
    pub fn read(mut self, path: String) -> OpResult<impl Iterator<Item = OpResult<Vec<u8>>>> {
        self.ask::<()>(&FileOp::Read(path))?;
        let mut open = Some(self);
        Ok(std::iter::from_fn(move || {
            let mut files = open.take()?;
            match frames::read(&mut Tunnel(&mut files)) {
                Ok(end) if end.is_empty() => files.receive::<()>().err().map(Err),
                Ok(piece) => {
                    open = Some(files);
                    Some(Ok(piece))
                }
                Err(error) => Some(Err(broken(error))),
            }
        }))
    }

    /// Writes a file and its parents, and replaces its tags. If `content` fails, the file stays as
    /// it was, and this can be used no more.
    pub fn write(
        &mut self,
        path: String,
        tags: BTreeMap<String, String>,
        mut content: impl Read,
    ) -> OpResult<FileInfo> {
        self.ask::<()>(&FileOp::Write { path, tags })?;
        if let Err(error) = frames::send_content(&mut Tunnel(self), &mut content).map_err(broken)? {
            self.channel.close();
            return Err(OpError::invalid(format_args!("cannot read the upload: {error}")));
        }
        frames::write(&mut Tunnel(self), &[]).map_err(broken)?;
        self.receive()
    }

    /// Watches a folder from now on.
    pub fn watch(mut self, watch: WatchRequest) -> OpResult<WatchStream> {
        self.ask(&FileOp::Watch { watch, is_polled: false }).map(|()| WatchStream(self))
    }

    fn ask<T: DeserializeOwned>(&mut self, operation: &FileOp) -> OpResult<T> {
        frames::send(&mut Tunnel(self), operation).map_err(broken)?;
        self.receive()
    }

    fn receive<T: DeserializeOwned>(&mut self) -> OpResult<T> {
        frames::receive(&mut Tunnel(self)).map_err(broken)?
    }
}

impl WatchStream {
    /// Waits for the next changes.
    pub fn changes(&mut self) -> OpResult<Vec<FileEvent>> {
        self.0.receive()
    }

    /// Returns a guard with which another thread can end the wait.
    pub fn close_guard(&self) -> CloseGuard {
        CloseGuard(Arc::clone(&self.0.channel))
    }
}

/// The helper's stdin and stdout, as the keeper carries them.
struct Tunnel<'a>(&'a mut Files);

impl Read for Tunnel<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Files { channel, unread } = &mut self.0;
        if unread.position() == unread.get_ref().len() as u64 {
            let frame = channel.receive_frame()?;
            if Stream::from_tag(frame.tag).is_none() {
                let fault = super::read_answer::<()>(&frame).err().unwrap_or_else(OpError::gone);
                return Err(io::Error::other(fault));
            }
            *unread = Cursor::new(frame.bytes);
        }
        unread.read(buffer)
    }
}

impl Write for Tunnel<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.channel.send_bytes(Stream::Stdout as u8, bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn broken(error: io::Error) -> OpError {
    error.downcast().unwrap_or_else(|error| match error.kind() {
        io::ErrorKind::InvalidData => OpError::malformed(error),
        _ => OpError::new(OpErrorKind::Gone, "the sandbox ended while its files were in use"),
    })
}
