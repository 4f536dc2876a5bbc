//! Picks the comments that an agent should be given: new ones, from people with write access.
//!
//! The cursor is the set of comments already seen. The newest id or time would not work: a review's
//! comments get theirs when they are drafted, and appear only when the review is submitted.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::error::ForgeError;
use super::text;

const CURSOR_VERSION: u32 = 1;
/// The most comments returned, and authors looked up, in one call.
const MAX_BATCH: usize = 200;
const MAX_COMMENT_CHARS: usize = 16_000;

/// A comment on a pull request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Comment {
    /// The author's user name.
    pub author: String,
    /// Where the comment is.
    pub kind: CommentKind,
    /// Its text, cut to 16,000 characters.
    pub body: String,
    /// When it was written.
    pub time: Timestamp,
}

/// Where on a pull request a comment is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum CommentKind {
    /// In the conversation.
    Conversation,
    /// At the head of a review. GitLab shows these as conversation.
    Review,
    /// On a file.
    Inline {
        /// The file's path in the repository.
        path: String,
        /// The line, unless the comment is on the whole file.
        line: Option<u64>,
    },
}

/// Which of one pull request's comments have been read. The default is none.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommentCursor {
    version: u32,
    #[serde(default)]
    seen: BTreeSet<String>,
}

impl Default for CommentCursor {
    fn default() -> Self {
        Self { version: CURSOR_VERSION, seen: BTreeSet::new() }
    }
}

/// The comments that are new since a cursor.
#[derive(Debug, Clone)]
pub struct NewComments {
    /// At most 200, oldest first.
    pub comments: Vec<Comment>,
    /// To be stored once the comments have been acted on.
    pub cursor: CommentCursor,
    /// Whether a call with the new cursor has more to read.
    pub more: bool,
}

/// A user, as all three forges describe one.
#[derive(Deserialize)]
pub(super) struct Author {
    /// Negative for Gitea's built-in users.
    pub(super) id: i64,
    #[serde(rename = "login")]
    pub(super) name: String,
}

/// A comment whose author has not been checked.
pub(super) struct RawComment {
    /// Unique among comments of its kind.
    pub(super) id: u64,
    /// Absent once the account is deleted.
    pub(super) author: Option<Author>,
    pub(super) kind: CommentKind,
    pub(super) body: String,
    pub(super) time: Timestamp,
}

impl RawComment {
    fn key(&self) -> String {
        let kind = match self.kind {
            CommentKind::Conversation => 'c',
            CommentKind::Review => 'r',
            CommentKind::Inline { .. } => 'i',
        };
        format!("{kind}{}", self.id)
    }
}

/// A comment in the conversation, which GitHub and Gitea describe alike.
#[derive(Deserialize)]
pub(super) struct IssueComment {
    id: u64,
    user: Option<Author>,
    body: Option<String>,
    created_at: Timestamp,
}

impl IssueComment {
    pub(super) fn into_raw(self, kind: CommentKind) -> RawComment {
        let body = self.body.unwrap_or_default();
        RawComment { id: self.id, author: self.user, kind, body, time: self.created_at }
    }
}

/// A review, which GitHub and Gitea describe alike.
#[derive(Deserialize)]
pub(super) struct Review {
    pub(super) id: u64,
    user: Option<Author>,
    body: Option<String>,
    state: String,
    submitted_at: Option<Timestamp>,
}

impl Review {
    /// Returns `None` for the unfinished review of the token's owner, which forges list too.
    pub(super) fn published(self) -> Option<RawComment> {
        let time = self.submitted_at.filter(|_| self.state != "PENDING")?;
        let body = self.body.unwrap_or_default();
        Some(RawComment { id: self.id, author: self.user, kind: CommentKind::Review, body, time })
    }
}

pub(super) fn select_new(
    mut posted: Vec<RawComment>,
    cursor: &CommentCursor,
    can_write: impl Fn(&Author) -> Result<bool, ForgeError>,
) -> Result<NewComments, ForgeError> {
    if cursor.version > CURSOR_VERSION {
        return Err(ForgeError::NewerCursor { version: cursor.version });
    }
    posted.retain(|post| !post.body.trim().is_empty() && !cursor.seen.contains(&post.key()));
    posted.sort_by_key(|post| post.time);

    let mut new = NewComments { comments: Vec::new(), cursor: cursor.clone(), more: false };
    let mut access = HashMap::new();
    for post in posted {
        if new.comments.len() == MAX_BATCH || access.len() == MAX_BATCH {
            new.more = true;
            break;
        }
        // A list that grows while it is paged can repeat an item.
        let is_new = new.cursor.seen.insert(post.key());
        let Some(author) = post.author.filter(|author| is_new && author.id > 0) else { continue };
        let may_write = match access.get(&author.id) {
            Some(&known) => known,
            None => can_write(&author)?,
        };
        access.insert(author.id, may_write);
        if may_write {
            new.comments.push(Comment {
                author: author.name,
                kind: post.kind,
                body: text::truncate(&post.body, MAX_COMMENT_CHARS),
                time: post.time,
            });
        }
    }
    Ok(new)
}
