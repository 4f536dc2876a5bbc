//! Finds out which forge a site runs, by requests that carry no credential.
//!
//! Any site can answer like a forge, so the result is a suggestion for the user, and no reason to
//! send a token.

use std::io::Read;
use std::time::Duration;

use reqwest::blocking::Client;
use serde_json::Value;

use crate::Remote;
use crate::forge::kind::ForgeKind;

const TIMEOUT: Duration = Duration::from_secs(3);
const MAX_ANSWER_BYTES: u64 = 1 << 20;

/// Returns the first of `sites`, which share a host, that answers like a forge.
pub fn recognize(client: &Client, sites: &[Remote]) -> Option<(ForgeKind, Remote)> {
    let routes = [
        (ForgeKind::Gitea, "api/v1/version"),
        (ForgeKind::GitLab, "api/v4/version"),
        (ForgeKind::GitHub, "api/v3/meta"),
    ];
    for site in sites {
        for (kind, route) in routes {
            let response = client.get(format!("{site}/{route}")).timeout(TIMEOUT).send().ok()?;
            let is_enterprise = response.headers().contains_key("x-github-enterprise-version");
            let mut bytes = Vec::new();
            response.take(MAX_ANSWER_BYTES).read_to_end(&mut bytes).ok()?;
            let answer: Value = serde_json::from_slice(&bytes).unwrap_or_default();
            // A site that is closed to strangers still refuses in its own words.
            let message = answer["message"].as_str().unwrap_or_default();
            let is_it = match kind {
                ForgeKind::Gitea => {
                    answer["version"].is_string() || message.starts_with("Only signed in user")
                }
                ForgeKind::GitLab => message == "401 Unauthorized",
                ForgeKind::GitHub => is_enterprise || answer["installed_version"].is_string(),
            };
            if is_it {
                return Some((kind, site.clone()));
            }
        }
    }
    None
}
