//! GitHub: its REST API, and GraphQL for what REST lacks, which is drafts and resolved threads.

use std::collections::BTreeSet;

use reqwest::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::api::Api;
use super::backend::{Backend, Details, Edit, Format, NewPullRequest, Reviewer};
use super::checks::{FailedCheck, MAX_CHECKS};
use super::comments::{Access, Author, CommentKind, RawComment, ReplyTo, ReviewThread};
use super::error::{ForgeError, unless_refused};
use super::kind::ForgeKind;
use super::pull::{self, Post};
use super::text;

/// The mark replaces the draft state, which some plans lack in private repositories.
const FORMAT: Format =
    Format { max_body_chars: 65_536, draft_mark: "[Draft] ", has_draft_state: true };
const MAX_THREAD_PAGES: usize = 50;
const THREADS_QUERY: &str =
    "query($owner: String!, $name: String!, $number: Int!, $after: String) {
  repository(owner: $owner, name: $name) { pullRequest(number: $number) {
    reviewThreads(first: 100, after: $after) {
      nodes { isResolved comments(first: 1) { nodes { fullDatabaseId } } }
      pageInfo { hasNextPage endCursor }
    }
  } }
}";

pub(super) struct GitHub(pub(super) Api);

#[derive(Deserialize)]
struct InlineComment {
    #[serde(flatten)]
    post: Post,
    path: String,
    /// Absent once the line has changed.
    line: Option<u64>,
    original_line: Option<u64>,
    /// The first comment of its thread, unless it is that.
    in_reply_to_id: Option<u64>,
}

#[derive(Deserialize)]
struct CheckRuns {
    check_runs: Vec<CheckRun>,
}

#[derive(Deserialize)]
struct CheckRun {
    id: u64,
    name: String,
    conclusion: Option<String>,
    html_url: Option<String>,
    output: CheckOutput,
}

#[derive(Deserialize)]
struct CheckOutput {
    title: Option<String>,
    summary: Option<String>,
    text: Option<String>,
    annotations_count: u64,
}

#[derive(Deserialize)]
struct Annotation {
    path: String,
    start_line: u64,
    annotation_level: Option<String>,
    message: Option<String>,
}

impl GitHub {
    /// Returns the answer's data. `name` stands for the request in errors.
    fn graphql(&self, name: &str, query: &str, variables: Value) -> Result<Value, ForgeError> {
        let body = json!({"query": query, "variables": variables});
        let url = self.0.repository.graphql_url();
        let (mut answer, _): (Value, _) = self.0.request(Method::POST, url, Some(&body))?;

        // GraphQL reports failure inside a 200; an error with no type is the server's own, unless
        // it has a code, as one in the query does.
        let Some(error) = answer["errors"].get(0) else {
            return Ok(answer.get_mut("data").map(Value::take).unwrap_or_default());
        };
        let status = match error["type"].as_str().or(error["extensions"]["code"].as_str()) {
            Some("FORBIDDEN" | "INSUFFICIENT_SCOPES") => 403,
            Some("RATE_LIMITED" | "SERVICE_UNAVAILABLE" | "INTERNAL") | None => 503,
            Some(_) => 422,
        };
        let message = text::one_line(error["message"].as_str().unwrap_or_default());
        Err(ForgeError::Refused { kind: ForgeKind::GitHub, request: name.into(), status, message })
    }

    /// Returns the id of the first comment of each resolved thread.
    fn resolved_threads(&self, number: u64) -> Result<BTreeSet<String>, ForgeError> {
        let (owner, name) = (self.0.repository.owner(), self.0.repository.name());
        let (mut resolved, mut after) = (BTreeSet::new(), Value::Null);
        for _ in 0..MAX_THREAD_PAGES {
            let variables = json!({"owner": owner, "name": name, "number": number, "after": after});
            let data = self.graphql("reviewThreads", THREADS_QUERY, variables)?;
            let page = &data["repository"]["pullRequest"]["reviewThreads"];
            let threads = page["nodes"].as_array().into_iter().flatten();
            let ids = (threads.filter(|thread| thread["isResolved"] == true))
                .filter_map(|thread| thread["comments"]["nodes"][0]["fullDatabaseId"].as_str());
            resolved.extend(ids.map(String::from));
            if page["pageInfo"]["hasNextPage"] != true {
                break;
            }
            after = page["pageInfo"]["endCursor"].clone();
        }
        Ok(resolved)
    }

    fn describe(&self, run: CheckRun) -> Result<FailedCheck, ForgeError> {
        let CheckOutput { title, summary, text, annotations_count } = run.output;
        let annotations: Vec<Annotation> = match annotations_count {
            0 => Vec::new(),
            _ => self.0.get(&["check-runs", &run.id.to_string(), "annotations"])?,
        };
        let failures = (annotations.into_iter())
            .filter(|it| it.annotation_level.as_deref() == Some("failure"))
            .map(|it| Some(format!("{}:{}: {}", it.path, it.start_line, it.message?)));
        let report = [run.html_url, title].into_iter().chain(failures).chain([summary, text]);
        Ok(FailedCheck::new(&run.name, report))
    }
}

impl Backend for GitHub {
    fn api(&self) -> &Api {
        &self.0
    }

    fn format(&self) -> Format {
        FORMAT
    }

    fn find(&self, branch: &str) -> Result<Vec<Details>, ForgeError> {
        let head = format!("{}:{branch}", self.0.repository.head_owner());
        let pulls = self.0.list(&["pulls"], &[("state", "open"), ("head", &head)])?;
        Ok(pull::of_branch(&self.0, pulls, branch))
    }

