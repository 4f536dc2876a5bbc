//! The errors of this crate, and their hints.

use std::io;
use std::path::{Path, PathBuf};

use crate::AgentKind;

/// An error of any type, as the cause of one of ours.
pub type Cause = Box<dyn std::error::Error + Send + Sync>;

/// A failure to install, configure, start or resume an agent.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error("there is no agent named {name:?}")]
    UnknownAgent { name: String },
    #[error("{what} {value:?} {problem}")]
    Invalid { what: &'static str, value: String, problem: String },
    #[error("cannot {action} {}", path.display())]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error("cannot understand {}", path.display())]
    Malformed { path: PathBuf, source: Cause },
    #[error("{what} has format {found}, which a newer stowbox wrote")]
    NewerFormat { what: &'static str, found: u64 },
    #[error("another process has held the lock on {} for too long", path.display())]
    Busy { path: PathBuf },

    #[error("installing {agent} needs npm, which is not on PATH")]
    NoNpm { agent: AgentKind },
    #[error("{agent} needs Node {needed} or later, but {problem}")]
    Node { agent: AgentKind, needed: String, problem: String },
    #[error("cannot install {package}: {reason}")]
    Install { package: String, reason: String, temporary: bool },

    #[error("found no credential for {agent}")]
    NoCredential { agent: AgentKind, variables: Vec<&'static str>, can_log_in: bool },
    #[error("{choice} in {place} sends {agent} to a provider that this run would not use")]
    OtherProvider {
        agent: AgentKind,
        choice: String,
        place: String,
        variable: Option<&'static str>,
        provider: &'static str,
    },
    /// The caller's lookup of a stored secret failed.
    #[error(transparent)]
    Lookup(Cause),
    #[error("{description} is gone")]
    CredentialGone { description: String },
    #[error("{description} has expired and cannot be renewed: {reason}")]
    LoginExpired { description: String, reason: String },
    #[error("cannot renew {description}")]
    Refresh { description: String, source: Cause },
    #[error("cannot write {}, so the renewed login is in {}", path.display(), kept.display())]
    LoginNotSaved { path: PathBuf, kept: PathBuf, source: io::Error },

    #[error("{agent} has no conversation {session} in this workspace")]
    NoConversation { agent: AgentKind, session: String },
}

impl Error {
    /// Returns the next step for the user, if there is one.
    pub fn hint(&self) -> Option<String> {
        Some(match self {
            Self::UnknownAgent { .. } => format!("Choose {}.", AgentKind::choices()),
            Self::Malformed { .. } => "The file was left as it is. Fix or remove it.".into(),
            Self::NewerFormat { .. } => "Upgrade stowbox.".into(),
            Self::NoNpm { .. } => "Install Node.js with npm, and put both on PATH.".into(),
            Self::Node { needed, .. } => {
                format!(
                    "Install Node {needed} or later, with nvm or conda say, and put it on PATH."
                )
            }
            Self::Install { .. } => {
                "Check the agent's version, and that npm can reach its registry.".into()
            }
            Self::NoCredential { agent, variables, can_log_in } => {
                let login = format!(", or log in with {agent} on this machine");
                let login = if *can_log_in { login.as_str() } else { "" };
                let router = match variables.contains(&"OPENROUTER_API_KEY") {
                    true => "",
                    false => " For OpenRouter, give `--model openrouter/VENDOR/MODEL`.",
                };
                format!("Set {}{login}.{router}", variables.join(" or "))
            }
            Self::OtherProvider { variable, provider, .. } => {
                let first = match variable {
                    Some(name) => format!("Export that URL as {name}, with its key."),
                    None => "stowbox does not support that provider.".into(),
                };
                format!("{first} To use {provider} instead, give `--model {provider}/MODEL`.")
            }
            Self::CredentialGone { .. } | Self::LoginExpired { .. } => {
                "Log in again on this machine, or set an API key.".into()
            }
            Self::LoginNotSaved { path, kept, .. } => {
                format!("Copy {} over {}, or log in again.", kept.display(), path.display())
            }
            Self::NoConversation { .. } => "Start a new conversation, without `--resume`.".into(),
            Self::Lookup(_)
            | Self::Invalid { .. }
            | Self::Io { .. }
            | Self::Busy { .. }
            | Self::Refresh { .. } => {
                return None;
            }
        })
    }

    /// Returns whether trying again could help.
    pub fn is_temporary(&self) -> bool {
        matches!(
            self,
            Self::Busy { .. } | Self::Refresh { .. } | Self::Install { temporary: true, .. }
        )
    }

    pub(crate) fn invalid(what: &'static str, value: &str, problem: impl Into<String>) -> Self {
        Self::Invalid { what, value: value.chars().take(200).collect(), problem: problem.into() }
    }

    pub(crate) fn malformed(path: impl Into<PathBuf>, source: impl Into<Cause>) -> Self {
        Self::Malformed { path: path.into(), source: source.into() }
    }
}

/// Names the action and the path of a failed system call.
pub(crate) trait IoContext<T> {
    fn cannot(self, action: &'static str, path: impl AsRef<Path>) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn cannot(self, action: &'static str, path: impl AsRef<Path>) -> Result<T, Error> {
        self.map_err(|source| Error::Io {
            action,
            path: path.as_ref().into(),
            source: source.into(),
        })
    }
}

impl std::str::FromStr for AgentKind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let kind = Self::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(name.trim()));
        kind.ok_or_else(|| Error::UnknownAgent { name: name.into() })
    }
}
