//! A run's repository and pull request, and the checks that a request names them.

use super::denial::Denial;
use crate::forge::authorship::JobChange;
use crate::forge::error::ForgeError;
use crate::forge::repository::Repository;

/// A request to the host of [`Repository::api_url`].
#[derive(Debug, Clone, Copy)]
pub struct ApiRequest<'a> {
    /// The method, in upper case.
    pub method: &'a str,
    /// The path and query, as sent.
    pub target: &'a str,
    /// The whole body.
    pub body: &'a [u8],
}

/// An object's two ids on GitHub.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ids {
    /// In REST paths: a pull request's number, or a repository's id.
    pub number: u64,
    /// In GraphQL.
    pub node_id: String,
}

/// Looks up the ids of a run's repository and pull request. Only requests that use an id need it.
pub trait IdLookup {
    /// The run's repository.
    fn repository(&self) -> Result<Ids, ForgeError>;
    /// The run's pull request, if there is one yet.
    fn pull_request(&self) -> Result<Option<Ids>, ForgeError>;
    /// Has the last word on a change to the run's own pull request.
    fn allow(&self, change: JobChange) -> Result<(), Denial>;
}

/// What one run may do with a GitHub token.
#[derive(Clone, Copy)]
pub struct TokenScope<'a> {
    /// The run's repository.
    pub repository: &'a Repository,
    /// The run's branch, without `refs/heads/`.
    pub branch: &'a str,
    /// The run may only read.
    pub is_read_only: bool,
    /// Usually a [`GitHubLookup`](crate::forge::GitHubLookup), which blocks while it asks.
    pub lookup: &'a dyn IdLookup,
}

impl TokenScope<'_> {
    pub(super) fn require_write_access(&self) -> Result<(), Denial> {
        if self.is_read_only { Err(Denial::ReadOnly) } else { Ok(()) }
    }

    pub(super) fn require_repository(&self, owner: &str, name: &str) -> Result<(), Denial> {
        let is_ours = owner.eq_ignore_ascii_case(self.repository.owner())
            && name.eq_ignore_ascii_case(self.repository.name());
        is_ours.then_some(()).ok_or_else(|| self.other_repository())
    }

    pub(super) fn require_repository_id(&self, is_it: impl Fn(&Ids) -> bool) -> Result<(), Denial> {
        is_it(&self.lookup.repository()?).then_some(()).ok_or_else(|| self.other_repository())
    }

    pub(super) fn require_pull_request(&self, is_it: impl Fn(&Ids) -> bool) -> Result<(), Denial> {
        self.lookup.pull_request()?.filter(is_it).map(drop).ok_or_else(|| self.other_pull_request())
    }

    /// Requires that a new pull request's `head` is `BRANCH` or `OWNER:BRANCH`.
    pub(super) fn require_branch(&self, head: &str) -> Result<(), Denial> {
        let (owner, branch) = head.split_once(':').unwrap_or((self.repository.owner(), head));
        let is_ours =
            branch == self.branch && owner.eq_ignore_ascii_case(self.repository.head_owner());
        is_ours.then_some(()).ok_or_else(|| self.other_pull_request())
    }

    fn other_repository(&self) -> Denial {
        Denial::OtherRepository { repository: self.repository.path() }
    }

    fn other_pull_request(&self) -> Denial {
        Denial::OtherPullRequest { branch: self.branch.to_owned() }
    }
}

pub(super) fn require_only<'a>(
    keys: impl IntoIterator<Item = &'a String>,
    allowed: &[&str],
) -> Result<(), Denial> {
    match keys.into_iter().find(|key| !allowed.contains(&key.as_str())) {
        Some(key) => Err(Denial::not_covered(format!("setting {key:?}"))),
        None => Ok(()),
    }
}
