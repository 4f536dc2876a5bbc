//! Finds the key or login that an agent's model needs, and stands a placeholder in for it.
//!
//! The real value never enters a plan or a launch. The caller's proxy asks for it at each use.

mod elsewhere;
mod login;
pub(crate) mod provider;
mod refresh;

use std::fmt;
use std::path::PathBuf;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use reqwest::blocking::Client;
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;
use url::Url;

pub(crate) use self::elsewhere::Redirect;
pub use self::elsewhere::check_provider;
pub(crate) use self::login::{Format, Login, Place};
use self::provider::{ANTHROPIC, CHATGPT_URL, OPENAI, OPENROUTER, Provider};
use crate::error::IoContext;
use crate::{AgentKind, Cause, Error, Result, Variables};

/// How a credential is presented to its provider.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scheme {
    /// The provider's usual API key.
    Key,
    /// A gateway's token, always sent as `Authorization: Bearer`.
    Bearer,
    /// A subscription's access token.
    OAuth,
}

/// A model key or login, with the endpoint that it belongs to.
pub struct Credential {
    description: String,
    endpoint: Url,
    endpoint_is_users: bool,
    placeholder: String,
    source: Source,
    pub(crate) provider: &'static Provider,
    pub(crate) scheme: Scheme,
    /// The ChatGPT account, which requests must name. It opens nothing by itself.
    pub(crate) account: Option<String>,
    /// The model that the credential was found for, as the user wrote it.
    pub(crate) model: Option<String>,
}

type Lookup = Box<dyn Fn(&str, &Url) -> Result<Option<SecretString>, Cause> + Send + Sync>;

enum Source {
    Fixed(SecretString),
    Stored { name: &'static str, lookup: Lookup },
    Login(Login),
}

struct Found {
    description: String,
    provider: &'static Provider,
    scheme: Scheme,
    account: Option<String>,
    source: Source,
}

impl Credential {
    /// Finds the credential for `model`: in the host's `env`, else among the stored secrets, which
    /// `secret` gives by variable name, else in the agent's login under `env`'s HOME. `secret` is
    /// told the endpoint, and fails if the value may not go there.
    ///
    /// OpenRouter is used when the model's name begins with `openrouter/`, or as the last resort
    /// when it names no provider. Nothing is sent anywhere.
    pub fn find(
        kind: AgentKind,
        model: Option<&str>,
        env: &Variables,
        secret: impl Fn(&str, &Url) -> Result<Option<SecretString>, Cause> + Send + Sync + 'static,
    ) -> Result<Self> {
        let found = search(kind, &providers(kind, model)?, env, Box::new(secret))?;
        let Found { description, provider, scheme, account, source } = found;
        let (endpoint, endpoint_is_users) = endpoint(kind, provider, scheme, env)?;
        let placeholder = placeholder(provider, scheme, account.as_deref())?;
        let model = model.map(String::from);
        Ok(Self {
            description,
            endpoint,
            endpoint_is_users,
            placeholder,
            source,
            provider,
            scheme,
            account,
            model,
        })
    }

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

    /// Says whether the user named the endpoint, with a variable such as `ANTHROPIC_BASE_URL`.
    pub fn endpoint_is_users(&self) -> bool {
        self.endpoint_is_users
    }

    /// What the agent sends in place of the real value. Each `find` makes a new one.
    pub fn placeholder(&self) -> &str {
        &self.placeholder
    }

    /// Returns the real value as it is now.
    ///
    /// A login that is about to expire is renewed and written back, which blocks and is the only use
    /// of `client`. That client must not follow redirects.
    pub fn current(&self, client: impl FnOnce() -> Result<Client, Cause>) -> Result<SecretString> {
        match &self.source {
            Source::Fixed(value) => Ok(value.clone()),
            Source::Stored { name, lookup } => lookup(name, &self.endpoint)
                .map_err(Error::Lookup)?
                .map(|value| value.expose_secret().trim().into())
                .ok_or_else(|| Error::CredentialGone { description: self.description.clone() }),
            Source::Login(login) => refresh::current(login, client),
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

impl fmt::Debug for Credential {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Credential({} for {})", self.description, self.endpoint)
    }
}

/// The host's value of a variable. A blank one counts as unset.
pub(crate) fn variable<'a>(env: &'a Variables, name: &str) -> Option<&'a str> {
    env.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
}

/// The folder that the host names with `name`, else `default` under its HOME.
pub(crate) fn host_folder(env: &Variables, name: &str, default: &str) -> Option<PathBuf> {
    let under_home = || Some(PathBuf::from(variable(env, "HOME")?).join(default));
    variable(env, name).map(PathBuf::from).or_else(under_home)
}

/// The providers that could serve `model`, the likeliest first.
fn providers(kind: AgentKind, model: Option<&str>) -> Result<Vec<&'static Provider>> {
    let (own, model) = (kind.agent().provider(), model.unwrap_or_default());
    let refuse = |names: Vec<&str>| {
        let problem = format!("names no provider that {kind} can use: {}", names.join(", "));
        Err(Error::invalid("model", model, problem))
    };
    match (provider::split(model).0, own) {
        (Some(named), Some(own)) if named != own && *named != OPENROUTER => {
            refuse(vec![own.name, OPENROUTER.name])
        }
        (Some(named), _) => Ok(vec![named]),
        (None, Some(own)) => Ok(vec![own, &OPENROUTER]),
        (None, None) if model.contains('/') => {
            refuse(provider::ALL.iter().map(|p| p.name).collect())
        }
        (None, None) if model.starts_with("gpt") => Ok(vec![&OPENAI]),
        (None, None) if model.starts_with("claude") => Ok(vec![&ANTHROPIC]),
        (None, None) => Ok(vec![&ANTHROPIC, &OPENAI, &OPENROUTER]),
    }
}

