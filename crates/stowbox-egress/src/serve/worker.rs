//! The proxy's one thread.
//!
//! The thread sleeps in `poll` until the first client connects, and only then builds a runtime:
//! most short commands never use the network.

use std::io;
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use tokio::sync::Semaphore;
use tokio::sync::mpsc::{
    UnboundedReceiver, UnboundedSender, WeakUnboundedSender, error::TryRecvError, unbounded_channel,
};

use super::buffers::Buffers;
use super::limits::MAX_CONNECTIONS;
use super::{ProxyState, connection, session};
use crate::Destination;

/// How many connections over the limit get a 503 at once. Any more are just closed.
const MAX_REJECTED: usize = 32;
const MAX_BLOCKING_THREADS: usize = 32;
const MAX_QUERY_BYTES: usize = 512;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// A socket for the proxy's thread to serve.
pub(crate) enum InboundSocket {
    /// With a destination, every connection is forwarded there. Without one, clients speak the
    /// proxy protocol.
    Listener(TcpListener, Option<Destination>),
    DnsServer(UdpSocket),
    Client(TcpStream, Destination),
}

impl AsFd for InboundSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Listener(socket, _) => socket.as_fd(),
            Self::DnsServer(socket) => socket.as_fd(),
            Self::Client(socket, _) => socket.as_fd(),
        }
    }
}

pub(crate) struct ProxyThread {
    /// Closing the channel stops the thread.
    running: Option<(UnboundedSender<InboundSocket>, JoinHandle<()>)>,
    pub(crate) inbound_sender: SocketSender,
}

/// Sends sockets to the proxy's thread, without keeping it alive.
#[derive(Clone)]
pub(crate) struct SocketSender {
    sender: WeakUnboundedSender<InboundSocket>,
    /// An eventfd that wakes the thread while it has no runtime.
    wake_fd: Arc<OwnedFd>,
}

impl ProxyThread {
    pub(crate) fn start(shared: Arc<ProxyState>) -> io::Result<Self> {
        let wake_fd = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let (sender, mut inbox) = unbounded_channel();
        let thread = thread::Builder::new().name("egress".to_owned()).spawn({
            let wake_fd = Arc::clone(&wake_fd);
            move || {
                if let Ok(Some(listeners)) = wait_for_first_client(&wake_fd, &mut inbox) {
                    // On failure the listeners close, so clients are refused and do not hang.
                    let _ = run(&shared, listeners, inbox);
                }
            }
        })?;
        let inbound_sender = SocketSender { sender: sender.downgrade(), wake_fd };
        Ok(Self { running: Some((sender, thread)), inbound_sender })
    }
}

impl SocketSender {
    pub(crate) fn add(&self, inbound: InboundSocket) -> io::Result<()> {
        rustix::io::ioctl_fionbio(&inbound, true)?;
        let sent = self.sender.upgrade().and_then(|sender| sender.send(inbound).ok());
        sent.ok_or_else(|| io::Error::other("its thread has ended"))?;
        self.wake()
    }

    fn wake(&self) -> io::Result<()> {
        rustix::io::write(&self.wake_fd, &1_u64.to_ne_bytes())?;
        Ok(())
    }
}

impl Drop for ProxyThread {
    fn drop(&mut self) {
        let Some((sender, thread)) = self.running.take() else { return };
        drop(sender);
        // A callback may hold the last reference to the proxy, and a thread cannot join itself.
        if self.inbound_sender.wake().is_ok() && thread.thread().id() != thread::current().id() {
            let _ = thread.join();
        }
    }
}

