//! The interface that each forge implements.

use super::comments::{Author, RawComment};
use super::error::ForgeError;

/// The desired state of a branch's pull request.
#[derive(Debug, Clone, Copy)]
pub struct PullRequestSpec<'a> {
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
pub(super) struct OpenPullRequest {
    pub(super) pull_request: PullRequest,
    pub(super) base: String,
    pub(super) draft: bool,
    /// Its id in GitHub's GraphQL API.
    pub(super) node_id: Option<String>,
}

/// What differs between forges. Each method makes one try.
pub(super) trait Backend: Send + Sync {
    /// Lists the open pull requests of this repository's `branch`, not of a fork's branch of that
    /// name.
    fn find(&self, branch: &str) -> Result<Vec<OpenPullRequest>, ForgeError>;
    fn create(&self, wanted: &PullRequestSpec) -> Result<PullRequest, ForgeError>;
    fn update(
        &self,
        existing: &OpenPullRequest,
        wanted: &PullRequestSpec,
    ) -> Result<(), ForgeError>;
    /// Lists what anyone has published on a pull request.
    fn comments(&self, number: u64) -> Result<Vec<RawComment>, ForgeError>;
    fn can_write(&self, author: &Author) -> Result<bool, ForgeError>;
}
