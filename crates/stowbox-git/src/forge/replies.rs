//! Posts comments, each once.
//!
//! A comment starts with a marker that holds its key. The forge's own list then shows what has been
//! posted, whatever was lost between its answer and our record.

use serde::{Deserialize, Serialize};

use super::backend::Backend;
use super::comments::{OWN_COMMENT, ReplyTo};
use super::error::{ForgeError, unless_refused};
use super::marker::digest;

/// A comment that stowbox is to post.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reply {
    /// Two replies with one key are posted as one.
    pub key: String,
    /// The comment that it answers, if any.
    pub to: Option<ReplyTo>,
    /// Markdown that is harmless and holds no secret.
    pub text: String,
}

pub(super) fn post(
    backend: &dyn Backend,
    number: u64,
    replies: &[Reply],
) -> Result<(), ForgeError> {
    let posted = backend.comments(number)?;
    for Reply { key, to, text } in replies {
        let marker = format!("{OWN_COMMENT}{} -->", digest(key));
        if posted.iter().any(|comment| comment.body.starts_with(&marker)) {
            continue;
        }
        // The thread may have been deleted since it was read.
        let in_thread =
            |to| unless_refused(backend.reply(number, to, &format!("{marker}\n\n{text}")));
        if to.as_ref().map(in_thread).transpose()?.flatten() != Some(true) {
            let link = to.as_ref().and_then(|to| url::Url::parse(to.url.as_deref()?).ok());
            let link = link.map(|url| format!("In reply to <{url}>:\n\n")).unwrap_or_default();
            backend.comment(number, &format!("{marker}\n\n{link}{text}"))?;
        }
    }
    Ok(())
}
