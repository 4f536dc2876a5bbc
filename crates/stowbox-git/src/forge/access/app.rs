//! A GitHub App: its installation on a repository, its tokens for that repository, and its bot.

use std::collections::BTreeMap;

use jiff::Timestamp;
use reqwest::Method;
use reqwest::blocking::Client;
use secrecy::SecretString;
use serde::Deserialize;
use serde_json::json;

use super::app_key::AppKey;
use crate::error::LookupError;
use crate::forge::api::{Answer, Api};
use crate::forge::error::ForgeError;
use crate::forge::repository::Repository;
use crate::forge::retry::retrying;

/// What a follow-up and `gh` read, where the App has been granted it.
const READS: [&str; 4] = ["actions", "checks", "issues", "statuses"];

/// A GitHub App, for one repository.
pub struct GitHubApp {
    /// Its requests are signed with the App's key.
    api: Api,
    client: Client,
}

/// The App's installation on the repository.
#[derive(Deserialize)]
pub struct Installation {
    id: u64,
    app_slug: String,
    /// The level of each permission that the repository's owner has granted.
    permissions: BTreeMap<String, String>,
    /// The repository's id, if GitHub redirected to it from an earlier name.
    #[serde(skip)]
    renamed_id: Option<u64>,
}

/// What a run has to write.
#[derive(Debug, Clone, Copy)]
pub struct AppNeeds {
    /// It pushes.
    pub push: bool,
    /// It opens a pull request.
    pub pull_request: bool,
    /// It may push changes to workflows.
    pub workflows: bool,
    /// It asks teams for reviews.
    pub teams: bool,
}

/// A token for one repository, which GitHub accepts for an hour.
#[derive(Clone)]
pub struct InstallationToken {
    /// The token.
    pub value: SecretString,
    /// When it expires.
    pub expires_at: Timestamp,
}

impl GitHubApp {
    /// Makes a client for the App `id`, without any request. `client` must not follow redirects.
    pub fn new(id: String, key: AppKey, repository: &Repository, client: Client) -> Self {
        let sign = move || match key.sign(&id) {
            Ok(token) => Ok(Some(token)),
            Err(error) => Err(LookupError { cause: error.to_string(), is_temporary: false }),
        };
        Self { api: Api::new(repository.clone(), Box::new(sign), client.clone()), client }
    }

    /// Returns the App's installation on the repository, if it has one.
    pub fn installation(&self) -> Result<Option<Installation>, ForgeError> {
        let url = self.api.repository.resource(&["installation"]);
        match retrying(|| self.api.fetch::<Installation>(Method::GET, url.clone(), None)) {
            Ok(Answer { content, url, .. }) => {
                let by_id = url.path().split_once("/repositories/").map(|(_, rest)| rest);
                let renamed_id = by_id.and_then(|rest| rest.split('/').next()?.parse().ok());
                Ok(Some(Installation { renamed_id, ..content }))
            }
            // With these words, it is the App that GitHub does not know.
            Err(error) if error.status() == Some(404) && !error.says("integration") => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Gets a token for this repository alone, with no permission beyond `needs`.
    pub fn token(
        &self,
        installation: &Installation,
        needs: AppNeeds,
    ) -> Result<InstallationToken, ForgeError> {
        #[derive(Deserialize)]
        struct Issued {
            token: String,
            expires_at: Timestamp,
        }
        let repository = &self.api.repository;
        let mut body = json!({"permissions": installation.narrow_to(needs)});
        match installation.renamed_id {
            Some(id) => body["repository_ids"] = json!([id]),
            None => body["repositories"] = json!([repository.name()]),
        }
        let id = installation.id.to_string();
        let url = repository.route(&["app", "installations", &id, "access_tokens"]);
        let (issued, _): (Issued, _) =
            retrying(|| self.api.request(Method::POST, url.clone(), Some(&body)))?;
        Ok(InstallationToken { value: issued.token.into(), expires_at: issued.expires_at })
    }

    /// Returns the name and the address by which GitHub credits a commit to the App.
    pub fn bot(
        &self,
        installation: &Installation,
        token: &InstallationToken,
    ) -> Result<(String, String), ForgeError> {
        #[derive(Deserialize)]
        struct User {
            id: u64,
        }
        let (repository, token) = (&self.api.repository, token.value.clone());
        let token = Box::new(move || Ok(Some(token.clone())));
        let api = Api::new(repository.clone(), token, self.client.clone());
        let login = format!("{}[bot]", installation.app_slug);
        let url = repository.route(&["users", &login]);
        let (user, _): (User, _) = retrying(|| api.request(Method::GET, url.clone(), None))?;
        let host = url.host_str().unwrap_or_default();
        let site = host.strip_prefix("api.").unwrap_or(host);
        let email = format!("{}+{login}@users.noreply.{site}", user.id);
        Ok((login, email))
    }
}

impl Installation {
    /// Returns the permissions to ask for. GitHub gives no token at all if one was not granted.
    fn narrow_to(&self, needs: AppNeeds) -> BTreeMap<&'static str, &'static str> {
        let wanted = [
            Some(("metadata", false)),
            Some(("contents", needs.push)),
            Some(("pull_requests", needs.pull_request)),
            needs.workflows.then_some(("workflows", true)),
            needs.teams.then_some(("members", false)),
        ];
        let level = |(name, writes): (&'static str, bool)| {
            let granted = self.permissions.get(name)?;
            Some((name, if writes && granted != "read" { "write" } else { "read" }))
        };
        let reads = READS.map(|name| (name, false));
        let mut narrowed: BTreeMap<_, _> =
            wanted.into_iter().flatten().chain(reads).filter_map(level).collect();
        // With none named, the token would have them all.
        narrowed.entry("metadata").or_insert("read");
        narrowed
    }
}
