//! Collects an agent's answers to review comments, which the finisher posts once the work is pushed.

use std::io::Read;

use stowbox_files::{FileError, Folder, Root};
use stowbox_git::forge::{Comment, Reply, sanitize};
use stowbox_model::error::{Cannot, Result};
use stowbox_util::text::decode_lossy;

use crate::run::handle::Run;

/// In `/data`, with a file for each comment that is answered.
const FOLDER: &str = "replies";
/// More than is ever posted of an answer, so a secret that this cuts in two is not.
const MAX_BYTES: u64 = 256 << 10;

pub(super) const INSTRUCTIONS: &str = "Answer a comment by writing /data/replies/ID.md, with the ID \
    that it has in brackets: say briefly what you changed, or why you did not. stowbox posts that \
    in the comment's thread, so do not post it yourself.";

/// Deletes the answers of earlier runs.
pub(super) fn clear(run: &Run) -> Result<()> {
    match data(run)?.remove(FOLDER, true) {
        Err(FileError::NotFound { .. }) => Ok(()),
        removed => Ok(removed?),
    }
}

/// Returns the answers to `comments`. If the agent wrote none, its final message answers them all.
pub(super) fn collect(run: &Run, comments: &[Comment]) -> Result<Vec<Reply>> {
    let Some(first) = comments.first() else { return Ok(Vec::new()) };
    let (data, secrets) = (data(run)?, run.scanner()?);
    let reply = |comment: &Comment, text: &str| {
        let text = Some(sanitize(text, &secrets)).filter(|text| !text.trim().is_empty())?;
        let key = format!("{} {}", run.id, comment.id);
        Some(Reply { key, to: Some(comment.reply_to.clone()), text })
    };
    let mut replies = Vec::new();
    for comment in comments {
        match read(&data, &comment.id) {
            Ok(text) => replies.extend(reply(comment, &text)),
            Err(error) => {
                run.warn(format_args!("the answer to {} was not posted: {error}", comment.author))
            }
        }
    }
    let is_wanted = replies.is_empty() && run.read(|entry| entry.progress.may_post_message);
    if let Some(words) = run.record().last_words.filter(|_| is_wanted) {
        let is_one_thread = comments.iter().all(|it| it.reply_to.is_same_thread(&first.reply_to));
        replies.extend(
            reply(first, &words).map(|it| Reply { to: it.to.filter(|_| is_one_thread), ..it }),
        );
    }
    Ok(replies)
}

/// Returns an empty text if there is no answer.
fn read(data: &Folder, id: &str) -> Result<String> {
    let path = format!("{FOLDER}/{id}.md");
    let file = match data.read(&path) {
        Err(FileError::NotFound { .. }) => return Ok(String::new()),
        file => file?,
    };
    let mut bytes = Vec::new();
    file.take(MAX_BYTES).read_to_end(&mut bytes).cannot(format_args!("read /data/{path}"))?;
    Ok(decode_lossy(&bytes).replace("\r\n", "\n"))
}

fn data(run: &Run) -> Result<Folder> {
    Ok(Folder::open(&run.workspace.folder(Root::Data), Root::Data)?)
}
