//! Serves one connection from the sandbox, from its first request to the end of its tunnel.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use stowbox_util::lock;
use tokio::io::BufReader;

use super::body::{self, ProxyBody};
use super::exchange::exchange;
use super::failure::RequestError;
use super::model::is_only_for_inference;
use super::session::{ClientSession, UpgradeTask};
use super::sniff::{Protocol, sniff};
use super::tunnel::{join, unwrap};
use super::{BoxedStream, RequestTarget};
use crate::Destination;

const REJECT_TIMEOUT: Duration = Duration::from_secs(2);

impl ClientSession {
    pub(super) async fn serve(self: Arc<Self>, client: BoxedStream, direct: Option<Destination>) {
        let work = async {
            let Some(destination) = direct else { return self.serve_http(client, None).await };
            if let Ok(server) = self.upstream.open_tunnel(&destination).await {
                self.tunnel(client, server, destination).await;
            }
        };
        tokio::select! {
            () = work => {}
            () = self.hang_up.notified() => {}
        }
        // A task that never ran may refer to the session, and would keep it alive.
        lock(&self.upgrade_task).take();
    }

    /// Serves HTTP requests for `origin` or, without one, for the host in each request's URL.
    fn serve_http(
        self: &Arc<Self>,
        client: BoxedStream,
        origin: Option<RequestTarget>,
    ) -> UpgradeTask {
        let session = Arc::clone(self);
        Box::pin(async move {
            let service =
                service_fn(|request| Arc::clone(&session).answer(request, origin.clone()));
            let served = http1::Builder::new()
                .half_close(true)
                .preserve_header_case(true)
                .auto_date_header(false)
                .serve_connection(TokioIo::new(client), service)
                .with_upgrades()
                .await;
            let upgrade_task = lock(&session.upgrade_task).take();
            if let (Ok(()), Some(upgrade_task)) = (served, upgrade_task) {
                upgrade_task.await;
            }
        })
    }

    /// Answers one request. An error closes the connection without a response.
    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
        origin: Option<RequestTarget>,
    ) -> Result<Response<ProxyBody>, RequestError> {
        let outcome = match (request.method() == Method::CONNECT, origin) {
            (true, None) => self.connect(request).await,
            (true, Some(_)) => Err(RequestError::BadRequest("a tunnel cannot hold another".into())),
            (false, origin) => exchange(self, request, origin).await,
        };
        outcome.or_else(RequestError::into_response)
    }

    async fn connect(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<ProxyBody>, RequestError> {
        let authority = request.uri().authority().map_or("", |authority| authority.as_str());
        let destination = Destination::parse(authority, None)?;
        let server = self.upstream.open_tunnel(&destination).await?;
        let session = Arc::clone(&self);
        *lock(&self.upgrade_task) = Some(Box::pin(async move {
            if let Ok(client) = hyper::upgrade::on(request).await {
                session.tunnel(unwrap(client), server, destination).await;
            }
        }));
        Ok(Response::new(body::whole("")))
    }

    /// Forwards a connection to its destination, and inspects it only if that host has a secret.
    async fn tunnel(
        self: &Arc<Self>,
        client: BoxedStream,
        server: BoxedStream,
        destination: Destination,
    ) {
        let secrets = self.shared.broker.secrets_for(&destination);
        if secrets.is_empty() {
            return join(client, server).await;
        }
        let terminates_tls = secrets.iter().any(|secret| secret.needs_tls_termination());
        let authority = self.shared.authority.get().filter(|_| terminates_tls);

        let (mut client, mut server) = (BufReader::new(client), BufReader::new(server));
        let (client, tls): (BoxedStream, _) =
            match (sniff(&mut client, &mut server).await, authority) {
                (Protocol::Http, _) => (Box::new(client), false),
                (Protocol::Https, Some(authority)) => {
                    let Ok(acceptor) = authority.acceptor(&destination.host) else { return };
                    let Ok(client) = acceptor.accept(client).await else { return };
                    (Box::new(client), true)
                }
                _ if is_only_for_inference(&self.shared, &destination) => {
                    // A client that connects ahead of need and then leaves has asked for nothing.
                    if !client.buffer().is_empty() {
                        self.shared.allowlist.record_refused(&destination);
                    }
                    return;
                }
                _ => return join(Box::new(client), Box::new(server)).await,
            };
        let origin = RequestTarget { destination, tls };
        self.upstream.adopt(&origin, Box::new(server)).await;
        self.serve_http(client, Some(origin)).await;
    }
}

/// Answers a client that is over the connection limit with a 503.
pub(super) async fn reject(client: BoxedStream) {
    let service =
        service_fn(|_| async { Ok::<_, Infallible>(RequestError::TooManyConnections.response()) });
    let serving =
        http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(client), service);
    let _ = tokio::time::timeout(REJECT_TIMEOUT, serving).await;
}
