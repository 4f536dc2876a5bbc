//! What a run acts with outside its sandbox, and the clients that are made from it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use stowbox_egress::HostRule;
use stowbox_git::forge::{Forge, ForgeKind, Repository};
use stowbox_git::{Credential, HostGit, Remote};

use crate::error::{Error, ErrorKind, Result};
use crate::home::Home;
use crate::http;
use crate::names::RunId;
use crate::request::RunRequest;
use crate::seal::Seal;
use crate::secrets::{self, StoredSecret};
use crate::serving::Confinement;
use crate::state::WorkspaceRow;
use crate::variables::Variables;

/// Every program that a run starts on the host has its id in this variable, so that a finisher can
/// find those that outlive their keeper.
pub(crate) const RUN_MARK: &str = "STOWBOX_CHILD_OF";
const FORGE_KINDS: [ForgeKind; 3] = [ForgeKind::GitHub, ForgeKind::GitLab, ForgeKind::Gitea];

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Credentials {
    pub(crate) variables: Variables,
    /// Where the caller was.
    pub(crate) cwd: PathBuf,
    /// The run's secrets as they were at its start. The sandbox may have seen these, whatever is stored later.
    pub(crate) secrets: BTreeMap<String, String>,
    /// The values that this and earlier runs have exposed in the workspace.
    pub(crate) exposed: BTreeSet<String>,
    /// The user name and password that stood in the repository's URL.
    from_url: Option<(String, String)>,
    #[serde(skip)]
    prefers_token: bool,
}

impl Credentials {
    pub(crate) fn new(variables: Variables, cwd: PathBuf, from_url: Option<Credential>) -> Self {
        let expose = |text: SecretString| text.expose_secret().to_owned();
        let from_url = from_url.map(|given| (expose(given.username), expose(given.password)));
        Self { variables, cwd, from_url, ..Self::default() }
    }

    /// Seals what a sweeper, which has none of the caller's environment, needs to deliver the run.
    pub(crate) fn seal(&self, home: &Home, id: &RunId) -> Result<Vec<u8>> {
        let needed = Self { variables: self.variables.for_delivery(), ..self.clone() };
        Seal::open(home)?.close_json(&label(id), &needed)
    }

    pub(crate) fn unseal(home: &Home, id: &RunId, sealed: &[u8]) -> Result<Self> {
        Seal::open(home)?.reveal_json(&label(id), sealed)
    }

    /// Adds what earlier runs exposed in a workspace, and has its row remember this run's too.
    pub(crate) fn pool_exposed(&mut self, home: &Home, row: &mut WorkspaceRow) -> Result<()> {
        const LABEL: &str = "a workspace's exposed secrets";
        if let Some(sealed) = &row.exposed {
            self.exposed.extend(Seal::open(home)?.reveal_json::<Vec<String>>(LABEL, sealed)?);
        }
        if !self.exposed.is_empty() {
            row.exposed = Some(Seal::open(home)?.close_json(LABEL, &self.exposed)?);
        }
        Ok(())
    }

    /// Lets a later caller's variables win, and its token win over one that stood in the URL.
    pub(crate) fn prefer(&mut self, variables: &Variables) {
        for names in FORGE_KINDS.map(ForgeKind::token_variables) {
            if names.iter().any(|name| variables.get(name).is_some()) {
                self.variables.0.retain(|name, _| !names.contains(&name.as_str()));
                self.prefers_token = true;
            }
        }
        self.variables.0.extend(variables.0.clone());
    }

    /// Returns the variables for a program on the host that works for the run `id`.
    pub(crate) fn marked(&self, id: &RunId) -> Variables {
        let mut variables = self.variables.clone();
        variables.0.insert(RUN_MARK.into(), id.to_string());
        variables
    }
}

fn label(id: &RunId) -> String {
    format!("the credentials of run {id}")
}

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

/// A project's stored secrets, where they stand in for the variables of their names.
#[derive(Clone)]
pub(crate) struct StoredKeys {
    home: Home,
    project: Option<String>,
}

impl StoredKeys {
    pub(crate) fn new(home: &Home, request: &RunRequest) -> Self {
        Self { home: home.clone(), project: request.project.clone() }
    }

    /// Returns the secret as it is now.
    pub(crate) fn require(&self, name: &str) -> Result<StoredSecret> {
        secrets::find(&self.home, self.project.as_deref(), name)?.ok_or_else(|| {
            Error::new(ErrorKind::NotFound, format_args!("there is no secret named {name}"))
                .with_hint(format_args!("Store it with `stowbox secret set {name} --host HOST`."))
        })
    }

    /// Where one cannot be read, the next source is tried, and the last one's error is told.
    pub(crate) fn get(&self, name: &str) -> Option<SecretString> {
        self.require(name).ok().map(|secret| secret.value)
    }
}
