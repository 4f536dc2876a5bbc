//! One request and its response. A redirect is a response like any other: it is never followed.

use std::io;
use std::sync::Arc;

use hyper::body::Incoming;
use hyper::header::{CONNECTION, UPGRADE};
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode, Version};

use super::authorize::{AuthorizedRequest, authorize};
use super::body::{self, ProxyBody};
use super::failure::RequestError;
use super::relay::{MODEL_IDLE_TIMEOUT, relay};
use super::session::ClientSession;
use super::{RequestTarget, coding, headers};
use crate::meter::MeteredRequest;
use crate::secret::echo_masker;

/// Forwards a request to `origin` or, without one, to where its URL says.
pub(super) async fn exchange(
    session: Arc<ClientSession>,
    mut request: Request<Incoming>,
    origin: Option<RequestTarget>,
) -> Result<Response<ProxyBody>, RequestError> {
    let origin = origin.map_or_else(|| headers::origin_of(request.uri()), Ok)?;
    let secrets = session.shared.broker.secrets_for(&origin.destination);
    let client = hyper::upgrade::on(&mut request);
    let (mut head, body) = request.into_parts();

    // After an upgrade to HTTP/2, the response to this very request would pass unchecked.
    let may_upgrade = headers::list(&head.headers, CONNECTION).iter().any(|it| it == "upgrade")
        && (secrets.is_empty() || headers::list(&head.headers, UPGRADE) == ["websocket"]);
    if !secrets.is_empty() {
        headers::check_host(&head, &origin.destination)?;
        coding::accept_only_checkable(&mut head.headers);
    }
    headers::strip_hop(&mut head.headers, may_upgrade);
    headers::address_to(&mut head, &origin.destination)?;
    head.version = Version::HTTP_11;

    let authorized = authorize(&session, &secrets, &origin, head, body).await?;
    let is_metered = authorized.metered.is_some();
    let destination = origin.destination.clone();
    let forwarding = forward(session, origin, authorized, may_upgrade.then_some(client));
    if !is_metered {
        return forwarding.await;
    }
    // In a task of its own, the response is counted even if the client hangs up.
    let outcome = tokio::spawn(tokio::time::timeout(MODEL_IDLE_TIMEOUT, forwarding)).await;
    let outcome = outcome.map_err(io::Error::other).and_then(|timed| Ok(timed?));
    outcome.map_err(|error| RequestError::unreachable(&destination, error))?
}

async fn forward(
    session: Arc<ClientSession>,
    origin: RequestTarget,
    AuthorizedRequest { request, undo, mut metered }: AuthorizedRequest,
    client: Option<OnUpgrade>,
) -> Result<Response<ProxyBody>, RequestError> {
    let is_head = request.method() == hyper::Method::HEAD;
    let set_billable = |metered: &mut Option<MeteredRequest>, billable| {
        metered.iter_mut().for_each(|metered| metered.set_billable(billable));
    };
    let link = session.upstream.link(&origin).await?;
    set_billable(&mut metered, true);
    let mut response = session.upstream.send(link, request).await?;
    set_billable(&mut metered, response.status().is_success());

    let is_upgrade = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    let server = is_upgrade.then(|| hyper::upgrade::on(&mut response));
    headers::strip_hop(response.headers_mut(), is_upgrade);
    *response.version_mut() = Version::HTTP_11;

    let secrets = session.shared.broker.secrets_for(&origin.destination);
    let masker = echo_masker(&secrets, undo)
        .map_err(|error| RequestError::Uncheckable(io::Error::other(error)))?;
    let response = if masker.is_empty() && metered.is_none() {
        response.map(body::streamed)
    } else {
        relay(response, is_head, masker, metered).await.map_err(RequestError::Uncheckable)?
    };
    match (client, server) {
        (Some(client), Some(server)) => session.splice_after_response(client, server),
        (None, Some(_)) => {
            let error = io::Error::other("it switched protocols unasked");
            return Err(RequestError::unreachable(&origin.destination, error));
        }
        (_, None) => {}
    }
    Ok(response)
}
