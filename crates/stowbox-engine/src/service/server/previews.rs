//! Links to a port inside a sandbox. Each port has an origin of its own, `PORT-ID.DOMAIN`, so that
//! its pages can reach neither the API nor another sandbox's pages.

use std::net::TcpStream;
use std::num::NonZeroU16;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stowbox_model::duration::after;
use stowbox_model::error::Result;
use stowbox_model::names::RunId;
use stowbox_model::server::settings::PreviewSite;
use stowbox_model::server::token::Token;
use url::Url;

use super::authenticator::Authenticator;
use crate::service::engine::handle;

/// The name under which a preview's token comes: in the query, as a header or as a cookie.
pub const PREVIEW_TOKEN: &str = "stowbox-preview";
const LIFETIME: Duration = Duration::from_secs(24 * 3600);

/// Which port to show, and for how long.
#[derive(Debug, Clone, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PreviewRequest {
    /// The port inside.
    #[schema(value_type = u16, minimum = 1, maximum = 65535)]
    pub port: NonZeroU16,
    /// How long the link works, such as `2h`. The default is a day.
    #[serde(default, with = "stowbox_model::duration::optional")]
    #[schema(value_type = Option<String>)]
    pub expires_in: Option<Duration>,
}

/// A link to a port inside a sandbox.
#[derive(Debug, Clone, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Preview {
    /// What to open in a browser. It holds the token.
    pub url: String,
    /// It opens this port and nothing else. A program sends it in the header `Stowbox-Preview`.
    pub token: String,
    /// The port inside.
    pub port: u16,
    /// When the token stops working.
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}

/// The port that a preview's host name stands for.
#[derive(Debug, Clone)]
pub struct PreviewHost {
    id: RunId,
    port: u16,
    /// Whether browsers reach it over TLS.
    pub is_secure: bool,
}

/// Its first label, which is also what a token for it is bound to.
fn label(id: &RunId, port: u16) -> String {
    format!("{port}-{id}")
}

handle! {
    /// The operations on preview links.
    pub fn previews() -> Previews
}

impl Previews<'_> {
    /// Makes a link for the caller. Unless the settings name a site, it is under `localhost`, on the
    /// port by which the caller knows the server.
    pub fn create(&self, id: &str, asked: &PreviewRequest, own_port: u16) -> Result<Preview> {
        self.engine.principal.check_may_write()?;
        let (record, port) = (self.engine.runs().get(id)?, asked.port.get());
        if record.ending.is_some() {
            return Err(record.not_running_error());
        }
        let expires_at = after(Timestamp::now(), asked.expires_in.unwrap_or(LIFETIME));
        let label = label(&record.id, port);
        let token = self.engine.tokens().issue_ticket(&label, expires_at)?;
        let site = match &self.engine.server_settings.preview_url {
            Some(PreviewSite(url)) => url.origin().ascii_serialization(),
            None => format!("http://localhost:{own_port}"),
        };
        let origin = site.replacen("://", &format!("://{label}."), 1);
        Ok(Preview { url: format!("{origin}/?{PREVIEW_TOKEN}={token}"), token, port, expires_at })
    }

    /// Connects to a preview's port, within the caller's policy.
    pub fn dial(&self, host: &PreviewHost) -> Result<TcpStream> {
        self.engine.sandboxes().dial(host.id.as_str(), host.port)
    }
}

impl Authenticator {
    /// Reads a host name, if it is a preview's.
    pub fn preview_host(&self, name: &str) -> Option<PreviewHost> {
        let (name, settings) = (name.to_ascii_lowercase(), self.settings());
        let (first, domain) = name.trim_end_matches('.').split_once('.')?;
        let site = settings.preview_url.as_ref().map(|PreviewSite(url)| url);
        let (port, id) = first.split_once('-')?;
        (domain == site.and_then(Url::domain).unwrap_or("localhost")).then_some(PreviewHost {
            id: RunId::parse(id)?,
            port: port.parse().ok()?,
            is_secure: site.is_some_and(|url| url.scheme() == "https"),
        })
    }

    /// Returns the API token that made a preview's `token`, and when the latter expires.
    pub fn redeem_preview(&self, host: &PreviewHost, token: &str) -> Result<(Token, Timestamp)> {
        let PreviewHost { id, port, .. } = host;
        let hint = format!("Get a link with `stowbox preview {id} {port}`.");
        self.redeem_ticket(token, &label(id, *port)).map_err(|error| error.with_hint(hint))
    }
}
