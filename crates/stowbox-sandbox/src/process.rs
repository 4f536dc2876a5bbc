//! A command in a sandbox, as its keeper sees it.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::channel::Channel;
use crate::command::Exit;
use crate::error::{Error, unexpected};
use crate::protocol::{GuestReply, ReaperRequest};

/// A running command. Its descriptor polls as readable once [`Process::wait`] will not block.
///
/// Dropping the handle leaves the command running.
#[derive(Debug)]
pub struct Process {
    /// The PID inside the sandbox.
    pub pid: i32,
    /// The command's stdin, or its terminal.
    pub stdin: Option<File>,
    /// The command's stdout, or its terminal.
    pub stdout: Option<File>,
    /// The command's stderr, unless it runs on a terminal.
    pub stderr: Option<File>,
    reaper: Arc<Channel>,
}

impl Process {
    /// Builds the handle from a reaper's first reply.
    pub(crate) fn started(
        program: String,
        (reaper, reply, stdio): (Channel, GuestReply, Vec<OwnedFd>),
    ) -> Result<Self, Error> {
        match reply {
            GuestReply::Failed(failure) => Err(failure.into()),
            GuestReply::CannotExecute { errno: libc::ENOENT } => Err(Error::NotFound(program)),
            GuestReply::CannotExecute { errno } => {
                Err(Error::NotExecutable { program, source: io::Error::from_raw_os_error(errno) })
            }
            GuestReply::Started { pid } => {
                reaper.set_timeout(None).map_err(Error::Gone)?;
                let mut stdio = stdio.into_iter().map(File::from);
                let (stdin, stdout, stderr) = (stdio.next(), stdio.next(), stdio.next());
                Ok(Self { pid, stdin, stdout, stderr, reaper: Arc::new(reaper) })
            }
            _ => Err(unexpected()),
        }
    }

    /// Waits for the command itself to end; its descendants may live on.
    pub fn wait(&self) -> Exit {
        match self.reaper.receive() {
            Ok(GuestReply::Exited(exit)) => exit,
            // A reaper exits without a reply only on SIGKILL, which all processes get when the
            // sandbox ends.
            _ => Exit::Signal(libc::SIGKILL),
        }
    }

    /// Returns a handle with which another thread can signal the command.
    pub fn signaller(&self) -> Signaller {
        Signaller(Arc::clone(&self.reaper))
    }
}

impl AsFd for Process {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reaper.as_fd()
    }
}

/// Signals a command. Doing so after it has ended is harmless.
#[derive(Debug, Clone)]
pub struct Signaller(Arc<Channel>);

impl Signaller {
    /// Returns whether the command has ended.
    pub fn has_ended(&self) -> bool {
        poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
    }

    /// Sends a signal to the command's process group.
    pub fn signal(&self, signal: i32) {
        let _ = self.0.send(&ReaperRequest::Signal(signal));
    }

    /// Ends the command and all that it started: TERM, then KILL after `grace`.
    /// [`Process::wait`] returns once all of them are gone.
    pub fn end_with_descendants(&self, grace: Duration) {
        let _ = self.0.send(&ReaperRequest::EndDescendants { grace });
    }
}
