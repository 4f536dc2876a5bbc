//! Path and network limits for an API caller.

use std::collections::BTreeSet;
use std::net::ToSocketAddrs;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use stowbox_egress::{HostRule, is_public_address};
use stowbox_git::Remote;
use stowbox_git::forge::ForgeKind;

use crate::error::{Error, Result};
use crate::paths::real_path;

/// A self-hosted forge, written `KIND=URL`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ForgeSite {
    /// The software that it runs.
    pub kind: ForgeKind,
    origin: String,
    /// Where it is served on that origin, without slashes at the ends.
    #[serde(default)]
    sub_path: String,
}

impl FromStr for ForgeSite {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let site = text.split_once('=').and_then(|(kind, url)| {
            Self::at(kind.trim().parse().ok()?, &Remote::parse_site(url).ok()?)
        });
        site.ok_or_else(|| {
            Error::invalid(format_args!(
                "{text:?} is not of the form gitea=https://git.example.com"
            ))
        })
    }
}

impl ForgeSite {
    /// Returns the site of a remote that has a web address.
    pub fn of(kind: ForgeKind, remote: &Remote) -> Option<Self> {
        Self::at(kind, &remote.site()?)
    }

    /// Returns the site with this URL.
    pub fn at(kind: ForgeKind, url: &Remote) -> Option<Self> {
        let origin = url.web_url()?.origin().ascii_serialization();
        Some(Self { kind, origin, sub_path: url.repository_path()? })
    }

    /// Returns its URL.
    pub fn url(&self) -> Option<Remote> {
        Remote::parse_site(&format!("{}/{}", self.origin, self.sub_path)).ok()
    }

    /// Says whether `remote` is on this site's origin.
    pub fn has(&self, remote: &Remote) -> bool {
        Self::of(self.kind, remote).is_some_and(|site| site.origin == self.origin)
    }

    /// Says whether `remote` is one of this forge's repositories: below its URL, or reached over SSH
    /// on its host.
    pub fn serves(&self, remote: &Remote) -> bool {
        let path = |url: Remote| remote.path_on(&url).filter(|_| url.host() == remote.host());
        self.url().and_then(path).is_some_and(|path| path.contains('/'))
    }
}

/// What the server's settings open to its callers. A run carries it, so that it holds in the
/// keeper.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CallerPolicy {
    /// The private hosts that the caller may name.
    pub private: Vec<HostRule>,
    /// The sites that may get the server's forge tokens.
    pub forges: Vec<ForgeSite>,
    /// The folders in which the caller may name paths.
    pub paths: Vec<PathBuf>,
    /// The stored images that a project's token or a dev container may name, beside the public
    /// ones.
    pub images: Vec<String>,
    /// A project's token has only the folder of this name in each of `paths`.
    pub project_folder: Option<String>,
    /// The caller's token is for the run's project alone.
    pub is_bound_to_project: bool,
    /// The secrets of every project that such a token may give a sandbox.
    pub global_secrets: BTreeSet<String>,
    /// The `base` in that project's settings, which such a token can neither change nor push to.
    pub project_base: Option<String>,
}

impl CallerPolicy {
    /// Says whether the host that `rule` names may be at a private address.
    pub fn opens(&self, rule: &HostRule) -> bool {
        self.private.iter().any(|open| open.includes(rule))
    }

    /// Returns `rule` as it holds within this policy.
    pub fn narrow(&self, rule: HostRule) -> HostRule {
        if self.opens(&rule) { rule } else { rule.public_only() }
    }

    /// Refuses a path that is outside this policy as the links in it are now.
    pub fn check_path(&self, path: &Path) -> Result<()> {
        let (real, own) = (real_path(path), self.project_folder.as_deref().unwrap_or_default());
        let is_plain =
            path.is_absolute() && !path.components().any(|it| it == Component::ParentDir);
        let holds =
            |top: &PathBuf| top.canonicalize().is_ok_and(|top| real.starts_with(top.join(own)));
        if is_plain && self.paths.iter().any(holds) {
            return Ok(());
        }
        let hint = match own {
            "" => "`server.allow_paths` lists the folders in which callers may name paths.".into(),
            _ => format!(
                "This token may name paths in FOLDER/{own}, for each of `server.allow_paths`."
            ),
        };
        Err(Error::forbidden(format_args!("{} is a path on the server", path.display()))
            .with_hint(hint))
    }

