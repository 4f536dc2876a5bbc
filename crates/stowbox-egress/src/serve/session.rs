//! One connection from the sandbox, from its first request to the end of its tunnel.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use tokio::io::BufReader;
use tokio::sync::Notify;

use super::body::{self, Body, Buffers};
use super::exchange::exchange;
use super::failure::Failure;
use super::model::is_only_for_inference;
use super::sniff::{Protocol, sniff};
use super::tunnel::{join, unwrap};
use super::upstream::Upstream;
use super::{Origin, Shared, Stream};
use crate::{Destination, lock};

const TURN_AWAY_TIMEOUT: Duration = Duration::from_secs(2);

type Sequel = Pin<Box<dyn Future<Output = ()> + Send>>;

pub(super) struct Session {
    pub(super) shared: Arc<Shared>,
    pub(super) buffers: Buffers,
    pub(super) upstream: Upstream,
    hang_up: Arc<Notify>,
    /// What the connection turns into once HTTP has handed it over.
    sequel: Mutex<Option<Sequel>>,
}

impl Session {
    pub(super) fn new(shared: Arc<Shared>, buffers: Buffers) -> Arc<Self> {
        let hang_up = Arc::new(Notify::new());
        let upstream = Upstream::new(Arc::clone(&shared), Arc::clone(&hang_up));
        Arc::new(Self { shared, buffers, upstream, hang_up, sequel: Mutex::default() })
    }

    pub(super) async fn serve(self: Arc<Self>, client: Stream, direct: Option<Destination>) {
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
        // A sequel that never ran may refer to the session, and would keep it alive.
        lock(&self.sequel).take();
    }

    /// Joins the two sides of an upgraded request once its response has gone out.
    pub(super) fn splice_after_response(&self, client: OnUpgrade, server: OnUpgrade) {
        *lock(&self.sequel) = Some(Box::pin(async {
            if let (Ok(client), Ok(server)) = (client.await, server.await) {
                join(Box::new(TokioIo::new(client)), Box::new(TokioIo::new(server))).await;
            }
        }));
    }

    /// Serves requests that are all for `origin` or, without one, each name their own.
    fn serve_http(self: &Arc<Self>, client: Stream, origin: Option<Origin>) -> Sequel {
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
            let sequel = lock(&session.sequel).take();
            if let (Ok(()), Some(sequel)) = (served, sequel) {
                sequel.await;
            }
        })
    }

    /// Answers one request. An error closes the connection without a response.
    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
        origin: Option<Origin>,
    ) -> Result<Response<Body>, Failure> {
        let outcome = match (request.method() == Method::CONNECT, origin) {
            (true, None) => self.connect(request).await,
            (true, Some(_)) => Err(Failure::BadRequest("a tunnel cannot hold another".into())),
            (false, origin) => exchange(self, request, origin).await,
        };
        outcome.or_else(Failure::into_response)
    }

    async fn connect(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Failure> {
        let authority = request.uri().authority().map_or("", |authority| authority.as_str());
        let destination = Destination::parse(authority, None)?;
        let server = self.upstream.open_tunnel(&destination).await?;
        let session = Arc::clone(&self);
        *lock(&self.sequel) = Some(Box::pin(async move {
            if let Ok(client) = hyper::upgrade::on(request).await {
                session.tunnel(unwrap(client), server, destination).await;
            }
        }));
        Ok(Response::new(body::whole("")))
    }

    /// Carries a connection to its destination, looking inside only if a secret belongs there.
    async fn tunnel(self: &Arc<Self>, client: Stream, server: Stream, destination: Destination) {
        let secrets = self.shared.broker.secrets_for(&destination);
        if secrets.is_empty() {
            return join(client, server).await;
        }
        let ends_tls = secrets.iter().any(|secret| secret.needs_tls_ended());
        let authority = self.shared.authority.get().filter(|_| ends_tls);

        let (mut client, mut server) = (BufReader::new(client), BufReader::new(server));
        let (client, tls): (Stream, _) = match (sniff(&mut client, &mut server).await, authority) {
            (Protocol::Http, _) => (Box::new(client), false),
            (Protocol::Https, Some(authority)) => {
                let Ok(acceptor) = authority.acceptor(&destination.host) else { return };
                let Ok(client) = acceptor.accept(client).await else { return };
                (Box::new(client), true)
            }
            _ if is_only_for_inference(&self.shared, &destination) => {
                // A client that connects ahead of need and then leaves has asked for nothing.
                if !client.buffer().is_empty() {
                    self.shared.gate.record_refused(&destination);
                }
                return;
            }
            _ => return join(Box::new(client), Box::new(server)).await,
        };
        let origin = Origin { destination, tls };
        self.upstream.adopt(&origin, Box::new(server)).await;
        self.serve_http(client, Some(origin)).await;
    }
}

/// Tells a client that the proxy has no room for it.
pub(super) async fn turn_away(client: Stream) {
    let service =
        service_fn(|_| async { Ok::<_, Infallible>(Failure::TooManyConnections.response()) });
    let serving =
        http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(client), service);
    let _ = tokio::time::timeout(TURN_AWAY_TIMEOUT, serving).await;
}
