//! The rules for what may be pushed to the remote.

use crate::ci::defines_ci;
use crate::secrets::Scanner;
use crate::{Reason, RepoPath};

/// The rules for one run's commits. The gateway refuses what breaks them; the rescue leaves it out.
#[derive(Debug, Clone)]
pub struct Policy {
    /// If not empty, only these files and folders may change.
    pub only: Vec<RepoPath>,
    /// The scanner for secrets, which no commit may hold.
    pub secrets: Scanner,
    /// These files and folders may hold what looks secret, but never a stored secret's value.
    pub allow_secrets_in: Vec<RepoPath>,
    /// Files that an earlier run withheld for a secret that `secrets` may not know.
    pub unverifiable: Vec<RepoPath>,
    /// Files that stowbox wrote into the project.
    pub injected: Vec<Injected>,
    /// The size of the largest file, in bytes. The default is GitHub's limit, 100 MiB.
    pub max_file_size: u64,
    /// The gateway refuses every push.
    pub no_push: bool,
    /// With `no_push`: the run's commits are not kept either.
    pub read_only: bool,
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
            read_only: false,
            allow_ci_changes: false,
        }
    }
}

impl Policy {
    /// Returns why `path` may not change, whatever its content.
    pub(crate) fn restriction(&self, path: &[u8]) -> Option<Reason> {
        if !self.only.is_empty() && !self.only.iter().any(|only| only.covers(path)) {
            return Some(Reason::OutsideOnly);
        }
        (!self.allow_ci_changes && defines_ci(path)).then_some(Reason::CiDefinition)
    }

    /// Returns whether the user has said that what looks secret in `path` may be published.
    pub(crate) fn allows_secrets_in(&self, path: &[u8]) -> bool {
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
    /// The file's path.
    pub path: RepoPath,
    /// The content that stowbox wrote.
    pub content: Vec<u8>,
}