/// Collects listeners until one has a client. Returns `None` if the proxy is dropped first.
fn wait_for_first_client(
    wake_fd: &OwnedFd,
    inbox: &mut UnboundedReceiver<InboundSocket>,
) -> io::Result<Option<Vec<InboundSocket>>> {
    let mut listeners: Vec<InboundSocket> = Vec::new();
    loop {
        match inbox.try_recv() {
            Ok(client @ InboundSocket::Client(..)) => {
                listeners.push(client);
                return Ok(Some(listeners));
            }
            Ok(listener) => listeners.push(listener),
            Err(TryRecvError::Disconnected) => return Ok(None),
            Err(TryRecvError::Empty) => {
                let mut watched = vec![PollFd::new(wake_fd, PollFlags::IN)];
                watched.extend(listeners.iter().map(|it| PollFd::new(it, PollFlags::IN)));
                rustix::io::retry_on_intr(|| poll(&mut watched, None))?;
                if watched[1..].iter().any(|socket| !socket.revents().is_empty()) {
                    return Ok(Some(listeners));
                }
                rustix::io::read(wake_fd, &mut [0; 8])?;
            }
        }
    }
}

fn run(
    shared: &Arc<ProxyState>,
    listeners: Vec<InboundSocket>,
    mut inbox: UnboundedReceiver<InboundSocket>,
) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .enable_time()
        .thread_name("egress-blocking")
        .max_blocking_threads(MAX_BLOCKING_THREADS)
        .build()?;
    let acceptor = Acceptor {
        shared: Arc::clone(shared),
        buffers: Buffers::new(),
        served: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
        rejected: Arc::new(Semaphore::new(MAX_REJECTED)),
    };
    runtime.block_on(async {
        for listener in listeners {
            tokio::spawn(acceptor.clone().open(listener));
        }
        while let Some(listener) = inbox.recv().await {
            tokio::spawn(acceptor.clone().open(listener));
        }
    });
    // A lookup or a refresh that hangs must not hold up the end of the sandbox.
    runtime.shutdown_background();
    Ok(())
}

#[derive(Clone)]
struct Acceptor {
    shared: Arc<ProxyState>,
    buffers: Buffers,
    served: Arc<Semaphore>,
    rejected: Arc<Semaphore>,
}

impl Acceptor {
    async fn open(self, inbound: InboundSocket) -> io::Result<()> {
        match inbound {
            InboundSocket::Listener(socket, direct) => {
                self.accept(socket.try_into()?, direct).await
            }
            InboundSocket::DnsServer(socket) => self.answer_dns(socket.try_into()?).await,
            InboundSocket::Client(client, destination) => {
                self.take(client.try_into()?, Some(destination))
            }
        }
        Ok(())
    }

    async fn accept(&self, socket: tokio::net::TcpListener, direct: Option<Destination>) {
        loop {
            match socket.accept().await {
                Ok((client, _)) => self.take(client, direct.clone()),
                // Most likely descriptors ran out, and retrying at once would spin.
                Err(_) => tokio::time::sleep(PAUSE_AFTER_ERROR).await,
            }
        }
    }

    async fn answer_dns(&self, socket: tokio::net::UdpSocket) {
        let ProxyState { dns, allowlist, .. } = &*self.shared;
        let mut datagram = [0; MAX_QUERY_BYTES];
        loop {
            if let Ok((length, client)) = socket.recv_from(&mut datagram).await
                && let Some(response) = dns.answer(&datagram[..length], allowlist)
            {
                // A resolver retries if the response is lost.
                let _ = socket.send_to(&response, client).await;
            }
        }
    }

    fn take(&self, client: tokio::net::TcpStream, direct: Option<Destination>) {
        let _ = client.set_nodelay(true);
        if let Ok(slot) = Arc::clone(&self.served).try_acquire_owned() {
            let session =
                session::ClientSession::new(Arc::clone(&self.shared), self.buffers.clone());
            tokio::spawn(async move {
                session.serve(Box::new(client), direct).await;
                drop(slot);
            });
        } else if direct.is_none()
            && let Ok(slot) = Arc::clone(&self.rejected).try_acquire_owned()
        {
            tokio::spawn(async move {
                connection::reject(Box::new(client)).await;
                drop(slot);
            });
        }
    }
}
