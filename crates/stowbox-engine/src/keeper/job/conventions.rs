//! Asks an agent to describe its work, in the way that the repository does.

use stowbox_model::error::Result;

use super::runner::JobRunner;

const REQUEST: &str = "# Describe your change

If you change the project, write /data/pull-request.md before you finish. Its first line is the pull \
request's title: what the change does, in at most 72 characters. The rest is the description, in \
Markdown. The two also become the commit message for what you leave uncommitted.

Write for a reviewer who has not seen your task: the problem, what you changed and why, how you \
tested it, and what is left. Be brief, and claim only what you did. The task is private, so do not \
quote it or say who asked. Here and in commit messages, mention nobody and close no issue: stowbox \
adds the issues that the task names, and the result of the check. HTML and images are not shown.

If the file exists, it describes the branch so far. Edit it to describe the whole branch as it now \
stands, and not only your last step, which gets a commit and a message of its own. If you only \
answer a question, leave the file alone.";

/// Returns the section of the agent's context, unless its work can reach no pull request.
pub(super) fn describe(job: &JobRunner) -> Result<Option<String>> {
    let repo = job.running.repo.as_ref().filter(|_| !job.request.git.read_only);
    let Some(repo) = repo else { return Ok(None) };
    let mut text = REQUEST.to_owned();
    if let Some(template) = repo.pull_request_template()? {
        text += "\n\nBelow the title, fill in the repository's template. Keep its headings, and \
                 tick only what is true:\n\n<template>\n";
        text += &(template + "\n</template>");
    }
    let subjects = repo.recent_subjects()?;
    if !subjects.is_empty() {
        text +=
            "\n\nWrite the title and your commit messages in the style of the latest commits:\n";
        text.extend(subjects.iter().map(|subject| format!("\n    {subject}")));
    }
    Ok(Some(job.running.masker.mask(&text).into_owned()))
}
