//! Processes that belong to the sandbox, not to whoever started them.

use std::sync::Arc;

use stowbox_model::sandbox_api::SandboxOp;
use stowbox_model::sandbox_api::error::{OpError, OpResult};
use stowbox_model::sandbox_api::processes::{ProcessExit, ProcessInfo, ProcessRequest, Selector};
use stowbox_sandbox::{Channel, WindowSize};

use super::{CloseGuard, RunningSandbox, answer, read_answer};
use crate::state::log::Stream;

/// An event of a process.
#[derive(Debug)]
pub enum ProcessEvent {
    /// It wrote this. A terminal's output counts as stdout.
    Output(Stream, Vec<u8>),
    /// It has ended. This is the last event.
    Ended(ProcessExit),
}

/// A stream of a process's output. Dropping it leaves the process running.
pub struct ProcessStream {
    /// The process.
    pub process: ProcessInfo,
    channel: Arc<Channel>,
}

impl ProcessStream {
    fn new(channel: Channel) -> OpResult<Self> {
        Ok(Self { process: answer(&channel)?, channel: Arc::new(channel) })
    }

    /// Waits for the next event.
    pub fn next_event(&self) -> OpResult<ProcessEvent> {
        let frame = self.channel.receive_frame().map_err(|_| OpError::gone())?;
        match Stream::from_tag(frame.tag) {
            Some(stream) => Ok(ProcessEvent::Output(stream, frame.bytes)),
            None => read_answer(&frame).map(ProcessEvent::Ended),
        }
    }

    /// Returns a guard with which another thread can end the wait.
    pub fn close_guard(&self) -> CloseGuard {
        CloseGuard(Arc::clone(&self.channel))
    }
}

impl RunningSandbox {
    /// Starts a process, and follows it from its first byte.
    pub fn start(&self, request: ProcessRequest) -> OpResult<ProcessStream> {
        ProcessStream::new(self.call(SandboxOp::Start(request))?)
    }

    /// Follows a process from now on.
    pub fn follow(&self, process: Selector) -> OpResult<ProcessStream> {
        ProcessStream::new(self.call(SandboxOp::Follow(process))?)
    }

    /// Lists the processes that were started here and still run.
    pub fn processes(&self) -> OpResult<Vec<ProcessInfo>> {
        self.ask(SandboxOp::Processes)
    }

    /// Writes to a process's stdin or terminal, and waits while that is full.
    pub fn feed(&self, process: Selector, input: &[u8]) -> OpResult<()> {
        let channel = self.call(SandboxOp::WriteInput(process))?;
        // If the keeper has refused already, its answer says why.
        let _ = channel.send_bytes(Stream::Stdout as u8, input);
        answer(&channel)
    }

    /// Closes a process's stdin.
    pub fn close_input(&self, process: Selector) -> OpResult<()> {
        self.ask(SandboxOp::CloseInput(process))
    }

    /// Resizes a process's terminal.
    pub fn resize(&self, process: Selector, size: WindowSize) -> OpResult<()> {
        self.ask(SandboxOp::Resize(process, size))
    }

    /// Sends a signal to a process and its group.
    pub fn signal(&self, process: Selector, signal: i32) -> OpResult<()> {
        self.ask(SandboxOp::Signal(process, signal))
    }
}
