//! A request's body as a blocking reader.

use std::io::{self, Read};
use std::time::Duration;

use axum::body::{Body, BodyDataStream, Bytes, HttpBody};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use stowbox_engine::{Error, ErrorKind, Result};
use tokio::runtime::Handle;
use tokio::time::timeout;

use crate::extract::{MAX_BODY_BYTES, read_json};

/// How long a sender may stall.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a rejected body is still drained. Many clients read no response while they send.
const LINGER: Duration = Duration::from_secs(10);

/// A request body, to be read on a blocking thread. A truncated body is an error, not an end.
pub(crate) struct Upload {
    /// The declared `Content-Length`.
    pub(crate) length: Option<u64>,
    /// `None` once the body has ended.
    chunks: Option<BodyDataStream>,
    runtime: Handle,
}

impl Upload {
    pub(crate) fn new(body: Body) -> Self {
        Self {
            length: body.size_hint().exact(),
            chunks: Some(body.into_data_stream()),
            runtime: Handle::current(),
        }
    }

    pub(crate) fn reader(mut self) -> impl Read {
        Chunks::new(move || self.next_chunk())
    }

    /// Reads the whole body as JSON, up to the size limit.
    pub(crate) fn json<T: DeserializeOwned>(mut self) -> Result<T> {
        let too_large = || {
            Error::new(
                ErrorKind::TooLarge,
                format_args!("a JSON body may hold at most {} MiB", MAX_BODY_BYTES >> 20),
            )
            .with_hint("Send a large file as the body itself, with its `path` in the query.")
        };
        if self.length.is_some_and(|length| length > MAX_BODY_BYTES as u64) {
            return Err(too_large());
        }
        let mut text = Vec::new();
        while let Some(chunk) = self.next_chunk()? {
            if text.len() + chunk.len() > MAX_BODY_BYTES {
                return Err(too_large());
            }
            text.extend_from_slice(&chunk);
        }
        read_json(&text)
    }

    pub(super) fn next_chunk(&mut self) -> Result<Option<Bytes>> {
        let Some(mut chunks) = self.chunks.take() else { return Ok(None) };
        match self.runtime.block_on(async { timeout(STALL_TIMEOUT, chunks.next()).await }) {
            Ok(None) => Ok(None),
            Ok(Some(Ok(chunk))) => {
                self.chunks = Some(chunks);
                Ok(Some(chunk))
            }
            Ok(Some(Err(error))) => {
                Err(Error::invalid(format_args!("the upload broke off: {error}")))
            }
            Err(_) => Err(Error::new(ErrorKind::Temporary, "the upload sent nothing for a minute")),
        }
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(mut chunks) = self.chunks.take() {
            let drain = async move { while let Some(Ok(_)) = chunks.next().await {} };
            self.runtime.spawn(async move { timeout(LINGER, drain).await });
        }
    }
}

/// Reads the chunks that a function returns.
pub(super) struct Chunks<F> {
    next: F,
    unread: Bytes,
}

impl<F: FnMut() -> Result<Option<Bytes>>> Chunks<F> {
    pub(super) fn new(next: F) -> Self {
        Self { next, unread: Bytes::new() }
    }
}

impl<F: FnMut() -> Result<Option<Bytes>>> Read for Chunks<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            let Some(chunk) = (self.next)().map_err(io::Error::other)? else { return Ok(0) };
            self.unread = chunk;
        }
        self.unread.split_to(buffer.len().min(self.unread.len())).as_ref().read(buffer)
    }
}
