//! The objects and requests of GitHub's API that Gitea shares.

use jiff::Timestamp;
use reqwest::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::api::Api;
use super::backend::{Details, Edit, NewPullRequest, PullRequestBranches, Reviewer};
use super::checks::FailedCheck;
use super::comments::{Author, CommentKind, RawComment, ReplyTo};
use super::error::ForgeError;

#[derive(Deserialize)]
pub(super) struct Pull {
    number: u64,
    node_id: Option<String>,
    html_url: String,
    state: String,
    merged_at: Option<String>,
    title: String,
    body: Option<String>,
    user: Option<Author>,
    #[serde(default)]
    draft: bool,
    head: Side,
    base: Side,
}

#[derive(Deserialize)]
struct Side {
    #[serde(rename = "ref")]
    branch: String,
    #[serde(default)]
    sha: String,
    /// Absent once a fork is deleted.
    repo: Option<RepositoryId>,
}

#[derive(Deserialize, PartialEq)]
struct RepositoryId {
    id: u64,
}

impl From<Pull> for Details {
    fn from(pull: Pull) -> Self {
        Self {
            number: pull.number,
            url: pull.html_url,
            branches: PullRequestBranches {
                is_open: pull.state == "open",
                is_merged: pull.merged_at.is_some(),
                is_from_fork: pull.head.repo != pull.base.repo,
                branch: pull.head.branch,
                base: pull.base.branch,
            },
            title: pull.title,
            body: pull.body.unwrap_or_default(),
            draft: pull.draft,
            author: pull.user.map(|user| user.name),
            commit: pull.head.sha,
            node_id: pull.node_id,
        }
    }
}

/// A comment in the conversation or on a line, or a review.
#[derive(Deserialize)]
pub(super) struct Post {
    pub(super) id: u64,
    user: Option<Author>,
    body: Option<String>,
    html_url: Option<String>,
    #[serde(alias = "submitted_at")]
    created_at: Option<Timestamp>,
    /// Of a review.
    state: Option<String>,
    /// GitHub's. Only `OWNER` implies write access: a member or a collaborator may only read.
    author_association: Option<String>,
    /// Gitea's: the review counts towards a merge.
    #[serde(default)]
    official: bool,
}

impl Post {
    /// Forges also list the unfinished review of the token's owner.
    pub(super) fn is_pending(&self) -> bool {
        self.state.as_deref() == Some("PENDING")
    }

    pub(super) fn published(self, kind: CommentKind) -> Option<RawComment> {
        Some(RawComment {
            time: self.created_at.filter(|_| !self.is_pending())?,
            // Gitea lists a request for a review as an official one by whoever was asked.
            shows_access: self.author_association.as_deref() == Some("OWNER")
                || (self.official && self.state.as_deref() != Some("REQUEST_REVIEW")),
            id: self.id,
            author: self.user,
            kind,
            body: self.body.unwrap_or_default(),
            reply_to: ReplyTo { thread: None, url: self.html_url },
            is_resolved: false,
        })
    }
}

/// Keeps the pull requests of our `branch`, and not those of another repository's of that name.
pub(super) fn of_branch(api: &Api, pulls: Vec<Pull>, branch: &str) -> Vec<Details> {
    let id = |side: &Side| side.repo.as_ref().map(|repo| repo.id);
    let is_ours = |Pull { head, base, .. }: &Pull| {
        head.branch == branch && api.repository.is_head(id(head), id(base))
    };
    pulls.into_iter().filter(is_ours).map(Details::from).collect()
}

pub(super) fn get(api: &Api, number: u64) -> Result<Details, ForgeError> {
    api.get::<Pull>(&["pulls", &number.to_string()]).map(Details::from)
}

/// Returns the request that opens `new`, with `mark` before its title.
pub(super) fn fields(api: &Api, new: &NewPullRequest, mark: &str) -> Value {
    let title = format!("{mark}{}", new.title);
    json!({"title": title, "body": new.body, "head": api.repository.head(new.branch), "base": new.base})
}

pub(super) fn create(api: &Api, fields: &Value) -> Result<Pull, ForgeError> {
    api.create(api.repository.resource(&["pulls"]), fields)
}

pub(super) fn edit(api: &Api, number: u64, edit: &Edit) -> Result<(), ForgeError> {
    api.send::<IgnoredAny>(Method::PATCH, &["pulls", &number.to_string()], &json!(edit)).map(drop)
}

pub(super) fn comment(api: &Api, number: u64, body: &str) -> Result<(), ForgeError> {
    let path = ["issues", &number.to_string(), "comments"];
    api.send::<IgnoredAny>(Method::POST, &path, &json!({"body": body})).map(drop)
}

pub(super) fn add_labels(
    api: &Api,
    number: u64,
    labels: &[String],
) -> Result<Vec<String>, ForgeError> {
    #[derive(Deserialize)]
    struct Label {
        name: String,
    }
    let path = ["issues", &number.to_string(), "labels"];
    let present: Vec<Label> = api.send(Method::POST, &path, &json!({"labels": labels}))?;
    Ok(present.into_iter().map(|label| label.name).collect())
}

/// Returns the forge's answer.
pub(super) fn request_review(
    api: &Api,
    number: u64,
    reviewer: Reviewer,
) -> Result<Value, ForgeError> {
    let body = match reviewer {
        Reviewer::User(name) => json!({"reviewers": [name]}),
        Reviewer::Team(name) => json!({"team_reviewers": [name.rsplit('/').next()]}),
    };
    api.send(Method::POST, &["pulls", &number.to_string(), "requested_reviewers"], &body)
}

/// Lists the failures among the latest statuses of a commit.
pub(super) fn failed_statuses(
    api: &Api,
    commit: &str,
    page_size: &str,
) -> Result<Vec<FailedCheck>, ForgeError> {
    #[derive(Deserialize)]
    struct Combined {
        statuses: Option<Vec<Status>>,
    }
    #[derive(Deserialize)]
    struct Status {
        context: String,
        #[serde(alias = "status")]
        state: String,
        description: Option<String>,
        target_url: Option<String>,
    }
    let combined: Combined = api.get_with(&["commits", commit, "status"], &[(page_size, "100")])?;
    let statuses = combined.statuses.into_iter().flatten();
    let failed = statuses.filter(|it| matches!(it.state.as_str(), "failure" | "error"));
    Ok(failed.map(|it| FailedCheck::new(&it.context, [it.description, it.target_url])).collect())
}
