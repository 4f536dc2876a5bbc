//! What may reach the remote.

use crate::ci::defines_ci;
use crate::secrets::Scanner;
use crate::{Error, Reason, Result};

/// The rules for one run's commits. The gateway refuses what breaks them; the rescue leaves it out.
#[derive(Debug, Clone)]
pub struct Policy {
    /// If not empty, only these files and folders may change.
    pub only: Vec<RepoPath>,
    /// Finds what no commit may hold.
    pub secrets: Scanner,
    /// These files and folders may hold what looks secret, but never a stored secret's value.
    pub allow_secrets_in: Vec<RepoPath>,
    /// These files were held back for a secret that `secrets` may not know.
    pub unverifiable: Vec<RepoPath>,
    /// Files that stowbox wrote into the project.
    pub injected: Vec<Injected>,
    /// The size of the largest file, in bytes. The default is GitHub's limit, 100 MiB.
    pub max_file_size: u64,
    /// The gateway refuses every push.
    pub no_push: bool,
    /// CI definitions may change, although they run with the repository's CI secrets.
    pub allow_ci_changes: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            only: Vec::new(),
            secrets: Scanner::default(),
            allow_secrets_in: Vec::new(),
            unverifiable: Vec::new(),
            injected: Vec::new(),
            max_file_size: 100 << 20,
            no_push: false,
            allow_ci_changes: false,
        }
    }
}

impl Policy {
    /// Why `path` may not change at all, whatever it would hold.
    pub(crate) fn restriction(&self, path: &[u8]) -> Option<Reason> {
        if !self.only.is_empty() && !self.only.iter().any(|only| only.covers(path)) {
            return Some(Reason::OutsideOnly);
        }
        (!self.allow_ci_changes && defines_ci(path)).then_some(Reason::CiDefinition)
    }

    /// Tells whether the user has said that what looks secret in `path` may be published.
    pub(crate) fn admits_secrets_in(&self, path: &[u8]) -> bool {
        self.allow_secrets_in.iter().any(|allowed| allowed.covers(path))
    }

    pub(crate) fn restricts_paths(&self) -> bool {
        !self.only.is_empty() || !self.allow_ci_changes
    }

    pub(crate) fn reveals_secret(&self, text: &[u8]) -> bool {
        self.secrets.kind_in(text).is_some()
    }

    /// Returns `text` with `***` for each secret.
    pub(crate) fn mask(&self, text: &[u8]) -> Vec<u8> {
        self.secrets.mask_bytes(text, None)
    }

    /// Returns untrusted text in a form that is safe for a terminal or a pull request.
    pub(crate) fn show(&self, text: &[u8]) -> String {
        crate::text::printable(self.mask(text))
    }
}

/// A file that stowbox wrote into the project.
#[derive(Debug, Clone)]
pub struct Injected {
    /// Where it is.
    pub path: RepoPath,
    /// What was written.
    pub content: Vec<u8>,
}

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

    /// For a path that a person typed: reads `docs/*` and `docs/**` as `docs`, and refuses any other
    /// pattern, which would match nothing. Brackets are common in real names.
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

/// Tells whether `path` is `folder` or lies beneath it.
pub(crate) fn is_within(path: &[u8], folder: &[u8]) -> bool {
    path.strip_prefix(folder).is_some_and(|rest| matches!(rest.first(), None | Some(b'/')))
}

/// The folders that `path` lies in, outermost first.
pub(crate) fn ancestors(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    memchr::memchr_iter(b'/', path).map(|slash| &path[..slash])
}
