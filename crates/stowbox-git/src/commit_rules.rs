//! What a run's commits must carry in order to pass a repository's rules.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Identity, Result};

/// What each of a run's commits must carry. The default leaves them as they are.
#[derive(Debug, Clone, Default)]
pub struct CommitRules {
    /// The default author of the run's commits.
    pub author: Identity,
    /// Who signs and signs off. A forge verifies a signature against the committer's address.
    pub committer: Identity,
    /// The person who asked, for a `Co-authored-by` trailer.
    pub co_author: Option<Identity>,
    /// Adds `Signed-off-by` for the author and the committer.
    pub signoff: bool,
    /// The key for signatures.
    pub signing_key: Option<SigningKey>,
    /// When the run began, in seconds since 1970. An older commit by another author is not its own.
    pub started_at: i64,
}

impl CommitRules {
    /// Returns whether the committer vouches for each commit, and so must be named in it.
    pub(crate) fn certifies(&self) -> bool {
        self.signoff || self.signing_key.is_some()
    }
}

/// An SSH key's absolute path, a public SSH key that an agent holds, or the id of a GPG key.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct SigningKey(String);

impl SigningKey {
    /// Returns whether `text` is a public SSH key, whose base64 could pass for a path.
    pub fn is_public_key(text: &str) -> bool {
        let kinds = ["key::", "ssh-", "ecdsa-sha2-", "sk-"];
        kinds.iter().any(|kind| text.starts_with(kind)) && text.contains(" AAAA")
    }

    /// Returns the file, if the key is given as one.
    pub fn path(&self) -> Option<&Path> {
        Some(Path::new(&self.0)).filter(|path| path.is_absolute())
    }

    /// Returns whether the key is in GPG's keyring.
    pub fn is_gpg(&self) -> bool {
        self.path().is_none() && !Self::is_public_key(&self.0)
    }

    /// Returns the key as git takes it. Git 2.34 knows a public key only by `ssh-`, and later
    /// versions any by `key::`.
    pub(crate) fn for_git(&self) -> String {
        let is_known = ["key::", "ssh-"].iter().any(|prefix| self.0.starts_with(prefix));
        let prefix = if Self::is_public_key(&self.0) && !is_known { "key::" } else { "" };
        format!("{prefix}{}", self.0)
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} <{}>", self.name, self.email)
    }
}

impl FromStr for Identity {
    type Err = Error;

    /// Reads `NAME <EMAIL>`.
    fn from_str(text: &str) -> Result<Self> {
        let parts = text.trim().strip_suffix('>').and_then(|rest| rest.split_once('<'));
        let (name, email) = parts.ok_or_else(|| Error::InvalidIdentity {
            value: text.to_owned(),
            reason: "it is not of the form NAME <EMAIL>",
        })?;
        Self::new(name, email)
    }
}
