//! Parses a forge's name and a repository's web address, and derives the API's address.

use std::str::FromStr;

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
        Ok(Self { kind, api, segments })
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

    pub(super) fn owner(&self) -> &str {
        &self.segments[0]
    }

    pub(super) fn name(&self) -> &str {
        &self.segments[self.segments.len() - 1]
    }

    pub(super) fn path(&self) -> String {
        self.segments.join("/")
    }

    /// The API's URL for something that belongs to this repository.
    pub(super) fn resource(&self, segments: &[&str]) -> Url {
        let root = match self.kind {
            ForgeKind::GitLab => join(&self.api, ["projects", &self.path()]),
            _ => join(&self.api, ["repos", self.owner(), self.name()]),
        };
        join(&root, segments)
    }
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
