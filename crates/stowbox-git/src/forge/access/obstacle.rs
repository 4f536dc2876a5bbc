//! What keeps a credential from delivering, and the fix for each kind of token.

use crate::forge::kind::ForgeKind;

/// Why a push or a pull request would be refused.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Obstacle {
    /// The cause, as a clause.
    pub cause: String,
    /// What the user can do, in sentences.
    pub fix: String,
    /// The forge has shown it. If not, it is only likely, and no reason to refuse a run.
    pub is_certain: bool,
}

impl Obstacle {
    pub(super) fn new(cause: impl ToString, fix: impl ToString) -> Self {
        Self { cause: cause.to_string(), fix: fix.to_string(), is_certain: true }
    }

    pub(super) fn certain_if(self, is_certain: bool) -> Self {
        Self { is_certain, ..self }
    }
}

/// The kinds of token whose rights are set in different places.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TokenKind {
    /// A GitHub App's.
    App,
    /// The one that GitHub Actions gives a job.
    Actions,
    /// A fine-grained personal access token of GitHub.
    FineGrained,
    /// One that has its user's rights, within its scopes.
    Scoped,
}

impl TokenKind {
    /// Tells a token's kind by its prefix. An Actions job's token looks like any App's.
    pub fn of(token: &str, is_in_actions: bool) -> Self {
        match token.starts_with("ghs_") {
            true if is_in_actions => Self::Actions,
            true => Self::App,
            false if token.starts_with("github_pat_") => Self::FineGrained,
            false => Self::Scoped,
        }
    }

    /// Says how such a token gets the right to push and to open a pull request.
    pub(super) fn fix(self, forge: ForgeKind) -> &'static str {
        match (forge, self) {
            (ForgeKind::GitLab, _) => "Use a token with the `api` scope and the Developer role.",
            (ForgeKind::Gitea, _) => {
                "Use a token with the `write:repository` and `write:issue` scopes."
            }
            (_, Self::App) => {
                "Give the GitHub App write access to Contents and Pull requests, and accept that on \
                 its installation."
            }
            (_, Self::Actions) => {
                "Give the job `permissions: {contents: write, pull-requests: write}`. A run for a \
                 fork's pull request, or for another repository, needs another token."
            }
            (_, Self::FineGrained) => {
                "Edit the fine-grained token: it needs this repository, with write access to \
                 Contents and Pull requests. For someone else's repository, use a classic token."
            }
            (_, Self::Scoped) => {
                "Use a token with the `repo` scope, and authorize it for any single sign-on."
            }
        }
    }
}
