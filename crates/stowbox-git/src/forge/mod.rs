//! Pull requests on GitHub, GitLab and Gitea.
//!
//! No forge takes an idempotency key, so every operation reads before it writes, and a retry starts
//! again from the read. Any operation may therefore be repeated, also after a crash.
//!
//! The token is read at each request, and goes only to the API address that follows from the
//! repository's own: no URL in an answer is ever followed.
//!
//! This module knows nothing of git; the branch is already on the remote.

pub mod access;
mod address;
mod api;
mod backend;
mod comments;
mod description;
mod error;
mod gitea;
mod github;
mod gitlab;
mod kind;
mod markdown;
mod pull;
mod references;
mod refusal;
mod repository;
mod retry;
mod sanitize;
mod scope;
mod summary;
mod text;
mod token;

use reqwest::blocking::Client;

pub use crate::error::LookupError;
pub use address::PullRequestUrl;
pub use backend::{PullRequest, PullRequestSpec};
pub use comments::{Comment, CommentCursor, CommentKind, NewComments};
pub use description::{CheckResult, Description, Note, RunSummary, describe};
pub use error::ForgeError;
pub use github::GitHubLookup;
pub use kind::{ForgeKind, TOKEN_VARIABLES};
pub use repository::{Fork, Repository};
pub use sanitize::sanitize;
pub use scope::{ApiRequest, Denial, IdLookup, Ids, TokenScope};
pub use summary::Summary;
pub use token::TokenLookup;

use api::Api;
use backend::Backend;
use retry::retrying;

/// A client for one repository on a forge.
pub struct Forge {
    backend: Box<dyn Backend>,
}

impl Forge {
    /// Makes a client, without any request. `client` must not follow redirects.
    pub fn new(
        repository: &Repository,
        token: impl Fn() -> TokenLookup + Send + Sync + 'static,
        client: Client,
    ) -> Self {
        let api = Api::new(repository.clone(), Box::new(token), client);
        let backend: Box<dyn Backend> = match repository.kind() {
            ForgeKind::GitHub => Box::new(github::GitHub(api)),
            ForgeKind::GitLab => Box::new(gitlab::GitLab(api)),
            ForgeKind::Gitea => Box::new(gitea::Gitea(api)),
        };
        Self { backend }
    }

    /// Opens the branch's pull request, or updates the open one to match `wanted`.
    ///
    /// GitLab and Gitea open one even for a branch with no commits, so check for some first.
    pub fn open_or_update(&self, wanted: &PullRequestSpec) -> Result<PullRequest, ForgeError> {
        retrying(|| {
            let open = self.backend.find(wanted.branch)?;
            match open.iter().find(|existing| existing.base == wanted.base).or(open.first()) {
                Some(existing) => {
                    self.backend.update(existing, wanted)?;
                    Ok(existing.pull_request.clone())
                }
                None => self.backend.create(wanted),
            }
        })
    }

    /// Returns the branch's open pull request, if it has one.
    pub fn find(&self, branch: &str) -> Result<Option<PullRequest>, ForgeError> {
        let open = retrying(|| self.backend.find(branch))?;
        Ok(open.into_iter().next().map(|existing| existing.pull_request))
    }

    /// Returns what people with write access have said on a pull request since `cursor`.
    pub fn new_comments(
        &self,
        number: u64,
        cursor: &CommentCursor,
    ) -> Result<NewComments, ForgeError> {
        let posted = retrying(|| self.backend.comments(number))?;
        comments::select_new(posted, cursor, |author| retrying(|| self.backend.can_write(author)))
    }
}