fn search(
    kind: AgentKind,
    providers: &[&'static Provider],
    env: &Variables,
    lookup: Lookup,
) -> Result<Found> {
    let agent = kind.agent();
    let (mut variables, mut can_log_in) = (Vec::new(), false);
    // A key for OpenRouter, perhaps meant for other tools, must not displace the agent's own login.
    for tier in providers.chunk_by(|_, next| **next != OPENROUTER) {
        let mut keys = Vec::new();
        for &provider in tier {
            keys.extend(agent.variables(provider).into_iter().map(|key| (provider, key)));
        }
        let found = |(provider, (_, scheme)), description, source| {
            Ok(Found { description, provider, scheme, account: None, source })
        };
        for &key @ (_, (name, _)) in &keys {
            if let Some(value) = variable(env, name) {
                return found(key, name.into(), Source::Fixed(value.into()));
            }
        }
        for &key @ (provider, (name, scheme)) in &keys {
            let (endpoint, _) = endpoint(kind, provider, scheme, env)?;
            if lookup(name, &endpoint).map_err(Error::Lookup)?.is_some() {
                return found(key, format!("the secret {name}"), Source::Stored { name, lookup });
            }
        }
        for login in tier.iter().flat_map(|provider| agent.logins(provider, env)) {
            can_log_in = true;
            if let Some(token) = login.read()? {
                login.check_usable(&token)?;
                let (description, provider) = (login.description(), login.provider);
                let (scheme, account) = (token.scheme, token.account);
                return Ok(Found {
                    description,
                    provider,
                    scheme,
                    account,
                    source: Source::Login(login),
                });
            }
        }
        variables.extend(keys.iter().map(|(_, (name, _))| *name));
    }
    Err(Error::NoCredential { agent: kind, variables, can_log_in })
}

/// Returns the base URL for a credential, and whether the user named it.
fn endpoint(
    kind: AgentKind,
    provider: &Provider,
    scheme: Scheme,
    env: &Variables,
) -> Result<(Url, bool)> {
    let chatgpt = *provider == OPENAI && scheme == Scheme::OAuth;
    let users = match provider.url_variable {
        Some(name) if !chatgpt || kind.agent().can_redirect_chatgpt() => users_url(name, env)?,
        _ => None,
    };
    match users {
        Some(url) => Ok((url, true)),
        None => {
            Ok((parse_url("the URL", if chatgpt { CHATGPT_URL } else { provider.url })?, false))
        }
    }
}

fn users_url(name: &'static str, env: &Variables) -> Result<Option<Url>> {
    variable(env, name).map(|url| parse_url(name, url)).transpose()
}

fn parse_url(what: &'static str, text: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or_else(|| Error::invalid(what, text, "is not an http or https URL"))?;
    if url.username().is_empty() && url.password().is_none() && url.query().is_none() {
        return Ok(url);
    }
    let problem = "has a user, a password or a query, which the sandbox would see";
    Err(Error::invalid(what, &url.origin().ascii_serialization(), problem))
}

/// Agents tell a login from a key by its shape, and read the account out of ChatGPT's.
fn placeholder(provider: &Provider, scheme: Scheme, account: Option<&str>) -> Result<String> {
    let mut random = [0; 16];
    getrandom::fill(&mut random)
        .map_err(|e| std::io::Error::other(e.to_string()))
        .cannot("read", "/dev/urandom")?;
    let unique = format!("stowbox-placeholder-{:032x}", u128::from_be_bytes(random));
    Ok(match (*provider == ANTHROPIC, scheme) {
        (true, Scheme::OAuth) => format!("sk-ant-oat01-{unique}"),
        (true, _) => format!("sk-ant-api03-{unique}"),
        (false, Scheme::OAuth) => {
            let claims = json!({"https://api.openai.com/auth": {"chatgpt_account_id": account}});
            let parts = [json!({"alg": "none"}), claims];
            let [header, claims] =
                parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
            format!("{header}.{claims}.{unique}")
        }
        (false, _) => format!("sk-{unique}"),
    })
}
