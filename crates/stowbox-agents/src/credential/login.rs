//! Reads the logins that agents keep on the host.

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::{SignedDuration, Timestamp};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use stowbox_util::if_reachable;
use stowbox_util::text::decode;

use super::Scheme;
use super::provider::{ANTHROPIC, OPENAI, Provider};
use crate::error::IoContext;
use crate::{AgentKind, Error, Result};

/// Where a login is stored.
pub(crate) enum LoginLocation {
    File(PathBuf),
    /// A variable's name and value. It cannot be written back, so it is never renewed.
    Variable(&'static str, SecretString),
}

/// The names of the fields in one agent's login file.
#[derive(Clone, Copy)]
pub(crate) struct LoginFormat {
    /// The top-level field whose object holds the tokens.
    pub entry: &'static str,
    /// The path to an API key, which is used when there are no tokens.
    pub key: Option<(Option<&'static str>, &'static str)>,
    pub access: &'static str,
    pub refresh: &'static str,
    /// The field for the expiry, in Unix milliseconds. Without one, the access token is a JWT with
    /// `exp`.
    pub expires: Option<&'static str>,
    pub account: Option<&'static str>,
    /// A top-level field for the time of the last renewal.
    pub renewed: Option<&'static str>,
    /// The folder that the agent makes beside the file, as a lock, while it renews.
    pub lock: Option<&'static str>,
}

impl LoginFormat {
    /// A file with an entry for each provider, as OpenCode and Pi keep.
    pub(crate) const fn by_provider(entry: &'static str, lock: Option<&'static str>) -> Self {
        Self {
            entry,
            key: Some((Some(entry), "key")),
            access: "access",
            refresh: "refresh",
            expires: Some("expires"),
            account: Some("accountId"),
            renewed: None,
            lock,
        }
    }
}

/// A location that may hold an agent's login for one provider.
pub(crate) struct AgentLogin {
    agent: AgentKind,
    pub(crate) provider: &'static Provider,
    pub(super) location: LoginLocation,
    pub(super) format: LoginFormat,
    pub(super) issuer: Option<Issuer>,
}

/// A provider's OAuth token endpoint. The client ids are the public ones of the agents' own
/// sign-ins.
pub(super) struct Issuer {
    pub url: String,
    pub client_id: &'static str,
}

pub(crate) struct LoginToken {
    pub value: SecretString,
    pub scheme: Scheme,
    pub refresh: Option<SecretString>,
    pub expires: Option<Timestamp>,
    pub account: Option<String>,
}

impl LoginToken {
    pub(super) fn expires_within(&self, margin: SignedDuration) -> bool {
        self.expires.is_some_and(|expires| expires.duration_since(Timestamp::now()) <= margin)
    }
}

impl AgentLogin {
    pub(crate) fn new(
        agent: AgentKind,
        provider: &'static Provider,
        location: LoginLocation,
        format: LoginFormat,
    ) -> Self {
        let issuer = |url: &str, client_id| Some(Issuer { url: url.into(), client_id });
        let issuer = if *provider == ANTHROPIC {
            issuer(
                "https://platform.claude.com/v1/oauth/token",
                "9d1c250a-e61b-44d9-88ed-5944d1962f5e",
            )
        } else if *provider == OPENAI {
            issuer("https://auth.openai.com/oauth/token", "app_EMoamEEZ73f0CkXaXp7hrann")
        } else {
            None
        };
        Self { agent, provider, location, format, issuer }
    }

    pub(crate) fn description(&self) -> String {
        format!("{} login in {}", self.agent.title(), self.origin().display())
    }

    /// Returns the token that is there now, if any.
    pub(crate) fn read(&self) -> Result<Option<LoginToken>> {
        let Some(document) = self.document()? else { return Ok(None) };
        let (format, entry) = (&self.format, &document[self.format.entry]);
        let text = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(String::from);
        if let Some(access) = text(&entry[format.access]) {
            let expires = match format.expires {
                Some(field) => entry[field].as_i64().map(Timestamp::from_millisecond),
                None => jwt_expiry(&access).map(Timestamp::from_second),
            };
            return Ok(Some(LoginToken {
                value: access.into(),
                scheme: if self.issuer.is_some() { Scheme::OAuth } else { Scheme::Key },
                refresh: text(&entry[format.refresh]).map(Into::into),
                expires: expires.and_then(Result::ok),
                account: format.account.and_then(|field| text(&entry[field])),
            }));
        }
        let key = format
            .key
            .and_then(|(entry, field)| text(&entry.map_or(&document, |e| &document[e])[field]));
        // Pi reads `!command` and `$VARIABLE` as ways to get a key. They are not keys.
        Ok(key.filter(|key| !key.starts_with(['!', '$'])).map(|key| LoginToken {
            value: key.into(),
            scheme: Scheme::Key,
            refresh: None,
            expires: None,
            account: None,
        }))
    }

    /// Refuses a token that has expired with no way to renew it.
    pub(crate) fn check_usable(&self, token: &LoginToken) -> Result<()> {
        let reason = match self.location {
            _ if !token.expires_within(SignedDuration::ZERO) => return Ok(()),
            LoginLocation::Variable(..) => "a variable cannot take the new tokens",
            LoginLocation::File(_) if token.refresh.is_none() || self.issuer.is_none() => {
                "it has no usable refresh token"
            }
            LoginLocation::File(_) => return Ok(()),
        };
        Err(Error::LoginExpired { description: self.description(), reason: reason.into() })
    }

    pub(super) fn document(&self) -> Result<Option<Value>> {
        let bytes = match &self.location {
            LoginLocation::File(path) => {
                if_reachable(std::fs::read(path)).cannot("read", path)?.unwrap_or_default()
            }
            LoginLocation::Variable(_, value) => value.expose_secret().into(),
        };
        let text = decode(&bytes).cannot("read", self.origin())?;
        let text = text.trim();
        let parsed = (!text.is_empty()).then(|| serde_json::from_str(text));
        parsed.transpose().map_err(|error| Error::malformed(self.origin(), error))
    }

    fn origin(&self) -> &Path {
        match &self.location {
            LoginLocation::File(path) => path,
            LoginLocation::Variable(name, _) => Path::new(name),
        }
    }
}

fn jwt_expiry(token: &str) -> Option<i64> {
    let claims =
        BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('=')).ok()?;
    serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_i64()
}
