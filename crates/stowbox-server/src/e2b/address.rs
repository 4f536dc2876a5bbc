//! Finds the sandbox and the port that a request is addressed to.

use std::net::IpAddr;

use axum::http::{HeaderMap, Uri};
use stowbox_engine::server::Authenticator;

use crate::guard::authority_of;

/// The port on which the SDKs expect the daemon.
pub(super) const DAEMON_PORT: u16 = 49983;
const ID_LENGTH: usize = 24;

pub(super) fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// Returns the port and the sandbox that a request is for.
pub(super) fn target_of(uri: &Uri, headers: &HeaderMap) -> Option<(u16, String)> {
    target_in_host(uri, headers).or_else(|| {
        let port = header_text(headers, "e2b-sandbox-port").map_or(Ok(DAEMON_PORT), str::parse);
        Some((port.ok()?, header_text(headers, "e2b-sandbox-id")?.into()))
    })
}

pub(super) fn target_in_host(uri: &Uri, headers: &HeaderMap) -> Option<(u16, String)> {
    let host = authority_of(uri, headers)?;
    let (port, id) = host.host().split_once('.')?.0.split_once('-')?;
    let is_id = id.len() == ID_LENGTH && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    Some((port.parse().ok().filter(|_| is_id)?, id.to_ascii_lowercase()))
}

/// Returns the domain under which sandboxes' ports are served: the previews' domain, or else the
/// host name that the caller used.
pub(super) fn domain(auth: &Authenticator, uri: &Uri, headers: &HeaderMap) -> String {
    if let Some(site) = &auth.settings().preview_url {
        return site.authority().into();
    }
    let Some(host) = authority_of(uri, headers) else { return "localhost".into() };
    let name = match host.host().trim_matches(['[', ']']).parse::<IpAddr>() {
        // An address has no subdomains.
        Ok(_) => "localhost",
        Err(_) => host.host().strip_prefix("api.").unwrap_or(host.host()),
    };
    host.port().map_or_else(|| name.into(), |port| format!("{name}:{port}"))
}
