//! The forges that stowbox speaks to, and what is known of each without asking it.

use std::fmt;

use serde::{Deserialize, Serialize};

pub(super) const GITHUB: &[&str] = &["GH_TOKEN", "GITHUB_TOKEN"];
pub(super) const GITHUB_ENTERPRISE: &[&str] = &["GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"];
pub(super) const GITLAB: &[&str] = &["GITLAB_TOKEN", "GITLAB_ACCESS_TOKEN"];
pub(super) const GITEA: &[&str] = &["GITEA_TOKEN"];

/// The variables in each group stand for one token, the preferred one first.
pub const TOKEN_VARIABLES: [&[&str]; 4] = [GITHUB, GITHUB_ENTERPRISE, GITLAB, GITEA];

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
    /// Returns the address of this kind's public service.
    pub fn public_url(self) -> &'static str {
        match self {
            Self::GitHub => "https://github.com",
            Self::GitLab => "https://gitlab.com",
            Self::Gitea => "https://gitea.com",
        }
    }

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

    /// Every name that a token for such a forge may have.
    pub fn token_variables(self) -> Vec<&'static str> {
        match self {
            Self::GitHub => [GITHUB, GITHUB_ENTERPRISE].concat(),
            Self::GitLab => GITLAB.into(),
            Self::Gitea => GITEA.into(),
        }
    }

    /// The variables that name the site of such a forge, the preferred one first.
    pub fn site_variables(self) -> &'static [&'static str] {
        match self {
            Self::GitHub => &["GH_HOST", "GITHUB_SERVER_URL"],
            Self::GitLab => &["GITLAB_HOST", "GITLAB_URI", "GL_HOST"],
            Self::Gitea => &["GITEA_INSTANCE_URL"],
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
