//! GitLab, where a pull request is a merge request and a draft is a mark in the title.

use jiff::Timestamp;
use reqwest::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::api::Api;
use super::backend::{
    Backend, Details, Edit, Format, NewPullRequest, PullRequestBranches, Reviewer,
};
use super::checks::FailedCheck;
use super::comments::{Access, Author, CommentKind, RawComment, ReplyTo, ReviewThread};
use super::error::ForgeError;
use super::kind::ForgeKind;

/// The limit on a body is a mebibyte, and a character has up to four bytes.
const FORMAT: Format =
    Format { max_body_chars: (1 << 20) / 4, draft_mark: "Draft: ", has_draft_state: false };
/// The lowest role that may push.
const DEVELOPER: u32 = 30;

pub(super) struct GitLab(pub(super) Api);

#[derive(Deserialize)]
struct MergeRequest {
    iid: u64,
    web_url: String,
    state: String,
    title: String,
    description: Option<String>,
    author: Option<User>,
    #[serde(default)]
    draft: bool,
    source_branch: String,
    target_branch: String,
    source_project_id: Option<u64>,
    target_project_id: Option<u64>,
    sha: Option<String>,
    /// It may have run on a merge with the target, and not on `sha`. Lists leave it out.
    head_pipeline: Option<Pipeline>,
    #[serde(default)]
    labels: Vec<String>,
    reviewers: Option<Vec<User>>,
}

#[derive(Deserialize)]
struct Pipeline {
    sha: String,
}

#[derive(Deserialize)]
struct Discussion {
    id: String,
    notes: Vec<Note>,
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
    resolved: Option<bool>,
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

#[derive(Deserialize)]
struct Status {
    name: String,
    status: String,
    allow_failure: Option<bool>,
    description: Option<String>,
    target_url: Option<String>,
}

impl From<MergeRequest> for Details {
    fn from(request: MergeRequest) -> Self {
        Self {
            number: request.iid,
            url: request.web_url,
            branches: PullRequestBranches {
                branch: request.source_branch,
                base: request.target_branch,
                is_open: request.state == "opened",
                is_merged: request.state == "merged",
                is_from_fork: request.source_project_id != request.target_project_id,
            },
            title: request.title,
            body: request.description.unwrap_or_default(),
            draft: request.draft,
            author: request.author.map(|user| user.username),
            commit: request.head_pipeline.map(|it| it.sha).or(request.sha).unwrap_or_default(),
            node_id: None,
        }
    }
}

impl Note {
    fn into_comment(self, discussion: &str) -> RawComment {
        let kind = match self.position {
            Some(Position { new_path: Some(path), new_line, old_line }) => {
                CommentKind::Inline { path, line: new_line.or(old_line) }
            }
            _ => CommentKind::Conversation,
        };
        RawComment {
            id: self.id,
            author: self.author.map(|user| Author { id: user.id, name: user.username }),
            shows_access: false,
            kind,
            body: self.body,
            time: self.created_at,
            reply_to: ReplyTo { thread: Some(ReviewThread::Id(discussion.into())), url: None },
            is_resolved: self.resolved == Some(true),
        }
    }
}

impl GitLab {
    fn read(&self, number: u64) -> Result<MergeRequest, ForgeError> {
        self.0.get(&["merge_requests", &number.to_string()])
    }

    fn change(&self, number: u64, fields: &Value) -> Result<MergeRequest, ForgeError> {
        self.0.send(Method::PUT, &["merge_requests", &number.to_string()], fields)
    }

    /// Only users can review, so a group stands for its direct members. One with no path is sought
    /// in the project's top group.
    fn users_of(&self, reviewer: Reviewer) -> Result<Vec<User>, ForgeError> {
        let group = match reviewer {
            Reviewer::User(name) => return self.0.get_at_root(&["users"], &[("username", name)]),
            Reviewer::Team(path) if path.contains('/') => path.to_owned(),
            Reviewer::Team(name) => format!("{}/{name}", self.0.repository.owner()),
        };
        self.0.get_at_root(&["groups", &group, "members"], &[("per_page", "100")])
    }
}

impl Backend for GitLab {
    fn api(&self) -> &Api {
        &self.0
    }

    fn format(&self) -> Format {
        FORMAT
    }

