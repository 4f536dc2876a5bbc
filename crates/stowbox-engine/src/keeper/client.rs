//! One client of a keeper. A client that has gone is no error: what is sent to it is dropped.

use std::os::fd::AsFd;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use stowbox_sandbox::Channel;
use stowbox_util::lock;

use crate::model::protocol::{Control, Reply};
use crate::state::log::Stream;

pub(crate) struct Client {
    channel: Channel,
    turn_to_send: Mutex<()>,
    is_attached: AtomicBool,
}

impl Client {
    pub(crate) fn new(channel: Channel) -> Self {
        Self { channel, turn_to_send: Mutex::new(()), is_attached: AtomicBool::new(true) }
    }

    /// Waits for a slow client, which slows the command that is writing.
    pub(super) fn output(&self, stream: Stream, bytes: &[u8]) {
        self.deliver(|channel| channel.send_bytes(stream as u8, bytes));
    }

    pub(crate) fn send(&self, reply: &Reply) {
        self.deliver(|channel| channel.send(reply));
    }

    /// Sends a reply after which the client's leaving means nothing.
    pub(crate) fn send_last(&self, reply: &Reply) {
        self.deliver(|channel| {
            self.is_attached.store(false, Ordering::SeqCst);
            channel.send(reply)
        });
        self.channel.close();
    }

    /// Hands over a command's stdin. The client writes to it directly, so a command that does not
    /// read can never hold up a signal.
    pub(super) fn give_input(&self, input: &impl AsFd) {
        self.deliver(|channel| channel.send_with(&Reply::Input, &[input.as_fd()]));
    }

    /// Says what is being done.
    pub(crate) fn note(&self, note: &str) {
        self.offer(&Reply::Note(note.to_owned()));
    }

    /// Sends a reply, unless that would mean waiting for the client.
    pub(super) fn offer(&self, reply: &Reply) {
        let Ok(_turn) = self.turn_to_send.try_lock() else { return };
        let mut watched = [PollFd::new(&self.channel, PollFlags::OUT)];
        if self.is_attached() && poll(&mut watched, Some(&Timespec::default())) == Ok(1) {
            let _ = self.channel.send(reply);
        }
    }

    /// Waits for what the client says next. `None` means that it has gone.
    pub(super) fn hear(&self) -> Option<Control> {
        self.channel.receive().ok()
    }

    /// Waits for the client's next raw bytes. `None` means that it has gone.
    pub(super) fn hear_bytes(&self) -> Option<Vec<u8>> {
        self.channel.receive_frame().ok().map(|frame| frame.bytes)
    }

    pub(super) fn is_attached(&self) -> bool {
        self.is_attached.load(Ordering::SeqCst)
    }

    /// Lets the client go, with no effect on the run.
    pub(super) fn detach(&self) {
        self.is_attached.store(false, Ordering::SeqCst);
        self.channel.close();
    }

    fn deliver(&self, send: impl FnOnce(&Channel) -> std::io::Result<()>) {
        let _turn = lock(&self.turn_to_send);
        if self.is_attached() {
            let _ = send(&self.channel);
        }
    }
}
