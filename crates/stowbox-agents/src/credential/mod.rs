//! The key or login that an agent's model needs, and its placeholder.
//!
//! The real value never enters a plan or a launch. The caller's proxy asks for it at each use.

mod login;
pub(crate) mod provider;
mod redirect;
mod refresh;
mod scheme;

use std::fmt;
use std::path::PathBuf;

use reqwest::blocking::Client;
use secrecy::{ExposeSecret, SecretString};
use url::Url;

pub(crate) use self::login::{AgentLogin, LoginFormat, LoginLocation};
pub(crate) use self::redirect::Redirect;
pub(crate) use scheme::Scheme;

use self::provider::Provider;
use crate::{Cause, EnvVars, Error, Result};

/// A model key or login, with the endpoint that it belongs to.
pub struct ModelCredential {
    pub(crate) description: String,
    pub(crate) endpoint: Url,
    pub(crate) endpoint_is_users: bool,
    pub(crate) placeholder: String,
    pub(crate) source: CredentialOrigin,
    pub(crate) provider: &'static Provider,
    pub(crate) scheme: Scheme,
    /// The ChatGPT account id, which requests must name. It is not a secret.
    pub(crate) account: Option<String>,
    /// The model that the credential was found for, as the user wrote it.
    pub(crate) model: Option<String>,
}

pub(crate) type SecretLookup =
    Box<dyn Fn(&str, &Url) -> Result<Option<SecretString>, Cause> + Send + Sync>;

pub(crate) enum CredentialOrigin {
    Fixed(SecretString),
    Stored { name: &'static str, lookup: SecretLookup },
    Login(AgentLogin),
}

impl ModelCredential {
    /// Names the credential for people, such as `ANTHROPIC_API_KEY` or `Codex login in PATH`.
    pub fn description(&self) -> &str {
        &self.description
    }

    /// The provider's name, such as `anthropic`.
    pub fn provider_name(&self) -> &'static str {
        self.provider.name
    }

    /// The base URL that the agent will call. Only its host may be given the real value.
    pub fn endpoint(&self) -> &Url {
        &self.endpoint
    }

    /// Returns whether the user named the endpoint, with a variable such as `ANTHROPIC_BASE_URL`.
    pub fn endpoint_is_users(&self) -> bool {
        self.endpoint_is_users
    }

    /// Returns the text that the agent sends instead of the real value. Each `find` makes a new
    /// one.
    pub fn placeholder(&self) -> &str {
        &self.placeholder
    }

    /// Returns the real value as it is now.
    ///
    /// A login that is about to expire is renewed and written back, which blocks and is the only use
    /// of `client`. That client must not follow redirects.
    pub fn current(&self, client: impl FnOnce() -> Result<Client, Cause>) -> Result<SecretString> {
        match &self.source {
            CredentialOrigin::Fixed(value) => Ok(value.clone()),
            CredentialOrigin::Stored { name, lookup } => lookup(name, &self.endpoint)
                .map_err(Error::Lookup)?
                .map(|value| value.expose_secret().trim().into())
                .ok_or_else(|| Error::CredentialGone { description: self.description.clone() }),
            CredentialOrigin::Login(login) => refresh::current(login, client),
        }
    }

    /// The endpoint with no final slash.
    pub(crate) fn base_url(&self) -> &str {
        self.endpoint.as_str().trim_end_matches('/')
    }

    /// The endpoint as Anthropic's SDK wants it, which adds `/v1` itself.
    pub(crate) fn root_url(&self) -> &str {
        self.base_url().strip_suffix("/v1").unwrap_or(self.base_url())
    }
}

impl fmt::Debug for ModelCredential {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Credential({} for {})", self.description, self.endpoint)
    }
}

/// The host's value of a variable. A blank one counts as unset.
pub(crate) fn variable<'a>(env: &'a EnvVars, name: &str) -> Option<&'a str> {
    env.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
}

/// The folder that the host names with `name`, else `default` under its HOME.
pub(crate) fn host_folder(env: &EnvVars, name: &str, default: &str) -> Option<PathBuf> {
    let under_home = || Some(PathBuf::from(variable(env, "HOME")?).join(default));
    variable(env, name).map(PathBuf::from).or_else(under_home)
}
