//! A run's remote and forge, and the credential that each of them gets.

mod access_policy;
pub(crate) mod check;
pub(crate) mod prepare;
pub(crate) mod site;
mod unknown_forge;

use std::sync::Arc;

use reqwest::blocking::Client;
use secrecy::{ExposeSecret, SecretString};
use stowbox_egress::HostRule;
use stowbox_git::forge::access::{self, AppNeeds};
use stowbox_git::forge::{Forge, Fork, LookupError, Repository, TokenLookup};
use stowbox_git::{Credential, HostGit, Remote};
use stowbox_model::error::{Error, ErrorKind, Result};
use stowbox_model::names::RunId;
use stowbox_model::request::RunRequest;
use stowbox_model::server::policy::CallerPolicy;
use stowbox_model::variables::Variables;

use crate::config::credentials::{Credentials, SecretLookup};
use crate::config::http;
use crate::state::home::Home;
use access_policy::RunAccessPolicy;
use site::public_kind;

/// Access to one run's remote and forge. Tokens are looked up at each use.
#[derive(Clone)]
pub(crate) struct Origin {
    credentials: Arc<Credentials>,
    stored: SecretLookup,
    plain_git: HostGit,
    access_policy: RunAccessPolicy,
    /// The user has not said that the tokens in variables are for this host.
    is_unnamed_site: bool,
    app_needs: AppNeeds,
    pub(crate) remote: Remote,
    /// The fork that the run pushes to, in place of `remote`.
    pub(crate) fork: Option<Remote>,
    /// Where the remote's forge is, if it has one. A folder has no site.
    pub(crate) site: Option<Remote>,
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
        let site = request.git.forge_url.clone().or_else(|| remote.site());
        // A `forge` that is set for a self-hosted site must not send its token to a public one.
        let public = site.as_ref().and_then(public_kind);
        let kind = public.or(request.git.forge);
        let address = site.as_ref().and_then(|site| site.url().zip(remote.path_on(site)));
        let repository = match (kind, address) {
            (Some(kind), Some((site, path))) => Some(Repository::new(kind, &site, &path)?),
            (Some(kind), None) => {
                return Err(Error::invalid(format_args!("{remote} is not a repository on {kind}"))
                    .with_hint("Give its URL, or leave out --forge."));
            }
            (None, _) => None,
        };
        // A server's callers are held to `server.forges` instead.
        let is_guess =
            request.git.is_forge_unbound && public.is_none() && request.internal.policy.is_none();
        let is_unnamed_site = match repository.as_ref().filter(|_| is_guess) {
            Some(repository) => !is_on_named_site(repository, remote, &credentials.variables)?,
            None => false,
        };
        let access_policy = RunAccessPolicy {
            home: home.clone(),
            remote: remote.clone(),
            submodule_hosts: request.git.submodule_hosts.clone(),
            caller_policy: request.internal.policy.clone(),
            variables: credentials.variables.clone(),
        };
        let project_base = request.internal.policy.as_ref().and_then(|it| it.project_base.clone());
        let plain_git = HostGit::new(&credentials.marked(id).0);
        let plain_git =
            plain_git.with_access_policy(access_policy.clone()).with_project_base(project_base);
        let push = !request.git.no_push;
        let app_needs = AppNeeds {
            push,
            pull_request: push && !request.git.no_pr,
            workflows: push && request.git.allow_ci_changes,
            teams: push && !request.git.pr.reviewers.is_empty(),
        };
        Ok(Self {
            credentials: Arc::new(credentials.clone()),
            stored: SecretLookup::new(home, request),
            plain_git,
            access_policy,
            is_unnamed_site,
            app_needs,
            remote: remote.clone(),
            fork: None,
            site,
            repository,
        })
    }

    /// Has the run's branch be in `fork`.
    pub(crate) fn with_fork(self, fork: Option<Fork>) -> Result<Self> {
        let Some((repository, fork)) = self.repository.clone().zip(fork) else { return Ok(self) };
        let remote = self.remote.sibling(&repository.path(), &fork.path).ok_or_else(|| {
            Error::invalid(format_args!(
                "cannot derive the address of {} from {}",
                fork.path, self.remote
            ))
        })?;
        Ok(Self { fork: Some(remote), repository: Some(repository.with_fork(Some(fork))), ..self })
    }

    /// Returns the remote's new address, if its forge says that it has one.
    pub(crate) fn renamed_remote(&self) -> Option<Remote> {
        let (old, new) =
            (self.repository.as_ref()?.path(), self.forge().ok()??.present_path().ok()?);
        self.remote.sibling(&old, &new).filter(|_| old != new)
    }

    /// Returns the repository that the run pushes to.
    pub(crate) fn push_remote(&self) -> &Remote {
        self.fork.as_ref().unwrap_or(&self.remote)
    }

    /// Returns the fork of the token's user, if the remote is on a forge.
    pub(crate) fn find_or_create_fork(&self) -> Result<Option<Fork>> {
        let Some(repository) = &self.repository else { return Ok(None) };
        let origin = self.clone();
        let fork =
            access::find_or_create_fork(repository, move || origin.token(), self.api_client()?);
        fork.map(Some).map_err(|error| {
            let Error { kind, message, hint } = error.into();
            let usual = "If you own it, leave out --via-fork. Otherwise check that it may be forked, \
                         and that no other repository of yours has its name.";
            let hint = hint.or_else(|| (kind != ErrorKind::Temporary).then(|| usual.into()));
            Error { kind, message: format!("cannot fork {}: {message}", self.remote), hint }
        })
    }

    pub(crate) fn git(&self) -> HostGit {
        let origin = self.clone();
        self.plain_git.clone().with_credential(move || {
            let login = origin.url_login()?.filter(|_| origin.credentials.github_app.is_none());
            let Some(login) = login else {
                return Ok(origin.own_token()?.map(Credential::token));
            };
            // Not every forge takes a token as the user's name, but all take it as the password.
            let is_name =
                |token: &&SecretString| token.expose_secret() == login.username.expose_secret();
            let token = login.as_token().filter(is_name).filter(|_| origin.repository.is_some());
            Ok(Some(token.cloned().map_or(login, Credential::token)))
        })
    }

    pub(crate) fn forge(&self) -> Result<Option<Forge>> {
        let Some(repository) = &self.repository else { return Ok(None) };
        let origin = self.clone();
        Ok(Some(Forge::new(repository, move || origin.token(), self.api_client()?)))
    }

    /// Returns the client for the forge's API. A server's caller may have named any host as a forge.
    pub(crate) fn api_client(&self) -> Result<Client> {
        let is_public_forge = self.site.as_ref().and_then(public_kind).is_some();
        match self.access_policy.caller_policy.is_some() && !is_public_forge {
            true => self.access_policy.http_client(),
            false => http::client(&self.credentials.variables),
        }
    }

    /// Returns the token for the forge's API.
    pub(crate) fn token(&self) -> TokenLookup {
        let login = self.url_login()?;
        if let Some(token) = login.as_ref().and_then(Credential::as_token) {
            return Ok(Some(token.clone()));
        }
        let user = login.as_ref().map(|login| login.username.expose_secret());
        let address = self.site.as_ref().filter(|_| !self.remote.is_http()).unwrap_or(&self.remote);
        Ok(self.own_token()?.or_else(|| self.plain_git.stored_token(address, user)))
    }

    /// Returns the token that stowbox was given: the GitHub App's, or else a variable's or a secret's.
    fn own_token(&self) -> TokenLookup {
        match self.credentials.github_app.as_ref().zip(self.repository.as_ref()) {
            Some((app, repository)) => {
                let token = app.token(repository, || self.api_client(), self.app_needs);
                Ok(Some(token.map_err(|error| Error { message: error.explained(), ..error })?))
            }
            None => self.given_token(),
        }
    }

    /// Returns the values that must reach no commit and no log. An App masks its own tokens.
    pub(crate) fn known_tokens(&self) -> Result<Vec<SecretString>> {
        let from_url = self.url_login()?.and_then(|login| login.as_token().cloned());
        let tokens = from_url.into_iter().chain(self.given_token()?);
        // A short password, such as a test server's, would match ordinary text.
        Ok(tokens.filter(|token| token.expose_secret().len() >= 16).collect())
    }

    fn url_login(&self) -> Result<Option<Credential>, LookupError> {
        let Some((name, password)) = &self.credentials.from_url else { return Ok(None) };
        let is_replaced = self.credentials.prefers_token && self.given_token()?.is_some();
        let (username, password) = (name.as_str().into(), password.as_str().into());
        Ok((!is_replaced).then_some(Credential { username, password }))
    }

    /// Returns the token that a variable, or else a stored secret, holds for this forge.
    fn given_token(&self) -> TokenLookup {
        let Some(repository) = &self.repository else { return Ok(None) };
        let (kind, variables) = (repository.kind(), &self.credentials.variables);
        let meant = self.token_variables();
        if let Some(token) = meant.iter().find_map(|name| variables.get(name)) {
            return Ok(Some(token.trim().into()));
        }
        let others = kind.token_variables().into_iter().filter(|name| !meant.contains(name));
        for name in meant.iter().copied().chain(others) {
            let Some(secret) = self.stored.find(name)? else { continue };
            // An exposed secret has no hosts, and counts as the variable of its name.
            if (secret.is_exposed && meant.contains(&name)) || self.is_on_one_of(&secret.hosts) {
                return Ok(Some(secret.value));
            }
        }
        Ok(None)
    }

    /// Returns the variables whose token is meant for this forge.
    fn token_variables(&self) -> Vec<&'static str> {
        let Some((repository, site)) = self.repository.as_ref().zip(self.site.as_ref()) else {
            return Vec::new();
        };
        // A server's caller can call any host a forge, which does not make the token that host's.
        let is_foreign = |policy: &CallerPolicy| !policy.gives_token(repository.kind(), site);
        if self.is_unnamed_site || self.access_policy.caller_policy.as_ref().is_some_and(is_foreign)
        {
            return Vec::new();
        }
        repository.token_variables(|name| self.credentials.variables.get(name))
    }

    fn is_on_one_of(&self, hosts: &[HostRule]) -> bool {
        // A token for GitHub is mostly stored for its API's host.
        let api = self.repository.as_ref().map(|repository| repository.api_url().clone());
        let sites = self.site.iter().filter_map(Remote::web_url).chain(api);
        let mut sites = sites.filter_map(|site| HostRule::for_url(&site).ok());
        sites.any(|site| hosts.iter().any(|rule| rule.includes(&site)))
    }
}

/// Says whether a variable names the site of `repository`. Refuses a token for which none names a site.
fn is_on_named_site(
    repository: &Repository,
    remote: &Remote,
    variables: &Variables,
) -> Result<bool> {
    let (kind, variable) = (repository.kind(), |name: &str| variables.get(name));
    let token = repository.token_variables(variable).into_iter().find(|it| variable(it).is_some());
    match (repository.is_on_named_site(variable), token) {
        (None, Some(token)) => Err(Error::invalid(format_args!(
            "the `forge` setting has no `repo` beside it, so nothing says that {token} is for {remote}"
        ))
        .with_hint(format_args!(
            "Set {} to the URL of your {kind}, or give --forge.",
            kind.site_variables()[0]
        ))),
        (is_on_it, _) => Ok(is_on_it == Some(true)),
    }
}
