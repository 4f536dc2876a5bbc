//! Parses a forge's name and a repository's web address, and derives the API's address.

use std::str::FromStr;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use url::Url;

use super::error::ForgeError;
use super::kind::ForgeKind;

/// A repository on a forge.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Repository {
    kind: ForgeKind,
    /// An HTTP(S) URL with no credentials, query or fragment.
    api: Url,
    /// The owner and the name; on GitLab, subgroups may stand between them.
    segments: Vec<String>,
    /// The segments that the forge has given in their place.
    renamed: OnceLock<Vec<String>>,
    fork: Option<Fork>,
}

/// The user's fork of a repository, which holds the branches of their pull requests.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fork {
    /// Its path on the forge, such as `sam/shop`.
    pub path: String,
    pub(super) id: u64,
    pub(super) parent_id: u64,
}

impl Repository {
    /// Names the repository at `path` (such as `acme/shop.git`) on the site `base_url`.
    ///
    /// Where Gitea is served under a sub-path, that may be in either argument. GitLab's cannot be
    /// told from a group, and must be in `base_url`.
    pub fn new(kind: ForgeKind, base_url: &Url, path: &str) -> Result<Self, ForgeError> {
        let invalid = |reason| ForgeError::BadRepository { kind, path: path.to_owned(), reason };
        let trimmed = path.trim_matches('/');
        let mut segments: Vec<String> =
            trimmed.strip_suffix(".git").unwrap_or(trimmed).split('/').map(String::from).collect();
        if segments.len() < 2 || (kind == ForgeKind::GitHub && segments.len() > 2) {
            return Err(invalid("its path is not OWNER/NAME"));
        }
        if segments.iter().any(|segment| matches!(segment.as_str(), "" | "." | "..")) {
            return Err(invalid("its path has an empty or relative part"));
        }
        let site = site_of(base_url).ok_or_else(|| invalid("its site is not an HTTP(S) URL"))?;
        let api = match kind {
            ForgeKind::GitHub => github_api(site),
            ForgeKind::GitLab => join(&site, ["api", "v4"]),
            ForgeKind::Gitea => {
                let sub_path = segments.drain(..segments.len() - 2);
                join(&join(&site, sub_path), ["api", "v1"])
            }
        };
        Ok(Self { kind, api, segments, renamed: OnceLock::new(), fork: None })
    }

    /// Has its pull requests come from branches in `fork`.
    #[must_use]
    pub fn with_fork(self, fork: Option<Fork>) -> Self {
        Self { fork, ..self }
    }

    /// The kind of forge that it is on.
    pub fn kind(&self) -> ForgeKind {
        self.kind
    }

    /// The root of the forge's REST API, the only host to which the token is sent.
    pub fn api_url(&self) -> &Url {
        &self.api
    }

    /// GitHub's GraphQL endpoint: `/graphql` on an API host, otherwise `/api/graphql`.
    pub(super) fn graphql_url(&self) -> Url {
        self.api.join("graphql").expect("an HTTP URL is a base")
    }

    /// Returns whether `url` is in this forge's API, and so may get the token.
    pub(super) fn is_in_api(&self, url: &Url) -> bool {
        let root = format!("{}/", self.api.as_str().trim_end_matches('/'));
        url.as_str().starts_with(&root)
    }

    fn segments(&self) -> &[String] {
        self.renamed.get().unwrap_or(&self.segments)
    }

    pub(super) fn owner(&self) -> &str {
        &self.segments()[0]
    }

    pub(super) fn name(&self) -> &str {
        &self.segments()[self.segments().len() - 1]
    }

    /// Its path on the forge, such as `acme/shop`.
    pub fn path(&self) -> String {
        self.segments().join("/")
    }

    /// Uses `path` from now on, and returns whether that is a change.
    pub(super) fn rename(&self, path: &str) -> bool {
        let is_new = is_plain_path(path) && path != self.path();
        is_new && self.renamed.set(path.split('/').map(String::from).collect()).is_ok()
    }

