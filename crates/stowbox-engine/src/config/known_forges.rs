//! The self-hosted forges to which the user has agreed to send a token, and those they declined.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use stowbox_git::Remote;
use stowbox_git::forge::ForgeKind;
use stowbox_model::error::{Cannot, Result};
use stowbox_model::server::policy::ForgeSite;
use stowbox_model::variables::Variables;

use crate::state::home::{Home, check_format, read_if_present, write_durably};

const FORMAT: u32 = 1;

/// The user's answers, which they may edit.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct KnownForges {
    format: u32,
    /// Each site's URL, with its kind, or with nothing if the user declined.
    sites: BTreeMap<String, Option<ForgeKind>>,
}

impl KnownForges {
    pub(crate) fn read(home: &Home) -> Result<Self> {
        let path = path(home);
        let action = format!("read {}", path.display());
        let Some(bytes) = read_if_present(&path).cannot(&action)? else {
            return Ok(Self::default());
        };
        let text = stowbox_util::text::decode(&bytes).cannot(&action)?;
        let known: Self = serde_json::from_str(&text)
            .cannot(&action)
            .map_err(|error| error.with_hint("Correct it, or delete it to be asked again."))?;
        check_format(path.display(), known.format, FORMAT).map(|()| known)
    }

    pub(crate) fn remember(home: &Home, site: &Remote, kind: Option<ForgeKind>) -> Result<()> {
        let mut known = Self { format: FORMAT, ..Self::read(home)? };
        known.sites.insert(site.to_string(), kind);
        let text = serde_json::to_string_pretty(&known).cannot("encode the known forges")?;
        write_durably(&path(home), (text + "\n").as_bytes()).cannot("remember the answer")
    }

    /// Returns the sites that may get a token: those that a variable names beside its token, as
    /// `GITLAB_HOST` does, and then those that the user agreed to.
    pub(crate) fn agreed(&self, variables: &Variables) -> Vec<ForgeSite> {
        let named = [ForgeKind::GitHub, ForgeKind::GitLab, ForgeKind::Gitea].map(|kind| {
            // Gitea's runners set GITHUB_SERVER_URL too.
            let names = kind.site_variables().iter().filter(|name| **name != "GITHUB_SERVER_URL");
            let site = names.filter_map(|name| variables.get(name)).next()?.trim();
            kind.token_variables().iter().find_map(|name| variables.get(name))?;
            let scheme = if site.contains("://") { "" } else { "https://" };
            ForgeSite::at(kind, &Remote::parse_site(&format!("{scheme}{site}")).ok()?)
        });
        let answered = self
            .sites
            .iter()
            .map(|(site, kind)| ForgeSite::at((*kind)?, &Remote::parse_site(site).ok()?));
        named.into_iter().chain(answered).flatten().collect()
    }

    /// Says whether the user has been asked about a site on the host of `site`.
    pub(crate) fn has_answer_for(&self, site: &Remote) -> bool {
        let mut answered = self.sites.keys().filter_map(|site| Remote::parse_site(site).ok());
        answered.any(|answered| answered.web_url() == site.web_url())
    }
}

fn path(home: &Home) -> PathBuf {
    home.path().join("forges.json")
}
