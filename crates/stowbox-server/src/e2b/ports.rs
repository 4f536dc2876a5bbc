//! Requests that are addressed to a port of a sandbox: by the host `PORT-ID.DOMAIN`, or by headers.

use std::net::IpAddr;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use stowbox_engine::Engine;
use tower_service::Service;

use super::access::{Door, header_text};
use super::{Answer, Refusal, blocking};
use crate::guard::authority_of;
use crate::revocation::Grant;

/// The port on which the SDKs expect the daemon.
const DAEMON_PORT: u16 = 49983;
const ID_LENGTH: usize = 24;
const TICKET_HEADER: &str = "e2b-traffic-access-token";

/// What answers for the sandboxes' own hosts.
#[derive(Clone)]
pub(crate) struct Doorman {
    engine: Engine,
    daemon: Router,
}

impl Doorman {
    pub(crate) fn new(engine: Engine) -> Self {
        Self { daemon: super::daemon(engine.clone()), engine }
    }
}

/// Takes a sandbox's requests away before the server's own routes and its guard see them.
pub(crate) async fn divert(
    State(mut doorman): State<Doorman>,
    request: Request,
    next: Next,
) -> Response {
    let (uri, headers) = (request.uri(), request.headers());
    match addressee(uri, headers) {
        Some((DAEMON_PORT, _)) if in_host(uri, headers).is_some() => {
            doorman.daemon.call(request).await.into_response()
        }
        None | Some((DAEMON_PORT, _)) => next.run(request).await,
        Some((port, id)) => forward(doorman.engine, id, port, request).await.into_response(),
    }
}

async fn forward(engine: Engine, id: String, port: u16, mut request: Request) -> Answer<Response> {
    let ticket = request.headers_mut().remove(TICKET_HEADER);
    let grant = Grant::of(request.extensions())?;
    let (stream, host) = blocking(move || {
        let leases = engine.leases()?;
        let lease = leases.get(&id).map_err(Refusal::on_the_way_in)?;
        let ticket = ticket.as_ref().and_then(|ticket| ticket.to_str().ok()).unwrap_or_default();
        if lease.terms().ingress.needs_token
            && Door::Ports.open(&engine, &grant, &id, ticket).is_err()
        {
            let message = format!("this sandbox needs its token in the header {TICKET_HEADER}");
            return Err(Refusal::new(StatusCode::FORBIDDEN, message));
        }
        let lease = leases.awake(lease).map_err(Refusal::on_the_way_in)?;
        let stream = engine.dial(lease.record.id.as_str(), port).map_err(|error| {
            let message = format!("The sandbox is running but port is not open: {error}");
            Refusal::new(StatusCode::BAD_GATEWAY, message)
        })?;
        Ok((stream, lease.terms().ingress.host.clone()))
    })
    .await?;
    if let Some(host) = host {
        let host = HeaderValue::try_from(host.replace("${PORT}", &port.to_string()));
        request.headers_mut().insert(header::HOST, host.map_err(Refusal::invalid)?);
    }
    Ok(crate::preview::forward(stream, request).await)
}

/// Returns the port and the sandbox that a request is for.
pub(super) fn addressee(uri: &Uri, headers: &HeaderMap) -> Option<(u16, String)> {
    in_host(uri, headers).or_else(|| {
        let port = header_text(headers, "e2b-sandbox-port").map_or(Ok(DAEMON_PORT), str::parse);
        Some((port.ok()?, header_text(headers, "e2b-sandbox-id")?.into()))
    })
}

fn in_host(uri: &Uri, headers: &HeaderMap) -> Option<(u16, String)> {
    let host = authority_of(uri, headers)?;
    let (port, id) = host.host().split_once('.')?.0.split_once('-')?;
    let is_id = id.len() == ID_LENGTH && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    Some((port.parse().ok().filter(|_| is_id)?, id.to_ascii_lowercase()))
}

/// Returns the domain under which a caller finds ports: that of the previews, or else the name by
/// which it knows the server.
pub(super) fn domain(engine: &Engine, uri: &Uri, headers: &HeaderMap) -> String {
    if let Some(site) = &engine.server_settings().preview_url {
        return site.authority().into();
    }
    let Some(host) = authority_of(uri, headers) else { return "localhost".into() };
    let name = match host.host().trim_matches(['[', ']']).parse::<IpAddr>() {
        // An address has no subdomains.
        Ok(_) => "localhost",
        Err(_) => host.host().strip_prefix("api.").unwrap_or(host.host()),
    };
    host.port().map_or_else(|| name.into(), |port| format!("{name}:{port}"))
}
