//! Restricts a plain container, which shares its keeper's network, to loopback.
//!
//! No process inside creates an IP socket. Its `socket` call blocks while the keeper creates one
//! bound to the loopback device, which takes a capability to undo. The arguments are all integers,
//! so there is no race between check and use.
//!
//! Only TCP over IPv4 is given out: a datagram can name another device, and so can an IPv6 address.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

use crate::sys;
use crate::sys::notify::{self, Notification, SyscallResponse};

const FLAGS: i32 = libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;

/// Answers the `socket` calls that arrive on `notify_fd`, until no process is left.
pub(crate) fn serve(notify_fd: &OwnedFd) {
    let mut waiting = [PollFd::new(notify_fd, PollFlags::IN)];
    while retry_on_intr(|| poll(&mut waiting, None)).is_ok()
        && waiting[0].revents().contains(PollFlags::IN)
    {
        let Some(notification) = notify::receive(notify_fd) else { continue };
        let answer = create_socket(notify_fd, &notification).map_or_else(
            |error| SyscallResponse::Return(Err(Errno::from_io_error(&error).unwrap_or(Errno::IO))),
            SyscallResponse::Descriptor,
        );
        notify::answer(notify_fd.as_fd(), notification.id, answer);
    }
}

/// Creates the socket, and returns its descriptor number in the caller.
fn create_socket(notify_fd: &OwnedFd, notification: &Notification) -> io::Result<i32> {
    let flags = flags_of(notification.int(0), notification.int(1), notification.int(2))?;
    let socket =
        socket_with(AddressFamily::INET, SocketType::STREAM, flags | SocketFlags::CLOEXEC, None)?;
    sys::bind_to_loopback(socket.as_fd())?;
    notify::add_fd(
        notify_fd.as_fd(),
        notification.id,
        socket.as_fd(),
        flags.contains(SocketFlags::CLOEXEC),
    )
}

fn flags_of(family: i32, kind: i32, protocol: i32) -> Result<SocketFlags, Errno> {
    match (family, kind & !FLAGS, protocol) {
        (libc::AF_INET, libc::SOCK_STREAM, 0 | libc::IPPROTO_TCP) => {
            Ok(SocketFlags::from_bits_truncate((kind & FLAGS).cast_unsigned()))
        }
        (libc::AF_INET, ..) => Err(Errno::PROTONOSUPPORT),
        _ => Err(Errno::AFNOSUPPORT),
    }
}

#[cfg(test)]
mod tests {
    use libc::{AF_INET, AF_INET6, IPPROTO_MPTCP, SOCK_DGRAM, SOCK_NONBLOCK, SOCK_STREAM};

    use super::*;

    #[test]
    fn only_tcp_over_ipv4_is_given_out() {
        assert_eq!(flags_of(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 6), Ok(SocketFlags::NONBLOCK));
        assert_eq!(flags_of(AF_INET, SOCK_DGRAM, 0), Err(Errno::PROTONOSUPPORT));
        assert_eq!(flags_of(AF_INET, SOCK_STREAM, IPPROTO_MPTCP), Err(Errno::PROTONOSUPPORT));
        assert_eq!(flags_of(AF_INET6, SOCK_STREAM, 0), Err(Errno::AFNOSUPPORT));
    }
}
