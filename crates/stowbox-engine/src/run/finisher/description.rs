//! Gathers what a pull request says of a thread. All of it is true of the pushed commit.

use stowbox_git::forge::{CheckResult, Description, Note, RunSummary, describe};
use stowbox_git::{Oid, Reason};
use stowbox_model::description::{Account, CheckState, Verdict};
use stowbox_model::error::Result;

use crate::run::handle::Run;
use crate::run::summary;

/// Returns what is said of the thread's branch, which lacks work that went to a side branch.
pub(super) fn account(run: &Run) -> Result<Account> {
    let earlier = run.read(|entry| {
        let progress = &entry.progress;
        let head = progress.delivery.as_ref().and_then(|delivery| delivery.head.as_ref());
        let is_aside = head.is_some_and(|head| progress.thread.branch.as_ref() != Some(&head.name));
        progress.thread.summary.on_branch.clone().filter(|_| is_aside)
    });
    earlier.map_or_else(|| summary::current(run), Ok)
}

/// `incomplete_reason` says why the pull request is a draft.
pub(super) fn of(
    run: &Run,
    account: &Account,
    incomplete_reason: Option<&str>,
) -> Result<Description> {
    let thread = run.read(|entry| entry.progress.thread.clone());
    let checked = checked_commit(run)?;
    let check = thread.check.as_ref().zip(checked.as_ref());
    let summary = RunSummary {
        summary: &account.text,
        tasks: &account.tasks,
        run_id: run.id.as_str(),
        draft_reason: incomplete_reason,
        check: check.map(|(CheckState { command, .. }, (commit, verdict))| CheckResult {
            command,
            commit: commit.short(),
            passed: verdict.as_ref().map(|verdict| verdict.passed),
            output: verdict.as_ref().map_or("", |verdict| &verdict.output),
        }),
        notes: &notes(run, checked.as_ref().and_then(|(_, verdict)| verdict.as_ref())),
    };
    Ok(describe(&summary, &run.scanner()?))
}

/// Says why the pull request is a draft, if the job's check ran on other files than were pushed.
pub(super) fn unchecked_reason(run: &Run) -> Result<Option<String>> {
    const REASON: &str = "the branch has changed since the check ran";
    let has_run = run.read(|entry| entry.record.check.is_some());
    if !has_run || !matches!(checked_commit(run)?, Some((_, None))) {
        return Ok(None);
    }
    let has_verdict = run.read(|entry| {
        entry.progress.thread.check.as_ref().is_some_and(|check| check.verdict.is_some())
    });
    let reason = if has_verdict { REASON } else { "the check could not be run on the commit" };
    run.warn(reason);
    Ok(Some(reason.to_owned()))
}

/// For a thread with a check, returns the pushed commit and the verdict on that commit's files.
fn checked_commit(run: &Run) -> Result<Option<(Oid, Option<Verdict>)>> {
    let Some(check) = run.read(|entry| entry.progress.thread.check.clone()) else {
        return Ok(None);
    };
    let Some(repo) = run.repo(None)? else { return Ok(None) };
    let tip = repo.pushed_tip(&repo.source().branch)?;
    Ok(tip.map(|(commit, tree)| (commit, check.verdict.filter(|verdict| verdict.tree == tree))))
}

/// Names the work that the pull request lacks. The run's other warnings are for its user alone.
fn notes(run: &Run, verdict: Option<&Verdict>) -> Vec<Note> {
    let (rescue, thread) =
        run.read(|entry| (entry.progress.rescue.clone(), entry.progress.thread.clone()));
    let note = |subject: &str, remark: String| Note { subject: subject.to_owned(), remark };
    let withheld = rescue.unwrap_or_default().withheld;
    let work = withheld.iter().filter(|it| it.reason.is_work() && it.reason != Reason::Cache);
    let why = |reason| match reason {
        Reason::Emptied => format!("was left as it was: {reason}"),
        Reason::UncertainChange => reason.to_string(),
        _ => format!("was left out: it {reason}"),
    };
    let mut notes: Vec<_> = work.map(|it| note(&it.path, why(it.reason))).collect();
    let unseen = verdict.filter(|verdict| !verdict.passed).map_or(&[][..], |it| &it.set_aside);
    for path in unseen.iter().filter(|path| withheld.iter().all(|it| it.path != **path)) {
        notes.push(note(path, "is not pushed, so the check ran without it".into()));
    }
    let more = "is a branch with more of this work";
    notes.extend(thread.side_branches.iter().map(|side| note(side.as_str(), more.into())));
    let first = "is to be merged first: this work is stacked on it";
    notes.extend(thread.stacked_on.map(|other| note(other.as_str(), first.into())));
    let shared = "has its own pull request, and this one holds commits of it too";
    notes.extend(thread.overlapping.iter().map(|other| note(other.as_str(), shared.into())));
    notes
}
