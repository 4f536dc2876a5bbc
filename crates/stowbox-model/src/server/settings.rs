//! The `[server]` table.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::str::FromStr;

use stowbox_egress::HostRule;
use url::Url;

use super::policy::ForgeSite;
use crate::error::{Error, Result};

/// The `[server]` settings.
#[derive(Debug, Clone)]
pub struct ServerSettings {
    /// The address to listen on.
    pub listen: SocketAddr,
    /// The names, beside `localhost` and addresses, by which callers may know the server.
    pub hosts: Vec<String>,
    /// Where previews are served, if not under `localhost`.
    pub preview_url: Option<PreviewSite>,
    /// How many sandboxes may live at once.
    pub max_sandboxes: u64,
    /// The host folders in which callers may name paths.
    pub allow_paths: Vec<PathBuf>,
    /// The private images that every project may use.
    pub allow_images: Vec<String>,
    /// The bucket prefixes that callers may sync with.
    pub allow_buckets: Vec<String>,
    /// The private hosts that callers may name.
    pub allow_private: Vec<HostRule>,
    /// The self-hosted forges to which the server's tokens belong.
    pub forges: Vec<ForgeSite>,
    /// The URL that is notified when a run ends.
    pub webhook: Option<Url>,
}

impl Default for ServerSettings {
    fn default() -> Self {
        Self {
            listen: ([127, 0, 0, 1], 7700).into(),
            hosts: Vec::new(),
            preview_url: None,
            max_sandboxes: 200,
            allow_paths: Vec::new(),
            allow_images: Vec::new(),
            allow_buckets: Vec::new(),
            allow_private: Vec::new(),
            forges: Vec::new(),
            webhook: None,
        }
    }
}

/// The URL under whose host previews are served, such as `https://preview.example.com`.
#[derive(Debug, Clone)]
pub struct PreviewSite(pub Url);

impl FromStr for PreviewSite {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_plain = |url: &Url| {
            ["http", "https"].contains(&url.scheme()) && url.domain().is_some() && url.path() == "/"
        };
        Url::parse(text).ok().filter(is_plain).map(Self).ok_or_else(|| {
            Error::invalid(format_args!("{text:?} is not of the form https://preview.example.com"))
        })
    }
}

impl PreviewSite {
    /// Returns its `HOST[:PORT]`.
    pub fn authority(&self) -> &str {
        &self.0[url::Position::BeforeHost..url::Position::AfterPort]
    }
}