    fn get(&self, number: u64) -> Result<Details, ForgeError> {
        pull::get(&self.0, number)
    }

    fn create(&self, new: &NewPullRequest) -> Result<Details, ForgeError> {
        let create = |draft: bool, mark| {
            let mut body = pull::fields(&self.0, new, mark);
            body["draft"] = draft.into();
            pull::create(&self.0, &body)
        };
        let created = match create(new.draft, "") {
            Err(error) if error.says("draft pull requests are not supported") => {
                create(false, FORMAT.draft_mark)
            }
            outcome => outcome,
        };
        let kind = ForgeKind::GitHub;
        created.map(Details::from).map_err(|error| match error.says(r#""code":"invalid""#) {
            true if error.says(r#""field":"base""#) => {
                ForgeError::NoBase { kind, base: new.base.into() }
            }
            true if error.says(r#""field":"head""#) => {
                ForgeError::PushNotSeen { kind, branch: new.branch.into() }
            }
            _ => error,
        })
    }

    fn edit(&self, number: u64, edit: &Edit) -> Result<(), ForgeError> {
        pull::edit(&self.0, number, edit)
    }

    fn set_draft(&self, pull: &Details, draft: bool) -> Result<(), ForgeError> {
        let mutation =
            if draft { "convertPullRequestToDraft" } else { "markPullRequestReadyForReview" };
        let query = format!(
            "mutation($id: ID!) {{ {mutation}(input: {{pullRequestId: $id}}) {{ clientMutationId }} }}"
        );
        self.graphql(mutation, &query, json!({"id": pull.node_id})).map(drop)
    }

    fn add_labels(&self, number: u64, labels: &[String]) -> Result<Vec<String>, ForgeError> {
        pull::add_labels(&self.0, number, labels)
    }

    fn request_review(&self, number: u64, reviewer: Reviewer) -> Result<bool, ForgeError> {
        let answer = pull::request_review(&self.0, number, reviewer)?;
        // A team that assigns reviews to its members is replaced by them, so only users are sought.
        let Reviewer::User(name) = reviewer else { return Ok(true) };
        let mut asked = answer["requested_reviewers"].as_array().into_iter().flatten();
        Ok(asked.any(|user| user["login"].as_str().is_some_and(|it| it.eq_ignore_ascii_case(name))))
    }

    fn comments(&self, number: u64) -> Result<Vec<RawComment>, ForgeError> {
        let id = &number.to_string();
        let conversation: Vec<Post> = self.0.list(&["issues", id, "comments"], &[])?;
        let reviews: Vec<Post> = self.0.list(&["pulls", id, "reviews"], &[])?;
        let inline: Vec<InlineComment> = self.0.list(&["pulls", id, "comments"], &[])?;
        let resolved = match inline.is_empty() {
            true => BTreeSet::new(),
            false => unless_refused(self.resolved_threads(number))?.unwrap_or_default(),
        };

        let inline = inline.into_iter().map(|inline| {
            let thread = inline.in_reply_to_id.unwrap_or(inline.post.id).to_string();
            let line = inline.line.or(inline.original_line);
            let mut comment =
                inline.post.published(CommentKind::Inline { path: inline.path, line })?;
            comment.is_resolved = resolved.contains(&thread);
            comment.reply_to.thread = Some(ReviewThread::Id(thread));
            Some(comment)
        });
        let conversation =
            conversation.into_iter().map(|it| it.published(CommentKind::Conversation));
        let reviews = reviews.into_iter().map(|it| it.published(CommentKind::Review));
        Ok(conversation.chain(reviews).chain(inline).flatten().collect())
    }

    fn access(&self, author: &Author) -> Result<Access, ForgeError> {
        let access: Option<Value> =
            self.0.get_optional(&["collaborators", &author.name, "permission"])?;
        let permission = access.as_ref().and_then(|it| it["permission"].as_str());
        Ok(Access::write_if(matches!(permission, Some("admin" | "write"))))
    }

    fn comment(&self, number: u64, body: &str) -> Result<(), ForgeError> {
        pull::comment(&self.0, number, body)
    }

    fn reply(&self, number: u64, to: &ReplyTo, body: &str) -> Result<bool, ForgeError> {
        let Some(ReviewThread::Id(first)) = &to.thread else { return Ok(false) };
        let path = ["pulls", &number.to_string(), "comments", first, "replies"];
        self.0.send::<IgnoredAny>(Method::POST, &path, &json!({"body": body})).map(|_| true)
    }

    fn failed_checks(&self, commit: &str) -> Result<Vec<FailedCheck>, ForgeError> {
        let query = [("status", "completed"), ("per_page", "100")];
        let runs = self.0.get_with::<CheckRuns>(&["commits", commit, "check-runs"], &query);
        // Check runs and statuses each take a permission of their own, and either will do.
        let (runs, statuses) = match (runs, pull::failed_statuses(&self.0, commit, "per_page")) {
            (Err(error), Err(_)) => return Err(error),
            (runs, statuses) => (unless_refused(runs)?, unless_refused(statuses)?),
        };
        let has_failed =
            |run: &CheckRun| matches!(run.conclusion.as_deref(), Some("failure" | "timed_out"));
        let failed =
            runs.into_iter().flat_map(|it| it.check_runs).filter(has_failed).take(MAX_CHECKS);
        failed.map(|run| self.describe(run)).chain(statuses.into_iter().flatten().map(Ok)).collect()
    }
}
