//! Handles the guest's seccomp notifications: outbound `connect`, and root's set-id `chmod`.

use std::ffi::{CStr, OsStr};
use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, chmod};
use rustix::io::Errno;
use rustix::net::{ipproto, sockopt};
use rustix::process::{
    Pid, PidfdFlags, PidfdGetfdFlags, WaitOptions, pidfd_getfd, pidfd_open, waitpid,
};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::filters;
use crate::channel::Channel;
use crate::error::{StepContext, StepFailure};
use crate::protocol::{GuestReply, PendingConnect};
use crate::sys::notify::{self, Notification, SyscallResponse};
use crate::sys::{self, SingleThreaded};
use crate::transparent_proxy::{NAME_SERVER, TRANSPARENT_PROXY_ADDRESS};

pub(super) struct Interceptor {
    listener: OwnedFd,
    /// The channel to the keeper's transparent proxy, once the keeper has asked for one.
    transparent_proxy: Option<Channel>,
    /// The DNS socket, if binding port 53 needed capabilities that the guest has since dropped.
    dns_socket: Option<UdpSocket>,
}

pub(super) fn bind_dns() -> Result<UdpSocket, StepFailure> {
    UdpSocket::bind((NAME_SERVER, 53)).step("listen for DNS")
}

impl Interceptor {
    /// Returns `None` if stowbox itself runs under a notification filter, as in some containers.
    pub(super) fn install(dns_socket: Option<UdpSocket>) -> Option<Self> {
        notify::install(filters::NOTIFY).ok().map(|listener| Self {
            listener,
            transparent_proxy: None,
            dns_socket,
        })
    }

    /// Sends the keeper the transparent proxy's descriptors, and from then on each outbound
    /// `connect`.
    pub(super) fn start_transparent_proxy(&mut self, keeper: Channel) -> io::Result<()> {
        let mut bind = || -> Result<_, StepFailure> {
            let tcp_listener =
                TcpListener::bind(TRANSPARENT_PROXY_ADDRESS).step("listen for connections")?;
            Ok((tcp_listener, self.dns_socket.take().map_or_else(bind_dns, Ok)?))
        };
        match bind() {
            Ok((tcp_listener, dns_socket)) => {
                let parts = [self.listener.as_fd(), tcp_listener.as_fd(), dns_socket.as_fd()];
                self.transparent_proxy.insert(keeper).send_with(&GuestReply::Done, &parts)
            }
            Err(failure) => keeper.send(&GuestReply::Failed(failure)),
        }
    }

    /// Handles one pending notification.
    pub(super) fn serve(&self, single_threaded: SingleThreaded) {
        let Some(notification) = notify::receive(self) else { return };
        let answer = if notification.call == libc::SYS_connect {
            // A `connect` that is not redirected proceeds, in a network that has only loopback.
            self.redirect(&notification).is_none().then_some(SyscallResponse::Proceed)
        } else {
            self.strip_setid(single_threaded, notification)
                .err()
                .map(|_| SyscallResponse::Return(Err(Errno::PERM)))
        };
        answer.into_iter().for_each(|answer| notify::answer(self.as_fd(), notification.id, answer));
    }

    fn redirect(&self, notification: &Notification) -> Option<()> {
        let transparent_proxy = self.transparent_proxy.as_ref()?;
        let address = outside_address(notification.read(1, &mut [0; 24]).ok()?)?;
        let process = pidfd_open(process_of(notification.thread)?, PidfdFlags::empty()).ok()?;
        let socket = pidfd_getfd(process, notification.int(0), PidfdGetfdFlags::empty()).ok()?;
        sockopt::socket_protocol(&socket).ok()?.filter(|protocol| *protocol == ipproto::TCP)?;
        transparent_proxy
            .send_with(&PendingConnect { id: notification.id, address }, &[socket.as_fd()])
            .ok()
    }

    /// Runs the `chmod` in a child, so that no `/proc` path can lead to the guest's own
    /// descriptors.
    fn strip_setid(
        &self,
        single_threaded: SingleThreaded,
        notification: Notification,
    ) -> io::Result<()> {
        let Some(child) = single_threaded.fork(0)? else {
            sys::finish_with_only(self.as_fd(), notification, |listener, notification| {
                let result = set_plain_mode(&notification)
                    .map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::PERM));
                notify::answer(listener, notification.id, SyscallResponse::Return(result));
            })
        };
        let ended = waitpid(Some(child), WaitOptions::UNTRACED)?;
        if ended.is_some_and(|(_, status)| status.stopped()) {
            sys::kill(child.as_raw_pid(), libc::SIGKILL);
        }
        match ended.and_then(|(_, status)| status.exit_status()) {
            Some(0) => Ok(()),
            _ => Err(io::ErrorKind::Interrupted.into()),
        }
    }
}

