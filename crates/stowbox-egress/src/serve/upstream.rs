//! A session's connection to the outside, kept from one request to the next.
//!
//! Invariant: every tunnel and request is checked against the allowlist, on a reused connection
//! too.

use std::io;
use std::sync::{Arc, Mutex};

use hyper::body::Incoming;
use hyper::client::conn::http1::SendRequest;
use hyper::header::{HOST, PROXY_AUTHORIZATION};
use hyper::{Request, Response};
use hyper_util::client::proxy::matcher::Intercept;
use stowbox_util::lock;
use tokio::sync::Notify;

use super::body::ProxyBody;
use super::dial::{Purpose, handshake, seems_private};
use super::failure::RequestError;
use super::{BoxedStream, ProxyState, RequestTarget};
use crate::Destination;
use crate::policy::AddressScope;

pub(super) struct Upstream {
    shared: Arc<ProxyState>,
    hang_up: Arc<Notify>,
    idle: Mutex<Option<HttpConnection>>,
}

/// An HTTP connection that is ready for a request.
pub(super) struct HttpConnection {
    origin: RequestTarget,
    sender: SendRequest<ProxyBody>,
    /// The host's proxy, if that is what reads the requests.
    via: Option<Intercept>,
    is_reused: bool,
}

impl Upstream {
    pub(super) fn new(shared: Arc<ProxyState>, hang_up: Arc<Notify>) -> Self {
        Self { shared, hang_up, idle: Mutex::default() }
    }

    pub(super) async fn open_tunnel(
        &self,
        destination: &Destination,
    ) -> Result<BoxedStream, RequestError> {
        lock(&self.idle).take();
        let reach = self.admit(destination)?;
        Ok(self.dial(destination, reach, Purpose::Tunnel).await?.0)
    }

    /// Keeps the tunnel of a client that turned out to speak HTTP, for its first request.
    ///
    /// TLS starts at once, since a simple server accepts nobody else until it has. A failure is
    /// left for that request to meet again and report.
    pub(super) async fn adopt(&self, origin: &RequestTarget, tunnel: BoxedStream) {
        let link = self.start_http(origin, tunnel, None).await;
        *lock(&self.idle) = link.ok();
    }

    pub(super) async fn link(
        &self,
        origin: &RequestTarget,
    ) -> Result<HttpConnection, RequestError> {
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
        link.map_err(|error| RequestError::unreachable(&origin.destination, error))
    }

    pub(super) async fn send(
        &self,
        mut link: HttpConnection,
        mut request: Request<ProxyBody>,
    ) -> Result<Response<Incoming>, RequestError> {
        if let Some(proxy) = &link.via {
            address_to_proxy(&mut request, proxy)?;
        }
        match link.sender.send_request(request).await {
            Ok(response) => {
                *lock(&self.idle) = Some(HttpConnection { is_reused: true, ..link });
                Ok(response)
            }
            Err(error) if link.is_reused && !error.is_parse() => Err(RequestError::Stale),
            Err(error) => {
                Err(RequestError::unreachable(&link.origin.destination, io::Error::other(error)))
            }
        }
    }

    /// Checks a connection that a model's provider would make for the sandbox.
    pub(super) async fn check_provider_fetch(
        &self,
        destination: &Destination,
    ) -> Result<(), RequestError> {
        let reach = self.admit(destination)?;
        // The provider resolves the name, so an address filter cannot be enforced.
        let failure = if self.shared.allowlist.filter_for(destination).is_some() {
            RequestError::NotAllowed(destination.clone())
        } else if reach == AddressScope::PublicOnly && seems_private(&destination.host).await {
            RequestError::PrivateAddress(destination.clone())
        } else {
            return Ok(());
        };
        self.shared.allowlist.record_refused(destination);
        Err(failure)
    }

    fn admit(&self, destination: &Destination) -> Result<AddressScope, RequestError> {
        self.shared.allowlist.admit(destination, &self.hang_up).ok_or_else(|| {
            self.shared.allowlist.record_refused(destination);
            RequestError::NotAllowed(destination.clone())
        })
    }

    async fn dial(
        &self,
        destination: &Destination,
        reach: AddressScope,
        purpose: Purpose,
    ) -> Result<(BoxedStream, Option<Intercept>), RequestError> {
        let filter = self.shared.allowlist.filter_for(destination);
        let outcome = self.shared.dialer.dial(destination, reach, filter, purpose).await;
        match &outcome {
            Ok(_) => self.shared.allowlist.record_reached(destination),
            Err(RequestError::PrivateAddress(_) | RequestError::NotAllowed(_)) => {
                self.shared.allowlist.record_refused(destination)
            }
            Err(_) => {}
        }
        outcome
    }

    async fn start_http(
        &self,
        origin: &RequestTarget,
        mut stream: BoxedStream,
        via: Option<Intercept>,
    ) -> io::Result<HttpConnection> {
        if origin.tls {
            stream = self.shared.dialer.start_tls(&origin.destination.host, stream).await?;
        }
        Ok(HttpConnection {
            origin: origin.clone(),
            sender: handshake(stream).await?,
            via,
            is_reused: false,
        })
    }
}

fn address_to_proxy(
    request: &mut Request<ProxyBody>,
    proxy: &Intercept,
) -> Result<(), RequestError> {
    let host = request.headers().get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    let url = format!("http://{host}{}", request.uri());
    *request.uri_mut() =
        url.parse().map_err(|_| RequestError::BadRequest("the URL is not valid".into()))?;
    if let Some(credentials) = proxy.basic_auth() {
        request.headers_mut().insert(PROXY_AUTHORIZATION, credentials.clone());
    }
    Ok(())
}
