//! Copies a tunnel's bytes without inspecting them.

use std::any::Any;
use std::io;
use std::os::fd::AsFd;

use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::Semaphore;

use super::BoxedStream;

const BUFFER_BYTES: usize = 128 << 10;
const PIPE_BYTES: usize = 1 << 20;

/// Bounds the pipes in use, since each takes two of the process's descriptors.
static PIPES: Semaphore = Semaphore::const_new(16);

/// Copies both ways until both have ended, passing a half-close on.
pub(super) async fn join(mut client: BoxedStream, mut server: BoxedStream) {
    // Either side learns of a failure from its connection closing.
    if let (Some(client), Some(server)) = (as_socket(&mut client), as_socket(&mut server)) {
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        let _ = tokio::try_join!(
            pump(from_client, to_server, &PIPES),
            pump(from_server, to_client, &PIPES)
        );
    } else {
        let size = BUFFER_BYTES;
        let _ =
            tokio::io::copy_bidirectional_with_sizes(&mut client, &mut server, size, size).await;
    }
}

/// Takes HTTP's layers off a client's connection, so that [`join`] can find its socket.
pub(super) fn unwrap(upgraded: Upgraded) -> BoxedStream {
    match upgraded.downcast::<TokioIo<BoxedStream>>() {
        Ok(parts) if parts.read_buf.is_empty() => parts.io.into_inner(),
        Ok(parts) => {
            let (reader, writer) = tokio::io::split(parts.io.into_inner());
            Box::new(tokio::io::join(io::Cursor::new(parts.read_buf).chain(reader), writer))
        }
        Err(upgraded) => Box::new(TokioIo::new(upgraded)),
    }
}

fn as_socket(stream: &mut BoxedStream) -> Option<&mut TcpStream> {
    (&mut **stream as &mut dyn Any).downcast_mut()
}

/// Moves bytes with `splice`. A connection holds a pipe only while it has bytes to move, and copies
/// through a buffer when no pipe is free.
async fn pump(from: ReadHalf<'_>, mut to: WriteHalf<'_>, pipes: &Semaphore) -> io::Result<()> {
    'bursts: loop {
        from.readable().await?;
        let permit = pipes.try_acquire().ok();
        let Some((pipe_reader, pipe_writer)) =
            permit.as_ref().and_then(|_| pipe_with(PipeFlags::CLOEXEC).ok())
        else {
            let mut buffer = Vec::with_capacity(BUFFER_BYTES);
            match from.try_read_buf(&mut buffer) {
                Ok(0) => break,
                Ok(_) => to.write_all(&buffer).await?,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
            continue;
        };
        // This fails over the user's pipe memory quota, and the default size then serves.
        let _ = fcntl_setpipe_size(&pipe_writer, PIPE_BYTES);
        let (source, sink) = (from.as_ref(), to.as_ref());
        loop {
            let mut held = match source
                .try_io(Interest::READABLE, || shift(source, &pipe_writer, PIPE_BYTES))
            {
                Ok(0) => break 'bursts,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                other => other?,
            };
            while held > 0 {
                held -=
                    sink.async_io(Interest::WRITABLE, || shift(&pipe_reader, sink, held)).await?;
            }
        }
    }
    to.shutdown().await
}

fn shift(from: impl AsFd, to: impl AsFd, most: usize) -> io::Result<usize> {
    Ok(splice(from, None, to, None, most, SpliceFlags::MOVE | SpliceFlags::NONBLOCK)?)
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    async fn connection() -> (TcpStream, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let near = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        (near, listener.accept().await.unwrap().0)
    }

    #[tokio::test]
    async fn bytes_arrive_whole_whether_or_not_a_pipe_is_free() {
        let sent: Vec<u8> = (0..=250).cycle().take(3 << 20).collect();
        for free in [0, 1] {
            let (pipes, mut received) = (Semaphore::new(free), Vec::new());
            let (mut client, mut from) = connection().await;
            let (mut to, mut server) = connection().await;
            tokio::try_join!(
                async { client.write_all(&sent).await.and(client.shutdown().await) },
                pump(from.split().0, to.split().1, &pipes),
                server.read_to_end(&mut received),
            )
            .unwrap();
            assert!(received == sent);
            assert_eq!(pipes.available_permits(), free);
        }
    }
}
