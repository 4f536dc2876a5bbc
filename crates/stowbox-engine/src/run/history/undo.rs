//! Takes a read-only run's edits out of the project, so that no later run delivers them.

use std::path::Path;

use stowbox_model::error::Result;
use stowbox_snapshot::Note;

use super::store::{History, is_project};
use crate::run::handle::Run;
use crate::run::injection;

const MAX_NAMED: usize = 5;

/// Takes the project, with its `.git`, back to the checkpoint `before`. The home and `/data` stay,
/// since they hold the conversation. The newest checkpoint must hold the job's edits.
pub(crate) fn undo_project(run: &Run, before: &str) -> Result<()> {
    let history = History::of(run)?;
    let (store, name) = (&history.store, history.name());
    if !store.history(name)?.iter().any(|checkpoint| checkpoint.id == before) {
        run.warn("the checkpoint from before the job is gone, so any edits stay in the workspace");
        return Ok(());
    }
    let newest = store.find(name, None)?.id;
    let (old, new) = (store.snapshot(name, Some(before))?, store.snapshot(name, Some(&newest))?);
    let changes = new.changes_since(Some(&old), &|path| path.starts_with("project"))?;
    if changes.is_empty() && !store.needs_restore(name)? {
        return Ok(());
    }
    let files = changes.iter().filter_map(|change| change.path.strip_prefix("project").ok());
    let files = Vec::from_iter(files.filter(|path| !path.starts_with(".git")));
    if !files.is_empty() {
        let named = files.iter().take(MAX_NAMED).copied().map(Path::to_string_lossy);
        let more = if files.len() > MAX_NAMED { " and more" } else { "" };
        let warning = format!(
            "the run was read-only, so its edits to {}{more} were undone; the checkpoint {newest} has them",
            Vec::from_iter(named).join(", ")
        );
        run.update(|entry| entry.record.warn(warning))?;
    }

    let mut folders = history.folders(&injection::all(run)?)?;
    folders.retain(is_project);
    // With the run's label, a finisher that took over would restore the other folders too.
    let note = Note { message: format!("undo the edits of run {}", run.id), ..Note::default() };
    Ok(store.rewind(name, before, &folders, history.inherit_repo(note)).map(drop)?)
}
