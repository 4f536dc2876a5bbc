//! The transparent proxy: takes over the outbound TCP connections of programs inside.
//!
//! A sandbox has no route out. A program's `connect` blocks while the guest passes its socket to
//! the keeper, which connects it to a listener on the sandbox's loopback. This needs no device,
//! firewall or capability, and if any part fails, the program simply has no network.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::sockopt::{Timeout, set_ipv6_v6only, set_socket_timeout, socket_domain};
use rustix::net::{AddressFamily, connect, getpeername, getsockname};

use crate::channel::Channel;
use crate::protocol::PendingConnect;
use crate::sys::notify::{self, SyscallResponse};

/// The address in the sandbox's `resolv.conf`.
pub(crate) const NAME_SERVER: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 53);
/// The listener inside the sandbox to which connections are redirected.
pub const TRANSPARENT_PROXY_ADDRESS: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 61083);
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_MESSAGE_BYTES: usize = 1 << 10;

/// The keeper's side of the transparent proxy.
#[derive(Debug)]
pub struct TransparentProxy {
    pub(crate) guest: Channel,
    pub(crate) notify_fd: OwnedFd,
    pub(crate) tcp_listener: TcpListener,
}

impl TransparentProxy {
    /// Serves until the sandbox ends. A connection for which `route` returns `None` is refused, and
    /// any other is passed to `forward`.
    pub fn serve<Route>(
        self,
        route: impl Fn(SocketAddr) -> Option<Route>,
        forward: impl Fn(TcpStream, Route),
    ) -> io::Result<()> {
        self.guest.set_timeout(None)?;
        set_socket_timeout(&self.tcp_listener, Timeout::Recv, Some(TIMEOUT))?;
        loop {
            let mut frame = self.guest.receive_at_most(MAX_MESSAGE_BYTES)?;
            let PendingConnect { id, address } = frame.message()?;
            // The kernel drops a descriptor for which this process has no room.
            let socket = frame.descriptors.pop().ok_or(Errno::MFILE);
            let outcome = match route(address)
                .map(|route| (socket.map_err(Into::into).and_then(|it| self.join(it)), route))
            {
                Some((Ok(stream), route)) => {
                    forward(stream, route);
                    Ok(())
                }
                Some((Err(error), _)) => Err(Errno::from_io_error(&error).unwrap_or(Errno::IO)),
                None => Err(Errno::CONNREFUSED),
            };
            notify::answer(self.notify_fd.as_fd(), id, SyscallResponse::Return(outcome));
        }
    }

    /// Connects a program's socket to the listener, and returns the accepted end.
    fn join(&self, socket: OwnedFd) -> io::Result<TcpStream> {
        if getpeername(&socket).is_ok() {
            return Err(Errno::ISCONN.into());
        }
        let address: IpAddr = if socket_domain(&socket)? == AddressFamily::INET6 {
            // This fails for a socket that is already bound, and `connect` then reports the error.
            let _ = set_ipv6_v6only(&socket, false);
            TRANSPARENT_PROXY_ADDRESS.ip().to_ipv6_mapped().into()
        } else {
            (*TRANSPARENT_PROXY_ADDRESS.ip()).into()
        };
        let tcp_listener = SocketAddr::new(address, TRANSPARENT_PROXY_ADDRESS.port());
        match connect(&socket, &tcp_listener) {
            Ok(()) | Err(Errno::INPROGRESS) => {}
            Err(errno) => return Err(errno.into()),
        }
        let port = SocketAddr::try_from(getsockname(&socket)?)?.port();
        loop {
            // Any other peer connected to the listener's port directly, and is dropped.
            let (stream, peer) = self.tcp_listener.accept()?;
            if peer.port() == port {
                return Ok(stream);
            }
        }
    }
}
