//! Keeps the record of what setup and the check wrote in a project, beside that project.
//!
//! The record is in `/data`, so a checkpoint, a fork or a rewind holds it together with the files
//! that it describes. The sandbox can edit it, and gains only to have its own files left out of its
//! commits, where the summary names them.

use stowbox_git::{Byproducts, GitSandbox, RunRepo};
use stowbox_model::error::Result;

use super::handle::Run;
use super::setup::Cache;
use crate::state::versioned_file::VersionedFile;

/// Returns the record.
pub(crate) fn read(run: &Run) -> Result<Byproducts> {
    Ok(file(run)?.read()?.unwrap_or_else(|| assumed_from_setup(run)))
}

/// Runs `work` with the record loaded into `repo`, and stores any change to it.
pub(crate) fn change<T>(
    run: &Run,
    repo: &RunRepo,
    work: impl FnOnce() -> stowbox_git::Result<T>,
) -> Result<T> {
    let file = file(run)?;
    let stored = file.read()?;
    *repo.byproducts() = stored.clone().unwrap_or_else(|| assumed_from_setup(run));
    let result = work();
    let record = repo.byproducts().clone();
    // A workspace with no file of ours can count as untouched.
    let is_needed =
        record != Byproducts::default() || assumed_from_setup(run) != Byproducts::default();
    match stored {
        Some(_) if !is_needed => file.remove()?,
        stored if is_needed && stored.as_ref() != Some(&record) => file.write(&record)?,
        _ => {}
    }
    Ok(result?)
}

/// Loads the record into `repo`, and ends any step that is still open.
pub(crate) fn end_step(run: &Run, repo: &RunRepo, sandbox: &dyn GitSandbox) -> Result<()> {
    let is_uncertain = !run.read(|entry| entry.progress.is_step_alone);
    change(run, repo, || repo.end_step(sandbox, is_uncertain))?;
    note_other_writer(run)
}

/// Notes that from now on, a change to the project need not be the open step's.
pub(crate) fn note_other_writer(run: &Run) -> Result<()> {
    match run.read(|entry| entry.progress.is_step_alone) {
        true => run.update(|entry| entry.progress.is_step_alone = false),
        false => Ok(()),
    }
}

/// A setup that ran with no repository left only the names of what it made.
fn assumed_from_setup(run: &Run) -> Byproducts {
    run.read(|entry| Byproducts::assumed(&entry.progress.installed, entry.record.created_at))
}

fn file(run: &Run) -> Result<VersionedFile> {
    Cache::record_file(&run.home, &run.request, &run.workspace, "byproducts")
}
