//! A command in a sandbox, as its keeper sees it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{Winsize, tcgetwinsize, tcsetwinsize};
use serde::{Deserialize, Serialize};

use crate::account::Account;
use crate::channel::Channel;
use crate::error::{Error, unexpected};
use crate::protocol::{Order, Reply};

/// A program to start. No shell is involved.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Command {
    /// The program, looked up on `env`'s `PATH`, and its arguments.
    pub argv: Vec<String>,
    /// Its whole environment.
    pub env: BTreeMap<String, String>,
    /// Its working directory.
    pub cwd: PathBuf,
    /// How it is connected.
    pub stdio: Stdio,
    /// Who it runs as.
    pub account: Account,
}

/// How a command is connected.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Stdio {
    /// Three pipes.
    Pipes,
    /// A terminal of the sandbox's own.
    Terminal(WindowSize),
}

/// The size of a terminal, in characters.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct WindowSize {
    /// Its height.
    pub rows: u16,
    /// Its width.
    pub columns: u16,
}

impl WindowSize {
    /// Returns the size of `terminal`, if it is one.
    pub fn of(terminal: impl AsFd) -> Option<Self> {
        tcgetwinsize(terminal).ok().map(|size| Self { rows: size.ws_row, columns: size.ws_col })
    }

    /// Resizes `terminal`, which tells the programs on it.
    pub fn apply(self, terminal: impl AsFd) -> io::Result<()> {
        let size = Winsize { ws_row: self.rows, ws_col: self.columns, ws_xpixel: 0, ws_ypixel: 0 };
        Ok(tcsetwinsize(terminal, size)?)
    }
}

/// How a command ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    /// It exited with this code.
    Code(i32),
    /// This signal ended it.
    Signal(i32),
}

impl Exit {
    /// Returns the code that a shell would give.
    pub fn code(self) -> i32 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => signal.saturating_add(128),
        }
    }
}

/// A started command. It becomes readable, for `poll`, once [`Process::wait`] will not block.
///
/// Dropping it leaves the command running.
#[derive(Debug)]
pub struct Process {
    /// Its id inside the sandbox.
    pub pid: i32,
    /// Writes to its stdin, or types on its terminal.
    pub stdin: Option<File>,
    /// Reads its stdout, or its terminal.
    pub stdout: Option<File>,
    /// Reads its stderr, unless it is on a terminal.
    pub stderr: Option<File>,
    shepherd: Arc<Channel>,
}

impl Process {
    /// Reads a shepherd's first reply.
    pub(crate) fn started(
        program: String,
        (shepherd, reply, stdio): (Channel, Reply, Vec<OwnedFd>),
    ) -> Result<Self, Error> {
        match reply {
            Reply::Failed(failure) => Err(failure.into()),
            Reply::CannotExecute { errno: libc::ENOENT } => Err(Error::NotFound(program)),
            Reply::CannotExecute { errno } => {
                Err(Error::NotExecutable { program, source: io::Error::from_raw_os_error(errno) })
            }
            Reply::Started { pid } => {
                shepherd.set_timeout(None).map_err(Error::Gone)?;
                let mut stdio = stdio.into_iter().map(File::from);
                let (stdin, stdout, stderr) = (stdio.next(), stdio.next(), stdio.next());
                Ok(Self { pid, stdin, stdout, stderr, shepherd: Arc::new(shepherd) })
            }
            _ => Err(unexpected()),
        }
    }

    /// Waits for the command itself to end; its descendants may live on.
    pub fn wait(&self) -> Exit {
        match self.shepherd.receive() {
            Ok(Reply::Exited(exit)) => exit,
            // Only SIGKILL silences a shepherd, and the end of the sandbox sends that to all.
            _ => Exit::Signal(libc::SIGKILL),
        }
    }

    /// Returns a handle with which another thread can signal the command.
    pub fn remote(&self) -> Remote {
        Remote(Arc::clone(&self.shepherd))
    }
}

impl AsFd for Process {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.shepherd.as_fd()
    }
}

/// Signals a command. Doing so after it has ended is harmless.
#[derive(Debug, Clone)]
pub struct Remote(Arc<Channel>);

impl Remote {
    /// Says whether the command has ended.
    pub fn has_ended(&self) -> bool {
        poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
    }

    /// Sends a signal to the command's process group.
    pub fn signal(&self, signal: i32) {
        let _ = self.0.send(&Order::Signal(signal));
    }

    /// Ends the command and all that it started: TERM, then KILL after `grace`.
    /// [`Process::wait`] returns once all of them are gone.
    pub fn end_with_descendants(&self, grace: Duration) {
        let _ = self.0.send(&Order::EndDescendants { grace });
    }
}
