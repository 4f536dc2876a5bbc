//! The one way in which a run ends, whatever ended it.
//!
//! Each step is recorded when it is done and is safe to repeat, so any process that holds the run's
//! lock can call [`finish`], however far an earlier one got.
//!
//! Invariant: nothing reads or rewrites the workspace until every guest on record has ended.

mod deliver;
mod description;
mod no_pull_request;
pub(crate) mod on_finish;
mod pull_request;
mod retention;
mod save;

use std::time::Duration;

use jiff::Timestamp;
use stowbox_files::remove_tree;
use stowbox_git::RunRepo;
use stowbox_model::duration::after;
use stowbox_model::error::{Cannot, Error, ErrorKind, Result};
use stowbox_model::names::RunId;
use stowbox_model::notes::Notes;
use stowbox_model::process_kind::GUEST_ARGUMENT;
use stowbox_model::record::{Ending, Record, State};
use stowbox_model::request::RunRequest;
use stowbox_sandbox::Launcher;

use super::handle::Run;
use super::{history, limits, thread, unpushed_patch};
use crate::state::database::{Database, Entry};
use crate::state::home::{Home, Lock};
use crate::state::trace::OrWarn;

const FIRST_RETRY: Duration = Duration::from_secs(30);
const LONGEST_RETRY: Duration = Duration::from_secs(3600);

/// Finishes a run whose keeper is gone, or retries an undelivered one.
pub(crate) fn take_over(run: &Run, notes: Notes) -> Result<Record> {
    let (state, is_saved) = run.read(|entry| (entry.record.state, entry.progress.is_saved));
    if state == State::Done {
        return Ok(run.record());
    }
    run.trace.span().in_scope(|| tracing::info!(state = state.as_str(), "taking over"));
    run.kill_host_children()?;
    let is_rewound = state == State::Undelivered && is_saved && is_rewound(run)?;
    run.update_with(|database, entry| {
        if is_rewound {
            forget_work(entry);
        } else if state == State::Undelivered {
            thread::note_successor(database, entry)?;
        }
        let record = &mut entry.record;
        record.end(Ending::KeeperDied, run.request.has_job().then_some(137));
        record.keeper_pid = None;
        if state == State::Undelivered && !entry.progress.is_saved {
            if let Some(other) = database.active_run(&record.workspace)? {
                return Err(other.workspace_in_use_error());
            }
            record.state = State::Finishing;
        }
        Ok(())
    })?;
    finish(run, &|note| {
        tracing::debug!("{note}");
        notes(note);
    })
}

/// Says whether the workspace has been rewound since the run saved it, and not used since.
fn is_rewound(run: &Run) -> Result<bool> {
    let has_started = |later: &Record| later.ending != Some(Ending::StartFailed);
    Ok(run.request.git.repo.is_some()
        && history::is_rewound_since_end(run)?
        && !run.later_runs()?.iter().any(has_started))
}

/// Makes a run save its workspace again, and deliver that in place of what it had saved.
fn forget_work(Entry { record, progress }: &mut Entry) {
    (progress.is_saved, progress.rescue, progress.delivery) = (false, None, None);
    (record.commit, record.changes, record.check, record.pushed) = (None, None, None, false);
    (record.branch, progress.is_proposed) =
        (progress.thread.branch.clone().or(record.branch.take()), false);
    record.warn("the workspace was rewound after the run, and is delivered as it is now");
}

/// Finishes the run that occupies a workspace, unless another process finishes it first.
pub(crate) fn finish_active_run(home: &Home, id: &RunId, notes: Notes) -> Result<()> {
    let run = Run::load(home, id, home.lock(Lock::Run(id))?)?;
    if run.read(|entry| entry.record.state.is_live()) {
        notes(&format!("Finishing {id}, which has the workspace"));
        take_over(&run, notes)?;
    }
    Ok(())
}

/// Takes a run that has ended to `done` or `undelivered`, and releases its lock. After an error, the
/// run is still unfinished.
pub(crate) fn finish(run: &Run, notes: Notes) -> Result<Record> {
    let _span = run.trace.span().entered();
    run.amend(thread::withdraw_unstarted_task);
    let finished = kill_guests(run).and_then(|()| {
        // A failure to save is local, as a full disk is, so a retry may succeed.
        let saved = reclaim_files(run).and_then(|()| save::save_work(run, notes));
        let saved = saved.map_err(Error::into_temporary);
        // A failed step does not skip the next.
        let delivered = deliver::deliver(run, None, run.record().draft_reason(), notes);
        no_pull_request::explain(run, &saved.clone().and(delivered.clone()));
        unpushed_patch::save(run).or_warn("keep the patch of the unpushed work");
        let uploaded = run.effect("upload", || history::upload(run, notes));
        let delivered = saved.and(delivered).and(uploaded);
        kill_guests(run)?;
        run.effect("release", || limits::release(run))?;
        crate::config::host_paths::release(&run.home, &run.id, &run.request)?;
        match delivered {
            Ok(()) => complete(run),
            Err(error) => postpone(run, error),
        }
    });
    if let Err(error) = &finished {
        // If the record cannot be written either, the caller still has the error.
        run.update(|entry| entry.record.delivery_error = Some(error.clone()))
            .or_warn("record the finisher's error");
    }
    run.release();
    finish_predecessors(run).or_warn("finish the thread's undelivered runs");
    finished.and_then(|()| on_finish::notify(run))
}

