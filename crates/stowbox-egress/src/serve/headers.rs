//! Handles hop-by-hop headers, and those that say where a request goes.

use hyper::header::{
    AsHeaderName, CONNECTION, HOST, HeaderValue, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, UPGRADE,
};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Uri};

use super::RequestTarget;
use super::failure::RequestError;
use crate::Destination;

/// Returns the items of a comma-separated header, in lower case.
pub(super) fn list(headers: &HeaderMap, name: impl AsHeaderName) -> Vec<String> {
    let items =
        headers.get_all(name).into_iter().flat_map(|it| it.as_bytes().split(|&b| b == b','));
    items
        .map(|item| String::from_utf8_lossy(item).trim().to_ascii_lowercase())
        .filter(|item| !item.is_empty())
        .collect()
}

/// Removes hop-by-hop headers, except `Upgrade` with `keep_upgrade`. The headers that frame the
/// body stay, for hyper to read.
pub(super) fn strip_hop(headers: &mut HeaderMap, keep_upgrade: bool) {
    let upgrade = headers.remove(UPGRADE).filter(|_| keep_upgrade);
    for name in list(headers, CONNECTION) {
        if !matches!(name.as_str(), "host" | "content-length" | "transfer-encoding") {
            headers.remove(name);
        }
    }
    for name in [CONNECTION, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION] {
        headers.remove(name);
    }
    headers.remove("keep-alive");
    headers.remove("proxy-connection");
    if let Some(protocol) = upgrade {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, protocol);
    }
}

/// Returns where a request that was sent to the proxy itself wants to go.
pub(super) fn origin_of(uri: &Uri) -> Result<RequestTarget, RequestError> {
    let (tls, default_port) = match uri.scheme_str() {
        Some("http" | "ws") => (false, 80),
        Some("https" | "wss") => (true, 443),
        _ => {
            let advice = "this is an HTTP proxy; ask it for a whole http:// URL, or to CONNECT";
            return Err(RequestError::BadRequest(advice.to_owned()));
        }
    };
    let authority = authority_of(uri).unwrap_or_default();
    Ok(RequestTarget { destination: Destination::parse(authority, Some(default_port))?, tls })
}

/// Refuses a request that names another host than the one it would be sent to. Where hosts share
/// a server, the name decides which of them gets the secret.
pub(super) fn check_host(head: &Parts, destination: &Destination) -> Result<(), RequestError> {
    let hosts = head.headers.get_all(HOST).into_iter().map(|it| it.to_str().unwrap_or_default());
    let all_match = hosts.chain(authority_of(&head.uri)).all(|name| {
        Destination::parse(name, Some(destination.port)).is_ok_and(|named| {
            named.port == destination.port && named.host.is_same_as(&destination.host)
        })
    });
    if all_match { Ok(()) } else { Err(RequestError::OtherHost(destination.clone())) }
}

/// Leaves the request with one `Host`, and a target of path and query alone.
pub(super) fn address_to(head: &mut Parts, destination: &Destination) -> Result<(), RequestError> {
    let bad = |error: hyper::http::Error| RequestError::BadRequest(error.to_string());
    let host = authority_of(&head.uri)
        .or_else(|| head.headers.get(HOST)?.to_str().ok())
        .map_or_else(|| destination.to_string(), str::to_owned);
    head.headers.insert(HOST, HeaderValue::try_from(host).map_err(|error| bad(error.into()))?);
    let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    let target = format!("{}{query}", head.uri.path());
    head.uri = Uri::builder().path_and_query(target).build().map_err(bad)?;
    Ok(())
}

fn authority_of(uri: &Uri) -> Option<&str> {
    uri.authority()?.as_str().rsplit('@').next()
}
