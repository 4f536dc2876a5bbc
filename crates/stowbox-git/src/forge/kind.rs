//! The forges that stowbox speaks to, and what is known of each without asking it.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::ForgeError;

/// A family of forges with one API.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ForgeKind {
    /// github.com, ghe.com and Enterprise Server.
    GitHub,
    /// gitlab.com and self-managed GitLab.
    GitLab,
    /// Gitea and Forgejo.
    Gitea,
}

impl ForgeKind {
    /// Recognises a public forge by its host name.
    ///
    /// The answer decides who gets a token, so a name such as `gitlab.example.com`, which anyone
    /// can have, is not enough.
    pub fn detect(host: &str) -> Option<Self> {
        match host.to_ascii_lowercase().as_str() {
            "github.com" | "www.github.com" | "ssh.github.com" => Some(Self::GitHub),
            "gitlab.com" | "altssh.gitlab.com" => Some(Self::GitLab),
            "gitea.com" | "codeberg.org" => Some(Self::Gitea),
            host if host.ends_with(".ghe.com") => Some(Self::GitHub),
            _ => None,
        }
    }
}

impl fmt::Display for ForgeKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::GitHub => "GitHub",
            Self::GitLab => "GitLab",
            Self::Gitea => "Gitea",
        })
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
