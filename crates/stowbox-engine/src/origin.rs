//! A run's remote and forge, and the credential that each of them gets.

use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};
use stowbox_egress::HostRule;
use stowbox_git::forge::{Forge, ForgeKind, Repository};
use stowbox_git::{Credential, HostGit, Remote};

use crate::credentials::{Credentials, FORGE_KINDS, StoredKeys};
use crate::error::{Error, Result};
use crate::home::Home;
use crate::http;
use crate::names::RunId;
use crate::request::RunRequest;
use crate::serving::Confinement;

/// The way to one run's remote and forge. Tokens are looked up at each use.
#[derive(Clone)]
pub(crate) struct Origin {
    credentials: Arc<Credentials>,
    stored: StoredKeys,
    plain_git: HostGit,
    confinement: Option<Confinement>,
    pub(crate) remote: Remote,
    /// A token goes only to a forge that is known by its host name, or that the user named.
    pub(crate) repository: Option<Repository>,
}

impl Origin {
    pub(crate) fn new(
        home: &Home,
        credentials: &Credentials,
        id: &RunId,
        remote: &Remote,
        request: &RunRequest,
    ) -> Result<Self> {
        let kind = request.forge.or_else(|| ForgeKind::detect(&remote.host()?));
        let repository = match (kind, remote.web_url().zip(remote.repository_path())) {
            (Some(kind), Some((site, path))) => Some(Repository::new(kind, &site, &path)?),
            (Some(kind), None) => {
                return Err(Error::invalid(format_args!("{remote} is not a repository on {kind}"))
                    .with_hint("Give its URL, or leave out --forge."));
            }
            (None, _) => None,
        };
        let mut plain_git = HostGit::new(&credentials.marked(id).0);
        if let Some(bounds) = request.confinement.clone() {
            let for_lfs = bounds.clone();
            plain_git = plain_git.confined(
                move |remote| bounds.reaches_remote(remote),
                move |server| is_known_forge(&for_lfs, server),
            );
        }
        Ok(Self {
            credentials: Arc::new(credentials.clone()),
            stored: StoredKeys::new(home, request),
            plain_git,
            confinement: request.confinement.clone(),
            remote: remote.clone(),
            repository,
        })
    }

    pub(crate) fn git(&self) -> HostGit {
        let origin = self.clone();
        self.plain_git.clone().with_credential(move || match origin.url_login() {
            Some((name, password)) => Some(Credential {
                username: name.as_str().into(),
                password: password.as_str().into(),
            }),
            None => origin.given_token().map(Credential::token),
        })
    }

    pub(crate) fn forge(&self) -> Result<Option<Forge>> {
        let Some(repository) = &self.repository else { return Ok(None) };
        let origin = self.clone();
        let client = http::client(&self.credentials.variables)?;
        Ok(Some(Forge::new(repository, move || origin.token(), client)))
    }

    /// Returns the token for the forge's API.
    pub(crate) fn token(&self) -> Option<SecretString> {
        (self.url_token())
            .or_else(|| self.given_token())
            .or_else(|| self.plain_git.stored_token(&self.remote))
    }

    /// Returns the values that must reach no commit and no log.
    pub(crate) fn known_tokens(&self) -> Vec<SecretString> {
        // A short password, such as a test server's, would match ordinary text.
        let tokens = self.url_token().into_iter().chain(self.given_token());
        tokens.filter(|token| token.expose_secret().len() >= 16).collect()
    }

    fn url_login(&self) -> Option<&(String, String)> {
        let is_replaced = self.credentials.prefers_token && self.given_token().is_some();
        self.credentials.from_url.as_ref().filter(|_| !is_replaced)
    }

    fn url_token(&self) -> Option<SecretString> {
        let (_, password) = self.url_login()?;
        Some(password.as_str()).filter(|password| !password.is_empty()).map(Into::into)
    }

    fn given_token(&self) -> Option<SecretString> {
        let kind = self.repository.as_ref()?.kind();
        // A server's caller can call any host a forge, which does not make the token that host's.
        let is_its_forge =
            self.confinement.as_ref().is_none_or(|bounds| bounds.gives_token(kind, &self.remote));
        let exported = |name: &&str| self.credentials.variables.get(name).filter(|_| is_its_forge);
        let stored = |name: &&str| {
            let secret = self.stored.require(name).ok()?;
            let is_unbound = self.confinement.is_none() || secret.hosts.is_empty();
            let belongs = if is_unbound { is_its_forge } else { self.is_on_one_of(&secret.hosts) };
            belongs.then_some(secret.value)
        };
        let names = kind.token_variables();
        (names.iter().find_map(exported).map(|token| token.trim().into()))
            .or_else(|| names.iter().find_map(stored))
    }

    fn is_on_one_of(&self, hosts: &[HostRule]) -> bool {
        let site = self.remote.web_url().and_then(|site| HostRule::for_url(&site).ok());
        // A token for GitHub is mostly stored for its API's host.
        let api = site.as_ref().and_then(|site| format!("api.{site}").parse().ok());
        site.into_iter().chain(api).any(|site| hosts.iter().any(|rule| rule.includes(&site)))
    }
}

/// Says whether `remote` is on a public forge or one of the server's, which no caller runs.
fn is_known_forge(bounds: &Confinement, remote: &Remote) -> bool {
    remote.host().is_some_and(|host| ForgeKind::detect(&host).is_some())
        || FORGE_KINDS.into_iter().any(|kind| bounds.gives_token(kind, remote))
}
