//! The proxy's one thread.
//!
//! It sleeps in `poll` until the first client connects, and only then builds a runtime: most
//! short commands never use the network.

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

use super::body::Buffers;
use super::{Shared, session};
use crate::Destination;

/// Each connection takes two descriptors, and a process commonly has 1,024.
pub(super) const MAX_CONNECTIONS: usize = 400;
/// Connections over the limit that are being told so. Any more are just closed.
const MAX_TURNED_AWAY: usize = 32;
const MAX_BLOCKING_THREADS: usize = 32;
const MAX_QUERY_BYTES: usize = 512;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// Where work comes from.
pub(crate) enum Inlet {
    /// With where every connection goes. Without that, clients speak to the proxy and say so.
    Listener(TcpListener, Option<Destination>),
    Names(UdpSocket),
    Client(TcpStream, Destination),
}

impl AsFd for Inlet {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Listener(socket, _) => socket.as_fd(),
            Self::Names(socket) => socket.as_fd(),
            Self::Client(socket, _) => socket.as_fd(),
        }
    }
}

pub(crate) struct Worker {
    /// Closing the channel stops the thread.
    running: Option<(UnboundedSender<Inlet>, JoinHandle<()>)>,
    pub(crate) intake: Intake,
}

/// Gives the worker more to do, without keeping it alive.
#[derive(Clone)]
pub(crate) struct Intake {
    sender: WeakUnboundedSender<Inlet>,
    /// Makes the thread look at the channel while it has no runtime.
    bell: Arc<OwnedFd>,
}

impl Worker {
    pub(crate) fn start(shared: Arc<Shared>) -> io::Result<Self> {
        let bell = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let (sender, mut inbox) = unbounded_channel();
        let thread = thread::Builder::new().name("egress".to_owned()).spawn({
            let bell = Arc::clone(&bell);
            move || {
                if let Ok(Some(listeners)) = wait_for_first_client(&bell, &mut inbox) {
                    // On failure the listeners close, so clients are refused and do not hang.
                    let _ = run(&shared, listeners, inbox);
                }
            }
        })?;
        let intake = Intake { sender: sender.downgrade(), bell };
        Ok(Self { running: Some((sender, thread)), intake })
    }
}

impl Intake {
    pub(crate) fn add(&self, inlet: Inlet) -> io::Result<()> {
        rustix::io::ioctl_fionbio(&inlet, true)?;
        let sent = self.sender.upgrade().and_then(|sender| sender.send(inlet).ok());
        sent.ok_or_else(|| io::Error::other("its thread has ended"))?;
        self.ring()
    }

    fn ring(&self) -> io::Result<()> {
        rustix::io::write(&self.bell, &1_u64.to_ne_bytes())?;
        Ok(())
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let Some((sender, thread)) = self.running.take() else { return };
        drop(sender);
        // A callback may hold the last reference to the proxy, and a thread cannot join itself.
        if self.intake.ring().is_ok() && thread.thread().id() != thread::current().id() {
            let _ = thread.join();
        }
    }
}

/// Collects listeners until one has a client. Returns nothing if the proxy is dropped first.
fn wait_for_first_client(
    bell: &OwnedFd,
    inbox: &mut UnboundedReceiver<Inlet>,
) -> io::Result<Option<Vec<Inlet>>> {
    let mut listeners: Vec<Inlet> = Vec::new();
    loop {
        match inbox.try_recv() {
            Ok(client @ Inlet::Client(..)) => {
                listeners.push(client);
                return Ok(Some(listeners));
            }
            Ok(listener) => listeners.push(listener),
            Err(TryRecvError::Disconnected) => return Ok(None),
            Err(TryRecvError::Empty) => {
                let mut watched = vec![PollFd::new(bell, PollFlags::IN)];
                watched.extend(listeners.iter().map(|it| PollFd::new(it, PollFlags::IN)));
                rustix::io::retry_on_intr(|| poll(&mut watched, None))?;
                if watched[1..].iter().any(|socket| !socket.revents().is_empty()) {
                    return Ok(Some(listeners));
                }
                rustix::io::read(bell, &mut [0; 8])?;
            }
        }
    }
}

fn run(
    shared: &Arc<Shared>,
    listeners: Vec<Inlet>,
    mut inbox: UnboundedReceiver<Inlet>,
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
        turned_away: Arc::new(Semaphore::new(MAX_TURNED_AWAY)),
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
    shared: Arc<Shared>,
    buffers: Buffers,
    served: Arc<Semaphore>,
    turned_away: Arc<Semaphore>,
}

impl Acceptor {
    async fn open(self, inlet: Inlet) -> io::Result<()> {
        match inlet {
            Inlet::Listener(socket, direct) => self.accept(socket.try_into()?, direct).await,
            Inlet::Names(socket) => self.answer_names(socket.try_into()?).await,
            Inlet::Client(client, destination) => self.take(client.try_into()?, Some(destination)),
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

    async fn answer_names(&self, socket: tokio::net::UdpSocket) {
        let Shared { names, gate, .. } = &*self.shared;
        let mut datagram = [0; MAX_QUERY_BYTES];
        loop {
            if let Ok((length, asker)) = socket.recv_from(&mut datagram).await
                && let Some(response) = names.answer(&datagram[..length], gate)
            {
                // A resolver that hears nothing asks again.
                let _ = socket.send_to(&response, asker).await;
            }
        }
    }

    fn take(&self, client: tokio::net::TcpStream, direct: Option<Destination>) {
        let _ = client.set_nodelay(true);
        if let Ok(slot) = Arc::clone(&self.served).try_acquire_owned() {
            let session = session::Session::new(Arc::clone(&self.shared), self.buffers.clone());
            tokio::spawn(async move {
                session.serve(Box::new(client), direct).await;
                drop(slot);
            });
        } else if direct.is_none()
            && let Ok(slot) = Arc::clone(&self.turned_away).try_acquire_owned()
        {
            tokio::spawn(async move {
                session::turn_away(Box::new(client)).await;
                drop(slot);
            });
        }
    }
}
