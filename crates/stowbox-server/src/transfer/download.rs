//! Streams a blocking writer's output as a response body.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::http::{HeaderMap, HeaderValue};
use futures_util::{StreamExt, stream};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use stowbox_engine::{Cannot, Result};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use crate::caller::spawn_blocking;

const CHUNK_BYTES: usize = 128 << 10;
const WAITING_CHUNKS: usize = 4;
/// How long a receiver may stall. Meanwhile it holds a thread, and may block a prune.
const STALL_TIMEOUT: Duration = Duration::from_secs(300);
const UNSAFE_IN_A_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

/// Streams the output of `write`. An error before the first bytes is returned. A later one breaks
/// the connection, so that no client takes a partial body for a whole one.
pub(crate) async fn stream(
    write: impl FnOnce(&mut dyn Write) -> Result<()> + Send + 'static,
) -> Result<Body> {
    let (sender, mut receiver) = mpsc::channel(WAITING_CHUNKS);
    let connection = ChannelWriter { sender, runtime: Handle::current() };
    let writer = spawn_blocking(move || {
        let mut out = BufWriter::with_capacity(CHUNK_BYTES, connection);
        let written = write(&mut out).and_then(|()| out.flush().cannot("send the answer"));
        // After a failure, what is left in the buffer is not sent.
        drop(out.into_parts());
        written
    });
    let outcome = async { writer.await.cannot("send the answer")? };
    let Some(first) = receiver.recv().await else { return outcome.await.map(|()| Body::empty()) };
    let rest = stream::poll_fn(move |context| receiver.poll_recv(context));
    let failure = stream::once(outcome).filter_map(async |outcome| outcome.err().map(Err));
    Ok(Body::from_stream(stream::iter([first]).chain(rest).map(Ok).chain(failure)))
}

/// Returns the headers for workspace content. They stop a browser from rendering it as a page, and
/// the guard's Content Security Policy would stop such a page's scripts anyway.
pub(crate) fn attachment(name: &str, media_type: &'static str) -> HeaderMap {
    let encoded = utf8_percent_encode(name, UNSAFE_IN_A_NAME).to_string();
    let parameter = match encoded == name {
        true => format!("filename=\"{name}\""),
        false => format!("filename*=UTF-8''{encoded}"),
    };
    let disposition = HeaderValue::try_from(format!("attachment; {parameter}"));
    HeaderMap::from_iter([
        (CONTENT_TYPE, HeaderValue::from_static(media_type)),
        (CONTENT_DISPOSITION, disposition.unwrap_or(HeaderValue::from_static("attachment"))),
    ])
}

struct ChannelWriter {
    sender: mpsc::Sender<Bytes>,
    runtime: Handle,
}

impl Write for ChannelWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK_BYTES)];
        let sent = self.sender.send_timeout(Bytes::copy_from_slice(chunk), STALL_TIMEOUT);
        self.runtime
            .block_on(sent)
            .map(|()| chunk.len())
            .map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
