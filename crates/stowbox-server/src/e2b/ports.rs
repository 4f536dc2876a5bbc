//! Requests that are addressed to a port of a sandbox: by the host `PORT-ID.DOMAIN`, or by headers.

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use stowbox_engine::Principal;
use stowbox_engine::server::Authenticator;
use tower_service::Service;

use super::access::TicketScope;
use super::address::{DAEMON_PORT, target_in_host, target_of};
use super::{E2bError, E2bResult, blocking};
use crate::revocation::Grant;

const TICKET_HEADER: &str = "e2b-traffic-access-token";

/// Routes requests that are addressed to a sandbox: to its daemon, or to one of its ports.
#[derive(Clone)]
pub(crate) struct SandboxRouter {
    auth: Authenticator,
    daemon: Router,
}

impl SandboxRouter {
    pub(crate) fn new(auth: Authenticator) -> Self {
        Self { daemon: super::daemon(auth.clone()), auth }
    }
}

/// Middleware that takes a sandbox's requests before the server's own routes and guard see them.
pub(crate) async fn route_by_host(
    State(mut router): State<SandboxRouter>,
    request: Request,
    next: Next,
) -> Response {
    let (uri, headers) = (request.uri(), request.headers());
    match target_of(uri, headers) {
        Some((DAEMON_PORT, _)) if target_in_host(uri, headers).is_some() => {
            router.daemon.call(request).await.into_response()
        }
        None | Some((DAEMON_PORT, _)) => next.run(request).await,
        Some((port, id)) => forward(router.auth, id, port, request).await.into_response(),
    }
}

async fn forward(
    auth: Authenticator,
    id: String,
    port: u16,
    mut request: Request,
) -> E2bResult<Response> {
    let ticket = request.headers_mut().remove(TICKET_HEADER);
    let grant = Grant::of(request.extensions())?;
    let (stream, host) = blocking(move || {
        // A port is public unless its sandbox asks for a ticket, so there is no token to act for.
        let engine = auth.engine_for(Principal::Server);
        let e2b = engine.e2b()?;
        let sandbox = e2b.get(&id).map_err(E2bError::from_lookup)?;
        let ticket = ticket.as_ref().and_then(|ticket| ticket.to_str().ok()).unwrap_or_default();
        if sandbox.config().ingress.needs_token
            && TicketScope::Ports.redeem(&auth, &grant, &id, ticket).is_err()
        {
            let message = format!("this sandbox needs its token in the header {TICKET_HEADER}");
            return Err(E2bError::new(StatusCode::FORBIDDEN, message));
        }
        let sandbox = e2b.ensure_running(sandbox).map_err(E2bError::from_lookup)?;
        let stream =
            engine.sandboxes().dial(sandbox.record.id.as_str(), port).map_err(|error| {
                let message = format!("The sandbox is running but port is not open: {error}");
                E2bError::new(StatusCode::BAD_GATEWAY, message)
            })?;
        Ok((stream, sandbox.config().ingress.host.clone()))
    })
    .await?;
    if let Some(host) = host {
        let host = HeaderValue::try_from(host.replace("${PORT}", &port.to_string()));
        request.headers_mut().insert(header::HOST, host.map_err(E2bError::invalid)?);
    }
    Ok(crate::preview::forward(stream, request).await)
}
