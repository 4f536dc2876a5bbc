//! The description of a command, and its exit status.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;

use rustix::termios::{Winsize, tcgetwinsize, tcsetwinsize};
use serde::{Deserialize, Serialize};

use crate::account::Account;

/// A program to start. No shell is involved.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Command {
    /// The program, looked up on `env`'s `PATH`, and its arguments.
    pub argv: Vec<String>,
    /// The whole environment.
    pub env: BTreeMap<String, String>,
    /// The working directory.
    pub cwd: PathBuf,
    /// The kind of stdio.
    pub stdio: Stdio,
    /// The user to run as.
    pub account: Account,
}

/// The kind of stdio that a command gets.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Stdio {
    /// Three pipes.
    Pipes,
    /// A pty inside the sandbox.
    Terminal(WindowSize),
}

/// The size of a terminal, in characters.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct WindowSize {
    /// The height.
    pub rows: u16,
    /// The width.
    pub columns: u16,
}

impl WindowSize {
    /// Returns the size of `terminal`, if it is one.
    pub fn of(terminal: impl AsFd) -> Option<Self> {
        tcgetwinsize(terminal).ok().map(|size| Self { rows: size.ws_row, columns: size.ws_col })
    }

    /// Resizes `terminal`, which sends its programs `SIGWINCH`.
    pub fn apply(self, terminal: impl AsFd) -> io::Result<()> {
        let size = Winsize { ws_row: self.rows, ws_col: self.columns, ws_xpixel: 0, ws_ypixel: 0 };
        Ok(tcsetwinsize(terminal, size)?)
    }
}

/// How a command ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    /// The exit code.
    Code(i32),
    /// The signal that killed the command.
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
