//! What an agent is told at each turn, besides its task: its branch, its memory and the learnings.

use stowbox_model::error::Result;
use stowbox_sandbox::GeneratedFile;

use super::runner::JobRunner;
use crate::run::handle::Run;
use crate::run::{data_text, learnings};

const LEARNINGS_FILE: &str = "/opt/stowbox/learnings.md";
const READ_ONLY: &str = "# This run\n\nThis run is read-only. Your final message is its only result, so \
    give your whole answer, plan or review there. You can read, build and test, but you cannot push or \
    post, and your edits and commits in the project are undone when you finish.";

/// `conventions` says how to describe the work. It is the same at each turn.
pub(super) fn describe(job: &JobRunner, conventions: Option<&str>) -> Result<String> {
    let run = &job.keeper.run;
    let this_run = if run.request.git.read_only { Some(READ_ONLY.into()) } else { branch(run) };
    let mut sections = Vec::from_iter(this_run);
    sections.extend(conventions.map(str::to_owned));
    sections.extend(job.request.internal.trigger.as_ref().map(|it| it.briefing.clone()));
    let attachments = job.attachments();
    if !attachments.is_empty() {
        sections.push(format!("# Attachments\n\n{}", attachments.join("\n")));
    }
    match data_text::read(run, "MEMORY.md") {
        Ok(Some((memory, is_cut))) if !memory.trim().is_empty() => {
            let rest = if is_cut { "\n\n[This is only the start of the file.]" } else { "" };
            sections
                .push(format!("# Your memory, from /data/MEMORY.md\n\n{}{rest}", memory.trim()));
        }
        Ok(_) => {}
        Err(error) => run.warn(format_args!("the agent ran without its memory: {error}")),
    }
    let learnings = run.with_database(|database| {
        learnings::compile(database, run.request.sandbox.project.as_deref())
    })?;
    if let Some(learnings) = learnings {
        job.running.sandbox.place(vec![GeneratedFile::new(LEARNINGS_FILE, learnings.as_str())])?;
        sections.push(learnings);
    }
    Ok(sections.join("\n\n"))
}

fn branch(run: &Run) -> Option<String> {
    let (branch, request) = (run.read(|entry| entry.record.branch.clone())?, &run.request);
    let rule = match &request.git.repo {
        None => "What you commit is handed to the user as that branch.",
        Some(_) if request.git.no_push || request.internal.lineage.is_attempt => {
            "Commit to it, but do not push."
        }
        Some(_) => "Commit to it. It is the only branch that you can push.",
    };
    let only: Vec<_> = request.git.only.iter().map(|path| path.as_str()).collect();
    let only = (!only.is_empty()).then(|| format!(" Only changes in {} count.", only.join(", ")));
    Some(format!("# This run\n\nYour branch is `{branch}`. {rule}{}", only.unwrap_or_default()))
}

/// Returns the text of the workspace's `/data/config.json`, which is empty if there is none.
pub(super) fn config(run: &Run) -> Result<String> {
    Ok(data_text::read(run, "config.json")?.map(|(text, _)| text).unwrap_or_default())
}
