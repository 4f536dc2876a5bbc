//! Collects an agent's answers to review comments, which the finisher posts once the work is pushed.

use stowbox_files::FileError;
use stowbox_git::forge::{Comment, Reply, sanitize};
use stowbox_model::error::Result;

use crate::run::data_text;
use crate::run::handle::Run;

/// In `/data`, with a file for each comment that is answered.
const FOLDER: &str = "replies";

pub(super) const INSTRUCTIONS: &str = "Answer a comment by writing /data/replies/ID.md, with the ID \
    that it has in brackets: say briefly what you changed, or why you did not. stowbox posts that \
    in the comment's thread, so do not post it yourself. An answer that is there already has not \
    been posted yet, and will be unless you change or delete it.";

/// Deletes the answers, once the thread holds them. Until then they outlast a run that fails.
pub(super) fn clear(run: &Run) -> Result<()> {
    match data_text::folder(run)?.remove(FOLDER, true) {
        Err(FileError::NotFound { .. }) => Ok(()),
        removed => Ok(removed?),
    }
}

/// Returns the answers to `comments`. If the agent wrote none, its final message answers them all.
pub(super) fn collect(run: &Run, comments: &[Comment]) -> Result<Vec<Reply>> {
    let Some(first) = comments.first() else { return Ok(Vec::new()) };
    let secrets = run.scanner()?;
    let reply = |comment: &Comment, text: &str| {
        let text = Some(sanitize(text, &secrets)).filter(|text| !text.trim().is_empty())?;
        let key = format!("{} {}", run.id, comment.id);
        Some(Reply { key, to: Some(comment.reply_to.clone()), text })
    };
    let mut replies = Vec::new();
    for comment in comments {
        match data_text::read_whole_words(run, &format!("{FOLDER}/{}.md", comment.id)) {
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
