//! Decides whether a request gets the secrets whose placeholders it carries, and puts them in.
//!
//! Invariant: no value is fetched until the transport, every guard and the budget have agreed.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hyper::body::Incoming;
use hyper::header::{
    ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, EXPECT, HeaderName, HeaderValue,
    TRANSFER_ENCODING, UPGRADE,
};
use hyper::http::request::Parts;
use hyper::{Method, Request};
use secrecy::{ExposeSecret, SecretString};

use super::body::{self, ProxyBody};
use super::failure::RequestError;
use super::session::ClientSession;
use super::{RequestTarget, headers, model};
use crate::mask::Replacement;
use crate::meter::{CostEstimate, MeteredRequest, Route};
use crate::secret::{BrokeredSecret, carries, swap};
use crate::{GuardedRequest, RequestGuard, Secret, SecretScope, Transport};

const CALLBACK_TIMEOUT: Duration = Duration::from_secs(60);

/// Headers that make some servers act on another method or path than the one that was checked.
const OVERRIDES: [&str; 5] = [
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];

/// A request that is ready to be sent.
pub(super) struct AuthorizedRequest {
    pub(super) request: Request<ProxyBody>,
    /// The replacements that turn an echo of the headers back into what the client sent.
    pub(super) undo: Vec<Replacement>,
    pub(super) metered: Option<MeteredRequest>,
}

pub(super) async fn authorize(
    session: &ClientSession,
    secrets: &[Arc<BrokeredSecret>],
    origin: &RequestTarget,
    mut head: Parts,
    body: Incoming,
) -> Result<AuthorizedRequest, RequestError> {
    let mut carried = secrets.to_vec();
    carried.retain(|it| carries(&head.headers, &it.secret.placeholder));
    let mut guards = Vec::new();
    for BrokeredSecret { secret, .. } in carried.iter().map(Arc::as_ref) {
        check_transport(secret, origin)?;
        if let SecretScope::Guarded(guard) = &secret.scope {
            guards.push((secret, guard));
        }
    }
    let route = model_route(secrets, &carried, &head)?;
    let is_model_host = secrets.iter().any(|it| matches!(it.secret.scope, SecretScope::Model));
    if is_model_host {
        model::check_use_of_host(&session.shared, &origin.destination, secrets, &head)?;
    }
    // Counting a request's tokens fetches its images too.
    let is_for_model = route.is_some() && head.method == Method::POST;
    let mut codings = Vec::new();
    if is_for_model {
        codings = headers::list(&head.headers, CONTENT_ENCODING);
        head.headers.remove(CONTENT_ENCODING);
    }
    if is_model_host || carried.iter().any(|it| !matches!(it.secret.scope, SecretScope::Any)) {
        for name in OVERRIDES {
            head.headers.remove(name);
        }
    }

    let target = head.uri.to_string();
    let outline = GuardedRequest { method: head.method.as_str(), target: &target, body: &[] };
    let is_read = is_for_model || guards.iter().any(|(_, guard)| (guard.wants_body)(outline));
    let (mut content, unread) = if is_read {
        (session.buffers.read(body, &codings).await?, None)
    } else {
        (Bytes::new(), Some(body))
    };
    for (secret, guard) in guards {
        let shown = if (guard.wants_body)(outline) { content.clone() } else { Bytes::new() };
        ask_guard(secret, guard, &head, shown).await?;
    }

    if is_for_model {
        model::check_fetches(session, &mut head, &mut content).await?;
    }
    let mut metered = None;
    if let Some(Route::Inference(api)) = route {
        let cost =
            CostEstimate::prepare(api, &mut content).ok_or(RequestError::ModelInBackground)?;
        metered = Some(session.shared.meter.admit(cost).await.ok_or(RequestError::BudgetSpent)?);
        head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    }

    let mut undo = Vec::new();
    for brokered in carried {
        undo.extend(add_value(&brokered, &mut head).await?);
    }
    for brokered in secrets.iter().filter(|it| check_transport(&it.secret, origin).is_ok()) {
        if let SecretScope::Header(name) = &brokered.secret.scope {
            let value = fetch_value(brokered).await?;
            let header = HeaderName::try_from(name).ok().zip(value.expose_secret().parse().ok());
            head.headers.extend(header.map(|(name, value): (_, HeaderValue)| (Some(name), value)));
        }
    }
    for brokered in secrets.iter().filter(|it| !it.knows_a_value()) {
        // This response may stay open, and echo a later request. Without a value to send, there
        // will be nothing to echo, so a failure does not matter.
        let _ = fetch_value(brokered).await;
    }
    let body = unread.map_or_else(|| reframe(&mut head, content), body::streamed);
    Ok(AuthorizedRequest { request: Request::from_parts(head, body), undo, metered })
}

