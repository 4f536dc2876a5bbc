//! Gitea and Forgejo, where a draft is a mark in the title.

use std::collections::BTreeSet;

use reqwest::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::api::Api;
use super::backend::{Backend, Details, Edit, Format, NewPullRequest, Reviewer};
use super::checks::FailedCheck;
use super::comments::{Access, Author, CommentKind, RawComment, ReplyTo, ReviewThread};
use super::error::ForgeError;
use super::gitea_writers;
use super::kind::ForgeKind;
use super::pull::{self, Post};

/// Gitea sets no limit of its own on a body.
const FORMAT: Format =
    Format { max_body_chars: 200_000, draft_mark: "WIP: ", has_draft_state: false };

pub(super) struct Gitea(pub(super) Api);

#[derive(Deserialize)]
struct Review {
    #[serde(flatten)]
    post: Post,
    comments_count: u64,
}

#[derive(Deserialize)]
struct InlineComment {
    #[serde(flatten)]
    post: Post,
    commit_id: String,
    path: String,
    /// The line in the new file, or 0.
    position: u64,
    /// The line in the old file, or 0.
    original_position: u64,
    /// Set on the first comment of a resolved thread.
    resolver: Option<Author>,
}

/// Converts the comments of one review.
fn on_lines(inline: Vec<InlineComment>) -> impl Iterator<Item = RawComment> {
    let place = |it: &InlineComment| (it.path.clone(), it.position, it.original_position);
    let resolved: BTreeSet<_> =
        inline.iter().filter(|it| it.resolver.is_some()).map(place).collect();
    inline.into_iter().filter_map(move |inline| {
        let is_resolved = resolved.contains(&place(&inline));
        let (path, new, old) = place(&inline);
        let line = [new, old].into_iter().find(|&line| line > 0);
        let mut comment =
            inline.post.published(CommentKind::Inline { path: path.clone(), line })?;
        comment.reply_to.thread =
            Some(ReviewThread::Line { commit: inline.commit_id, path, new, old });
        Some(RawComment { is_resolved, ..comment })
    })
}

impl Gitea {
    fn reviews(&self, number: u64) -> Result<Vec<Review>, ForgeError> {
        self.0.list(&["pulls", &number.to_string(), "reviews"], &[])
    }

    /// Finds the cause of a 404 about pull requests, which Gitea gives for many and with no words.
    fn explain(&self, error: ForgeError, branch: &str, base: Option<&str>) -> ForgeError {
        let kind = ForgeKind::Gitea;
        let cause = || {
            let Some(repository) = self.0.get_optional::<Value>(&[])? else { return Ok(None) };
            let lacks = |url| match self.0.request::<IgnoredAny>(Method::GET, url, None) {
                Err(error) if error.status() == Some(404) => Ok(true),
                found => found.map(|_| false),
            };
            let head = self.0.repository.head_resource(&["branches", branch]);
            Ok::<_, ForgeError>(match base {
                _ if repository["has_pull_requests"] == false => Some(ForgeError::PullRequestsOff),
                // Gitea processes a push after it has answered.
                _ if repository["empty"] == true || lacks(head)? => {
                    Some(ForgeError::PushNotSeen { kind, branch: branch.into() })
                }
                Some(base) if lacks(self.0.repository.resource(&["branches", base]))? => {
                    Some(ForgeError::NoBase { kind, base: base.into() })
                }
                _ => None,
            })
        };
        match error.status() {
            Some(404) => cause().unwrap_or_else(Some).unwrap_or(error),
            _ => error,
        }
    }

    /// Makes a request about pull requests. A 404 whose cause has gone is tried once more.
    fn explained<T>(
        &self,
        branch: &str,
        base: Option<&str>,
        request: impl Fn() -> Result<T, ForgeError>,
    ) -> Result<T, ForgeError> {
        match request().map_err(|error| self.explain(error, branch, base)) {
            Err(error) if error.status() == Some(404) => request(),
            outcome => outcome,
        }
    }
}

