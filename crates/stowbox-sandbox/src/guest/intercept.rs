//! The system calls that the guest hears of: connections to the outside, and root's set-id modes.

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
use crate::error::{Failure, Step};
use crate::protocol::{Call, Reply};
use crate::switchboard::{JUNCTION, NAME_SERVER};
use crate::sys::notify::{self, Answer, Notice};
use crate::sys::{self, SingleThreaded};

pub(super) struct Interceptor {
    listener: OwnedFd,
    /// Where the keeper hears of connections, once it has asked to.
    switchboard: Option<Channel>,
    /// The socket for DNS, where it had to be made while the guest had its capabilities.
    names: Option<UdpSocket>,
}

pub(super) fn listen_for_names() -> Result<UdpSocket, Failure> {
    UdpSocket::bind((NAME_SERVER, 53)).step("listen for DNS")
}

impl Interceptor {
    /// Returns nothing where stowbox itself runs under such a filter, as in some containers.
    pub(super) fn install(names: Option<UdpSocket>) -> Option<Self> {
        notify::install(filters::NOTIFY).ok().map(|listener| Self {
            listener,
            switchboard: None,
            names,
        })
    }

    /// Gives the keeper the parts of a switchboard, and from now on tells it of each connection.
    pub(super) fn open_switchboard(&mut self, keeper: Channel) -> io::Result<()> {
        let mut bind = || -> Result<_, Failure> {
            let junction = TcpListener::bind(JUNCTION).step("listen for connections")?;
            Ok((junction, self.names.take().map_or_else(listen_for_names, Ok)?))
        };
        match bind() {
            Ok((junction, names)) => {
                let parts = [self.listener.as_fd(), junction.as_fd(), names.as_fd()];
                self.switchboard.insert(keeper).send_with(&Reply::Done, &parts)
            }
            Err(failure) => keeper.send(&Reply::Failed(failure)),
        }
    }

    /// Deals with the call that waits.
    pub(super) fn serve(&self, alone: SingleThreaded) {
        let Some(notice) = notify::receive(self) else { return };
        let answer = if notice.call == libc::SYS_connect {
            // Whatever is not redirected meets a network that has loopback alone.
            self.redirect(&notice).is_none().then_some(Answer::Proceed)
        } else {
            self.mend_mode(alone, notice).err().map(|_| Answer::Return(Err(Errno::PERM)))
        };
        answer.into_iter().for_each(|answer| notify::answer(self.as_fd(), notice.id, answer));
    }

    fn redirect(&self, notice: &Notice) -> Option<()> {
        let switchboard = self.switchboard.as_ref()?;
        let address = outside_address(notice.read(1, &mut [0; 24]).ok()?)?;
        let process = pidfd_open(process_of(notice.thread)?, PidfdFlags::empty()).ok()?;
        let socket = pidfd_getfd(process, notice.int(0), PidfdGetfdFlags::empty()).ok()?;
        sockopt::socket_protocol(&socket).ok()?.filter(|protocol| *protocol == ipproto::TCP)?;
        switchboard.send_with(&Call { id: notice.id, address }, &[socket.as_fd()]).ok()
    }

    /// A child makes the call, so that no path can lead to the guest's own descriptors.
    fn mend_mode(&self, alone: SingleThreaded, notice: Notice) -> io::Result<()> {
        let Some(child) = alone.fork(0)? else {
            sys::finish_with_only(self.as_fd(), notice, |listener, notice| {
                let result = set_plain_mode(&notice)
                    .map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::PERM));
                notify::answer(listener, notice.id, Answer::Return(result));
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
fn set_plain_mode(notice: &Notice) -> io::Result<()> {
    let caller = PathBuf::from(format!("/proc/{}", notice.thread));
    let namespace = File::open(caller.join("ns/user"))?;
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::User))?;

    let descriptor = |fd| match fd {
        libc::AT_FDCWD => caller.join("cwd"),
        _ => caller.join(format!("fd/{fd}")),
    };
    let beneath = |folder: PathBuf, index| -> io::Result<PathBuf> {
        let mut buffer = [0; 4096];
        let text = CStr::from_bytes_until_nul(notice.read(index, &mut buffer)?);
        let path = Path::new(OsStr::from_bytes(text.or(Err(Errno::NAMETOOLONG))?.to_bytes()));
        // The C library names a descriptor in this way when it must not follow a link.
        Ok(path.strip_prefix("/proc/self").map_or(folder.join(path), |rest| caller.join(rest)))
    };
    let (path, mode) = match notice.call {
        libc::SYS_fchmod => (descriptor(notice.int(0)), notice.int(1)),
        libc::SYS_fchmodat => (beneath(descriptor(notice.int(0)), 1)?, notice.int(2)),
        _ => (beneath(descriptor(libc::AT_FDCWD), 0)?, notice.int(1)),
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
