//! What can go wrong with a forge, and whether trying again can help.

use std::time::Duration;

use super::kind::ForgeKind;
use crate::error::LookupError;

/// Words of refusals that name their own cause, which another token would not remove.
const NOT_THE_TOKEN: [&str; 5] =
    ["archived", "locked", "ip allow list", "saml", "not permitted to create"];

/// A failure to use a forge. None holds the token.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say what each variant and field is")]
pub enum ForgeError {
    #[error("unknown forge {name:?}: expected github, gitlab or gitea")]
    UnknownKind { name: String },
    #[error("{path:?} is not a {kind} repository: {reason}")]
    BadRepository { kind: ForgeKind, path: String, reason: &'static str },
    #[error("there is no {kind} token")]
    NoToken { kind: ForgeKind },
    #[error(transparent)]
    Lookup(#[from] LookupError),
    #[error("the {kind} token has characters that no token has")]
    MalformedToken { kind: ForgeKind },
    #[error("no answer from {host}")]
    Unreachable { host: String, source: Box<dyn std::error::Error + Send + Sync> },
    #[error("{host} limits the rate of requests for another {} s", wait.as_secs())]
    RateLimited { host: String, wait: Duration },
    #[error("{kind} answered {status} to {request}: {message}")]
    Refused { kind: ForgeKind, request: String, status: u16, message: String },
    #[error("the branch has a pull request that {kind} does not list yet")]
    NotListedYet { kind: ForgeKind },
    #[error("{kind} does not know of the branch {branch} yet, though it has been pushed")]
    PushNotSeen { kind: ForgeKind, branch: String },
    #[error("{kind} has no branch {base} to merge into")]
    NoBase { kind: ForgeKind, base: String },
    #[error("{path} has no pull request {number}")]
    NoPullRequest { path: String, number: u64 },
    #[error("the repository has pull requests turned off")]
    PullRequestsOff,
    #[error(
        "GitLab dropped the request: the account lacks access, or the plan allows one reviewer"
    )]
    ReviewerDropped,
    #[error("the answer to {request} is not that of {kind}'s API")]
    UnexpectedAnswer { kind: ForgeKind, request: String, source: serde_json::Error },
    #[error("the answer to {request} is over the limit of {limit}")]
    TooLarge { request: String, limit: String },
    #[error("the record of read comments has version {version}, which is newer than this stowbox")]
    NewerCursor { version: u32 },
}

impl ForgeError {
    /// Whether the same call may succeed later with nothing changed.
    pub fn is_temporary(&self) -> bool {
        match self {
            Self::Unreachable { .. } | Self::RateLimited { .. } | Self::NotListedYet { .. } => true,
            Self::PushNotSeen { .. } => true,
            Self::Refused { status, .. } => matches!(status, 408 | 500 | 502..),
            Self::Lookup(error) => error.is_temporary,
            _ => false,
        }
    }

    /// How long the forge has asked to be left alone.
    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::RateLimited { wait, .. } => Some(*wait),
            _ => None,
        }
    }

    /// Returns the next step for the user, if there is one.
    pub fn hint(&self) -> Option<String> {
        match self {
            Self::NoToken { kind }
            | Self::MalformedToken { kind }
            | Self::Refused { kind, status: 401, .. } => Some(token_hint(*kind, "a valid token")),
            Self::Refused { status: 403, .. } if NOT_THE_TOKEN.iter().any(|it| self.says(it)) => {
                None
            }
            Self::Refused { kind, status: 403 | 404, .. } => {
                Some(token_hint(*kind, "a token for this repository"))
            }
            Self::Refused { status: 300..=399, .. } => {
                Some("The repository may have moved. Use its current URL.".to_owned())
            }
            Self::BadRepository { .. } | Self::UnexpectedAnswer { .. } => {
                Some("Check the repository's URL and `--forge`.".to_owned())
            }
            Self::NoBase { .. } => {
                Some("Restore that branch, or continue the run with another `--base`.".to_owned())
            }
            Self::NoPullRequest { .. } => {
                Some("Copy the URL from the pull request's page.".to_owned())
            }
            Self::PullRequestsOff => {
                Some("Turn them on in its settings, or give `--no-pr`.".to_owned())
            }
            Self::NewerCursor { .. } => Some("Upgrade stowbox.".to_owned()),
            _ => None,
        }
    }

    /// The status with which the forge refused, if that is what happened.
    pub(super) fn status(&self) -> Option<u16> {
        match self {
            Self::Refused { status, .. } => Some(*status),
            _ => None,
        }
    }

    /// Returns whether Gitea refused because the token lacks a scope.
    pub(super) fn is_for_scope(&self) -> bool {
        self.says("required scope")
    }

    /// Returns whether the forge's refusal contains this lower-case text.
    pub(super) fn says(&self, words: &str) -> bool {
        matches!(self, Self::Refused { message, .. } if message.to_lowercase().contains(words))
    }
}

/// Turns the forge's final refusal into `None`, for a request that can be done without.
pub(super) fn unless_refused<T>(outcome: Result<T, ForgeError>) -> Result<Option<T>, ForgeError> {
    match outcome {
        Err(error @ ForgeError::Refused { .. }) if !error.is_temporary() => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn token_hint(kind: ForgeKind, what: &str) -> String {
    let access = match kind {
        ForgeKind::GitHub => "write access to contents and pull requests",
        ForgeKind::GitLab => "the `api` scope",
        ForgeKind::Gitea => "the `write:repository` and `write:issue` scopes",
    };
    let variable = match kind {
        ForgeKind::GitHub => "GH_TOKEN, or for Enterprise Server GH_ENTERPRISE_TOKEN,",
        _ => kind.token_variables()[0],
    };
    format!("Set {variable} to {what}, with {access}.")
}
