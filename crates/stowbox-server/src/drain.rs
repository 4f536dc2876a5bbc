//! Drains the unread body of a request that was answered early, such as a rejected one.
//!
//! Otherwise hyper closes the connection silently, and the client's next request on it fails.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody, to_bytes};
use axum::extract::Request;
use hyper::body::{Frame, SizeHint};
use tokio::runtime::Handle;

/// Past this size or `DRAIN_TIMEOUT`, a new connection is cheaper than draining.
const MAX_BYTES: usize = 256 << 10;
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) async fn drain_on_drop(request: Request) -> Request {
    request.map(|body| Body::new(Drained { body, runtime: Handle::current() }))
}

struct Drained {
    body: Body,
    runtime: Handle,
}

impl HttpBody for Drained {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        Pin::new(&mut self.body).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Drained {
    fn drop(&mut self) {
        if !self.body.is_end_stream() {
            let rest = to_bytes(std::mem::take(&mut self.body), MAX_BYTES);
            self.runtime.spawn(async { tokio::time::timeout(DRAIN_TIMEOUT, rest).await });
        }
    }
}
