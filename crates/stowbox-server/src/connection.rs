//! Connections that the server can close at any time, whatever their handlers are waiting for.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, Waker};

use axum::extract::connect_info::Connected;
use axum::serve::{self, IncomingStream};
use stowbox_util::lock;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::DropGuard;

/// Accepts [`Socket`]s.
pub(crate) struct SocketListener(pub(crate) TcpListener);

impl serve::Listener for SocketListener {
    type Io = Socket;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Socket, SocketAddr) {
        let (stream, address) = serve::Listener::accept(&mut self.0).await;
        // Nagle's algorithm would delay events and keystrokes, which are small.
        let _ = stream.set_nodelay(true);
        (
            Socket(Arc::new(Mutex::new(SocketState {
                stream: Some(stream),
                ..SocketState::default()
            }))),
            address,
        )
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }
}

/// A TCP stream whose reads and writes fail once its [`Connection`] has been reset.
pub(crate) struct Socket(Arc<Mutex<SocketState>>);

#[derive(Default)]
struct SocketState {
    stream: Option<TcpStream>,
    /// The tasks that last waited to read and to write. A closed stream wakes neither.
    waiting: [Option<Waker>; 2],
    latest_request: Option<DropGuard>,
}

#[derive(Clone, Copy)]
enum Direction {
    Read,
    Write,
}

/// A request's handle on its socket. It does not keep the socket open.
#[derive(Clone)]
pub(crate) struct Connection(Weak<Mutex<SocketState>>);

impl Connected<IncomingStream<'_, SocketListener>> for Connection {
    fn connect_info(incoming: IncomingStream<'_, SocketListener>) -> Self {
        Self(Arc::downgrade(&incoming.io().0))
    }
}

impl Connection {
    /// Keeps `guard` until the next call, or until the socket closes.
    pub(crate) fn keep_until_next_request(&self, guard: DropGuard) {
        if let Some(state) = self.0.upgrade() {
            lock(&state).latest_request = Some(guard);
        }
    }

    /// Closes the socket at once with a TCP reset, dropping any unsent data.
    pub(crate) fn reset(&self) {
        let Some(state) = self.0.upgrade() else { return };
        let SocketState { stream, waiting, .. } = std::mem::take(&mut *lock(&state));
        drop(stream.map(|stream| stream.set_zero_linger()));
        waiting.into_iter().flatten().for_each(Waker::wake);
    }
}

impl Socket {
    fn poll<T>(
        &self,
        direction: Direction,
        context: &mut Context,
        operation: impl FnOnce(Pin<&mut TcpStream>, &mut Context) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let mut state = lock(&self.0);
        let stream = state.stream.as_mut().ok_or(io::ErrorKind::ConnectionAborted)?;
        let outcome = operation(Pin::new(stream), context);
        if outcome.is_pending() {
            state.waiting[direction as usize] = Some(context.waker().clone());
        }
        outcome
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        self.poll(Direction::Read, context, |stream, context| stream.poll_read(context, buffer))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll(Direction::Write, context, |stream, context| stream.poll_write(context, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.poll(Direction::Write, context, |stream, context| {
            stream.poll_write_vectored(context, slices)
        })
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.poll(Direction::Write, context, AsyncWrite::poll_flush)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.poll(Direction::Write, context, AsyncWrite::poll_shutdown)
    }
}
