//! Passes a thread's state to the run's repository, and back once the project is checked out.

use stowbox_git::{BranchName, Oid, RunRepo, Source};
use stowbox_model::error::Result;
use stowbox_model::notes::Notes;
use stowbox_model::thread::ThreadState;

use crate::run::handle::Run;
use crate::run::origin::Origin;
use crate::run::summary;
use crate::state::database::Entry;

/// Tells `repo` what the thread knows of its branch.
pub(super) fn join(run: &Run, origin: &Origin, repo: &mut RunRepo) -> Result<()> {
    let (mut thread, others) =
        run.read(|entry| (entry.progress.thread.clone(), entry.progress.other_threads.clone()));
    match merged_commit(origin, repo, &thread) {
        Ok(merged) => merged.into_iter().for_each(|commit| thread.commits.add_merged(commit)),
        Err(error) => run.warn(format_args!("the pull request may have been merged: {error}")),
    }
    Ok(repo.join_thread(thread.commits, others)?)
}

/// Asks the forge whether a branch that is gone was merged. Git cannot tell if a reviewer edited it
/// before the squash.
fn merged_commit(origin: &Origin, repo: &RunRepo, thread: &ThreadState) -> Result<Option<Oid>> {
    let Source { continued_from: None, base_branch: Some(base), .. } = repo.source() else {
        return Ok(None);
    };
    let Some(number) = thread.authorship.number() else { return Ok(None) };
    let Some(forge) = origin.forge()? else { return Ok(None) };
    let found = forge.branches_of(number)?;
    Ok(thread.described_commit.clone().filter(|_| found.is_merged && found.base == base.as_str()))
}

/// Brings the thread's state in line with what the remote has now.
pub(super) fn update(run: &Run, repo: &RunRepo, notes: Notes) -> Result<()> {
    let (mut thread, has_task) =
        run.read(|entry| (entry.progress.thread.clone(), entry.progress.has_added_task));
    let Source { branch, base_branch, .. } = repo.source();
    if repo.was_merged() {
        notes(&format!("{branch} has been merged, and starts anew from the base"));
        thread.tasks.drain(..thread.tasks.len().saturating_sub(has_task.into()));
        (thread.summary, thread.check) = Default::default();
        thread.side_branches.clear();
        summary::remove(run)?;
    }
    for side in std::mem::take(&mut thread.side_branches) {
        if repo.has_branch(&side)? {
            thread.side_branches.insert(side);
        }
    }
    if let Some(other) = thread.stacked_on.take() {
        thread.stacked_on = repo.has_unmerged(&other)?.then_some(other);
        thread.was_stacked = true;
    }
    run.amend(|entry| {
        entry.record.base = thread.stacked_on.clone().or(base_branch.clone());
        entry.progress.thread = thread;
        note_branch(entry, branch);
    });
    Ok(())
}

/// A generated name that the repository cannot take has been replaced by now.
pub(super) fn note_branch(entry: &mut Entry, branch: &BranchName) {
    entry.record.branch = Some(branch.clone());
    entry.progress.thread.branch = Some(branch.clone());
}
