//! The address of a repository, with any credential split off.

use std::fmt;
use std::path::Path;

use percent_encoding::percent_decode_str;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::error::At;
use crate::{Error, Result};

/// The user name and password for an HTTP remote.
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

    /// Returns the token in a URL's login: its password, or the name in `TOKEN:x-oauth-basic@` and
    /// `TOKEN@`. A name with no password is a user name, unless it is as long as a token of GitHub
    /// or Gitea, the forges that accept one there.
    pub fn as_token(&self) -> Option<&SecretString> {
        let name = self.username.expose_secret();
        let is_token = name.len() >= 40 && !name.contains('@');
        match self.password.expose_secret() {
            "" => is_token.then_some(&self.username),
            "x-oauth-basic" => Some(&self.username),
            _ => Some(&self.password),
        }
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
                let user = text[..text.len() - path.len()].rsplit_once('@').unwrap_or_default().0;
                let odd = text.starts_with('-') || host.starts_with('-') || path.starts_with(':');
                let odd = odd || hides_host(user);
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
        if hides_host(&decode(url.username())) {
            return Err(invalid(text, "its user name holds a part of an address"));
        }
        if url.host_str().is_none_or(|host| host.starts_with('-') || host.contains('%')) {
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

    /// Returns whether the repository is a folder of this machine.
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

    /// Returns the root of the forge's site: an HTTP remote's origin, or HTTPS on an SSH one's
    /// host.
    pub fn web_url(&self) -> Option<Url> {
        let origin = self.http_origin().or_else(|| Some(format!("https://{}", self.parts()?.0)))?;
        Url::parse(&origin).ok()
    }

    /// Reads the address of a forge's site, such as `https://example.com/gitlab`.
    pub fn parse_site(text: &str) -> Result<Self> {
        match text.contains("://").then(|| Self::from_url(text.trim())).transpose()? {
            Some((site, None)) if site.is_http() => Ok(site),
            _ => Err(invalid(text, "a forge's site is an HTTP(S) URL with no login")),
        }
    }

    /// Returns [`Self::web_url`] as a site.
    pub fn site(&self) -> Option<Self> {
        Self::parse_site(self.web_url()?.as_str()).ok()
    }

    /// Returns whether git reaches it over HTTP or HTTPS.
    pub fn is_http(&self) -> bool {
        self.http_origin().is_some()
    }

    /// Returns the repository's path on the forge at `site`, unless it is an HTTP address outside
    /// that site. An SSH address never has the site's sub-path.
    pub fn path_on(&self, site: &Self) -> Option<String> {
        let path = self.repository_path()?;
        match site.repository_path()?.as_str() {
            _ if !self.is_http() => Some(path),
            _ if self.http_origin() != site.http_origin() => None,
            "" => Some(path),
            sub_path => Some(path.strip_prefix(sub_path)?.strip_prefix('/')?.to_owned()),
        }
    }

    /// Returns the address of the repository at `other`, given that this one is at `own` on the same
    /// forge. It keeps the scheme, the login and any SSH alias.
    pub fn sibling(&self, own: &str, other: &str) -> Option<Self> {
        let address = self.0.trim_end_matches('/');
        let start = address.strip_suffix(".git").unwrap_or(address).strip_suffix(own)?;
        Some(Self(format!("{start}{other}.git")))
    }

    /// Returns the repository's path on its forge, such as `acme/shop`.
    pub fn repository_path(&self) -> Option<String> {
        let (_, path) = self.parts()?;
        let path = path.trim_matches('/');
        Some(path.strip_suffix(".git").unwrap_or(path).to_owned())
    }

    /// Returns whether both are on one host, and there belong to one user, organisation or top
    /// group. Where a path has no such part, the host has a single owner.
    pub(crate) fn has_same_owner(&self, other: &Self) -> bool {
        let is_same_host = match (self.http_origin(), other.http_origin()) {
            (Some(own), Some(other)) => own == other,
            _ => self.host().is_some() && self.host() == other.host(),
        };
        let [own, other] =
            [self, other].map(|it| it.repository_path().unwrap_or_default().to_lowercase());
        let is_plain = !other.split(['/', '\\']).any(|part| part == "..");
        let owner = own.split_once('/').map(|(owner, _)| owner);
        is_same_host && is_plain && owner.is_none_or(|owner| other.split('/').next() == Some(owner))
    }

    /// Returns the login, port and path for `ssh`, if this is an SSH remote.
    pub(crate) fn ssh_target(&self) -> Option<SshTarget> {
        let (host, path) = self.parts()?;
        let (user, port) = match self.url() {
            Some(url) if url.scheme() == "ssh" => (decode(url.username()), url.port()),
            Some(_) => return None,
            None => {
                let login = &self.0[..self.0.len() - path.len()];
                (login.rsplit_once('@').unwrap_or_default().0.to_owned(), None)
            }
        };
        let host = host.trim_matches(['[', ']']);
        let login = if user.is_empty() { host.to_owned() } else { format!("{user}@{host}") };
        Some(SshTarget { login, port, path })
    }

    /// Returns the only origin to which this remote's credential may be sent.
    pub(crate) fn http_origin(&self) -> Option<String> {
        let url = self.url().filter(|url| url.scheme().starts_with("http"))?;
        Some(url.origin().ascii_serialization())
    }

    /// Returns it as a URL, unless it is a path or of the form `HOST:PATH`.
    pub fn url(&self) -> Option<Url> {
        self.0.contains("://").then(|| Url::parse(&self.0).ok())?
    }

    fn parts(&self) -> Option<(String, String)> {
        match self.url() {
            Some(url) => Some((url.host_str()?.to_owned(), decode(url.path()))),
            None => split_scp(&self.0).map(|(host, path)| (host.to_owned(), path.to_owned())),
        }
    }
}

pub(crate) struct SshTarget {
    /// `[USER@]HOST`.
    pub(crate) login: String,
    pub(crate) port: Option<u16>,
    pub(crate) path: String,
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

/// Git decodes an SSH address before it splits it, and could then find a host in such a user name.
fn hides_host(user: &str) -> bool {
    user.starts_with('-') || user.contains(['/', '[', ']'])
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

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<(Remote, Option<Credential>)> {
        Remote::parse(text, Path::new("/dev/null"))
    }

    #[test]
    fn an_owner_is_the_first_part_of_a_path_on_one_host() {
        let shop = "https://forge.test/acme/shop.git";
        for (parent, other, is_same) in [
            (shop, "https://forge.test/ACME/tools/lib", true),
            (shop, "git@forge.test:acme/lib.git", true),
            ("ssh://git@forge.test:2222/acme/shop", "https://forge.test/acme/lib", true),
            ("git@forge.test:shop.git", "git@forge.test:any/lib.git", true),
            (shop, "https://forge.test/acme2/lib", false),
            (shop, "https://forge.test:8443/acme/lib", false),
            (shop, "http://forge.test/acme/lib", false),
            (shop, "git@other.test:acme/lib", false),
            (shop, "git@forge.test:acme/../other/lib", false),
            (shop, "https://forge.test/acme/..%2Fother/lib", false),
        ] {
            let (parent, named) = (parse(parent).unwrap().0, parse(other).unwrap().0);
            assert_eq!(parent.has_same_owner(&named), is_same, "{other}");
        }
    }

    #[test]
    fn an_address_in_which_git_would_find_another_host_is_refused() {
        for text in ["ssh://a.test%2F@b.test/x", "x@[a.test]@b.test:x", "git://a.test%2Fb.test/x"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_person_s_name_is_not_taken_for_a_token() {
        let token = "made-up-token-that-has-forty-characters0";
        for (login, expected) in [
            (token, Some(token)),
            ("abc:x-oauth-basic", Some("abc")),
            ("sam:abc", Some("abc")),
            ("a-long-name-of-a-person-2024", None),
            ("samantha.smith%40a-long-company-name.example.test", None),
        ] {
            let login = parse(&format!("https://{login}@forge.test/a/b")).unwrap().1.unwrap();
            assert_eq!(login.as_token().map(ExposeSecret::expose_secret), expected);
        }
    }
}
