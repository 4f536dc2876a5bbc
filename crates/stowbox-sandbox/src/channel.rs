//! Frames over a Unix socket, with descriptors attached.
//!
//! A frame is a tag byte, a little-endian `u32` length and that many bytes. Tag 0 holds JSON; the
//! others are the caller's. Nothing is read past a frame's end, so `poll` reports whether another
//! frame is waiting.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

const MESSAGE_TAG: u8 = 0;
const MAX_DESCRIPTORS: usize = 3;
const MAX_FRAME_BYTES: usize = 256 << 20;
const ANCILLARY_BYTES: usize = rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS));

/// One end of a connection. Concurrent senders must take turns, and so must receivers.
#[derive(Debug)]
pub struct Channel(UnixStream);

/// A received frame.
#[derive(Debug)]
pub struct Frame {
    /// 0 for a message, or what [`Channel::send_bytes`] was given.
    pub tag: u8,
    /// The payload.
    pub bytes: Vec<u8>,
    /// The descriptors attached to the frame.
    pub descriptors: Vec<OwnedFd>,
}

impl Frame {
    /// Reads the payload as a message.
    pub fn message<T: DeserializeOwned>(&self) -> io::Result<T> {
        Ok(serde_json::from_slice(&self.bytes)?)
    }
}

impl Channel {
    /// Returns two connected ends.
    pub fn pair() -> io::Result<(Self, Self)> {
        UnixStream::pair().map(|(one, other)| (Self(one), Self(other)))
    }

    /// Takes the socket that a parent gave as stdin, and puts `/dev/null` in its place.
    pub fn from_stdin() -> io::Result<Self> {
        let socket = io::stdin().as_fd().try_clone_to_owned()?;
        rustix::stdio::dup2_stdin(std::fs::File::open("/dev/null")?)?;
        Ok(Self(socket.into()))
    }

    /// Sends a message.
    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        self.send_with(message, &[])
    }

    /// Sends a message with up to three descriptors.
    pub fn send_with(&self, message: &impl Serialize, fds: &[BorrowedFd]) -> io::Result<()> {
        self.send_frame(MESSAGE_TAG, &serde_json::to_vec(message)?, fds)
    }

    /// Sends raw bytes under a tag other than 0.
    pub fn send_bytes(&self, tag: u8, bytes: &[u8]) -> io::Result<()> {
        self.send_frame(tag, bytes, &[])
    }

    /// Forwards a frame that was received on another channel.
    pub fn forward(&self, frame: &Frame) -> io::Result<()> {
        let descriptors = Vec::from_iter(frame.descriptors.iter().map(AsFd::as_fd));
        self.send_frame(frame.tag, &frame.bytes, &descriptors)
    }

    fn send_frame(&self, tag: u8, bytes: &[u8], fds: &[BorrowedFd]) -> io::Result<()> {
        let [a, b, c, d] = u32::try_from(checked_length(bytes.len(), MAX_FRAME_BYTES)?)
            .map_err(io::Error::other)?
            .to_le_bytes();
        let header = [tag, a, b, c, d];
        let mut space = [MaybeUninit::uninit(); ANCILLARY_BYTES];
        let mut ancillary = SendAncillaryBuffer::new(&mut space);
        if !fds.is_empty() && !ancillary.push(SendAncillaryMessage::ScmRights(fds)) {
            return Err(io::Error::other("too many descriptors for one frame"));
        }
        let mut rest = &mut [IoSlice::new(&header), IoSlice::new(bytes)][..];
        while !rest.is_empty() {
            let sent =
                retry_on_intr(|| sendmsg(&self.0, rest, &mut ancillary, SendFlags::NOSIGNAL))?;
            ancillary.clear();
            IoSlice::advance_slices(&mut rest, sent);
        }
        Ok(())
    }

    /// Waits for the next frame. A closed connection is an `UnexpectedEof` error.
    pub fn receive_frame(&self) -> io::Result<Frame> {
        self.receive_at_most(MAX_FRAME_BYTES)
    }

    pub(crate) fn receive_at_most(&self, max_bytes: usize) -> io::Result<Frame> {
        let mut header = [0; 5];
        let mut space = [MaybeUninit::uninit(); ANCILLARY_BYTES];
        let mut ancillary = RecvAncillaryBuffer::new(&mut space);
        let received = retry_on_intr(|| {
            let buffers = &mut [IoSliceMut::new(&mut header)];
            recvmsg(&self.0, buffers, &mut ancillary, RecvFlags::CMSG_CLOEXEC)
        })?;
        let mut descriptors = Vec::new();
        for message in ancillary.drain() {
            if let RecvAncillaryMessage::ScmRights(fds) = message {
                descriptors.extend(fds);
            }
        }
        (&self.0).read_exact(&mut header[received.bytes..])?;
        let [tag, length @ ..] = header;
        let mut bytes = vec![0; checked_length(u32::from_le_bytes(length) as usize, max_bytes)?];
        (&self.0).read_exact(&mut bytes)?;
        Ok(Frame { tag, bytes, descriptors })
    }

    /// Waits for the next message.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<T> {
        self.receive_frame()?.message()
    }

    /// Sets or clears the timeout of each later send and receive.
    pub fn set_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        self.0.set_read_timeout(timeout)?;
        self.0.set_write_timeout(timeout)
    }

    /// Ends the connection, waking any thread that waits on it.
    pub fn close(&self) {
        // Shutdown fails only when the connection is already closed.
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

fn checked_length(length: usize, max: usize) -> io::Result<usize> {
    if length > max {
        let text = format!("a message of {length} bytes is over the limit of {max}");
        return Err(io::Error::new(io::ErrorKind::InvalidData, text));
    }
    Ok(length)
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<OwnedFd> for Channel {
    fn from(socket: OwnedFd) -> Self {
        Self(socket.into())
    }
}

impl From<Channel> for OwnedFd {
    fn from(channel: Channel) -> Self {
        channel.0.into()
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_frame_larger_than_the_socket_buffer_arrives_whole_with_its_descriptor() {
        let (sender, receiver) = Channel::pair().unwrap();
        let text = "x".repeat(3 << 20);
        let frame = std::thread::scope(|scope| {
            scope.spawn(|| sender.send_with(&text, &[io::stdin().as_fd()]).unwrap());
            receiver.receive_frame().unwrap()
        });
        assert_eq!(frame.message::<String>().unwrap(), text);
        assert_eq!(frame.descriptors.len(), 1);
    }

    #[test]
    fn an_absurd_length_is_refused_before_anything_is_allocated() {
        let (sender, receiver) = Channel::pair().unwrap();
        (&sender.0).write_all(&[0, 0xff, 0xff, 0xff, 0xff]).unwrap();
        assert_eq!(receiver.receive_frame().unwrap_err().kind(), io::ErrorKind::InvalidData);
    }
}
