//! The kinds of body that the proxy sends, and the bound on those that it holds in memory.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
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

    pub(super) async fn read(&self, mut body: Incoming) -> Result<Bytes, Failure> {
        let declared = body.size_hint().exact();
        let limit = u32::try_from(declared.unwrap_or(MAX_BUFFERED_BYTES.into()))
            .ok()
            .filter(|&limit| limit <= MAX_BUFFERED_BYTES)
            .ok_or(Failure::BodyTooLarge)?;
        let share = Arc::clone(&self.0).acquire_many_owned(limit).await.ok();

        let mut content = Vec::with_capacity(declared.map_or(0, |_| limit as usize));
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|error| Failure::BadRequest(error.to_string()))?;
            let data = frame.into_data().unwrap_or_default();
            if content.len() + data.len() > limit as usize {
                return Err(Failure::BodyTooLarge);
            }
            content.extend_from_slice(&data);
        }
        let share = share.and_then(|mut share| share.split(content.len()));
        Ok(Bytes::from_owner(Buffered { content, _share: share }))
    }
}