    fn find(&self, branch: &str) -> Result<Vec<Details>, ForgeError> {
        let query = [("state", "opened"), ("source_branch", branch)];
        let mut open: Vec<MergeRequest> = self.0.list(&["merge_requests"], &query)?;
        open.retain(|it| {
            it.source_branch == branch
                && self.0.repository.is_head(it.source_project_id, it.target_project_id)
        });
        Ok(open.into_iter().map(Details::from).collect())
    }

    fn get(&self, number: u64) -> Result<Details, ForgeError> {
        self.read(number).map(Details::from)
    }

    fn create(&self, new: &NewPullRequest) -> Result<Details, ForgeError> {
        let mut body = json!({
            "title": format!("{}{}", if new.draft { FORMAT.draft_mark } else { "" }, new.title),
            "description": new.body,
            "source_branch": new.branch,
            "target_branch": new.base,
        });
        if let Some(fork) = self.0.repository.fork() {
            body["target_project_id"] = fork.parent_id.into();
        }
        let list = self.0.repository.head_resource(&["merge_requests"]);
        let (created, kind) = (self.0.create::<MergeRequest>(list, &body), ForgeKind::GitLab);
        created.map(Details::from).map_err(|error| match error.says("does not exist") {
            true if error.says("target") => ForgeError::NoBase { kind, base: new.base.into() },
            true if error.says("source") => {
                ForgeError::PushNotSeen { kind, branch: new.branch.into() }
            }
            _ => error,
        })
    }

    fn edit(&self, number: u64, Edit { title, body, base }: &Edit) -> Result<(), ForgeError> {
        let fields = [("title", title), ("description", body), ("target_branch", base)];
        let given = fields.into_iter().filter_map(|(name, value)| Some((name, value.clone()?)));
        self.change(number, &given.collect()).map(drop)
    }

    fn add_labels(&self, number: u64, labels: &[String]) -> Result<Vec<String>, ForgeError> {
        Ok(self.change(number, &json!({"add_labels": labels.join(",")}))?.labels)
    }

    fn request_review(&self, number: u64, reviewer: Reviewer) -> Result<bool, ForgeError> {
        let users = self.users_of(reviewer)?;
        if users.is_empty() {
            return Ok(false);
        }
        // The list is replaced whole.
        let present = self.read(number)?.reviewers.unwrap_or_default();
        let ids: Vec<i64> = present.iter().chain(&users).map(|user| user.id).collect();
        let asked =
            self.change(number, &json!({"reviewer_ids": ids}))?.reviewers.unwrap_or_default();
        match asked.iter().any(|it| users.iter().any(|user| user.id == it.id)) {
            true => Ok(true),
            false => Err(ForgeError::ReviewerDropped),
        }
    }

    fn comments(&self, number: u64) -> Result<Vec<RawComment>, ForgeError> {
        let path = ["merge_requests", &number.to_string(), "discussions"];
        let mut comments = Vec::new();
        for Discussion { id, notes } in self.0.list::<Discussion>(&path, &[])? {
            let public = notes.into_iter().filter(|note| !note.system && !note.internal);
            comments.extend(public.map(|note| note.into_comment(&id)));
        }
        Ok(comments)
    }

    fn access(&self, author: &Author) -> Result<Access, ForgeError> {
        // `all` counts the members of the groups above the project too.
        let member: Option<Member> =
            self.0.get_optional(&["members", "all", &author.id.to_string()])?;
        Ok(Access::write_if(
            member.is_some_and(|it| it.access_level >= DEVELOPER && it.state == "active"),
        ))
    }

    fn comment(&self, number: u64, body: &str) -> Result<(), ForgeError> {
        let path = ["merge_requests", &number.to_string(), "notes"];
        self.0.send::<IgnoredAny>(Method::POST, &path, &json!({"body": body})).map(drop)
    }

    fn reply(&self, number: u64, to: &ReplyTo, body: &str) -> Result<bool, ForgeError> {
        let Some(ReviewThread::Id(id)) = &to.thread else { return Ok(false) };
        let path = ["merge_requests", &number.to_string(), "discussions", id, "notes"];
        self.0.send::<IgnoredAny>(Method::POST, &path, &json!({"body": body})).map(|_| true)
    }

    fn failed_checks(&self, commit: &str) -> Result<Vec<FailedCheck>, ForgeError> {
        let statuses: Vec<Status> =
            self.0.list(&["repository", "commits", commit, "statuses"], &[])?;
        let failed = statuses
            .into_iter()
            .filter(|it| it.status == "failed" && it.allow_failure != Some(true));
        Ok(failed.map(|it| FailedCheck::new(&it.name, [it.description, it.target_url])).collect())
    }
}