fn check_transport(secret: &Secret, origin: &RequestTarget) -> Result<(), RequestError> {
    if origin.tls || origin.destination.host.is_loopback() || secret.transport == Transport::Http {
        return Ok(());
    }
    Err(withheld(secret, "plain HTTP would show it to the network; use https://"))
}

/// Returns the route of a request to a model's host, with or without the key, since a local model
/// may need none.
fn model_route(
    secrets: &[Arc<BrokeredSecret>],
    carried: &[Arc<BrokeredSecret>],
    head: &Parts,
) -> Result<Option<Route>, RequestError> {
    let is_model = |it: &&Arc<BrokeredSecret>| matches!(it.secret.scope, SecretScope::Model);
    if !secrets.iter().any(|it| is_model(&it)) {
        return Ok(None);
    }
    let key = carried.iter().find(is_model);
    let path = head.uri.path();
    if head.headers.contains_key(UPGRADE)
        && (key.is_some() || Route::of(&Method::POST, path).is_some())
    {
        return Err(RequestError::ModelWebSocket);
    }
    match (Route::of(&head.method, path), key) {
        (None, Some(key)) => Err(RequestError::NotInference(key.secret.name.clone())),
        (route, _) => Ok(route),
    }
}

async fn ask_guard(
    secret: &Secret,
    guard: &RequestGuard,
    head: &Parts,
    body: Bytes,
) -> Result<(), RequestError> {
    let path = percent_encoding::percent_decode_str(head.uri.path()).decode_utf8_lossy();
    if path.split(['/', '\\', ';']).any(|segment| matches!(segment, "." | "..")) {
        return Err(withheld(secret, "its path has a . or .. segment"));
    }
    if !body.is_empty() && head.headers.contains_key(CONTENT_ENCODING) {
        return Err(withheld(secret, "its body is compressed, and so cannot be checked"));
    }
    let (check, method, target) =
        (Arc::clone(&guard.check), head.method.clone(), head.uri.to_string());
    let verdict = call_blocking(secret, move || {
        Ok(check(GuardedRequest { method: method.as_str(), target: &target, body: &body }))
    });
    verdict.await?.map_err(|reason| withheld(secret, &reason))
}

async fn add_value(
    brokered: &BrokeredSecret,
    head: &mut Parts,
) -> Result<Vec<Replacement>, RequestError> {
    let secret = &brokered.secret;
    let value = fetch_value(brokered).await?;
    swap(&mut head.headers, &secret.placeholder, value.expose_secret()).ok_or_else(|| {
        unavailable(secret, "its value has a line break or a control character".into())
    })
}

async fn fetch_value(brokered: &BrokeredSecret) -> Result<SecretString, RequestError> {
    let fetch = Arc::clone(&brokered.secret.value);
    let value = call_blocking(&brokered.secret, move || fetch()).await?;
    brokered.remember(&value);
    Ok(value)
}

/// Runs a secret's callback on a blocking thread, where it delays no other request.
async fn call_blocking<T: Send + 'static>(
    secret: &Secret,
    function: impl FnOnce() -> Result<T, Box<dyn Error + Send + Sync>> + Send + 'static,
) -> Result<T, RequestError> {
    match tokio::time::timeout(CALLBACK_TIMEOUT, tokio::task::spawn_blocking(function)).await {
        Ok(Ok(result)) => result.map_err(|error| unavailable(secret, error)),
        // A panic's message could hold the secret, so it is not shown.
        Ok(Err(_)) => Err(unavailable(secret, "internal error".into())),
        Err(elapsed) => Err(unavailable(secret, elapsed.into())),
    }
}

/// Frames a body that was read whole, and may have been rewritten.
fn reframe(head: &mut Parts, content: Bytes) -> ProxyBody {
    head.headers.remove(EXPECT);
    if head.headers.remove(TRANSFER_ENCODING).is_some() || !content.is_empty() {
        head.headers.insert(CONTENT_LENGTH, content.len().into());
    }
    body::whole(content)
}

fn withheld(secret: &Secret, reason: &str) -> RequestError {
    RequestError::Withheld { name: secret.name.clone(), reason: reason.to_owned() }
}

fn unavailable(secret: &Secret, source: Box<dyn Error + Send + Sync>) -> RequestError {
    RequestError::SecretUnavailable { name: secret.name.clone(), source }
}
