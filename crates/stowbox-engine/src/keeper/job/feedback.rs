//! The prompt for an agent whose run continues an earlier one.

use std::fmt::Write;

use stowbox_git::forge::{Comment, CommentCursor, CommentKind};
use stowbox_model::error::Result;

use super::runner::JobRunner;

pub(super) struct Feedback {
    pub(super) prompt: String,
    /// To be recorded once the agent has acted on the comments.
    pub(super) comments_read: Option<CommentCursor>,
}

/// Returns the task, with the pull request's new comments. An agent that `remembers` nothing is told
/// the earlier tasks too.
pub(super) fn gather(job: &JobRunner, remembers: bool) -> Result<Feedback> {
    let run = &job.keeper.run;
    let task = job.request.job.task.clone();
    if job.request.internal.lineage.continues.is_none() {
        return Ok(Feedback { prompt: task.unwrap_or_default(), comments_read: None });
    }
    let (comments, comments_read) = new_comments(job)?.unzip();
    let comments = comments.unwrap_or_default();
    let mut prompt = match (&task, comments.is_empty()) {
        (Some(task), _) => task.clone(),
        (None, false) => "Address the review comments on your pull request.".into(),
        (None, true) => "Carry on with your task, and finish what is left of it.".into(),
    };

    let (mut tasks, warnings) =
        run.read(|entry| (entry.progress.thread.tasks.clone(), entry.record.warnings.clone()));
    tasks.truncate(tasks.len().saturating_sub(task.iter().len()));
    let mut add = |heading: &str, items: Vec<String>| {
        if !items.is_empty() {
            let _ = write!(prompt, "\n\n{heading}\n\n{}", items.join("\n\n"));
        }
    };
    if !remembers {
        add("The work on this branch was for these earlier tasks:", tasks);
    }
    let comments = comments.iter().map(describe).collect();
    add("New review comments, from people with write access:", comments);
    add("Notes from stowbox:", warnings);
    Ok(Feedback { prompt, comments_read })
}

fn new_comments(job: &JobRunner) -> Result<Option<(Vec<Comment>, CommentCursor)>> {
    let run = &job.keeper.run;
    let origin = run.origin()?.filter(|_| !run.request.git.no_pr);
    let forge = origin.map(|origin| origin.forge()).transpose()?.flatten();
    let Some((forge, branch)) = forge.zip(run.request.git.branch.as_ref()) else { return Ok(None) };
    let Some(pull_request) = forge.find(branch.as_str())? else { return Ok(None) };
    let cursor = run.read(|entry| entry.progress.thread.comments_read.clone()).unwrap_or_default();
    let new = forge.new_comments(pull_request.number, &cursor)?;
    let count = new.comments.len();
    job.client.note(&format!("New review comments on {}: {count}", pull_request.url));
    run.amend(|entry| {
        entry.record.pull_request = Some(pull_request.url);
        if new.more {
            entry.record.warn("more review comments wait for another --continue");
        }
    });
    Ok(Some((new.comments, new.cursor)))
}

fn describe(Comment { author, kind, body, .. }: &Comment) -> String {
    let place = match kind {
        CommentKind::Inline { path, line: Some(line) } => format!(", on {path} line {line}"),
        CommentKind::Inline { path, line: None } => format!(", on {path}"),
        CommentKind::Conversation | CommentKind::Review => String::new(),
    };
    format!("{author}{place}:\n> {}", body.trim().replace('\n', "\n> "))
}
