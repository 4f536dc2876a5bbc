//! Processes that belong to the sandbox, not to whoever started them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use stowbox_sandbox::{Channel, Exit, WindowSize};

use super::{Ask, Fault, HangUp, Living, Outcome, answer, read_answer};
use crate::log::Stream;

/// A process to start.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ProcessRequest {
    /// The program and its arguments.
    pub command: Vec<String>,
    /// Variables on top of the sandbox's.
    pub env: BTreeMap<String, String>,
    /// Where it starts: any folder, absolute or below the user's home. By default, that home.
    pub cwd: Option<String>,
    /// Whom it runs as, if not the sandbox's own user.
    pub user: Option<String>,
    /// A name by which it can be found.
    pub tag: Option<String>,
    /// Runs it on a terminal of this size.
    pub terminal: Option<WindowSize>,
    /// Whether its stdin stays open to be fed. A terminal always does.
    pub has_input: bool,
    /// After this, it and all that it started are killed.
    pub timeout: Option<Duration>,
}

/// A running process.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ProcessInfo {
    /// Its id inside the sandbox.
    pub pid: i32,
    /// How it was started.
    pub request: ProcessRequest,
}

/// Names a running process.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Selector {
    /// By its id inside the sandbox.
    Pid(i32),
    /// By the tag that it was given.
    Tag(String),
}

/// How a process ended.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Ended {
    /// Its code or signal.
    pub exit: Exit,
    /// Whether it was killed because its time was up.
    pub timed_out: bool,
}

/// What becomes of a process.
#[derive(Debug)]
pub enum Report {
    /// It wrote this. A terminal's output counts as stdout.
    Output(Stream, Vec<u8>),
    /// It has ended, and no report follows.
    Ended(Ended),
}

/// Hears a process's output. Dropping it leaves the process running.
pub struct Following {
    /// The process.
    pub process: ProcessInfo,
    channel: Arc<Channel>,
}

impl Following {
    fn new(channel: Channel) -> Outcome<Self> {
        Ok(Self { process: answer(&channel)?, channel: Arc::new(channel) })
    }

    /// Waits for the next report.
    pub fn report(&self) -> Outcome<Report> {
        let frame = self.channel.receive_frame().map_err(|_| Fault::gone())?;
        match Stream::from_tag(frame.tag) {
            Some(stream) => Ok(Report::Output(stream, frame.bytes)),
            None => read_answer(&frame).map(Report::Ended),
        }
    }

    /// Returns what lets another thread end the wait.
    pub fn hang_up(&self) -> HangUp {
        HangUp(Arc::clone(&self.channel))
    }
}

impl Living {
    /// Starts a process, and follows it from its first byte.
    pub fn start(&self, request: ProcessRequest) -> Outcome<Following> {
        Following::new(self.call(Ask::Start(request))?)
    }

    /// Follows a process from now on.
    pub fn follow(&self, process: Selector) -> Outcome<Following> {
        Following::new(self.call(Ask::Follow(process))?)
    }

    /// Lists the processes that were started here and still run.
    pub fn processes(&self) -> Outcome<Vec<ProcessInfo>> {
        self.ask(Ask::Processes)
    }

    /// Writes to a process's stdin or terminal, and waits while that is full.
    pub fn feed(&self, process: Selector, input: &[u8]) -> Outcome<()> {
        let channel = self.call(Ask::Feed(process))?;
        // If the keeper has refused already, its answer says why.
        let _ = channel.send_bytes(Stream::Stdout as u8, input);
        answer(&channel)
    }

    /// Closes a process's stdin.
    pub fn close_input(&self, process: Selector) -> Outcome<()> {
        self.ask(Ask::CloseInput(process))
    }

    /// Resizes a process's terminal.
    pub fn resize(&self, process: Selector, size: WindowSize) -> Outcome<()> {
        self.ask(Ask::Resize(process, size))
    }

    /// Sends a signal to a process and its group.
    pub fn signal(&self, process: Selector, signal: i32) -> Outcome<()> {
        self.ask(Ask::Signal(process, signal))
    }
}
