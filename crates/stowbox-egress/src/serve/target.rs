//! Where a request goes, and the stream that carries it.

use std::any::Any;

use tokio::io::{AsyncRead, AsyncWrite};

use crate::Destination;

/// A request's destination, and whether it uses TLS.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct RequestTarget {
    pub(super) destination: Destination,
    pub(super) tls: bool,
}

pub(super) trait Duplex: Any + AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: Any + AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// A connection: plain, TLS or tunnelled.
pub(super) type BoxedStream = Box<dyn Duplex>;
