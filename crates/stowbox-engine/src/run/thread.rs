//! Decides which thread a run belongs to, and hands the thread's state from run to run.
//!
//! A run joins the thread of the run that it continues. Otherwise it joins the one that has its
//! workspace and branch, or whose conversation it resumes there. What started the run plays no part.

use std::collections::HashSet;
use std::path::Path;

use stowbox_git::{Branch, BranchName, OtherThreads, Remote};
use stowbox_model::error::Result;
use stowbox_model::names::WorkspaceName;
use stowbox_model::record::{Ending, Record, State};
use stowbox_model::request::{Resume, RunRequest};
use stowbox_model::thread::ThreadState;

use crate::state::database::{Database, Entry};

/// How many of a workspace's other threads are looked for in what is checked out there.
const MAX_OTHER_THREADS: usize = 20;
/// How many forks of forks are followed back to their sources.
const MAX_SOURCES: usize = 8;

/// The start of the warning that the project lacks the remote's commits, which lasts while it does.
pub(crate) const NOT_MERGED: &str = "fetched but not merged, so merge it first:";

/// Returns the branch of a run's thread.
pub(crate) fn branch_of(entry: &Entry) -> Option<&BranchName> {
    entry.progress.thread.branch.as_ref().or(entry.record.branch.as_ref())
}

/// Gives a request that resumes a conversation, and names no branch, that conversation's branch.
pub(super) fn adopt_branch(database: &Database, request: &mut RunRequest) -> Result<()> {
    if request.git.branch.is_some() || request.job.resume.is_none() || !request.has_git() {
        return Ok(());
    }
    let runs = earlier_on_workspace(database, request)?;
    let Some(earlier) = runs.iter().find(|it| is_continued_by(it, request)) else { return Ok(()) };
    let git = database.request(&earlier.record.id)?.0.git;
    // Leave to push to the default branch is given for one run and its `--continue`s.
    if !git.allow_default_branch {
        request.git.branch = branch_of(earlier).cloned();
        request.git.base = request.git.base.take().or(git.base);
    }
    Ok(())
}

/// Puts a run that is being admitted into its thread.
pub(super) fn join(database: &Database, entry: &mut Entry, request: &RunRequest) -> Result<()> {
    let neighbours = earlier_on_workspace(database, request)?;
    let thread = match &request.internal.lineage.continues {
        Some(earlier) => Some(database.entry(earlier)?.record.thread),
        None => (neighbours.iter().find(|it| is_continued_by(it, request)))
            .map(|earlier| earlier.record.thread.clone()),
    };
    let Entry { record, progress } = entry;
    if let Some(thread) = thread {
        progress.thread = inherited_state(database, &database.runs_of_thread(&thread)?)?;
        record.thread = thread;
    } else if request.git.repo.is_some() {
        progress.thread.source_branches = source_branches(database, &record.workspace)?;
    }
    progress.thread.branch.clone_from(&request.git.branch);
    let task = request.job.task.clone().filter(|_| !request.git.read_only);
    progress.has_added_task = task.is_some();
    progress.thread.tasks.extend(task);
    progress.other_threads = other_threads(&neighbours, record, request);
    Ok(())
}

/// Returns the branches with a pull request of the workspaces that `workspace` is a fork of.
fn source_branches(database: &Database, workspace: &WorkspaceName) -> Result<Vec<BranchName>> {
    let (mut branches, mut name) = (Vec::new(), workspace.clone());
    for _ in 0..MAX_SOURCES {
        let Some(source) = database.workspace(&name)?.and_then(|row| row.forked_from) else {
            break;
        };
        let runs = database.runs_on(&source)?;
        let proposed = runs.iter().filter(|run| run.record.pull_request.is_some());
        for branch in proposed.filter_map(branch_of) {
            if branches.len() < MAX_OTHER_THREADS && !branches.contains(branch) {
                branches.push(branch.clone());
            }
        }
        name = source;
    }
    Ok(branches)
}

/// Returns the runs that the request's workspace has had, newest first. Those of an earlier workspace
/// of that name do not count, and each attempt is a thread of its own.
///
/// A repository may have been renamed, so only its commits tell whose work is checked out.
fn earlier_on_workspace(database: &Database, request: &RunRequest) -> Result<Vec<Entry>> {
    let name = request.sandbox.workspace.as_ref().filter(|_| !request.internal.lineage.is_attempt);
    let Some(row) = name.map(|name| database.workspace(name)).transpose()?.flatten() else {
        return Ok(Vec::new());
    };
    let mut runs = database.runs_on(&row.name)?;
    runs.retain(|Entry { record, .. }| {
        record.dir == request.sandbox.dir && record.ended_at.is_none_or(|end| end >= row.created_at)
    });
    Ok(runs)
}

/// Says whether a run was on `repo`, however either address is spelled.
fn is_on(record: &Record, repo: Option<&str>) -> bool {
    match (&record.repo, repo) {
        (Some(own), Some(repo)) => own.as_str() == repo || own.is_named_by(repo, Path::new("/")),
        (own, repo) => own.is_none() && repo.is_none(),
    }
}

