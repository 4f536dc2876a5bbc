//! The interface that each forge implements.

use super::api::Api;
use super::checks::FailedCheck;
use super::comments::{Access, Author, RawComment, ReplyTo};
use super::error::ForgeError;

/// An open pull request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PullRequest {
    /// Its number within the repository.
    pub number: u64,
    /// Its web page.
    pub url: String,
    /// The branch that it is to be merged into.
    pub base: String,
    /// Whether it is a draft.
    pub draft: bool,
}

/// What a pull request joins.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PullRequestBranches {
    /// The branch that holds the work.
    pub branch: String,
    /// The branch to merge into.
    pub base: String,
    /// It is neither merged nor closed.
    pub is_open: bool,
    /// It has been merged.
    pub is_merged: bool,
    /// `branch` is in another repository.
    pub is_from_fork: bool,
}

/// A pull request as the forge has it.
pub(super) struct Details {
    pub(super) number: u64,
    pub(super) url: String,
    pub(super) branches: PullRequestBranches,
    pub(super) title: String,
    pub(super) body: String,
    pub(super) draft: bool,
    /// Absent once the account is deleted.
    pub(super) author: Option<String>,
    /// The commit that CI runs on.
    pub(super) commit: String,
    /// Its id in GitHub's GraphQL API.
    pub(super) node_id: Option<String>,
}

impl From<Details> for PullRequest {
    fn from(Details { number, url, branches, draft, .. }: Details) -> Self {
        Self { number, url, base: branches.base, draft }
    }
}

/// A pull request to open. Its text is within the forge's limits.
pub(super) struct NewPullRequest<'a> {
    pub(super) branch: &'a str,
    pub(super) base: &'a str,
    /// Without a draft's mark.
    pub(super) title: &'a str,
    pub(super) body: &'a str,
    pub(super) draft: bool,
}

/// The fields to change. Any other is not sent, so that someone else's change to it stays.
#[derive(Debug, Default, PartialEq, serde::Serialize)]
pub(super) struct Edit {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) title: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) body: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) base: Option<String>,
}

/// How a forge stores a pull request's text.
#[derive(Clone, Copy)]
pub(super) struct Format {
    pub(super) max_body_chars: usize,
    /// What starts a draft's title, where there is no draft state.
    pub(super) draft_mark: &'static str,
    /// Whether [`Backend::set_draft`] makes a draft, and not the title.
    pub(super) has_draft_state: bool,
}

/// Who is asked for a review.
#[derive(Clone, Copy)]
pub(super) enum Reviewer<'a> {
    User(&'a str),
    /// `NAME` or `OWNER/NAME`.
    Team(&'a str),
}

/// What differs between forges. Each method makes one try.
pub(super) trait Backend: Send + Sync {
    fn api(&self) -> &Api;
    fn format(&self) -> Format;

    /// Lists the open pull requests of `branch`, in the repository that holds our branches.
    fn find(&self, branch: &str) -> Result<Vec<Details>, ForgeError>;
    fn get(&self, number: u64) -> Result<Details, ForgeError>;
    fn create(&self, new: &NewPullRequest) -> Result<Details, ForgeError>;
    fn edit(&self, number: u64, edit: &Edit) -> Result<(), ForgeError>;
    /// Only for a forge whose [`Format`] has a draft state.
    fn set_draft(&self, _pull: &Details, _draft: bool) -> Result<(), ForgeError> {
        Ok(())
    }
    /// Returns all the labels that the pull request then has.
    fn add_labels(&self, number: u64, labels: &[String]) -> Result<Vec<String>, ForgeError>;
    /// Returns whether the forge knows the reviewer.
    fn request_review(&self, number: u64, reviewer: Reviewer) -> Result<bool, ForgeError>;

    /// Lists what anyone has published on a pull request.
    fn comments(&self, number: u64) -> Result<Vec<RawComment>, ForgeError>;
    fn access(&self, author: &Author) -> Result<Access, ForgeError>;
    /// Only for a forge where the documented scopes may not show who can push.
    fn how_to_see_writers(&self) -> Result<Option<String>, ForgeError> {
        Ok(None)
    }
    fn comment(&self, number: u64, body: &str) -> Result<(), ForgeError>;
    /// Returns `false`, and posts nothing, if the forge cannot reply there.
    fn reply(&self, number: u64, to: &ReplyTo, body: &str) -> Result<bool, ForgeError>;
    fn failed_checks(&self, commit: &str) -> Result<Vec<FailedCheck>, ForgeError>;
}
