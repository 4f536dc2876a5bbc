//! Why a request does not get the token.

use crate::forge::error::ForgeError;
use crate::forge::text;

/// Why a request does not get the token.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say what each variant and field is")]
pub enum Denial {
    #[error("this run's token does not cover {what}")]
    NotCovered { what: String },
    #[error("this run's token covers only the repository {repository}")]
    OtherRepository { repository: String },
    #[error("this run's token covers only the pull request of the branch {branch}")]
    OtherPullRequest { branch: String },
    #[error("this run is read-only, so its token only reads")]
    ReadOnly,
    #[error(
        "someone else has opened or edited the pull request, so this run's token only comments on it"
    )]
    Shared,
    #[error("the request cannot be checked: {reason}")]
    Unreadable { reason: String },
    #[error("the text seems to hold a secret ({kind})")]
    Secret { kind: String },
    #[error("cannot look up this run's repository or pull request")]
    Lookup(#[from] ForgeError),
}

impl Denial {
    /// Whether the same request may be allowed later.
    pub fn is_temporary(&self) -> bool {
        matches!(self, Self::Lookup(error) if error.is_temporary())
    }

    /// Returns the next step for the agent, if there is one.
    pub fn hint(&self) -> Option<String> {
        let hint = match self {
            Self::NotCovered { .. } => {
                "You can read this repository, and open, edit and comment on this run's pull \
                 request. Change files with `git push`."
            }
            Self::ReadOnly => "Put what you have to say in your final message.",
            Self::Shared => {
                "Describe your work in /data/pull-request.md, and stowbox will publish it."
            }
            Self::Secret { .. } => "Take it out, and send the text again.",
            _ => return None,
        };
        Some(hint.to_owned())
    }

    pub(super) fn not_covered(what: impl Into<String>) -> Self {
        Self::NotCovered { what: text::truncate(&what.into(), 200) }
    }

    pub(super) fn unreadable(reason: impl Into<String>) -> Self {
        Self::Unreadable { reason: text::truncate(&reason.into(), 200) }
    }
}
