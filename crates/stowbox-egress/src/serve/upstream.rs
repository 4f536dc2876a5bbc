//! A session's connection to the outside, kept from one request to the next.
//!
//! Invariant: every tunnel and every request passes the gate, on a kept connection too.

use std::io;
use std::sync::{Arc, Mutex};

use hyper::body::Incoming;
use hyper::client::conn::http1::SendRequest;
use hyper::header::{HOST, PROXY_AUTHORIZATION};
use hyper::{Request, Response};
use hyper_util::client::proxy::matcher::Intercept;
use tokio::sync::Notify;

use super::body::Body;
use super::dial::{Purpose, handshake, seems_private};
use super::failure::Failure;
use super::{Origin, Shared, Stream};
use crate::policy::Reach;
use crate::{Destination, lock};

pub(super) struct Upstream {
    shared: Arc<Shared>,
    hang_up: Arc<Notify>,
    idle: Mutex<Option<Link>>,
}

/// An HTTP connection that is ready for a request.
pub(super) struct Link {
    origin: Origin,
    sender: SendRequest<Body>,
    /// The host's proxy, if that is what reads the requests.
    via: Option<Intercept>,
    is_reused: bool,
}

impl Upstream {
    pub(super) fn new(shared: Arc<Shared>, hang_up: Arc<Notify>) -> Self {
        Self { shared, hang_up, idle: Mutex::default() }
    }

    pub(super) async fn open_tunnel(&self, destination: &Destination) -> Result<Stream, Failure> {
        lock(&self.idle).take();
        let reach = self.admit(destination)?;
        Ok(self.dial(destination, reach, Purpose::Tunnel).await?.0)
    }

    /// Keeps the tunnel of a client that turned out to speak HTTP, for its first request.
    ///
    /// TLS starts at once, since a simple server accepts nobody else until it has. A failure is
    /// left for that request to meet again and report.
    pub(super) async fn adopt(&self, origin: &Origin, tunnel: Stream) {
        let link = self.start_http(origin, tunnel, None).await;
        *lock(&self.idle) = link.ok();
    }

    pub(super) async fn link(&self, origin: &Origin) -> Result<Link, Failure> {
        let reach = self.admit(&origin.destination)?;
        let idle = lock(&self.idle).take().filter(|link| link.origin == *origin);
        if let Some(mut link) = idle
            && link.sender.ready().await.is_ok()
        {
            return Ok(link);
        }
        let purpose = if origin.tls { Purpose::Tunnel } else { Purpose::PlainHttp };
        let (stream, via) = self.dial(&origin.destination, reach, purpose).await?;
        let link = self.start_http(origin, stream, via).await;
        link.map_err(|error| Failure::unreachable(&origin.destination, error))
    }

    pub(super) async fn send(
        &self,
        mut link: Link,
        mut request: Request<Body>,
    ) -> Result<Response<Incoming>, Failure> {
        if let Some(proxy) = &link.via {
            address_to_proxy(&mut request, proxy)?;
        }
        match link.sender.send_request(request).await {
            Ok(response) => {
                *lock(&self.idle) = Some(Link { is_reused: true, ..link });
                Ok(response)
            }
            Err(error) if link.is_reused && !error.is_parse() => Err(Failure::Stale),
            Err(error) => {
                Err(Failure::unreachable(&link.origin.destination, io::Error::other(error)))
            }
        }
    }

    /// Judges a connection that somebody else would make for the sandbox.
    pub(super) async fn judge(&self, destination: &Destination) -> Result<(), Failure> {
        let reach = self.admit(destination)?;
        // Nothing here sees the address that is dialled, so a filter on addresses cannot be kept.
        let failure = if self.shared.gate.filter_for(destination).is_some() {
            Failure::NotAllowed(destination.clone())
        } else if reach == Reach::PublicOnly && seems_private(&destination.host).await {
            Failure::PrivateAddress(destination.clone())
        } else {
            return Ok(());
        };
        self.shared.gate.record_refused(destination);
        Err(failure)
    }

    fn admit(&self, destination: &Destination) -> Result<Reach, Failure> {
        self.shared.gate.admit(destination, &self.hang_up).ok_or_else(|| {
            self.shared.gate.record_refused(destination);
            Failure::NotAllowed(destination.clone())
        })
    }

    async fn dial(
        &self,
        destination: &Destination,
        reach: Reach,
        purpose: Purpose,
    ) -> Result<(Stream, Option<Intercept>), Failure> {
        let filter = self.shared.gate.filter_for(destination);
        let outcome = self.shared.dialer.dial(destination, reach, filter, purpose).await;
        match &outcome {
            Ok(_) => self.shared.gate.record_reached(destination),
            Err(Failure::PrivateAddress(_) | Failure::NotAllowed(_)) => {
                self.shared.gate.record_refused(destination)
            }
            Err(_) => {}
        }
        outcome
    }

    async fn start_http(
        &self,
        origin: &Origin,
        mut stream: Stream,
        via: Option<Intercept>,
    ) -> io::Result<Link> {
        if origin.tls {
            stream = self.shared.dialer.start_tls(&origin.destination.host, stream).await?;
        }
        Ok(Link { origin: origin.clone(), sender: handshake(stream).await?, via, is_reused: false })
    }
}

fn address_to_proxy(request: &mut Request<Body>, proxy: &Intercept) -> Result<(), Failure> {
    let host = request.headers().get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    let url = format!("http://{host}{}", request.uri());
    *request.uri_mut() =
        url.parse().map_err(|_| Failure::BadRequest("the URL is not valid".into()))?;
    if let Some(credentials) = proxy.basic_auth() {
        request.headers_mut().insert(PROXY_AUTHORIZATION, credentials.clone());
    }
    Ok(())
}
