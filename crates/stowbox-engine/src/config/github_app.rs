//! The GitHub App as which runs act: its key, and the token that one run has from it.
//!
//! The key is sealed with a run's credentials, so a sweeper or a pod can get a token of its own.
//!
//! Invariant: what the key signs, and the tokens that it gets, go only to the App's own site.

use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use jiff::{SignedDuration, Timestamp};
use reqwest::blocking::Client;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use stowbox_git::Remote;
use stowbox_git::forge::access::{AppKey, AppNeeds, GitHubApp, Installation, InstallationToken};
use stowbox_git::forge::{ForgeKind, Repository};
use stowbox_git::secrets::Kind;
use stowbox_model::error::{Error, ErrorKind, Result};
use stowbox_model::github_app::GitHubAppSettings;
use stowbox_model::variables::Variables;
use stowbox_util::lock;

use super::exposed::Filters;
use super::host_paths;
use super::settings::{Settings, text};
use crate::state::home::Home;

/// A token with less time left is replaced, so that a long push does not outlive it.
const RENEWAL_MARGIN: SignedDuration = SignedDuration::from_mins(15);

/// The App's id and key. Clones share their token.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct AppCredential {
    id: String,
    site: Remote,
    /// In PEM form.
    key: String,
    #[serde(skip)]
    token: Arc<Mutex<Option<InstallationToken>>>,
    #[serde(skip)]
    filters: Arc<OnceLock<Filters>>,
}

/// Returns the App's settings. A project's settings have no say in them.
pub(crate) fn settings(
    home: &Home,
    variables: &Variables,
    cwd: &Path,
) -> Result<GitHubAppSettings> {
    Settings { home, variables, cwd, config: None }.read_github_app()
}

impl AppCredential {
    /// Reads the key, if `settings` name an App whose site has `repository`.
    pub(crate) fn for_repository(
        home: &Home,
        settings: GitHubAppSettings,
        repository: &Repository,
    ) -> Result<Option<Self>> {
        let site = site_of(&settings)?;
        match is_on(&site, repository) {
            true => Self::read(home, settings, site),
            false => Ok(None),
        }
    }

    /// Returns the App that `settings` name now for the same site, whose key may be a newer one.
    pub(crate) fn successor(&self, home: &Home, settings: GitHubAppSettings) -> Option<Self> {
        let site = site_of(&settings).ok().filter(|site| *site == self.site)?;
        let successor = Self::read(home, settings, site).ok()??;
        Some(Self { filters: Arc::clone(&self.filters), ..successor })
    }

    fn read(home: &Home, settings: GitHubAppSettings, site: Remote) -> Result<Option<Self>> {
        let (id, path) = match (settings.id, settings.key) {
            (None, None) => return Ok(None),
            (Some(id), Some(path)) => (id, path),
            _ => return Err(Error::invalid("`github_app` needs both an `id` and a `key`")),
        };
        let key = text::read(&host_paths::resolve(home, &path)?)?;
        AppKey::from_pem(&key).map_err(|fault| {
            Error::invalid(format_args!(
                "cannot use {} for `github_app.key`: {fault}",
                path.display()
            ))
            .with_hint("Generate a private key on the App's settings page, and name that file.")
        })?;
        Ok(Some(Self { id, site, key, token: Arc::default(), filters: Arc::default() }))
    }

    pub(crate) fn id(&self) -> &str {
        &self.id
    }

    /// Has `filters` hide every token from now on, and the present one.
    pub(crate) fn mask_with(&self, filters: &Filters) -> Result<()> {
        self.filters.get_or_init(|| filters.clone());
        lock(&self.token).iter().try_for_each(|token| self.mask(token))
    }

    /// Gets a first token, and returns the bot's name and address, or `None` if the App is not
    /// installed on the repository.
    pub(crate) fn log_in(
        &self,
        repository: &Repository,
        client: Client,
        needs: AppNeeds,
    ) -> Result<Option<(String, String)>> {
        let app = self.client(repository, client)?;
        let Some(installation) = self.installation(&app)? else { return Ok(None) };
        let token = self.issue(&app, &installation, needs)?;
        let bot = app.bot(&installation, &token)?;
        *lock(&self.token) = Some(token);
        Ok(Some(bot))
    }

    /// Returns a token for `repository` alone, and gets a new one when that nears its end.
    pub(crate) fn token(
        &self,
        repository: &Repository,
        client: impl FnOnce() -> Result<Client>,
        needs: AppNeeds,
    ) -> Result<SecretString> {
        let mut held = lock(&self.token);
        let lasting = |held: &Option<InstallationToken>, margin| {
            let lasts =
                |it: &&InstallationToken| it.expires_at.duration_since(Timestamp::now()) > margin;
            held.as_ref().filter(lasts).map(|token| token.value.clone())
        };
        if let Some(token) = lasting(&held, RENEWAL_MARGIN) {
            return Ok(token);
        }
        // The installation is looked up anew: it may have been replaced, or granted more.
        let renewed = self.client(repository, client()?).and_then(|app| {
            let installation = self.installation(&app)?.ok_or_else(|| {
                let path = repository.path();
                Error::failed(format_args!("the GitHub App is no longer installed on {path}"))
            })?;
            self.issue(&app, &installation, needs)
        });
        match renewed {
            Ok(token) => Ok(held.insert(token).value.clone()),
            Err(error) => lasting(&held, SignedDuration::ZERO).ok_or(error),
        }
    }

    fn client(&self, repository: &Repository, client: Client) -> Result<GitHubApp> {
        if !is_on(&self.site, repository) {
            return Err(Error::forbidden(format_args!("the GitHub App is for {}", self.site)));
        }
        let key = AppKey::from_pem(&self.key).map_err(Error::failed)?;
        Ok(GitHubApp::new(self.id.clone(), key, repository, client))
    }

    fn installation(&self, app: &GitHubApp) -> Result<Option<Installation>> {
        app.installation().map_err(|error| self.explain(error.into()))
    }

    fn issue(
        &self,
        app: &GitHubApp,
        installation: &Installation,
        needs: AppNeeds,
    ) -> Result<InstallationToken> {
        let token = app.token(installation, needs).map_err(|error| self.explain(error.into()))?;
        self.mask(&token).map(|()| token)
    }

    fn mask(&self, token: &InstallationToken) -> Result<()> {
        let secret = ("token", token.value.expose_secret(), Kind::Stored);
        self.filters.get().map_or(Ok(()), |filters| filters.add([secret].into_iter()))
    }

    fn explain(&self, Error { kind, message, .. }: Error) -> Error {
        let message = format!("cannot act as the GitHub App {}: {message}", self.id);
        let hint = "Check `github_app.id`, that the key is one of that App's, that its installation \
                    is not suspended, and this machine's clock.";
        Error { kind, message, hint: (kind != ErrorKind::Temporary).then(|| hint.into()) }
    }
}

fn site_of(settings: &GitHubAppSettings) -> Result<Remote> {
    let public = || Remote::parse_site(ForgeKind::GitHub.public_url());
    Ok(settings.url.clone().map_or_else(public, Ok)?)
}

fn is_on(site: &Remote, repository: &Repository) -> bool {
    let own = site.url().and_then(|site| Repository::new(ForgeKind::GitHub, &site, "a/b").ok());
    own.is_some_and(|own| own.api_url() == repository.api_url())
}
