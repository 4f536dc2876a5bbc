//! Finds the credential for an agent and a model: in variables, stored secrets or a login.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use secrecy::SecretString;
use serde_json::json;
use url::Url;

use crate::credential::provider::{self, ANTHROPIC, CHATGPT_URL, OPENAI, OPENROUTER, Provider};
use crate::credential::{CredentialOrigin, ModelCredential, Scheme, SecretLookup, variable};
use crate::error::IoContext;
use crate::{AgentKind, Cause, EnvVars, Error, Result};

struct FoundCredential {
    description: String,
    provider: &'static Provider,
    scheme: Scheme,
    account: Option<String>,
    source: CredentialOrigin,
}

impl ModelCredential {
    /// Finds the credential for `model`: in the host's `env`, else among the stored secrets, which
    /// `secret` gives by variable name, else in the agent's login under `env`'s HOME. `secret` is
    /// told the endpoint, and fails if the value may not go there.
    ///
    /// OpenRouter is used only if the model's name begins with `openrouter/`: its key may be meant
    /// for other tools. Nothing is sent anywhere.
    pub fn find(
        kind: AgentKind,
        model: Option<&str>,
        env: &EnvVars,
        secret: impl Fn(&str, &Url) -> Result<Option<SecretString>, Cause> + Send + Sync + 'static,
    ) -> Result<Self> {
        let found = search(kind, &providers(kind, model)?, env, Box::new(secret))?;
        let FoundCredential { description, provider, scheme, account, source } = found;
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
        (None, Some(own)) => Ok(vec![own]),
        (None, None) if model.contains('/') => {
            refuse(provider::ALL.iter().map(|p| p.name).collect())
        }
        (None, None) if model.starts_with("gpt") => Ok(vec![&OPENAI]),
        (None, None) if model.starts_with("claude") => Ok(vec![&ANTHROPIC]),
        (None, None) => Ok(vec![&ANTHROPIC, &OPENAI]),
    }
}

fn search(
    kind: AgentKind,
    providers: &[&'static Provider],
    env: &EnvVars,
    lookup: SecretLookup,
) -> Result<FoundCredential> {
    let agent = kind.agent();
    let mut can_log_in = false;
    let mut keys = Vec::new();
    for &provider in providers {
        keys.extend(agent.variables(provider).into_iter().map(|key| (provider, key)));
    }
    let found = |(provider, (_, scheme)), description, source| {
        Ok(FoundCredential { description, provider, scheme, account: None, source })
    };
    for &key @ (_, (name, _)) in &keys {
        if let Some(value) = variable(env, name) {
            return found(key, name.into(), CredentialOrigin::Fixed(value.into()));
        }
    }
    for &key @ (provider, (name, scheme)) in &keys {
        let (endpoint, _) = endpoint(kind, provider, scheme, env)?;
        if lookup(name, &endpoint).map_err(Error::Lookup)?.is_some() {
            return found(
                key,
                format!("the secret {name}"),
                CredentialOrigin::Stored { name, lookup },
            );
        }
    }
    for login in providers.iter().flat_map(|provider| agent.logins(provider, env)) {
        can_log_in = true;
        if let Some(token) = login.read()? {
            login.check_usable(&token)?;
            let (description, provider) = (login.description(), login.provider);
            let (scheme, account) = (token.scheme, token.account);
            return Ok(FoundCredential {
                description,
                provider,
                scheme,
                account,
                source: CredentialOrigin::Login(login),
            });
        }
    }
    let variables = keys.iter().map(|(_, (name, _))| *name).collect();
    Err(Error::NoCredential { agent: kind, variables, can_log_in })
}

/// Returns the base URL for a credential, and whether the user named it.
fn endpoint(
    kind: AgentKind,
    provider: &Provider,
    scheme: Scheme,
    env: &EnvVars,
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

fn users_url(name: &'static str, env: &EnvVars) -> Result<Option<Url>> {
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

/// Generates a placeholder in the shape of the real value: agents tell a login from a key by its
/// shape, and read the account out of ChatGPT's.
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
