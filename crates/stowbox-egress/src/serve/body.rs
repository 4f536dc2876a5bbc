//! The kinds of HTTP body that the proxy sends.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Frame, Incoming};
use tokio::sync::mpsc;

pub(super) type ProxyBody = UnsyncBoxBody<Bytes, io::Error>;
pub(super) type BodySender = mpsc::Sender<io::Result<Frame<Bytes>>>;

pub(super) fn whole(content: impl Into<Bytes>) -> ProxyBody {
    Full::new(content.into()).map_err(|never| match never {}).boxed_unsync()
}

pub(super) fn streamed(body: Incoming) -> ProxyBody {
    body.map_err(io::Error::other).boxed_unsync()
}

/// Returns a body that holds what is sent to it, and ends when the sender is dropped.
pub(super) fn channel() -> (BodySender, ProxyBody) {
    let (sender, receiver) = mpsc::channel(2);
    (sender, ChannelBody(receiver).boxed_unsync())
}

struct ChannelBody(mpsc::Receiver<io::Result<Frame<Bytes>>>);

impl hyper::body::Body for ChannelBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        self.0.poll_recv(context)
    }
}
