//! The address of a repository, with any credential split off.

use std::fmt;
use std::path::Path;

use percent_encoding::percent_decode_str;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::error::At;
use crate::{Error, Result};

/// What git sends to an HTTP remote.
#[derive(Debug, Clone)]
pub struct Credential {
    /// The user name. Some forges take a token here, so it is a secret too.
    pub username: SecretString,
    /// The password or token. If it is empty, the host's credential helpers are asked for one.
    pub password: SecretString,
}

impl Credential {
    /// A token under a user name that GitHub, GitLab and Gitea all accept.
    pub fn token(token: SecretString) -> Self {
        Self { username: "x-access-token".into(), password: token }
    }
}

/// A repository's URL or absolute path. It holds no credential, so it may be shown and stored.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Remote(String);

impl Remote {
    /// Reads what the user gave to `--repo`. A relative path starts from `cwd`.
    pub fn parse(text: &str, cwd: &Path) -> Result<(Self, Option<Credential>)> {
        let text = text.trim();
        if text.is_empty() || text.contains(char::is_control) {
            return Err(invalid(text, "it is empty or holds a control character"));
        }
        if text.contains("://") {
            return Self::from_url(text);
        }
        match split_scp(text) {
            Some(_) if cwd.join(text).exists() => Self::local(&cwd.join(text)),
            Some((host, path)) => {
                let odd = text.starts_with('-') || host.starts_with('-') || path.starts_with(':');
                if odd || host.is_empty() || path.is_empty() {
                    return Err(invalid(text, "it is not of the form USER@HOST:PATH"));
                }
                if path.split('/').next().is_some_and(|first| first.contains('@')) {
                    return Err(invalid(text, "it has a password but no https://"));
                }
                Ok(Self(text.to_owned()))
            }
            None => Self::local(&cwd.join(text)),
        }
        .map(|remote| (remote, None))
    }

    fn from_url(text: &str) -> Result<(Self, Option<Credential>)> {
        let mut url = Url::parse(text).map_err(|_| invalid(text, "the URL is malformed"))?;
        if url.query().is_some() || url.fragment().is_some() {
            return Err(invalid(text, "it has a query or a fragment"));
        }
        let mut credential = None;
        match url.scheme() {
            "file" => {
                let path = url.to_file_path().map_err(|()| invalid(text, "it names a host"))?;
                return Ok((Self::local(&path)?, None));
            }
            "http" | "https" if !url.username().is_empty() || url.password().is_some() => {
                credential = Some(Credential {
                    username: decode(url.username()).into(),
                    password: decode(url.password().unwrap_or_default()).into(),
                });
                // Both fail only for a URL with no host, which an HTTP one always has.
                let _ = (url.set_password(None), url.set_username(""));
            }
            "http" | "https" | "ssh" | "git" => {}
            _ => return Err(invalid(text, "its scheme is not https, http, ssh, git or file")),
        }
        if url.password().is_some() {
            return Err(invalid(text, "only an HTTP remote takes a password"));
        }
        if url.host_str().is_none_or(|host| host.starts_with('-')) {
            return Err(invalid(text, "it has no host"));
        }
        Ok((Self(url.as_str().trim_end_matches('/').to_owned()), credential))
    }

    pub(crate) fn local(path: &Path) -> Result<Self> {
        let shown = path.to_string_lossy();
        if !path.is_dir() {
            return Err(invalid(&shown, "there is no such folder"));
        }
        let path = path.canonicalize().at(path)?.into_os_string().into_string();
        path.map(Self).map_err(|_| invalid(&shown, "its path is not UTF-8"))
    }

    /// Returns the URL or absolute path.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Tells whether the repository is a folder of this machine.
    pub fn is_local(&self) -> bool {
        self.0.starts_with('/')
    }

    /// Returns the host's name, without a port. A local repository has none.
    pub fn host(&self) -> Option<String> {
        self.web_url()?.host_str().map(str::to_owned)
    }

    /// Returns the host and port that git connects to.
    pub fn endpoint(&self) -> Option<String> {
        let port = match self.url() {
            Some(url) if url.scheme() == "git" => url.port().or(Some(9418)),
            url => url.and_then(|url| url.port_or_known_default()),
        };
        Some(format!("{}:{}", self.parts()?.0, port.unwrap_or(22)))
    }

    /// Returns the root of the forge's site: an HTTP remote's origin, or HTTPS on an SSH one's host.
    pub fn web_url(&self) -> Option<Url> {
        let origin = self.http_origin().or_else(|| Some(format!("https://{}", self.parts()?.0)))?;
        Url::parse(&origin).ok()
    }

    /// Returns the repository's path on its forge, such as `acme/shop`.
    pub fn repository_path(&self) -> Option<String> {
        let (_, path) = self.parts()?;
        let path = path.trim_matches('/');
        Some(path.strip_suffix(".git").unwrap_or(path).to_owned())
    }

    /// The only place to which this remote's credential may go.
    pub(crate) fn http_origin(&self) -> Option<String> {
        let url = self.url().filter(|url| url.scheme().starts_with("http"))?;
        Some(url.origin().ascii_serialization())
    }

    fn url(&self) -> Option<Url> {
        self.0.contains("://").then(|| Url::parse(&self.0).ok())?
    }

    fn parts(&self) -> Option<(String, String)> {
        match self.url() {
            Some(url) => Some((url.host_str()?.to_owned(), decode(url.path()))),
            None => split_scp(&self.0).map(|(host, path)| (host.to_owned(), path.to_owned())),
        }
    }
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Splits `[USER@]HOST:PATH`. As for git, a slash before the colon makes it a local path.
fn split_scp(text: &str) -> Option<(&str, &str)> {
    let colon = text.find("]:").map(|bracket| bracket + 1).or_else(|| text.find(':'))?;
    let (login, path) = (&text[..colon], &text[colon + 1..]);
    (!login.contains('/')).then(|| (login.rsplit('@').next().unwrap_or(login), path))
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// Shows `text` without the parts where a credential could be.
fn invalid(text: &str, reason: &'static str) -> Error {
    let shown = match text.rsplit_once('@') {
        Some((_, rest)) if !text.starts_with('/') => format!("…@{rest}"),
        _ => text.to_owned(),
    };
    Error::InvalidRemote { shown: shown.split('?').next().unwrap_or_default().to_owned(), reason }
}
