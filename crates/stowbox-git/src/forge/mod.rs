//! Pull requests on GitHub, GitLab and Gitea.
//!
//! No forge takes an idempotency key, so every operation looks before it writes, and a retry
//! starts again from the look. Any of them may therefore be repeated, after a crash too.
//!
//! The token is read at each request, and goes only to the API address that follows from the
//! repository's own: no URL in an answer is ever followed.
//!
//! This module knows nothing of git; the branch is already on the remote.

mod api;
mod comments;
mod description;
mod error;
mod gitea;
mod github;
mod gitlab;
mod kind;
mod pull;
mod repository;
mod scope;
mod text;
mod token;

use std::time::Duration;

use reqwest::blocking::Client;

pub use crate::error::LookupError;
pub use comments::{Comment, CommentCursor, CommentKind, NewComments};
pub use description::{CheckResult, Description, RunSummary, describe};
pub use error::ForgeError;
pub use github::GitHubLookup;
pub use kind::ForgeKind;
pub use repository::Repository;
pub use scope::{ApiRequest, Denial, Ids, Lookup, TokenScope};
pub use token::{TOKEN_VARIABLES, TokenLookup};

use api::Api;
use comments::{Author, Posted};

/// The pauses between the tries of one operation.
const BACKOFF: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(1)];
/// A rate limit that lasts longer than this is left to the caller's next try.
const LONGEST_RATE_LIMIT_WAIT: Duration = Duration::from_secs(15);

/// What a branch's pull request should look like.
#[derive(Debug, Clone, Copy)]
pub struct Proposal<'a> {
    /// The branch that holds the work, without `refs/heads/`.
    pub branch: &'a str,
    /// The branch to merge into.
    pub base: &'a str,
    /// One line, cut to the forge's limit.
    pub title: &'a str,
    /// Markdown, cut to the forge's limit.
    pub body: &'a str,
    /// Where a repository has no drafts, the title says so instead.
    pub draft: bool,
}

/// An open pull request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PullRequest {
    /// Its number within the repository.
    pub number: u64,
    /// Its web page.
    pub url: String,
}

/// An open pull request, with what an update needs to know of it.
struct Existing {
    pull_request: PullRequest,
    base: String,
    draft: bool,
    /// Its id in GitHub's GraphQL API.
    node_id: Option<String>,
}

/// What differs between forges. Each method makes one try.
trait Backend: Send + Sync {
    /// Lists the open pull requests of this repository's `branch`, never of a fork's namesake.
    fn find(&self, branch: &str) -> Result<Vec<Existing>, ForgeError>;
    fn create(&self, proposal: &Proposal) -> Result<PullRequest, ForgeError>;
    fn update(&self, existing: &Existing, proposal: &Proposal) -> Result<(), ForgeError>;
    /// Lists what anyone has published on a pull request.
    fn comments(&self, number: u64) -> Result<Vec<Posted>, ForgeError>;
    fn can_write(&self, author: &Author) -> Result<bool, ForgeError>;
}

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

    /// Opens the branch's pull request, or brings the open one into line with `proposal`.
    ///
    /// GitLab and Gitea open one even for a branch with no commits, so check for some first.
    pub fn open_or_update(&self, proposal: &Proposal) -> Result<PullRequest, ForgeError> {
        retrying(|| {
            let open = self.backend.find(proposal.branch)?;
            match open.iter().find(|existing| existing.base == proposal.base).or(open.first()) {
                Some(existing) => {
                    self.backend.update(existing, proposal)?;
                    Ok(existing.pull_request.clone())
                }
                None => self.backend.create(proposal),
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

fn retrying<T>(mut operation: impl FnMut() -> Result<T, ForgeError>) -> Result<T, ForgeError> {
    for backoff in BACKOFF {
        let pause = match operation() {
            Err(ForgeError::RateLimited { wait, .. }) if wait <= LONGEST_RATE_LIMIT_WAIT => {
                wait.max(backoff)
            }
            Err(error @ ForgeError::RateLimited { .. }) => return Err(error),
            Err(error) if error.is_temporary() => backoff,
            outcome => return outcome,
        };
        std::thread::sleep(pause);
    }
    operation()
}
