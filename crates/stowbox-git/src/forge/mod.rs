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
mod authorship;
mod backend;
mod block;
mod checks;
mod comments;
mod description;
mod error;
mod first_release;
mod gitea;
mod gitea_writers;
mod github;
mod github_lookup;
mod gitlab;
mod kind;
mod markdown;
mod marker;
mod merge;
mod publish;
mod pull;
mod references;
mod refusal;
mod replies;
mod repository;
mod retry;
mod revision;
mod sanitize;
mod scope;
mod summary;
mod text;
mod title;
mod token;

use reqwest::blocking::Client;

pub use crate::error::LookupError;
pub use address::PullRequestUrl;
pub use authorship::{Authorship, JobChange};
pub use backend::{PullRequest, PullRequestBranches};
pub use checks::FailedCheck;
pub use comments::{Comment, CommentCursor, CommentFilter, CommentKind, NewComments, ReplyTo};
pub use description::{CheckResult, Description, Note, RunSummary, describe};
pub use error::ForgeError;
pub use github_lookup::GitHubLookup;
pub use kind::{ForgeKind, TOKEN_VARIABLES};
pub use publish::Published;
pub use replies::Reply;
pub use repository::{Fork, Repository};
pub use revision::PullRequestSpec;
pub use sanitize::sanitize;
pub use scope::{ApiRequest, Denial, IdLookup, Ids, TokenScope};
pub use summary::Summary;
pub use token::TokenLookup;

use api::{Api, Named};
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

    /// Opens the branch's pull request, or else does as [`Self::update`] does.
    ///
    /// GitLab and Gitea open one even for a branch with no commits, so check for some first.
    pub fn open_or_update(&self, wanted: &PullRequestSpec) -> Result<Published, ForgeError> {
        let backend = &*self.backend;
        retrying(|| {
            publish::update(backend, wanted)?.map_or_else(|| publish::open(backend, wanted), Ok)
        })
    }

    /// Brings the branch's open pull request as close to `wanted` as people's edits allow. One that
    /// stowbox did not open is left as it is.
    pub fn update(&self, wanted: &PullRequestSpec) -> Result<Option<Published>, ForgeError> {
        retrying(|| publish::update(&*self.backend, wanted))
    }

    /// Returns the branch's open pull request, if it has one.
    pub fn find(&self, branch: &str) -> Result<Option<PullRequest>, ForgeError> {
        let open = retrying(|| self.backend.find(branch))?;
        Ok(open.into_iter().next().map(PullRequest::from))
    }

    /// Returns what a pull request joins, whether or not it is open.
    pub fn branches_of(&self, number: u64) -> Result<PullRequestBranches, ForgeError> {
        match retrying(|| self.backend.get(number)) {
            // A repository that the token may not read gives a 404 too.
            Err(error) if error.status() == Some(404) && self.present_path().is_ok() => {
                Err(ForgeError::NoPullRequest {
                    path: self.backend.api().repository.path(),
                    number,
                })
            }
            found => Ok(found?.branches),
        }
    }

    /// Returns the repository's path, which is a new one after a rename or a transfer.
    pub fn present_path(&self) -> Result<String, ForgeError> {
        let api = self.backend.api();
        api.repository.rename(&api.get::<Named>(&[])?.path);
        Ok(api.repository.path())
    }

    /// Says, as a clause, what the token lacks to tell who can push, if the forge shows that.
    pub fn how_to_see_writers(&self) -> Option<String> {
        self.backend.how_to_see_writers().ok()?
    }

    /// Returns what has been said on a pull request since `cursor`, by those who count.
    pub fn new_comments(
        &self,
        number: u64,
        cursor: &CommentCursor,
        filter: &CommentFilter,
    ) -> Result<NewComments, ForgeError> {
        let posted = retrying(|| self.backend.comments(number))?;
        comments::select_new(posted, cursor, filter, |author| {
            retrying(|| self.backend.access(author))
        })
    }

    /// Posts those of `replies` that the pull request does not have yet.
    pub fn post(&self, number: u64, replies: &[Reply]) -> Result<(), ForgeError> {
        retrying(|| replies::post(&*self.backend, number, replies))
    }

    /// Returns the first 20 checks that failed on a pull request's last commit.
    pub fn failed_checks(&self, number: u64) -> Result<Vec<FailedCheck>, ForgeError> {
        let mut failed =
            retrying(|| self.backend.failed_checks(&self.backend.get(number)?.commit))?;
        failed.truncate(checks::MAX_CHECKS);
        Ok(failed)
    }
}
