//! The proxy's one thread.
//!
//! It sleeps in `poll` until the first client connects, and only then builds a runtime: most
//! short commands never use the network.

use std::io;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use tokio::sync::Semaphore;
use tokio::sync::mpsc::{
    UnboundedReceiver, UnboundedSender, error::TryRecvError, unbounded_channel,
};

use super::body::Buffers;
use super::{Shared, session};
use crate::Destination;

/// Each connection takes two descriptors, and a process commonly has 1,024.
pub(super) const MAX_CONNECTIONS: usize = 400;
/// Connections over the limit that are being told so. Any more are just closed.
const MAX_TURNED_AWAY: usize = 32;
const MAX_BLOCKING_THREADS: usize = 32;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

pub(crate) struct Listener {
    pub(crate) socket: TcpListener,
    /// Where every connection goes. Without it, clients speak to the proxy and say so themselves.
    pub(crate) direct: Option<Destination>,
}

pub(crate) struct Worker {
    /// Closing the channel stops the thread.
    running: Option<(UnboundedSender<Listener>, JoinHandle<()>)>,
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
        Ok(Self { running: Some((sender, thread)), bell })
    }

    pub(crate) fn add(&self, listener: Listener) -> io::Result<()> {
        listener.socket.set_nonblocking(true)?;
        let sent = self.running.as_ref().and_then(|(sender, _)| sender.send(listener).ok());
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
        if self.ring().is_ok() && thread.thread().id() != thread::current().id() {
            let _ = thread.join();
        }
    }
}

/// Collects listeners until one has a client. Returns nothing if the proxy is dropped first.
fn wait_for_first_client(
    bell: &OwnedFd,
    inbox: &mut UnboundedReceiver<Listener>,
) -> io::Result<Option<Vec<Listener>>> {
    let mut listeners: Vec<Listener> = Vec::new();
    loop {
        match inbox.try_recv() {
            Ok(listener) => listeners.push(listener),
            Err(TryRecvError::Disconnected) => return Ok(None),
            Err(TryRecvError::Empty) => {
                let mut watched = vec![PollFd::new(bell, PollFlags::IN)];
                watched.extend(listeners.iter().map(|it| PollFd::new(&it.socket, PollFlags::IN)));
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
    listeners: Vec<Listener>,
    mut inbox: UnboundedReceiver<Listener>,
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
            tokio::spawn(acceptor.clone().accept(listener));
        }
        while let Some(listener) = inbox.recv().await {
            tokio::spawn(acceptor.clone().accept(listener));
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
    async fn accept(self, Listener { socket, direct }: Listener) -> io::Result<()> {
        let socket = tokio::net::TcpListener::from_std(socket)?;
        loop {
            let Ok((client, _)) = socket.accept().await else {
                // Most likely descriptors ran out, and retrying at once would spin.
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                continue;
            };
            let _ = client.set_nodelay(true);
            if let Ok(slot) = Arc::clone(&self.served).try_acquire_owned() {
                let session = session::Session::new(Arc::clone(&self.shared), self.buffers.clone());
                let direct = direct.clone();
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
}
