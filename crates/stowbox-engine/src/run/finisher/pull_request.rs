//! The finisher's step that opens a thread's pull request or brings it up to date, and posts the
//! run's answers there.

use jiff::Timestamp;
use stowbox_git::forge::{
    Description, Forge, ForgeError, Published, PullRequestSpec, Reply, sanitize,
};
use stowbox_model::duration::after;
use stowbox_model::error::{Error, Result};
use stowbox_model::notes::Notes;
use stowbox_model::record::Record;

use super::description;
use crate::run::handle::Run;
use crate::run::origin::Origin;

/// Does nothing for a thread's first run if that changed nothing.
pub(super) fn open_or_update(
    run: &Run,
    origin: &Origin,
    incomplete_reason: Option<String>,
    notes: Notes,
) -> Result<()> {
    let (record, thread) = run.read(|entry| (entry.record.clone(), entry.progress.thread.clone()));
    let git = &run.request.git;
    let has_changes = record.commit.is_some() && record.commit != thread.described_commit;
    let is_known = thread.described_commit.is_some() || thread.authorship.has_pull_request();
    let is_follow_up = record.thread != record.id || run.request.internal.lineage.is_follow_up();
    if !has_changes && !is_known && !is_follow_up {
        return Ok(());
    }
    // Work that was pushed straight to its base has nothing to be merged into.
    let branch = thread.branch.as_ref().or(record.branch.as_ref());
    let ends = branch.zip(record.base.as_ref()).filter(|(branch, base)| branch != base);
    let Some(((branch, base), forge)) = ends.zip(origin.forge()?) else { return Ok(()) };
    if defer_to_later_run(run, &record)? {
        return Ok(());
    }
    // One that was closed or merged comes back only with new work.
    let may_open = has_changes || (!is_known && has_unproposed_work(run, &record)?);
    notes("Writing the pull request");

    // A look around or a question does not finish unfinished work. An agent that is told to carry on may.
    let is_new_verdict =
        has_changes || record.check.is_some() || (record.agent.is_some() && record.task.is_none());
    let incomplete_reason = incomplete_reason.or(thread.draft_reason.filter(|_| !is_new_verdict));
    let (account, runs) = (description::account(run)?, run.ids_of_thread()?);
    let description = description::of(run, &account, incomplete_reason.as_deref())?;
    let spec = PullRequestSpec {
        branch: branch.as_str(),
        base: base.as_str(),
        is_base_chosen: git.base.is_some() || thread.was_stacked,
        title: &description.title,
        body: &description.body,
        draft: git.draft || incomplete_reason.is_some(),
        labels: &git.pr.labels,
        reviewers: &git.pr.reviewers,
        runs: &Vec::from_iter(runs.iter().map(String::as_str)),
        has_news: has_changes || record.check.is_some(),
        authorship: Some(&thread.authorship),
    };
    let published = run.effect("pull-request", || match may_open {
        true => forge.open_or_update(&spec).map(Some),
        false => forge.update(&spec),
    });
    let Some(published) = published.map_err(|error| note_wait(run, error))? else {
        return run.update(|entry| {
            if is_known {
                entry.record.warn("the pull request has been merged or closed, and was left alone");
            }
            (entry.progress.thread.replies, entry.progress.is_proposed) = (Vec::new(), true);
        });
    };

    let mut replies = thread.replies;
    replies.extend(run_comment(run, &published, &description, &replies, has_changes)?);
    let Published { number, url, draft, authorship, warnings } = published;
    // If the comments cannot be posted yet, the record still says where the pull request is.
    run.amend(|entry| {
        (entry.record.pull_request, entry.record.draft) = (Some(url), Some(draft));
        warnings.into_iter().for_each(|warning| entry.record.warn(warning));
        if let Some(authorship) = authorship {
            entry.progress.thread.authorship = authorship;
        }
    });
    post(run, &forge, number, &replies)?;
    run.update(|entry| {
        let thread = &mut entry.progress.thread;
        if is_new_verdict {
            thread.draft_reason = incomplete_reason;
        }
        thread.summary.on_branch = Some(account);
        thread.described_commit = record.commit.or(thread.described_commit.take());
        (thread.replies, entry.progress.is_proposed) = (Vec::new(), true);
    })
}

/// Ends the step if the pull request describes a later run's work, of which this is an earlier state.
fn defer_to_later_run(run: &Run, record: &Record) -> Result<bool> {
    let is_retry = run.read(|entry| entry.progress.failed_deliveries > 0);
    let later = if is_retry { run.later_runs()? } else { Vec::new() };
    let has_described = |later: &Record| later.thread == record.thread && later.draft.is_some();
    let Some(later) = later.into_iter().find(has_described) else { return Ok(false) };
    run.update(|entry| {
        (entry.record.pull_request, entry.progress.is_proposed) = (later.pull_request, true);
    })?;
    Ok(true)
}

/// Whether the thread has pushed, and never had a pull request, as after `--no-pr`.
fn has_unproposed_work(run: &Run, record: &Record) -> Result<bool> {
    let runs = run.with_database(|database| database.runs_of_thread(&record.thread))?;
    Ok(runs.iter().any(|it| it.record.pushed)
        && runs.iter().all(|it| it.record.pull_request.is_none()))
}

/// Returns the run's one comment of its own: the agent's answer if it changed nothing, or else, on
/// someone else's pull request, what the block would have said.
fn run_comment(
    run: &Run,
    published: &Published,
    description: &Description,
    replies: &[Reply],
    has_changes: bool,
) -> Result<Option<Reply>> {
    let (record, tasks) =
        run.read(|entry| (entry.record.clone(), entry.progress.thread.tasks.len()));
    // Review comments are answered by `replies`, and with no task there is no question.
    let is_asked = run.read(|entry| entry.progress.may_post_message) && record.task.is_some();
    let answer =
        record.last_words.filter(|words| is_asked && !has_changes && !words.trim().is_empty());
    let text = match answer {
        Some(answer) => sanitize(&answer, &run.scanner()?),
        None if published.authorship.is_none() && (has_changes || record.check.is_some()) => {
            format!(
                "### {}\n\n{}",
                sanitize(&description.title, &run.scanner()?).trim(),
                description.body
            )
        }
        None => return Ok(None),
    };
    // A running sandbox is one run, and may be given many tasks.
    let reply = Reply { key: format!("{} {tasks}", run.id), to: None, text };
    Ok(replies.iter().all(|other| other.text != reply.text).then_some(reply))
}

/// A refusal, as of a locked conversation, does not undo the delivery.
fn post(run: &Run, forge: &Forge, number: u64, replies: &[Reply]) -> Result<()> {
    if replies.is_empty() {
        return Ok(());
    }
    match run.effect("comment", || forge.post(number, replies)) {
        Err(error) if error.is_temporary() => return Err(note_wait(run, error)),
        Err(error) => run.warn(format_args!("the run's comments were not posted: {error}")),
        Ok(()) => run.amend(|entry| entry.record.comments_posted = Some(replies.len())),
    }
    Ok(())
}

/// Keeps the sweeper from trying again sooner than the forge has asked.
fn note_wait(run: &Run, error: ForgeError) -> Error {
    if let Some(wait) = error.retry_after() {
        run.amend(|entry| entry.progress.due_at = Some(after(Timestamp::now(), wait)));
    }
    error.into()
}