/// Finishes the undelivered runs whose work `run` has delivered.
fn finish_predecessors(run: &Run) -> Result<()> {
    let own = run.record();
    for Entry { record, .. } in
        run.with_database(|database| thread::delivered_by(database, &own))?
    {
        if let Some(lock) = run.home.try_lock(Lock::Run(&record.id))? {
            take_over(&Run::load(&run.home, &record.id, lock)?, &|_| {})?;
        }
    }
    Ok(())
}

/// Delivers what a running sandbox has done so far. `incomplete_reason` makes the pull request a draft.
pub(crate) fn deliver_so_far(
    run: &Run,
    repo: Option<&RunRepo>,
    incomplete_reason: Option<String>,
    notes: Notes,
) -> Result<()> {
    save::save_commits(run, repo, notes)?;
    // This task has its own final message and check, even if it changed nothing.
    run.update(|entry| entry.progress.is_proposed = false)?;
    let delivered = deliver::deliver(run, repo, incomplete_reason, notes);
    no_pull_request::explain(run, &delivered);
    delivered
}

/// Kills the run's guests, and waits: a free lock does not mean that the sandbox has stopped writing.
pub(crate) fn kill_guests(run: &Run) -> Result<()> {
    for guest in run.read(|entry| entry.progress.guests.clone()) {
        guest.kill_and_wait().cannot("end the sandbox")?;
    }
    Ok(())
}

/// Takes back the files that the sandbox's other user ids own, which could be neither saved nor
/// deleted.
fn reclaim_files(run: &Run) -> Result<()> {
    let Some((ids, folders)) = run.read(|entry| entry.progress.subordinate_ids.clone()) else {
        return Ok(());
    };
    Launcher::spawn(GUEST_ARGUMENT)?.reclaim(ids, folders)?;
    run.update(|entry| entry.progress.subordinate_ids = None)
}

fn complete(run: &Run) -> Result<()> {
    save::keep_withheld_commits(run)?;
    run.effect("remove-scratch", || remove_tree(&run.home.scratch(&run.id)))?;
    let unfinished = run.read(Entry::clone);
    let is_kept = run.update_with(|database, entry| {
        let is_kept = note_done(database, &run.request, entry)?;
        on_finish::note_if_due(run, entry);
        entry.progress.due_at = Some(after(Timestamp::now(), run.request.sandbox.keep));
        Ok(is_kept)
    })?;
    // Folders that are not durable need no removal, and a sweep removes the bucket's copy.
    if is_kept || !run.home.capabilities().is_durable {
        return run.with_database(|database| database.flush());
    }
    let expire = || run.with_database(|database| run.workspace.expire(&run.home, database));
    run.effect("remove-workspace", expire).map(drop).or_else(|error| {
        // The run stays unfinished until its workspace is gone.
        run.amend(|entry| *entry = unfinished);
        postpone(run, error.into_temporary())
    })
}

/// Makes an entry `done`, and says whether its workspace is kept.
pub(crate) fn note_done(
    database: &Database,
    request: &RunRequest,
    entry: &mut Entry,
) -> Result<bool> {
    let is_kept = retention::set_expiry(database, request, entry)?;
    let record = &mut entry.record;
    (record.state, record.keeper_pid, record.delivery_error) = (State::Done, None, None);
    record.workspace_kept = Some(is_kept);
    // The record now says all that is worth knowing of the steps.
    entry.progress.forget_steps();
    Ok(is_kept)
}

fn postpone(run: &Run, error: Error) -> Result<()> {
    retention::pin_unsaved(run)?;
    run.update(|entry| {
        note_undelivered(entry, error);
        on_finish::note_if_due(run, entry);
    })?;
    run.with_database(|database| database.flush())
}

pub(crate) fn note_undelivered(entry: &mut Entry, error: Error) {
    let wait = FIRST_RETRY.saturating_mul(1 << entry.progress.failed_deliveries.min(16));
    entry.progress.failed_deliveries += 1;
    // A refusal will not change by itself, so it waits for `deliver`.
    // The step that failed may have been told to wait longer.
    let due_at = Some(after(Timestamp::now(), wait.min(LONGEST_RETRY))).max(entry.progress.due_at);
    entry.progress.due_at = due_at.filter(|_| error.kind == ErrorKind::Temporary);
    let record = &mut entry.record;
    (record.state, record.keeper_pid, record.delivery_error) =
        (State::Undelivered, None, Some(error));
    record.workspace_kept = Some(true);
}