    /// Returns the policy for a path that the project's settings name, which its token cannot
    /// choose.
    pub fn of_all_projects(&self) -> Self {
        Self { project_folder: None, ..self.clone() }
    }

    /// Says whether `HOST:PORT` seems to be allowed, for an early and clear refusal. The
    /// connection is judged again, on the address that it dials.
    pub fn reaches(&self, endpoint: &str) -> bool {
        let Ok(rule) = endpoint.parse::<HostRule>() else { return false };
        let is_public = || {
            let mut addresses = endpoint.to_socket_addrs().into_iter().flatten();
            addresses.all(|address| is_public_address(address.ip()))
        };
        self.opens(&rule) || (!rule.names_private_address() && is_public())
    }

    /// Says whether `remote` may be at a private address.
    pub fn opens_remote(&self, remote: &Remote) -> bool {
        let rule = remote.endpoint().and_then(|endpoint| endpoint.parse().ok());
        self.forges.iter().any(|forge| forge.has(remote)) || rule.is_some_and(|it| self.opens(&it))
    }

    /// Says whether the caller may name `remote`.
    pub fn reaches_remote(&self, remote: &Remote) -> bool {
        self.opens_remote(remote)
            || remote.endpoint().is_some_and(|endpoint| self.reaches(&endpoint))
    }

    /// Says whether the token in the server's variables for a forge of `kind` belongs to `remote`.
    pub fn gives_token(&self, kind: ForgeKind, remote: &Remote) -> bool {
        let mut named = self.forges.iter().filter(|forge| forge.kind == kind).peekable();
        if named.peek().is_some() {
            return named.any(|forge| forge.has(remote));
        }
        ForgeSite { kind, origin: kind.public_url().into(), sub_path: String::new() }.has(remote)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn remote(url: &str) -> Remote {
        Remote::parse(url, Path::new("/")).unwrap().0
    }

    #[test]
    fn a_private_remote_is_reached_only_if_it_is_listed() {
        let policy = CallerPolicy {
            private: vec!["10.0.0.5:22".parse().unwrap()],
            forges: vec!["gitea=http://10.0.0.6:3000".parse().unwrap()],
            ..CallerPolicy::default()
        };
        for url in ["git@10.0.0.5:a/b", "http://10.0.0.6:3000/a/b", "https://11.0.0.1/a/b"] {
            assert!(policy.reaches_remote(&remote(url)), "{url}");
        }
        let refused = "https://10.0.0.5/a/b http://10.0.0.6:3001/a/b http://169.254.169.254/a \
            http://0x7f.1/a http://[::ffff:10.0.0.1]/a ssh://localhost/a git://a.localhost/a git@0x7f.1:a";
        for url in refused.split_whitespace() {
            assert!(!policy.reaches_remote(&remote(url)), "{url}");
        }
    }

    #[test]
    fn a_token_belongs_to_the_named_forges_or_else_to_its_public_one() {
        let forges = vec!["gitea=https://git.example.com".parse().unwrap()];
        let policy = CallerPolicy { forges, ..CallerPolicy::default() };
        let cases = [
            (ForgeKind::GitHub, "https://github.com/a/b", true),
            (ForgeKind::GitHub, "git@github.com:a/b", true),
            (ForgeKind::GitHub, "http://github.com/a/b", false),
            (ForgeKind::GitHub, "https://other.ghe.com/a/b", false),
            (ForgeKind::GitHub, "https://git.example.com/a/b", false),
            (ForgeKind::Gitea, "https://git.example.com/a/b", true),
            (ForgeKind::Gitea, "https://gitea.com/a/b", false),
        ];
        for (kind, url, belongs) in cases {
            assert_eq!(policy.gives_token(kind, &remote(url)), belongs, "{kind} {url}");
        }
    }
}