impl AsFd for Interceptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

/// Reads a `sockaddr`, unless it is of another family or names the sandbox itself.
fn outside_address(bytes: &[u8]) -> Option<SocketAddr> {
    let (family, rest) = bytes.split_first_chunk()?;
    let (port, rest) = rest.split_first_chunk()?;
    let address = match u16::from_ne_bytes(*family).into() {
        libc::AF_INET => Ipv4Addr::from(*rest.first_chunk::<4>()?).into(),
        libc::AF_INET6 => Ipv6Addr::from(*rest.get(4..)?.first_chunk::<16>()?).to_canonical(),
        _ => return None,
    };
    let port = u16::from_be_bytes(*port);
    let is_own = std::net::IpAddr::is_loopback(&address) || address.is_unspecified();
    (!is_own && port != 0).then_some(SocketAddr::new(address, port))
}

fn process_of(thread: i32) -> Option<Pid> {
    // A process chooses its own name, which need not be UTF-8.
    let status = fs::read(format!("/proc/{thread}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    Pid::from_raw(status.lines().find_map(|line| line.strip_prefix("Tgid:"))?.trim().parse().ok()?)
}

/// Carries out a `chmod`, `fchmod` or `fchmodat` as its caller, without the set-id bits.
fn set_plain_mode(notification: &Notification) -> io::Result<()> {
    let caller = PathBuf::from(format!("/proc/{}", notification.thread));
    let namespace = File::open(caller.join("ns/user"))?;
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::User))?;

    let descriptor = |fd| match fd {
        libc::AT_FDCWD => caller.join("cwd"),
        _ => caller.join(format!("fd/{fd}")),
    };
    let beneath = |folder: PathBuf, index| -> io::Result<PathBuf> {
        let mut buffer = [0; 4096];
        let text = CStr::from_bytes_until_nul(notification.read(index, &mut buffer)?);
        let path = Path::new(OsStr::from_bytes(text.or(Err(Errno::NAMETOOLONG))?.to_bytes()));
        // libc uses `/proc/self/fd/N` for a `chmod` that must not follow a link.
        Ok(path.strip_prefix("/proc/self").map_or(folder.join(path), |rest| caller.join(rest)))
    };
    let (path, mode) = match notification.call {
        libc::SYS_fchmod => (descriptor(notification.int(0)), notification.int(1)),
        libc::SYS_fchmodat => (beneath(descriptor(notification.int(0)), 1)?, notification.int(2)),
        _ => (beneath(descriptor(libc::AT_FDCWD), 0)?, notification.int(1)),
    };
    Ok(chmod(path, Mode::from_raw_mode(mode.cast_unsigned() & 0o1777))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sockaddr(address: &str) -> Vec<u8> {
        let address: SocketAddr = address.parse().unwrap();
        let (family, rest) = match address {
            SocketAddr::V4(v4) => (2_u16, [&v4.ip().octets()[..], &[0; 8]].concat()),
            SocketAddr::V6(v6) => (10, [&[0; 4][..], &v6.ip().octets()].concat()),
        };
        [&family.to_ne_bytes()[..], &address.port().to_be_bytes(), &rest].concat()
    }

    #[test]
    fn only_addresses_outside_are_redirected() {
        for own in ["127.0.0.1:1", "127.9.9.9:1", "0.0.0.0:1", "[::1]:1", "[::ffff:127.0.0.1]:1"] {
            assert_eq!(outside_address(&sockaddr(own)), None, "{own}");
        }
        for (given, read) in [
            ("192.0.2.1:443", "192.0.2.1:443"),
            ("[::ffff:192.0.2.1]:22", "192.0.2.1:22"),
            ("[2001:db8::1]:80", "[2001:db8::1]:80"),
        ] {
            assert_eq!(outside_address(&sockaddr(given)), read.parse().ok());
        }
        assert_eq!(outside_address(&sockaddr("[2001:db8::1]:80")[..20]), None);
    }
}
