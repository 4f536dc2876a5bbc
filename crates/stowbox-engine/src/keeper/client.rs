//! One client of a keeper. A disconnected client is no error: what is sent to it is dropped.

use std::os::fd::AsFd;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::Serialize;
use stowbox_model::protocol::{Control, Reply};
use stowbox_model::record::Ending;
use stowbox_model::sandbox_api::error::OpResult;
use stowbox_sandbox::Channel;
use stowbox_util::lock;

use super::job_state::JobState;
use crate::state::log::Stream;

pub(crate) struct Client {
    channel: Channel,
    send_lock: Mutex<()>,
    is_attached: AtomicBool,
}

impl Client {
    pub(crate) fn new(channel: Channel) -> Self {
        Self { channel, send_lock: Mutex::new(()), is_attached: AtomicBool::new(true) }
    }

    /// Waits for a slow client, which slows the command that is writing.
    pub(super) fn output(&self, stream: Stream, bytes: &[u8]) {
        self.deliver(|channel| channel.send_bytes(stream as u8, bytes));
    }

    pub(crate) fn send(&self, reply: &Reply) {
        self.deliver(|channel| channel.send(reply));
    }

    /// Answers a call of the sandbox API.
    pub(super) fn reply(&self, outcome: OpResult<impl Serialize>) {
        self.send(&Reply::Value(serde_json::to_value(outcome).unwrap_or_default()));
    }

    /// Sends the final reply, after which a disconnect does not end the run.
    pub(crate) fn send_last(&self, reply: &Reply) {
        self.deliver(|channel| {
            self.is_attached.store(false, Ordering::SeqCst);
            channel.send(reply)
        });
        self.channel.close();
    }

    /// Hands over a command's stdin. The client writes to it directly, so a command that does not
    /// read can never hold up a signal.
    pub(super) fn send_descriptor(&self, input: &impl AsFd) {
        self.deliver(|channel| channel.send_with(&Reply::Input, &[input.as_fd()]));
    }

    /// Sends a progress note.
    pub(crate) fn note(&self, note: &str) {
        tracing::debug!("{note}");
        self.try_send(&Reply::Note(note.to_owned()));
    }

    /// Sends a reply, unless that would mean waiting for the client.
    pub(super) fn try_send(&self, reply: &Reply) {
        let Ok(_guard) = self.send_lock.try_lock() else { return };
        let mut watched = [PollFd::new(&self.channel, PollFlags::OUT)];
        if self.is_attached() && poll(&mut watched, Some(&Timespec::default())) == Ok(1) {
            let _ = self.channel.send(reply);
        }
    }

    /// Reads a job's client until it disconnects, and calls `end` each time that it wants the job ended.
    pub(super) fn follow(&self, job: &Mutex<JobState>, mut end: impl FnMut(Ending, Option<i32>)) {
        while let Some(control) = self.receive() {
            match control {
                Control::Detach => self.detach(),
                Control::Signal(signal) if control.ends_a_run() => {
                    end(Ending::Interrupted, Some(128 + signal));
                }
                Control::Signal(signal) => lock(job).signal(signal),
            }
        }
        if self.is_attached() {
            end(Ending::ClientDied, None);
        }
    }

    /// Waits for the client's next message. `None` means that it has disconnected.
    pub(super) fn receive(&self) -> Option<Control> {
        self.channel.receive().ok()
    }

    /// Waits for the client's next raw bytes. `None` means that it has disconnected.
    pub(super) fn receive_bytes(&self) -> Option<Vec<u8>> {
        self.channel.receive_frame().ok().map(|frame| frame.bytes)
    }

    pub(super) fn is_attached(&self) -> bool {
        self.is_attached.load(Ordering::SeqCst)
    }

    /// Disconnects the client, with no effect on the run.
    pub(super) fn detach(&self) {
        self.is_attached.store(false, Ordering::SeqCst);
        self.channel.close();
    }

    fn deliver(&self, send: impl FnOnce(&Channel) -> std::io::Result<()>) {
        let _guard = lock(&self.send_lock);
        if self.is_attached() {
            let _ = send(&self.channel);
        }
    }
}
