//! Picks the comments that an agent should be given: new ones, in threads that are not resolved,
//! from people with write access or accounts that the user trusts.
//!
//! The cursor is the set of comments already given. The newest id or time would not work: a review's
//! comments get theirs when they are drafted, and appear only when the review is submitted. A comment
//! that is not given stays out of it, and so arrives once its author has access.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::authorship::Authorship;
use super::error::ForgeError;
use super::marker::digest;
use super::text;

/// Starts each comment that stowbox posts.
pub(super) const OWN_COMMENT: &str = "<!-- stowbox:comment ";
const CURSOR_VERSION: u32 = 1;
/// The most comments returned in one call.
const MAX_BATCH: usize = 200;
const MAX_COMMENT_CHARS: usize = 16_000;

/// A comment on a pull request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Comment {
    /// A letter and digits, unique on the pull request.
    pub id: String,
    /// The author's user name.
    pub author: String,
    /// Where the comment is.
    pub kind: CommentKind,
    /// Its text, cut to 16,000 characters.
    pub body: String,
    /// When it was written.
    pub time: Timestamp,
    /// Where an answer to it goes.
    pub reply_to: ReplyTo,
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

/// Where the answer to a comment goes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplyTo {
    /// Absent where the forge has no threads for that kind of comment.
    pub(super) thread: Option<ReviewThread>,
    /// The comment's web page, to which an answer outside its thread links.
    pub(super) url: Option<String>,
}

impl ReplyTo {
    /// Whether both lead to the same thread.
    pub fn is_same_thread(&self, other: &Self) -> bool {
        self == other || (self.thread.is_some() && self.thread == other.thread)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ReviewThread {
    Id(String),
    /// Gitea's threads are the comments on one line. A side that lacks the line has 0.
    Line {
        commit: String,
        path: String,
        new: u64,
        old: u64,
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

/// Whose comments count, besides those of people with write access.
#[derive(Debug, Clone, Copy, Default)]
pub struct CommentFilter<'a> {
    /// The accounts that do, such as review bots.
    pub trusted: &'a [String],
    /// The job's own comments do not.
    pub authorship: Option<&'a Authorship>,
}

/// The comments that are new since a cursor.
#[derive(Debug, Clone, Default)]
pub struct NewComments {
    /// At most 200, oldest first.
    pub comments: Vec<Comment>,
    /// To be stored once the comments have been acted on.
    pub cursor: CommentCursor,
    /// Whether a call with the new cursor has more to read.
    pub more: bool,
    /// How many comments were left unread, for each author who cannot push.
    pub without_access: BTreeMap<String, usize>,
    /// The same, for each author about whom the token may not ask.
    pub unknown_access: BTreeMap<String, usize>,
}

/// Whether someone can push.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Write,
    None,
    /// The token may not ask.
    Unknown,
}

impl Access {
    pub(super) fn write_if(can_push: bool) -> Self {
        if can_push { Self::Write } else { Self::None }
    }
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
    /// The comment itself shows that its author owns the repository, or that their review counts.
    pub(super) shows_access: bool,
    pub(super) kind: CommentKind,
    pub(super) body: String,
    pub(super) time: Timestamp,
    pub(super) reply_to: ReplyTo,
    pub(super) is_resolved: bool,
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

    /// stowbox may use a person's token, so the author's name does not tell.
    fn is_own(&self, filter: &CommentFilter) -> bool {
        self.body.starts_with(OWN_COMMENT)
            || filter.authorship.is_some_and(|it| it.job_comments.contains(&digest(&self.body)))
    }
}

pub(super) fn select_new(
    mut posted: Vec<RawComment>,
    cursor: &CommentCursor,
    filter: &CommentFilter,
    ask_access: impl Fn(&Author) -> Result<Access, ForgeError>,
) -> Result<NewComments, ForgeError> {
    if cursor.version > CURSOR_VERSION {
        return Err(ForgeError::NewerCursor { version: cursor.version });
    }
    let shown = posted.iter().filter(|post| post.shows_access);
    let shown: BTreeSet<i64> = shown.filter_map(|post| Some(post.author.as_ref()?.id)).collect();
    let access_of = |author: &Author| {
        let is_named =
            |name: &String| name.trim_start_matches('@').eq_ignore_ascii_case(&author.name);
        if filter.trusted.iter().any(is_named) {
            return Ok(Access::Write);
        }
        let answer = if author.id > 0 { ask_access(author) } else { Ok(Access::None) };
        let access = match answer {
            Err(error) if error.status() == Some(403) => Access::Unknown,
            answer => answer?,
        };
        let is_shown = access == Access::Unknown && shown.contains(&author.id);
        Ok::<_, ForgeError>(if is_shown { Access::Write } else { access })
    };

    // A list that grows while it is paged can repeat an item.
    let mut keys = cursor.seen.clone();
    posted.retain(|post| {
        !(post.body.trim().is_empty() || post.is_resolved || post.is_own(filter))
            && keys.insert(post.key())
    });
    posted.sort_by_key(|post| post.time);

    let mut new = NewComments { cursor: cursor.clone(), ..NewComments::default() };
    let mut known = HashMap::new();
    for post in posted {
        let id = post.key();
        let Some(author) = post.author else { continue };
        let access = known.get(&author.id).copied().map_or_else(|| access_of(&author), Ok)?;
        known.insert(author.id, access);
        match access {
            Access::None => *new.without_access.entry(author.name).or_default() += 1,
            Access::Unknown => *new.unknown_access.entry(author.name).or_default() += 1,
            Access::Write if new.comments.len() == MAX_BATCH => new.more = true,
            Access::Write => {
                new.cursor.seen.insert(id.clone());
                new.comments.push(Comment {
                    id,
                    author: author.name,
                    kind: post.kind,
                    body: text::truncate(&post.body, MAX_COMMENT_CHARS),
                    time: post.time,
                    reply_to: post.reply_to,
                });
            }
        }
    }
    Ok(new)
}
