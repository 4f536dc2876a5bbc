//! Decides which of a sandbox's requests to GitHub get the user's token.
//!
//! `gh` may read the run's repository, and open, edit and comment on the run's pull request.
//! Nothing else is allowed, and so nothing that moves a ref: that is the gateway's to judge.
//! Labels and approvals are left out too, because they can set off a merge.
//!
//! A request that is allowed goes on as it came. So one that GitHub might read differently from
//! us, such as a path with `..` or an object with a key twice, is refused rather than tidied.

mod arguments;
mod document;
mod fields;
mod graphql;
mod json;
mod rest;
mod search;
mod secrets;

use super::{ForgeError, Repository};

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

/// The two names that GitHub has for a thing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ids {
    /// In REST paths: a pull request's number, or a repository's id.
    pub number: u64,
    /// In GraphQL.
    pub node_id: String,
}

/// Learns the ids of what belongs to a run. It is asked only about requests that use an id.
pub trait Lookup {
    /// The run's repository.
    fn repository(&self) -> Result<Ids, ForgeError>;
    /// The run's pull request, if there is one yet.
    fn pull_request(&self) -> Result<Option<Ids>, ForgeError>;
}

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
    #[error("the request cannot be checked: {reason}")]
    Unreadable { reason: String },
    #[error("the text seems to hold a secret ({kind})")]
    Secret { kind: String },
    #[error("cannot learn what belongs to this run")]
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
            Self::Secret { .. } => "Take it out, and send the text again.",
            _ => return None,
        };
        Some(hint.to_owned())
    }

    fn not_covered(what: impl Into<String>) -> Self {
        Self::NotCovered { what: super::text::cut(&what.into(), 200) }
    }

    fn unreadable(reason: impl Into<String>) -> Self {
        Self::Unreadable { reason: super::text::cut(&reason.into(), 200) }
    }
}

/// What one run may do with a GitHub token.
#[derive(Clone, Copy)]
pub struct TokenScope<'a> {
    /// The run's repository.
    pub repository: &'a Repository,
    /// The run's branch, without `refs/heads/`.
    pub branch: &'a str,
    /// Usually a [`GitHubLookup`](super::GitHubLookup), which blocks while it asks.
    pub lookup: &'a dyn Lookup,
}

impl TokenScope<'_> {
    /// The largest body that can be allowed, and so the most that a proxy need hold.
    pub const MAX_BODY_BYTES: usize = 1 << 20;

    /// Allows a request, or says why not.
    ///
    /// Headers are not seen here, so the caller must keep them from changing a request's meaning:
    /// drop `X-HTTP-Method-Override` and `Content-Encoding`, and label any body as JSON.
    pub fn check(&self, request: &ApiRequest) -> Result<(), Denial> {
        if request.body.len() > Self::MAX_BODY_BYTES {
            return Err(Denial::unreadable("its body is over 1 MiB"));
        }
        if request.method == "POST" && request.target == self.repository.graphql_url().path() {
            graphql::check(self, request.body)
        } else {
            rest::check(self, request)
        }
    }

    fn require_repository(&self, owner: &str, name: &str) -> Result<(), Denial> {
        let is_ours = owner.eq_ignore_ascii_case(self.repository.owner())
            && name.eq_ignore_ascii_case(self.repository.name());
        is_ours.then_some(()).ok_or_else(|| self.other_repository())
    }

    fn require_repository_id(&self, is_it: impl Fn(&Ids) -> bool) -> Result<(), Denial> {
        is_it(&self.lookup.repository()?).then_some(()).ok_or_else(|| self.other_repository())
    }

    fn require_pull_request(&self, is_it: impl Fn(&Ids) -> bool) -> Result<(), Denial> {
        self.lookup.pull_request()?.filter(is_it).map(drop).ok_or_else(|| self.other_pull_request())
    }

    /// Requires that a new pull request's `head` is `BRANCH` or `OWNER:BRANCH`.
    fn require_branch(&self, head: &str) -> Result<(), Denial> {
        let (owner, branch) = head.split_once(':').unwrap_or((self.repository.owner(), head));
        let is_ours = branch == self.branch && owner.eq_ignore_ascii_case(self.repository.owner());
        is_ours.then_some(()).ok_or_else(|| self.other_pull_request())
    }

    fn other_repository(&self) -> Denial {
        Denial::OtherRepository { repository: self.repository.path() }
    }

    fn other_pull_request(&self) -> Denial {
        Denial::OtherPullRequest { branch: self.branch.to_owned() }
    }
}

fn require_only<'a>(
    keys: impl IntoIterator<Item = &'a String>,
    allowed: &[&str],
) -> Result<(), Denial> {
    match keys.into_iter().find(|key| !allowed.contains(&key.as_str())) {
        Some(key) => Err(Denial::not_covered(format!("setting {key:?}"))),
        None => Ok(()),
    }
}
