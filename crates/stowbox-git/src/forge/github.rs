//! GitHub: its REST API, and GraphQL for the one thing that REST cannot do, changing a draft.

use std::sync::OnceLock;

use reqwest::Method;
use reqwest::blocking::Client;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::api::Api;
use super::backend::{Backend, OpenPullRequest, PullRequest, PullRequestSpec};
use super::comments::{Author, CommentKind, IssueComment, RawComment, Review};
use super::error::ForgeError;
use super::kind::ForgeKind;
use super::pull::{self, Pull};
use super::repository::Repository;
use super::retry::retrying;
use super::scope::{IdLookup, Ids};
use super::text;
use super::token::TokenLookup;

const MAX_BODY_CHARS: usize = 65_536;
/// The title prefix that replaces the draft state, which some plans lack in private repositories.
const DRAFT_MARK: &str = "[Draft] ";

pub(super) struct GitHub(pub(super) Api);

#[derive(Deserialize)]
struct InlineComment {
    #[serde(flatten)]
    comment: IssueComment,
    path: String,
    /// Absent once the line has changed.
    line: Option<u64>,
    original_line: Option<u64>,
}

impl GitHub {
    fn set_draft(&self, existing: &OpenPullRequest, draft: bool) -> Result<(), ForgeError> {
        let mutation =
            if draft { "convertPullRequestToDraft" } else { "markPullRequestReadyForReview" };
        let query = format!(
            "mutation($id: ID!) {{ {mutation}(input: {{pullRequestId: $id}}) {{ clientMutationId }} }}"
        );
        let body = json!({"query": query, "variables": {"id": existing.node_id}});
        let url = self.0.repository.graphql_url();
        let (answer, _): (Value, _) = self.0.request(Method::POST, url, Some(&body))?;

        // GraphQL reports failure inside a 200; an error with no type is the server's own.
        let Some(error) = answer["errors"].get(0) else { return Ok(()) };
        let status = match error["type"].as_str() {
            Some("FORBIDDEN" | "INSUFFICIENT_SCOPES") => 403,
            Some("RATE_LIMITED" | "SERVICE_UNAVAILABLE" | "INTERNAL") | None => 503,
            Some(_) => 422,
        };
        let message = text::one_line(error["message"].as_str().unwrap_or_default());
        Err(ForgeError::Refused {
            kind: ForgeKind::GitHub,
            request: mutation.into(),
            status,
            message,
        })
    }
}

fn fields(wanted: &PullRequestSpec, draft_mark: Option<&str>) -> Value {
    json!({
        "title": text::title(wanted.title, draft_mark),
        "body": text::truncate(wanted.body, MAX_BODY_CHARS),
        "base": wanted.base,
    })
}

impl Backend for GitHub {
    fn find(&self, branch: &str) -> Result<Vec<OpenPullRequest>, ForgeError> {
        let head = format!("{}:{branch}", self.0.repository.owner());
        let pulls = self.0.list(&["pulls"], &[("state", "open"), ("head", &head)])?;
        Ok(pull::of_branch(pulls, branch))
    }

    fn create(&self, wanted: &PullRequestSpec) -> Result<PullRequest, ForgeError> {
        let create = |draft: bool, draft_mark| {
            let mut body = fields(wanted, draft_mark);
            body["head"] = wanted.branch.into();
            body["draft"] = draft.into();
            self.0.create::<Pull>("pulls", &body)
        };
        let pull = match create(wanted.draft, None) {
            Err(error) if error.says("draft pull requests are not supported") => {
                create(false, Some(DRAFT_MARK))
            }
            outcome => outcome,
        }?;
        Ok(OpenPullRequest::from(pull).pull_request)
    }

    fn update(
        &self,
        existing: &OpenPullRequest,
        wanted: &PullRequestSpec,
    ) -> Result<(), ForgeError> {
        // Becoming a draft comes first and ceasing to be one last, so that a failure in between
        // never offers unfinished work, or an old description, for review.
        let mut draft_mark = None;
        if wanted.draft && !existing.draft {
            match self.set_draft(existing, true) {
                Err(error) if matches!(error.status(), Some(403 | 422)) => {
                    draft_mark = Some(DRAFT_MARK);
                }
                outcome => outcome?,
            }
        }
        let path = ["pulls", &existing.pull_request.number.to_string()];
        self.0.send::<IgnoredAny>(Method::PATCH, &path, &fields(wanted, draft_mark))?;
        if existing.draft && !wanted.draft {
            self.set_draft(existing, false)?;
        }
        Ok(())
    }

    fn comments(&self, number: u64) -> Result<Vec<RawComment>, ForgeError> {
        let number = &number.to_string();
        let conversation: Vec<IssueComment> = self.0.list(&["issues", number, "comments"], &[])?;
        let reviews: Vec<Review> = self.0.list(&["pulls", number, "reviews"], &[])?;
        let inline: Vec<InlineComment> = self.0.list(&["pulls", number, "comments"], &[])?;

        let conversation =
            conversation.into_iter().map(|comment| comment.into_raw(CommentKind::Conversation));
        let inline = inline.into_iter().map(|inline| {
            let line = inline.line.or(inline.original_line);
            inline.comment.into_raw(CommentKind::Inline { path: inline.path, line })
        });
        Ok(conversation
            .chain(reviews.into_iter().filter_map(Review::published))
            .chain(inline)
            .collect())
    }

    fn can_write(&self, author: &Author) -> Result<bool, ForgeError> {
        // A comment's `author_association` will not do: a member or collaborator may only read.
        let access: Option<Value> =
            self.0.get_optional(&["collaborators", &author.name, "permission"])?;
        Ok(access.is_some_and(|it| matches!(it["permission"].as_str(), Some("admin" | "write"))))
    }
}

/// Asks GitHub for the ids that a [`TokenScope`](super::TokenScope) needs, and caches them.
///
/// The absence of a pull request is not cached, since the agent may open one at any time.
pub struct GitHubLookup {
    github: GitHub,
    branch: String,
    repository: OnceLock<Ids>,
    pull_request: OnceLock<Ids>,
}

impl GitHubLookup {
    /// Prepares to look up `branch`, without any request. `client` must not follow redirects.
    pub fn new(
        repository: &Repository,
        branch: &str,
        token: impl Fn() -> TokenLookup + Send + Sync + 'static,
        client: Client,
    ) -> Self {
        Self {
            github: GitHub(Api::new(repository.clone(), Box::new(token), client)),
            branch: branch.to_owned(),
            repository: OnceLock::new(),
            pull_request: OnceLock::new(),
        }
    }
}

impl IdLookup for GitHubLookup {
    fn repository(&self) -> Result<Ids, ForgeError> {
        #[derive(Deserialize)]
        struct Found {
            id: u64,
            node_id: String,
        }
        if let Some(ids) = self.repository.get() {
            return Ok(ids.clone());
        }
        let Found { id, node_id } = retrying(|| self.github.0.get(&[]))?;
        Ok(self.repository.get_or_init(|| Ids { number: id, node_id }).clone())
    }

    fn pull_request(&self) -> Result<Option<Ids>, ForgeError> {
        if let Some(ids) = self.pull_request.get() {
            return Ok(Some(ids.clone()));
        }
        let found = retrying(|| self.github.find(&self.branch))?
            .into_iter()
            .find_map(|it| Some(Ids { number: it.pull_request.number, node_id: it.node_id? }));
        Ok(found.map(|ids| self.pull_request.get_or_init(|| ids).clone()))
    }
}
