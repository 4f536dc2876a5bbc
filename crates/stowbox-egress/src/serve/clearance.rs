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

use super::body::{self, Body};
use super::failure::Failure;
use super::session::Session;
use super::{Origin, headers, model};
use crate::mask::Replacement;
use crate::meter::{Forecast, Route, Ticket};
use crate::secret::{Brokered, carries, swap};
use crate::{Guard, GuardedRequest, Scope, Secret, Transport};

const CALLBACK_TIMEOUT: Duration = Duration::from_secs(60);

/// Headers that make some servers act on another method or path than the one that was judged.
const OVERRIDES: [&str; 5] = [
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];

/// A request that is ready to be sent.
pub(super) struct Cleared {
    pub(super) request: Request<Body>,
    /// The replacements that turn an echo of its headers back into what the client sent.
    pub(super) undo: Vec<Replacement>,
    pub(super) ticket: Option<Ticket>,
}

pub(super) async fn clear(
    session: &Session,
    secrets: &[Arc<Brokered>],
    origin: &Origin,
    mut head: Parts,
    body: Incoming,
) -> Result<Cleared, Failure> {
    let mut carried = secrets.to_vec();
    carried.retain(|it| carries(&head.headers, &it.secret.placeholder));
    let mut guards = Vec::new();
    for Brokered { secret, .. } in carried.iter().map(Arc::as_ref) {
        check_transport(secret, origin)?;
        if let Scope::Guarded(guard) = &secret.scope {
            guards.push((secret, guard));
        }
    }
    let route = model_route(secrets, &carried, &head)?;
    let is_model_host = secrets.iter().any(|it| matches!(it.secret.scope, Scope::Model));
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
    if is_model_host || carried.iter().any(|it| !matches!(it.secret.scope, Scope::Any)) {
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
    let mut ticket = None;
    if let Some(Route::Inference(api)) = route {
        let forecast = Forecast::prepare(api, &mut content).ok_or(Failure::ModelInBackground)?;
        ticket = Some(session.shared.meter.admit(forecast).await.ok_or(Failure::BudgetSpent)?);
        head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    }

    let mut undo = Vec::new();
    for brokered in carried {
        undo.extend(add_value(&brokered, &mut head).await?);
    }
    for brokered in secrets.iter().filter(|it| check_transport(&it.secret, origin).is_ok()) {
        if let Scope::Header(name) = &brokered.secret.scope {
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
    Ok(Cleared { request: Request::from_parts(head, body), undo, ticket })
}

fn check_transport(secret: &Secret, origin: &Origin) -> Result<(), Failure> {
    if origin.tls || origin.destination.host.is_loopback() || secret.transport == Transport::Http {
        return Ok(());
    }
    Err(withheld(secret, "plain HTTP would show it to the network; use https://"))
}

/// Returns the route of a request to a model's host, with or without the key, since a local model
/// may need none.
fn model_route(
    secrets: &[Arc<Brokered>],
    carried: &[Arc<Brokered>],
    head: &Parts,
) -> Result<Option<Route>, Failure> {
    let is_model = |it: &&Arc<Brokered>| matches!(it.secret.scope, Scope::Model);
    if !secrets.iter().any(|it| is_model(&it)) {
        return Ok(None);
    }
    let key = carried.iter().find(is_model);
    let path = head.uri.path();
    if head.headers.contains_key(UPGRADE)
        && (key.is_some() || Route::of(&Method::POST, path).is_some())
    {
        return Err(Failure::ModelWebSocket);
    }
    match (Route::of(&head.method, path), key) {
        (None, Some(key)) => Err(Failure::NotInference(key.secret.name.clone())),
        (route, _) => Ok(route),
    }
}

async fn ask_guard(
    secret: &Secret,
    guard: &Guard,
    head: &Parts,
    body: Bytes,
) -> Result<(), Failure> {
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

async fn add_value(brokered: &Brokered, head: &mut Parts) -> Result<Vec<Replacement>, Failure> {
    let secret = &brokered.secret;
    let value = fetch_value(brokered).await?;
    swap(&mut head.headers, &secret.placeholder, value.expose_secret()).ok_or_else(|| {
        unavailable(secret, "its value has a line break or a control character".into())
    })
}

async fn fetch_value(brokered: &Brokered) -> Result<SecretString, Failure> {
    let fetch = Arc::clone(&brokered.secret.value);
    let value = call_blocking(&brokered.secret, move || fetch()).await?;
    brokered.remember(&value);
    Ok(value)
}

/// Runs a function of the secret's owner where it holds up no other request.
async fn call_blocking<T: Send + 'static>(
    secret: &Secret,
    function: impl FnOnce() -> Result<T, Box<dyn Error + Send + Sync>> + Send + 'static,
) -> Result<T, Failure> {
    match tokio::time::timeout(CALLBACK_TIMEOUT, tokio::task::spawn_blocking(function)).await {
        Ok(Ok(result)) => result.map_err(|error| unavailable(secret, error)),
        // The message of a panic could hold anything.
        Ok(Err(_)) => Err(unavailable(secret, "internal error".into())),
        Err(elapsed) => Err(unavailable(secret, elapsed.into())),
    }
}

/// Frames a body that was read whole, and may have been rewritten.
fn reframe(head: &mut Parts, content: Bytes) -> Body {
    head.headers.remove(EXPECT);
    if head.headers.remove(TRANSFER_ENCODING).is_some() || !content.is_empty() {
        head.headers.insert(CONTENT_LENGTH, content.len().into());
    }
    body::whole(content)
}

fn withheld(secret: &Secret, reason: &str) -> Failure {
    Failure::Withheld { name: secret.name.clone(), reason: reason.to_owned() }
}

fn unavailable(secret: &Secret, source: Box<dyn Error + Send + Sync>) -> Failure {
    Failure::SecretUnavailable { name: secret.name.clone(), source }
}
