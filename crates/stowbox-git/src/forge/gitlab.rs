//! GitLab, where a pull request is a merge request and a draft is a mark in the title.

use jiff::Timestamp;
use reqwest::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::api::Api;
use super::backend::{Backend, OpenPullRequest, PullRequest, PullRequestSpec};
use super::comments::{Author, CommentKind, RawComment};
use super::error::ForgeError;
use super::text;

/// The limit is a mebibyte, and a character has up to four bytes.
const MAX_BODY_CHARS: usize = (1 << 20) / 4;
/// The lowest role that may push.
const DEVELOPER: u32 = 30;

pub(super) struct GitLab(pub(super) Api);

#[derive(Deserialize)]
struct MergeRequest {
    iid: u64,
    web_url: String,
    #[serde(default)]
    draft: bool,
    source_branch: String,
    target_branch: String,
    source_project_id: Option<u64>,
    target_project_id: Option<u64>,
}

#[derive(Deserialize)]
struct Note {
    id: u64,
    author: Option<User>,
    body: String,
    created_at: Timestamp,
    /// GitLab's own record of an event, under the name of whoever caused it.
    system: bool,
    /// The note is for members only, while what an agent writes may be public.
    #[serde(default)]
    internal: bool,
    position: Option<Position>,
}

#[derive(Deserialize)]
struct User {
    id: i64,
    username: String,
}

#[derive(Deserialize)]
struct Position {
    new_path: Option<String>,
    new_line: Option<u64>,
    old_line: Option<u64>,
}

#[derive(Deserialize)]
struct Member {
    access_level: u32,
    state: String,
}

impl From<MergeRequest> for OpenPullRequest {
    fn from(request: MergeRequest) -> Self {
        Self {
            pull_request: PullRequest { number: request.iid, url: request.web_url },
            base: request.target_branch,
            draft: request.draft,
            node_id: None,
        }
    }
}

impl From<Note> for RawComment {
    fn from(note: Note) -> Self {
        let kind = match note.position {
            Some(Position { new_path: Some(path), new_line, old_line }) => {
                CommentKind::Inline { path, line: new_line.or(old_line) }
            }
            _ => CommentKind::Conversation,
        };
        let author = note.author.map(|user| Author { id: user.id, name: user.username });
        Self { id: note.id, author, kind, body: note.body, time: note.created_at }
    }
}

fn fields(wanted: &PullRequestSpec) -> Value {
    json!({
        "title": text::title(wanted.title, wanted.draft.then_some("Draft: ")),
        "description": text::truncate(wanted.body, MAX_BODY_CHARS),
        "target_branch": wanted.base,
    })
}

impl Backend for GitLab {
    fn find(&self, branch: &str) -> Result<Vec<OpenPullRequest>, ForgeError> {
        let query = [("state", "opened"), ("source_branch", branch)];
        let mut open: Vec<MergeRequest> = self.0.list(&["merge_requests"], &query)?;
        open.retain(|it| {
            it.source_branch == branch && it.source_project_id == it.target_project_id
        });
        Ok(open.into_iter().map(OpenPullRequest::from).collect())
    }

    fn create(&self, wanted: &PullRequestSpec) -> Result<PullRequest, ForgeError> {
        let mut body = fields(wanted);
        body["source_branch"] = wanted.branch.into();
        let created: MergeRequest = self.0.create("merge_requests", &body)?;
        Ok(OpenPullRequest::from(created).pull_request)
    }

    fn update(
        &self,
        existing: &OpenPullRequest,
        wanted: &PullRequestSpec,
    ) -> Result<(), ForgeError> {
        let path = ["merge_requests", &existing.pull_request.number.to_string()];
        self.0.send::<IgnoredAny>(Method::PUT, &path, &fields(wanted)).map(drop)
    }

    fn comments(&self, number: u64) -> Result<Vec<RawComment>, ForgeError> {
        let path = ["merge_requests", &number.to_string(), "notes"];
        let mut notes: Vec<Note> = self.0.list(&path, &[("sort", "asc")])?;
        notes.retain(|note| !note.system && !note.internal);
        Ok(notes.into_iter().map(RawComment::from).collect())
    }

    fn can_write(&self, author: &Author) -> Result<bool, ForgeError> {
        // `all` counts the members of the groups above the project too.
        let member: Option<Member> =
            self.0.get_optional(&["members", "all", &author.id.to_string()])?;
        Ok(member.is_some_and(|it| it.access_level >= DEVELOPER && it.state == "active"))
    }
}