fn is_continued_by(earlier: &Entry, request: &RunRequest) -> bool {
    if !is_on(&earlier.record, request.git.repo.as_deref()) {
        return false;
    }
    let Record { session, conversation_id, .. } = &earlier.record;
    match (&request.git.branch, &request.job.resume) {
        (Some(branch), _) => branch_of(earlier) == Some(branch),
        (None, Some(Resume::Latest)) => session.is_some(),
        (None, Some(Resume::Session(name))) => {
            [session, conversation_id].into_iter().flatten().any(|known| known == name)
        }
        (None, None) => false,
    }
}

/// Returns the state that the newest of a thread's `runs` has left.
fn inherited_state(database: &Database, runs: &[Entry]) -> Result<ThreadState> {
    let Some(latest) = runs.first() else { return Ok(ThreadState::default()) };
    if database.protocol_version(&latest.record.id)? == 1 {
        return Ok(state_from_records(runs));
    }
    let mut state = latest.progress.thread.clone();
    // An earlier run may have been delivered after the latest began.
    runs.iter().for_each(|run| state.commits.add_pushed(&run.progress.thread.commits));
    Ok(state)
}

/// Version 0.1.0 handed on only the tasks and the comments that were read. Its records tell the rest.
fn state_from_records(runs: &[Entry]) -> ThreadState {
    let started = runs.iter().find(|run| run.record.ending != Some(Ending::StartFailed));
    let mut state = started.map(|run| run.progress.thread.clone()).unwrap_or_default();
    for Entry { record, .. } in runs.iter().rev() {
        if let Some(tip) = record.commit.clone().filter(|_| record.pushed || record.dir.is_some()) {
            state.commits.add_unlisted(tip, record.created_at);
        }
        state.side_branches.extend(record.side_branches.iter().map(|side| side.name.clone()));
    }
    state
}

fn other_threads(neighbours: &[Entry], own: &Record, request: &RunRequest) -> OtherThreads {
    let mut threads = HashSet::from([&own.thread]);
    let branches = neighbours.iter().filter_map(|entry| {
        let Entry { record, .. } = entry;
        // What was not to be pushed is left for the next run to push.
        let commit =
            record.commit.clone().filter(|_| record.pushed || record.state != State::Done)?;
        let name = branch_of(entry)?.clone();
        threads.insert(&record.thread).then_some(Branch { name, commit })
    });
    OtherThreads {
        branches: branches.take(MAX_OTHER_THREADS).collect(),
        starts_from_base: request.job.task.is_some()
            && request.job.resume.is_none()
            && !request.git.read_only,
    }
}

/// Takes the task of a run that failed to start out of its thread.
pub(crate) fn withdraw_unstarted_task(Entry { record, progress }: &mut Entry) {
    if record.ending == Some(Ending::StartFailed) && std::mem::take(&mut progress.has_added_task) {
        progress.thread.tasks.pop();
    }
}

/// Returns the thread's earlier runs that are undelivered, if `record`'s run has delivered for them.
pub(crate) fn delivered_by(database: &Database, record: &Record) -> Result<Vec<Entry>> {
    if record.state != State::Done || !record.pushed || record.thread == record.id {
        return Ok(Vec::new());
    }
    let runs = database.runs_of_thread(&record.thread)?.into_iter();
    let earlier = runs.skip_while(|run| run.record.id != record.id).skip(1);
    Ok(earlier.filter(|it| it.record.state == State::Undelivered && it.progress.is_saved).collect())
}

/// Marks an undelivered run whose commits a later run of its thread has taken over with the
/// workspace. That run may have rewound or rewritten them, so they must not be pushed now.
pub(crate) fn note_successor(database: &Database, entry: &mut Entry) -> Result<()> {
    if entry.progress.delivery.is_some() || !entry.progress.is_saved {
        return Ok(());
    }
    let runs = database.runs_of_thread(&entry.record.thread)?;
    let id = entry.record.id.clone();
    for later in runs.iter().take_while(|run| run.record.id != id) {
        let Entry { record, progress } = later;
        let has_started = match record.state {
            State::Done => record.ending != Some(Ending::StartFailed),
            _ => progress.has_run,
        };
        let is_on_branch = is_on(record, entry.record.repo.as_ref().map(Remote::as_str))
            && branch_of(later) == branch_of(entry);
        if !has_started || !is_on_branch || database.request(&record.id)?.0.git.no_push {
            continue;
        }
        entry.progress.is_superseded = true;
        entry.record.warn(format_args!("a later run, {}, has taken over its work", record.id));
        if record.pushed {
            let own = &mut entry.record;
            (own.pushed, own.commit) = (true, record.commit.clone());
            (own.branch, own.pull_request) = (record.branch.clone(), record.pull_request.clone());
        }
        break;
    }
    Ok(())
}
