//! Takes the TCP connections that programs inside make to addresses outside.
//!
//! A sandbox has no route there. A program's `connect` waits while the guest passes its socket out,
//! and that socket is then connected to a listener on the sandbox's loopback. So this needs no
//! device, firewall or capability, and if any part fails, the program simply has no network.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::sockopt::{Timeout, set_ipv6_v6only, set_socket_timeout, socket_domain};
use rustix::net::{AddressFamily, connect, getpeername, getsockname};

use crate::channel::Channel;
use crate::protocol::Call;
use crate::sys::notify::{self, Answer};

/// The address in the sandbox's `resolv.conf`.
pub(crate) const NAME_SERVER: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 53);
/// Where redirected connections arrive, inside.
pub const JUNCTION: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 61083);
const PATIENCE: Duration = Duration::from_secs(10);
const LONGEST_CALL: usize = 1 << 10;

/// The keeper's end of the redirection.
#[derive(Debug)]
pub struct Switchboard {
    pub(crate) guest: Channel,
    pub(crate) notices: OwnedFd,
    pub(crate) junction: TcpListener,
}

impl Switchboard {
    /// Serves until the sandbox ends. A connection that `route` finds no way for is refused, and any
    /// other is given to `carry`.
    pub fn serve<Route>(
        self,
        route: impl Fn(SocketAddr) -> Option<Route>,
        carry: impl Fn(TcpStream, Route),
    ) -> io::Result<()> {
        self.guest.set_timeout(None)?;
        set_socket_timeout(&self.junction, Timeout::Recv, Some(PATIENCE))?;
        loop {
            let mut frame = self.guest.receive_at_most(LONGEST_CALL)?;
            let Call { id, address } = frame.message()?;
            // The kernel drops a descriptor for which this process has no room.
            let socket = frame.descriptors.pop().ok_or(Errno::MFILE);
            let outcome = match route(address)
                .map(|route| (socket.map_err(Into::into).and_then(|it| self.join(it)), route))
            {
                Some((Ok(stream), route)) => {
                    carry(stream, route);
                    Ok(())
                }
                Some((Err(error), _)) => Err(Errno::from_io_error(&error).unwrap_or(Errno::IO)),
                None => Err(Errno::CONNREFUSED),
            };
            notify::answer(self.notices.as_fd(), id, Answer::Return(outcome));
        }
    }

    /// Connects a program's socket to the junction, and returns the other end.
    fn join(&self, socket: OwnedFd) -> io::Result<TcpStream> {
        if getpeername(&socket).is_ok() {
            return Err(Errno::ISCONN.into());
        }
        let address: IpAddr = if socket_domain(&socket)? == AddressFamily::INET6 {
            // A socket that is bound already keeps its setting, and `connect` then says so.
            let _ = set_ipv6_v6only(&socket, false);
            JUNCTION.ip().to_ipv6_mapped().into()
        } else {
            (*JUNCTION.ip()).into()
        };
        let junction = SocketAddr::new(address, JUNCTION.port());
        match connect(&socket, &junction) {
            Ok(()) | Err(Errno::INPROGRESS) => {}
            Err(errno) => return Err(errno.into()),
        }
        let port = SocketAddr::try_from(getsockname(&socket)?)?.port();
        loop {
            // Anything else has dialled the junction by its number, and is dropped.
            let (stream, peer) = self.junction.accept()?;
            if peer.port() == port {
                return Ok(stream);
            }
        }
    }
}