impl Backend for Gitea {
    fn api(&self) -> &Api {
        &self.0
    }

    fn format(&self) -> Format {
        FORMAT
    }

    fn find(&self, branch: &str) -> Result<Vec<Details>, ForgeError> {
        // The list has no filter for a branch, and `pulls/BASE/HEAD` may give a closed one.
        let pulls =
            self.explained(branch, None, || self.0.list(&["pulls"], &[("state", "open")]))?;
        Ok(pull::of_branch(&self.0, pulls, branch))
    }

    fn get(&self, number: u64) -> Result<Details, ForgeError> {
        pull::get(&self.0, number)
    }

    fn create(&self, new: &NewPullRequest) -> Result<Details, ForgeError> {
        let body = pull::fields(&self.0, new, if new.draft { FORMAT.draft_mark } else { "" });
        self.explained(new.branch, Some(new.base), || pull::create(&self.0, &body))
            .map(Details::from)
    }

    fn edit(&self, number: u64, edit: &Edit) -> Result<(), ForgeError> {
        pull::edit(&self.0, number, edit)
    }

    fn add_labels(&self, number: u64, labels: &[String]) -> Result<Vec<String>, ForgeError> {
        pull::add_labels(&self.0, number, labels)
    }

    fn request_review(&self, number: u64, reviewer: Reviewer) -> Result<bool, ForgeError> {
        pull::request_review(&self.0, number, reviewer)?;
        // A person's repository has no teams, and there a request for one is ignored.
        match reviewer {
            Reviewer::User(_) => Ok(true),
            Reviewer::Team(_) => Ok(gitea_writers::teams(&self.0)?.is_some()),
        }
    }

    fn comments(&self, number: u64) -> Result<Vec<RawComment>, ForgeError> {
        // Of these three lists, only that of the reviews has pages.
        let id = &number.to_string();
        let conversation: Vec<Post> = self.0.get(&["issues", id, "comments"])?;
        let mut posted: Vec<RawComment> = conversation
            .into_iter()
            .filter_map(|it| it.published(CommentKind::Conversation))
            .collect();
        for Review { post, comments_count } in self.reviews(number)? {
            let path = ["pulls", id, "reviews", &post.id.to_string(), "comments"];
            let Some(review) = post.published(CommentKind::Review) else { continue };
            posted.push(review);
            if comments_count > 0 {
                posted.extend(on_lines(self.0.get(&path)?));
            }
        }
        Ok(posted)
    }

    fn access(&self, author: &Author) -> Result<Access, ForgeError> {
        gitea_writers::access(&self.0, author)
    }

    fn how_to_see_writers(&self) -> Result<Option<String>, ForgeError> {
        gitea_writers::how_to_see(&self.0)
    }

    fn comment(&self, number: u64, body: &str) -> Result<(), ForgeError> {
        pull::comment(&self.0, number, body)
    }

    fn reply(&self, number: u64, to: &ReplyTo, body: &str) -> Result<bool, ForgeError> {
        let Some(ReviewThread::Line { commit, path, new, old }) = &to.thread else {
            return Ok(false);
        };
        // Only a review can comment on a line, and it would publish one that the token's owner has begun.
        if self.reviews(number)?.iter().any(|review| review.post.is_pending()) {
            return Ok(false);
        }
        let comment = json!({"path": path, "new_position": new, "old_position": old, "body": body});
        let review = json!({"event": "COMMENT", "commit_id": commit, "comments": [comment]});
        let path = ["pulls", &number.to_string(), "reviews"];
        self.0.send::<IgnoredAny>(Method::POST, &path, &review).map(|_| true)
    }

    fn failed_checks(&self, commit: &str) -> Result<Vec<FailedCheck>, ForgeError> {
        pull::failed_statuses(&self.0, commit, "limit")
    }
}
