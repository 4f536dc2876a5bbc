//! The kinds of body that the proxy sends, and the bound on those that it holds in memory.

use std::io::{self, Read};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body as _, Frame, Incoming};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::failure::Failure;

/// The largest request that is read whole, to be metered or shown to a guard.
pub(super) const MAX_BUFFERED_BYTES: u32 = 32 << 20;
const MAX_BUFFERED_BYTES_IN_ALL: usize = 128 << 20;

pub(super) type Body = UnsyncBoxBody<Bytes, io::Error>;
pub(super) type BodySender = mpsc::Sender<io::Result<Frame<Bytes>>>;

pub(super) fn whole(content: impl Into<Bytes>) -> Body {
    Full::new(content.into()).map_err(|never| match never {}).boxed_unsync()
}

pub(super) fn streamed(body: Incoming) -> Body {
    body.map_err(io::Error::other).boxed_unsync()
}

/// Returns a body that holds what is sent to it, and ends when the sender is dropped.
pub(super) fn channel() -> (BodySender, Body) {
    let (sender, receiver) = mpsc::channel(2);
    (sender, Channel(receiver).boxed_unsync())
}

struct Channel(mpsc::Receiver<io::Result<Frame<Bytes>>>);

impl hyper::body::Body for Channel {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        self.0.poll_recv(context)
    }
}

/// The memory that all buffered requests share. A request waits for its part.
#[derive(Clone)]
pub(super) struct Buffers(Arc<Semaphore>);

/// A request's body, which gives its memory back when the last reference to it goes.
struct Buffered {
    content: Vec<u8>,
    _share: Option<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Buffered {
    fn as_ref(&self) -> &[u8] {
        &self.content
    }
}

impl Buffers {
    pub(super) fn new() -> Self {
        Self(Arc::new(Semaphore::new(MAX_BUFFERED_BYTES_IN_ALL)))
    }

    /// Reads a body whole, and undoes its `codings`.
    pub(super) async fn read(
        &self,
        mut body: Incoming,
        codings: &[String],
    ) -> Result<Bytes, Failure> {
        let declared = body.size_hint().exact();
        let limit = u32::try_from(declared.unwrap_or(MAX_BUFFERED_BYTES.into()))
            .ok()
            .filter(|&limit| limit <= MAX_BUFFERED_BYTES)
            .ok_or(Failure::BodyTooLarge)?;
        let most = if codings.is_empty() { limit } else { MAX_BUFFERED_BYTES };
        let share = Arc::clone(&self.0).acquire_many_owned(most).await.ok();

        let mut content = Vec::with_capacity(declared.map_or(0, |_| limit as usize));
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|error| Failure::BadRequest(error.to_string()))?;
            let data = frame.into_data().unwrap_or_default();
            if content.len() + data.len() > limit as usize {
                return Err(Failure::BodyTooLarge);
            }
            content.extend_from_slice(&data);
        }
        if !codings.is_empty() {
            content = decompress(&content, &codings.join(","))
                .map_err(|error| Failure::UnreadableRequest(error.to_string()))?;
        }
        if content.len() > most as usize {
            return Err(Failure::BodyTooLarge);
        }
        let share = share.and_then(|mut share| share.split(content.len()));
        Ok(Bytes::from_owner(Buffered { content, _share: share }))
    }
}

/// Returns at most one byte more than a body may have.
fn decompress(content: &[u8], coding: &str) -> io::Result<Vec<u8>> {
    let decoder: Box<dyn Read> = match coding {
        "identity" => Box::new(content),
        "gzip" => Box::new(MultiGzDecoder::new(content)),
        "deflate" => Box::new(ZlibDecoder::new(content)),
        "zstd" => Box::new(zstd::Decoder::with_buffer(content)?),
        _ => return Err(io::Error::other("it is compressed with neither gzip, deflate nor zstd")),
    };
    let mut plain = Vec::new();
    decoder.take(u64::from(MAX_BUFFERED_BYTES) + 1).read_to_end(&mut plain)?;
    Ok(plain)
}
