//! The variables, secrets and logins that a run uses on the host.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::PathBuf;

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use stowbox_git::Credential;
use stowbox_git::forge::TOKEN_VARIABLES;
use stowbox_git::secrets::Kind;
use stowbox_model::error::{Error, ErrorKind, Result};
use stowbox_model::names::RunId;
use stowbox_model::request::RunRequest;
use stowbox_model::server::policy::CallerPolicy;
use stowbox_model::variables::Variables;

use super::exposed::{DetectedSecret, ExposedSecrets};
use super::github_app::{self, AppCredential};
use super::secrets::{self, StoredSecret};
use crate::state::database::WorkspaceRow;
use crate::state::home::Home;
use crate::state::seal::Seal;

/// Every program that a run starts on the host has its id in this variable, so that a finisher can
/// find those that outlive their keeper.
pub(crate) const RUN_MARK: &str = "STOWBOX_CHILD_OF";

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Credentials {
    pub(crate) variables: Variables,
    /// The caller's working directory.
    pub(crate) cwd: PathBuf,
    /// The run's secrets as they were at its start. The sandbox may have seen these, whatever is stored later.
    pub(crate) secrets: BTreeMap<String, String>,
    /// The values of stored secrets that this and earlier runs have exposed in the workspace.
    pub(crate) exposed: BTreeSet<String>,
    /// The values that look secret in those runs' variables and attachments.
    #[serde(default, rename = "given")]
    pub(crate) detected: Vec<DetectedSecret>,
    /// The user name and password from the repository's URL.
    pub(crate) from_url: Option<(String, String)>,
    /// The GitHub App as which the run acts, in place of any token in the variables.
    #[serde(default)]
    pub(crate) github_app: Option<AppCredential>,
    #[serde(skip)]
    pub(crate) prefers_token: bool,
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
    pub(crate) fn merge_exposed(&mut self, home: &Home, row: &mut WorkspaceRow) -> Result<()> {
        let mut exposed = ExposedSecrets::of(home, row)?;
        exposed.stored.append(&mut self.exposed);
        exposed.add(&self.detected);
        exposed.save(home, row)?;
        (self.exposed, self.detected) = (exposed.stored, exposed.detected);
        Ok(())
    }

    /// Returns each value that must reach no log and no commit, with a name for it.
    pub(crate) fn secret_values(&self) -> impl Iterator<Item = (&str, &str, Kind)> {
        let own = self.secrets.iter().map(|(name, value)| (name.as_str(), value));
        let stored = own.chain(self.exposed.iter().map(|value| ("secret", value)));
        let stored = stored.map(|(name, value)| (name, value.as_str(), Kind::Stored));
        stored.chain(self.detected.iter().map(DetectedSecret::as_secret))
    }

    /// Prefers a later caller's variables and App key, and that caller's token to one from the URL.
    pub(crate) fn prefer(&mut self, home: &Home, variables: &Variables) {
        for names in TOKEN_VARIABLES {
            if names.iter().any(|name| variables.get(name).is_some()) {
                self.variables.0.retain(|name, _| !names.contains(&name.as_str()));
                self.prefers_token = true;
            }
        }
        self.variables.0.extend(variables.0.clone());
        if let Some(app) = self.github_app.take() {
            let settings = github_app::settings(home, variables, &self.cwd).ok();
            let present = settings.and_then(|settings| app.successor(home, settings));
            self.github_app = present.or((!self.prefers_token).then_some(app));
        }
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

/// Looks up the stored secrets of a run's project.
#[derive(Clone)]
pub(crate) struct SecretLookup {
    home: Home,
    project: Option<String>,
    caller_policy: Option<CallerPolicy>,
}

impl SecretLookup {
    pub(crate) fn new(home: &Home, request: &RunRequest) -> Self {
        Self {
            home: home.clone(),
            project: request.sandbox.project.clone(),
            caller_policy: request.internal.policy.clone(),
        }
    }

    /// Returns the secret as it is now, for the engine's own use in place of a variable.
    pub(crate) fn find(&self, name: &str) -> Result<Option<StoredSecret>> {
        secrets::find(&self.home, self.project.as_deref(), name)
    }

    /// Returns the secret as it is now, for a sandbox.
    pub(crate) fn require(&self, name: &str) -> Result<StoredSecret> {
        let secret = self.find(name)?.ok_or_else(|| {
            Error::new(ErrorKind::NotFound, format_args!("there is no secret named {name}"))
                .with_hint(format_args!("Store it with `stowbox secret set {name} --host HOST`."))
        })?;
        // A project's token gets only the global secrets that the project was granted.
        let is_refused =
            |it: &CallerPolicy| it.is_bound_to_project && !it.global_secrets.contains(&secret.name);
        if secret.is_global && self.caller_policy.as_ref().is_some_and(is_refused) {
            return Err(global_secret(&secret.name));
        }
        Ok(secret)
    }
}

pub(crate) fn global_secret(name: &str) -> Error {
    Error::forbidden(format_args!("the secret {name} is not this token's project's"))
        .with_hint("A token for all projects can name it in the project's `secrets`.")
}

pub(crate) fn not_granted(action: impl Display) -> Error {
    Error::forbidden(format_args!("a project's token may not {action}"))
        .with_hint("A token for all projects can, and so can the server's own user.")
}
