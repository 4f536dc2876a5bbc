//! Rejects DNS rebinding (an unknown `Host`) and cross-site requests.
//!
//! This is defence in depth: tokens are not cookies, so a browser never sends one by itself.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::http::header::{self, HeaderName, HeaderValue};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method, Uri};
use axum::middleware::Next;
use axum::response::Response;
use stowbox_engine::{Error, Result};

use crate::problem::Problem;
use crate::state::Server;

/// Security headers for every response whose handler does not set them.
const DEFAULT_HEADERS: [(HeaderName, &str); 4] = [
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::CACHE_CONTROL, "no-store"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CONTENT_SECURITY_POLICY, "default-src 'none'; frame-ancestors 'none'; sandbox"),
];

pub(crate) async fn guard(
    State(server): State<Server>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let host = host_of(request.uri(), request.headers()).unwrap_or_default();
    check_host(host, &server.auth.settings().hosts)?;
    check_site(request.method(), request.headers(), host)?;
    let mut response = next.run(request).await;
    for (name, value) in DEFAULT_HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    Ok(response)
}

/// Returns the `HOST[:PORT]` that a request is addressed to.
fn host_of<'a>(uri: &'a Uri, headers: &'a HeaderMap) -> Option<&'a str> {
    let named = || headers.get(header::HOST)?.to_str().ok();
    uri.authority().map(Authority::as_str).or_else(named)
}

/// Returns the request's `HOST[:PORT]`, if it is well formed.
pub(crate) fn authority_of(uri: &Uri, headers: &HeaderMap) -> Option<Authority> {
    host_of(uri, headers)?.parse().ok()
}

fn check_host(host: &str, known: &[String]) -> Result<()> {
    let authority = host.parse::<Authority>().ok().filter(|_| !host.contains('@'));
    let name = authority.as_ref().map_or("", |authority| authority.host().trim_end_matches('.'));
    // An IP address is always allowed, since DNS rebinding needs a name.
    let is_address = name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    let mut names = known.iter().map(String::as_str).chain(["localhost"]);
    if is_address || names.any(|known| known.eq_ignore_ascii_case(name)) {
        return Ok(());
    }
    Err(Error::forbidden(format_args!("this server is not known as {host:?}"))
        .with_hint("`server.hosts` lists the names that it answers to."))
}

pub(crate) fn check_site(method: &Method, headers: &HeaderMap, host: &str) -> Result<()> {
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or("?"));
    let is_own = match (text("sec-fetch-site"), text("origin")) {
        (Some(site), _) => matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => {
            origin.split_once("://").is_some_and(|(_, name)| name.eq_ignore_ascii_case(host))
        }
        (None, None) => true,
    };
    let is_link = method == Method::GET && text("sec-fetch-dest") == Some("document");
    match is_own || is_link {
        true => Ok(()),
        false => Err(Error::forbidden("requests from other sites are refused")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_an_address_or_a_known_name() {
        let known = ["Box.example.com".to_owned()];
        for host in
            ["127.0.0.1:7700", "[::1]:7700", "10.0.0.1", "LOCALHOST:1", "box.example.com.:443"]
        {
            assert!(check_host(host, &known).is_ok(), "{host}");
        }
        for host in [
            "",
            "a.test",
            "127.0.0.1.a.test",
            "a.localhost",
            "a.test@localhost",
            "x.box.example.com",
        ] {
            assert!(check_host(host, &known).is_err(), "{host}");
        }
    }
}
