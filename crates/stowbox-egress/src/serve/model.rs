//! Applies the sandbox's network rules to a model's provider, which can reach the web on request.
//!
//! A model's key opens its host for inference with that key. With another key or on another
//! route, the same host would store files for a stranger or run requests that nobody has read.

use std::sync::Arc;

use bytes::Bytes;
use hyper::Method;
use hyper::header::{CONTENT_TYPE, COOKIE, HeaderValue, UPGRADE};
use hyper::http::request::Parts;
use stowbox_util::lock;

use super::ProxyState;
use super::failure::RequestError;
use super::session::ClientSession;
use crate::meter::{Fetch, Fetches, Route};
use crate::secret::BrokeredSecret;
use crate::{Destination, HostRule, SecretScope};

/// The headers in which providers take a key.
const KEY_HEADERS: [&str; 4] = ["authorization", "x-api-key", "api-key", "x-goog-api-key"];
const KEY_PARAMETERS: [&str; 5] = ["key", "$key", "api_key", "api-key", "access_token"];

/// Returns whether nothing but a model's key opens `destination`.
pub(super) fn is_only_for_inference(shared: &ProxyState, destination: &Destination) -> bool {
    let secrets = shared.broker.secrets_for(destination);
    let opening = secrets.iter().map(|it| &it.secret).filter(|secret| secret.opens_hosts());
    let (models, others): (Vec<_>, Vec<_>) =
        opening.partition(|it| matches!(it.scope, SecretScope::Model));
    // `public` and wildcards do not open a private address, but what they open is a way out already.
    let is_allowed = lock(&shared.allowed).iter().any(|rule| rule.reach(destination).is_some());
    !models.is_empty() && others.is_empty() && !is_allowed
}

/// Refuses a request that needs more of the model's host than its keys open.
pub(super) fn check_use_of_host(
    shared: &ProxyState,
    destination: &Destination,
    secrets: &[Arc<BrokeredSecret>],
    head: &Parts,
) -> Result<(), RequestError> {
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
    shared.allowlist.record_refused(destination);
    Err(RequestError::OnlyForInference(destination.clone()))
}

/// Checks every host that `body` asks the provider to reach. An optional web tool is removed rather
/// than refused, since Codex offers its search in every request.
pub(super) async fn check_fetches(
    session: &ClientSession,
    head: &mut Parts,
    body: &mut Bytes,
) -> Result<(), RequestError> {
    let Fetches { required, optional_tools } = Fetches::in_request(body)
        .map_err(|error| RequestError::UnreadableRequest(error.to_string()))?;
    let (allowlist, anywhere) = (&session.shared.allowlist, Destination::anywhere());
    let is_web_open = allowlist.rules().iter().any(HostRule::is_public)
        && allowlist.filter_for(&anywhere).is_none();
    let mut refusal = None;
    for fetch in required {
        let verdict = match fetch {
            Fetch::Host(destination) => (session.upstream.check_provider_fetch(&destination).await)
                .map_err(|reason| RequestError::ProviderFetch(Box::new(reason))),
            Fetch::Anywhere(_) if is_web_open => Ok(()),
            Fetch::Anywhere(what) => {
                allowlist.record_refused(&anywhere);
                Err(RequestError::ProviderBrowses(what))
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
