//! A pull request in the format of GitHub's API, which Gitea shares.

use serde::Deserialize;

use super::backend::{OpenPullRequest, PullRequest};

#[derive(Deserialize)]
pub(super) struct Pull {
    number: u64,
    node_id: Option<String>,
    html_url: String,
    #[serde(default)]
    draft: bool,
    head: Side,
    base: Side,
}

#[derive(Deserialize)]
struct Side {
    #[serde(rename = "ref")]
    branch: String,
    /// Absent once a fork is deleted.
    repo: Option<RepositoryId>,
}

#[derive(Deserialize, PartialEq)]
struct RepositoryId {
    id: u64,
}

impl From<Pull> for OpenPullRequest {
    fn from(pull: Pull) -> Self {
        Self {
            pull_request: PullRequest { number: pull.number, url: pull.html_url },
            base: pull.base.branch,
            draft: pull.draft,
            node_id: pull.node_id,
        }
    }
}

/// Keeps the pull requests of the repository's own `branch`.
pub(super) fn of_branch(pulls: Vec<Pull>, branch: &str) -> Vec<OpenPullRequest> {
    let is_ours = |pull: &Pull| pull.head.branch == branch && pull.head.repo == pull.base.repo;
    pulls.into_iter().filter(is_ours).map(OpenPullRequest::from).collect()
}