    /// The fork that its pull requests come from, if they come from one.
    pub fn fork(&self) -> Option<&Fork> {
        self.fork.as_ref()
    }

    /// The owner of the repository that holds a pull request's branch.
    pub(super) fn head_owner(&self) -> &str {
        self.fork.as_ref().and_then(|fork| fork.path.split('/').next()).unwrap_or(self.owner())
    }

    /// Names `branch` as the head of a new pull request, in the form of GitHub and Gitea.
    pub(super) fn head(&self, branch: &str) -> String {
        self.fork.as_ref().map_or(branch.to_owned(), |_| format!("{}:{branch}", self.head_owner()))
    }

    /// Says whether a pull request between the repositories with these ids comes from the one that
    /// holds our branches.
    pub(super) fn is_head(&self, head: Option<u64>, base: Option<u64>) -> bool {
        head == self.fork.as_ref().map(|fork| fork.id).or(base)
    }

    /// Like [`Self::resource`], for the repository that holds a pull request's branch.
    pub(super) fn head_resource(&self, segments: &[&str]) -> Url {
        match &self.fork {
            Some(fork) => self.resource_of(&fork.path, segments),
            None => self.resource(segments),
        }
    }

    /// The API's URL for something that belongs to this repository.
    pub(super) fn resource(&self, segments: &[&str]) -> Url {
        self.resource_of(&self.path(), segments)
    }

    /// Like [`Self::resource`], for the repository at `path` on the same forge.
    pub(super) fn resource_of(&self, path: &str, segments: &[&str]) -> Url {
        let root = match self.kind {
            ForgeKind::GitLab => self.route(&["projects", path]),
            _ => join(&self.route(&["repos"]), path.split('/')),
        };
        join(&root, segments)
    }

    /// The API's URL for something that belongs to no repository.
    pub(super) fn route(&self, segments: &[&str]) -> Url {
        join(&self.api, segments)
    }
}

/// Returns whether a path that a forge gave is an owner and a name, and safe in a URL or an SSH
/// address.
pub(super) fn is_plain_path(path: &str) -> bool {
    let is_plain = |segment: &str| {
        !matches!(segment, "" | "." | "..")
            && segment.chars().all(|it| it.is_ascii_alphanumeric() || "._-".contains(it))
    };
    path.contains('/') && !path.starts_with('-') && path.split('/').all(is_plain)
}

impl FromStr for ForgeKind {
    type Err = ForgeError;

    fn from_str(name: &str) -> Result<Self, ForgeError> {
        [Self::GitHub, Self::GitLab, Self::Gitea]
            .into_iter()
            .find(|kind| kind.to_string().eq_ignore_ascii_case(name))
            .ok_or_else(|| ForgeError::UnknownKind { name: name.to_owned() })
    }
}

/// Keeps the origin and path, and replaces the public forges' other names with their main one.
fn site_of(url: &Url) -> Option<Url> {
    if !matches!(url.scheme(), "http" | "https") {
        return None;
    }
    let origin = match url.host_str()? {
        "github.com" | "www.github.com" | "ssh.github.com" => "https://github.com".to_owned(),
        "gitlab.com" | "altssh.gitlab.com" => "https://gitlab.com".to_owned(),
        _ => url.origin().ascii_serialization(),
    };
    let mut site = Url::parse(&origin).ok()?;
    site.set_path(url.path());
    Some(site)
}

fn github_api(mut site: Url) -> Url {
    let host = site.host_str().unwrap_or_default().to_owned();
    let has_api_host = ForgeKind::detect(&host) == Some(ForgeKind::GitHub);
    if has_api_host && site.set_host(Some(&format!("api.{host}"))).is_ok() {
        site.set_path("");
        return site;
    }
    join(&site, ["api", "v3"])
}

/// Appends segments, each encoded whole, slashes included.
fn join(url: &Url, segments: impl IntoIterator<Item = impl AsRef<str>>) -> Url {
    let mut url = url.clone();
    url.path_segments_mut().expect("an HTTP URL is a base").pop_if_empty().extend(segments);
    url
}
