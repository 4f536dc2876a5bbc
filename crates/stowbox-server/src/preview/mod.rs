//! Serves preview hosts. Every path on such a host goes to the sandbox, and none to the server.
//!
//! Invariant: the server in the sandbox never sees the preview token.

mod forward;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::header::{COOKIE, HeaderValue, SET_COOKIE};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Redirect, Response};
use stowbox_engine::ErrorKind;
use stowbox_engine::server::{Authenticator, PREVIEW_TOKEN, PreviewHost};

pub(crate) use forward::forward;

use crate::caller::blocking;
use crate::guard::{authority_of, check_site};
use crate::problem::Problem;
use crate::revocation::Grant;

/// Wraps `router`, so that requests to preview hosts never reach it.
pub(crate) fn wrap(router: Router, auth: Authenticator) -> Router {
    Router::new().fallback_service(router).layer(from_fn_with_state(auth, route_by_host))
}

async fn route_by_host(
    State(auth): State<Authenticator>,
    request: Request,
    next: Next,
) -> Response {
    let authority = authority_of(request.uri(), request.headers());
    match authority.and_then(|it| Some((auth.preview_host(it.host())?, it))) {
        Some((host, authority)) => answer(auth, host, authority, request).await.into_response(),
        None => next.run(request).await,
    }
}

async fn answer(
    auth: Authenticator,
    host: PreviewHost,
    authority: Authority,
    mut request: Request,
) -> Result<Response, Problem> {
    let linked = take_from_query(request.uri_mut());
    let sent = request.headers_mut().remove(PREVIEW_TOKEN);
    let sent = sent.and_then(|value| value.to_str().ok().map(String::from));
    let remembered = take_cookie(request.headers_mut());
    if linked.is_none() && sent.is_none() {
        // Browsers attach cookies to cross-site requests too, so cookie access needs the site
        // check.
        check_site(request.method(), request.headers(), authority.as_str())?;
    }
    let token = linked.clone().or(sent).or(remembered).unwrap_or_default();
    let cookie = linked.and_then(|token| cookie_for(&token, host.is_secure));
    let grant = Grant::of(request.extensions())?;
    let dial = move || {
        let (issuer, until) = auth.redeem_preview(&host, &token)?;
        grant.admit_until(&auth, issuer, until).previews().dial(&host)
    };
    let dialled = match blocking(dial).await {
        Err(error) if error.kind == ErrorKind::Unauthorized => return Err(error.into()),
        dialled => dialled,
    };

    // Browsers send this header on navigations only.
    let is_navigation = request.method() == Method::GET
        && request.headers().get("upgrade-insecure-requests").is_some();
    let mut response = match (dialled, request.uri().path_and_query()) {
        // The token must leave the address bar, where the page's scripts could read it.
        (_, Some(target)) if is_navigation && cookie.is_some() => {
            Redirect::to(&format!("//{authority}{target}")).into_response()
        }
        (Ok(stream), _) => forward(stream, request).await,
        (Err(error), _) => Problem::new(StatusCode::BAD_GATEWAY, error).into_response(),
    };
    if let Some(cookie) = cookie {
        response.headers_mut().append(SET_COOKIE, cookie);
    }
    Ok(response)
}

fn cookie_for(token: &str, is_secure: bool) -> Option<HeaderValue> {
    let secure = if is_secure { "; Secure" } else { "" };
    format!("{PREVIEW_TOKEN}={token}; Path=/; HttpOnly; SameSite=Lax{secure}").parse().ok()
}

/// Splits `NAME=VALUE` pairs into our token and all the others.
fn split_token<'a>(pairs: impl Iterator<Item = &'a str>) -> (Option<String>, Vec<&'a str>) {
    let value = |pair: &'a str| pair.strip_prefix(PREVIEW_TOKEN)?.strip_prefix('=');
    let (ours, others): (Vec<_>, _) = pairs.partition(|pair| value(pair).is_some());
    (ours.into_iter().find_map(value).map(String::from), others)
}

fn take_from_query(uri: &mut Uri) -> Option<String> {
    let (token, others) = split_token(uri.query()?.split('&'));
    // Some clients percent-encode the `~` in a token.
    let token = token?.replace("%7E", "~");
    let separator = if others.is_empty() { "" } else { "?" };
    let mut parts = uri.clone().into_parts();
    parts.path_and_query = format!("{}{separator}{}", uri.path(), others.join("&")).parse().ok();
    *uri = Uri::from_parts(parts).unwrap_or_default();
    Some(token)
}

fn take_cookie(headers: &mut HeaderMap) -> Option<String> {
    let lines = headers.get_all(COOKIE).iter().map(|it| String::from_utf8_lossy(it.as_bytes()));
    let all = Vec::from_iter(lines).join(";");
    let (token, others) =
        split_token(all.split(';').map(str::trim).filter(|pair| !pair.is_empty()));
    headers.remove(COOKIE);
    if let Some(others) =
        HeaderValue::from_bytes(others.join("; ").as_bytes()).ok().filter(|it| !it.is_empty())
    {
        headers.insert(COOKIE, others);
    }
    token
}
