//! Gitea and Forgejo, where a draft is a mark in the title.

use reqwest::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::api::Api;
use super::backend::{Backend, OpenPullRequest, PullRequest, PullRequestSpec};
use super::comments::{Author, CommentKind, IssueComment, RawComment, Review};
use super::error::ForgeError;
use super::kind::ForgeKind;
use super::pull::{self, Pull};
use super::text;

/// Gitea sets no limit of its own.
const MAX_BODY_CHARS: usize = 200_000;

pub(super) struct Gitea(pub(super) Api);

#[derive(Deserialize)]
struct CountedReview {
    #[serde(flatten)]
    review: Review,
    comments_count: u64,
}

#[derive(Deserialize)]
struct InlineComment {
    #[serde(flatten)]
    comment: IssueComment,
    path: String,
    /// The line in the new file, or 0.
    position: u64,
    /// The line in the old file, or 0.
    original_position: u64,
}

impl From<InlineComment> for RawComment {
    fn from(inline: InlineComment) -> Self {
        let line = [inline.position, inline.original_position].into_iter().find(|&line| line > 0);
        inline.comment.into_raw(CommentKind::Inline { path: inline.path, line })
    }
}

impl Gitea {
    /// Whether a person owns the repository: Gitea answers 405 when asked for their teams.
    fn is_personal(&self) -> Result<bool, ForgeError> {
        match self.0.get::<IgnoredAny>(&["teams"]) {
            Err(error) if error.is_temporary() => Err(error),
            outcome => Ok(outcome.is_err_and(|error| error.status() == Some(405))),
        }
    }
}

fn fields(wanted: &PullRequestSpec) -> Value {
    json!({
        "title": text::title(wanted.title, wanted.draft.then_some("WIP: ")),
        "body": text::truncate(wanted.body, MAX_BODY_CHARS),
        "base": wanted.base,
    })
}

impl Backend for Gitea {
    fn find(&self, branch: &str) -> Result<Vec<OpenPullRequest>, ForgeError> {
        // The list has no filter for a branch, and `pulls/BASE/HEAD` may give a closed one.
        Ok(pull::of_branch(self.0.list(&["pulls"], &[("state", "open")])?, branch))
    }

    fn create(&self, wanted: &PullRequestSpec) -> Result<PullRequest, ForgeError> {
        let mut body = fields(wanted);
        body["head"] = wanted.branch.into();
        Ok(OpenPullRequest::from(self.0.create::<Pull>("pulls", &body)?).pull_request)
    }

    fn update(
        &self,
        existing: &OpenPullRequest,
        wanted: &PullRequestSpec,
    ) -> Result<(), ForgeError> {
        let path = ["pulls", &existing.pull_request.number.to_string()];
        self.0.send::<IgnoredAny>(Method::PATCH, &path, &fields(wanted)).map(drop)
    }

    fn comments(&self, number: u64) -> Result<Vec<RawComment>, ForgeError> {
        // Of these three lists, only that of the reviews has pages.
        let number = &number.to_string();
        let conversation: Vec<IssueComment> = self.0.get(&["issues", number, "comments"])?;
        let mut posted: Vec<RawComment> =
            conversation.into_iter().map(|it| it.into_raw(CommentKind::Conversation)).collect();
        for counted in self.0.list::<CountedReview>(&["pulls", number, "reviews"], &[])? {
            let path = ["pulls", number, "reviews", &counted.review.id.to_string(), "comments"];
            let Some(review) = counted.review.published() else { continue };
            posted.push(review);
            if counted.comments_count > 0 {
                let inline: Vec<InlineComment> = self.0.get(&path)?;
                posted.extend(inline.into_iter().map(RawComment::from));
            }
        }
        Ok(posted)
    }

    fn can_write(&self, author: &Author) -> Result<bool, ForgeError> {
        match self.0.get_optional::<Value>(&["collaborators", &author.name, "permission"]) {
            Ok(access) => Ok(access.is_some_and(|access| {
                matches!(access["permission"].as_str(), Some("owner" | "admin" | "write"))
            })),
            // Only the repository's administrators may ask that. In a person's repository the
            // assignees are exactly the writers; in an organisation's they include readers.
            Err(error) if error.status() == Some(403) => {
                if !self.is_personal()? {
                    let source = Box::new(error);
                    return Err(ForgeError::AccessUnknown { kind: ForgeKind::Gitea, source });
                }
                let writers: Vec<Author> = self.0.get(&["assignees"])?;
                Ok(writers.iter().any(|writer| writer.id == author.id))
            }
            Err(error) => Err(error),
        }
    }
}
