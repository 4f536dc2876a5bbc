//! Holds a model's provider to the sandbox's rules, since it can reach the web on request.
//!
//! A model's key opens its host for inference with that key. With another key or on another
//! route, the same host would store files for a stranger or run requests that nobody has read.

use std::sync::Arc;

use bytes::Bytes;
use hyper::Method;
use hyper::header::{CONTENT_TYPE, COOKIE, HeaderValue, UPGRADE};
use hyper::http::request::Parts;

use super::Shared;
use super::failure::Failure;
use super::session::Session;
use crate::meter::{Fetch, Fetches, Route};
use crate::secret::Brokered;
use crate::{Destination, HostRule, Scope, lock};

/// The headers in which providers take a key.
const KEY_HEADERS: [&str; 4] = ["authorization", "x-api-key", "api-key", "x-goog-api-key"];
const KEY_PARAMETERS: [&str; 5] = ["key", "$key", "api_key", "api-key", "access_token"];

/// Says whether nothing but a model's key opens `destination`.
pub(super) fn is_only_for_inference(shared: &Shared, destination: &Destination) -> bool {
    let secrets = shared.broker.secrets_for(destination);
    let opening = secrets.iter().map(|it| &it.secret).filter(|secret| secret.opens_hosts());
    let (models, others): (Vec<_>, Vec<_>) =
        opening.partition(|it| matches!(it.scope, Scope::Model));
    // `public` and wildcards do not open a private address, but what they open is a way out already.
    let is_allowed = lock(&shared.allowed).iter().any(|rule| rule.reach(destination).is_some());
    !models.is_empty() && others.is_empty() && !is_allowed
}

/// Refuses a request that needs more of the model's host than its keys open.
pub(super) fn check_use_of_host(
    shared: &Shared,
    destination: &Destination,
    secrets: &[Arc<Brokered>],
    head: &Parts,
) -> Result<(), Failure> {
    let is_ours = |value: &HeaderValue| {
        let value = value.to_str().unwrap_or("?").trim_start_matches("Bearer").trim();
        value.is_empty() || secrets.iter().any(|it| it.secret.placeholder == value)
    };
    let mut keys = KEY_HEADERS.iter().flat_map(|name| head.headers.get_all(*name)).peekable();
    let has_cookie_alone = keys.peek().is_none() && head.headers.contains_key(COOKIE);
    let mut query = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
    let has_other_key = has_cookie_alone
        || !keys.all(is_ours)
        || query.any(|(name, _)| KEY_PARAMETERS.contains(&&*name));
    // Claude Code asks its provider, with no key, whether a site is safe to fetch.
    let only_reads =
        matches!(head.method, Method::GET | Method::HEAD) && !head.headers.contains_key(UPGRADE);
    let is_listed = only_reads || Route::of(&head.method, head.uri.path()).is_some();
    if (is_listed && !has_other_key) || !is_only_for_inference(shared, destination) {
        return Ok(());
    }
    shared.gate.record_refused(destination);
    Err(Failure::OnlyForInference(destination.clone()))
}

/// Judges all that `body` asks the provider to reach. A tool that is merely on offer is taken out
/// of it and is no refusal, since Codex offers its search in every request.
pub(super) async fn check_fetches(
    session: &Session,
    head: &mut Parts,
    body: &mut Bytes,
) -> Result<(), Failure> {
    let Fetches { required, optional_tools } =
        Fetches::in_request(body).map_err(|error| Failure::UnreadableRequest(error.to_string()))?;
    let (gate, anywhere) = (&session.shared.gate, Destination::anywhere());
    let is_web_open =
        gate.rules().iter().any(HostRule::is_public) && gate.filter_for(&anywhere).is_none();
    let mut refusal = None;
    for fetch in required {
        let verdict = match fetch {
            Fetch::Host(destination) => (session.upstream.judge(&destination).await)
                .map_err(|reason| Failure::ProviderFetch(Box::new(reason))),
            Fetch::Anywhere(_) if is_web_open => Ok(()),
            Fetch::Anywhere(what) => {
                gate.record_refused(&anywhere);
                Err(Failure::ProviderBrowses(what))
            }
        };
        refusal = refusal.or(verdict.err());
    }
    refusal.map_or(Ok(()), Err)?;
    if let Some(tools) = optional_tools.filter(|_| !is_web_open) {
        *body = tools.remove_from(body).into();
    }
    // Under another type or character set, the same bytes could say something else.
    head.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    Ok(())
}
