//! Serves the dashboard's own files, which hold no data and so need no token.
//!
//! The Content Security Policy lets a page run only these scripts, talk only to this server, and
//! never turn a string into markup. All data comes through the REST API.

use axum::Router;
use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;

/// A file of `dashboard/`, as `build.rs` lists it.
struct Asset {
    path: &'static str,
    media_type: &'static str,
    etag: &'static str,
    bytes: &'static [u8],
}

static ASSETS: &[Asset] = include!(concat!(env!("OUT_DIR"), "/assets.rs"));

const POLICY: &str = "default-src 'none'; script-src 'self'; connect-src 'self'; font-src 'self'; \
    img-src 'self' blob:; base-uri 'none'; form-action 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";
const PAGE_POLICY: &str = "style-src 'self'; frame-src 'self'; frame-ancestors 'none'";
/// xterm.js needs inline styles, so it runs in its own frame with a looser policy.
const TERMINAL: &str = "terminal/index.html";
const TERMINAL_POLICY: &str = "style-src 'self' 'unsafe-inline'; frame-ancestors 'self'";

pub(crate) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    Router::new().route("/", get(async |headers: HeaderMap| serve("index.html", &headers))).route(
        "/assets/{*path}",
        get(async |Path(path): Path<String>, headers: HeaderMap| serve(&path, &headers)),
    )
}

fn serve(path: &str, request: &HeaderMap) -> Response {
    let Some(asset) = ASSETS.iter().find(|asset| asset.path == path) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let own_policy = if path == TERMINAL { TERMINAL_POLICY } else { PAGE_POLICY };
    let policy = [(header::CONTENT_SECURITY_POLICY, format!("{POLICY}; {own_policy}"))];
    let headers = [
        (header::CONTENT_TYPE, asset.media_type),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        // The browser revalidates each time, so that it loads no stale module after an upgrade.
        (header::CACHE_CONTROL, "no-cache"),
        (header::ETAG, asset.etag),
    ];
    let known = request.get(header::IF_NONE_MATCH).and_then(|tags| tags.to_str().ok());
    match known.is_some_and(|tags| tags.contains(asset.etag)) {
        true => (StatusCode::NOT_MODIFIED, policy, headers).into_response(),
        false => (policy, headers, asset.bytes).into_response(),
    }
}
