//! Paths inside a repository.

use crate::{Error, Result};

/// A file or folder, from the project's root. It is not a pattern.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct RepoPath(String);

impl RepoPath {
    /// Reads `docs`, `docs/` and `./docs` alike, and refuses a path that leaves the project.
    pub fn new(path: &str) -> Result<Self> {
        let parts: Vec<_> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        if path.is_empty() || path.starts_with('/') || path.contains('\0') || parts.contains(&"..")
        {
            return Err(Error::InvalidPath { path: path.to_owned() });
        }
        Ok(Self(if parts.is_empty() { ".".to_owned() } else { parts.join("/") }))
    }

    /// Normalises a path that a person typed: reads `docs/*` and `docs/**` as `docs`, and refuses
    /// any other pattern, which would match nothing. Brackets pass, since real names have them.
    pub fn without_pattern(&self) -> Result<Self> {
        let mut parts: Vec<_> = self.0.split('/').collect();
        while parts.pop_if(|last| matches!(*last, "*" | "**")).is_some() {}
        if parts.iter().any(|part| part.contains(['*', '?'])) {
            return Err(Error::Pattern { path: self.0.clone() });
        }
        Self::new(&format!("./{}", parts.join("/")))
    }

    /// Returns the path as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn covers(&self, path: &[u8]) -> bool {
        self.0 == "." || is_within(path, self.0.as_bytes())
    }
}

impl TryFrom<String> for RepoPath {
    type Error = Error;

    fn try_from(path: String) -> Result<Self> {
        Self::new(&path)
    }
}

/// Returns whether `path` is `folder` or lies beneath it.
pub(crate) fn is_within(path: &[u8], folder: &[u8]) -> bool {
    path.strip_prefix(folder).is_some_and(|rest| matches!(rest.first(), None | Some(b'/')))
}

/// The folders that `path` lies in, outermost first.
pub(crate) fn ancestors(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    memchr::memchr_iter(b'/', path).map(|slash| &path[..slash])
}
