//! What a run does to its workspace's history, from its start to its finisher.

use stowbox_files::Root;
use stowbox_model::error::{Error, ErrorKind, Result};
use stowbox_model::names::WorkspaceName;
use stowbox_model::notes::Notes;
use stowbox_model::progress::Touched;
use stowbox_snapshot::{Checkpoint, CheckpointOptions, Note, Watcher};

use super::store::History;
use super::unpushed::REPO_LABEL;
use crate::run::handle::Run;
use crate::run::injection;
use crate::run::workspace::Workspace;
use crate::state::database::Entry;
use crate::state::home::Lock;
use crate::state::trace::OrWarn;

/// The label that names the run which took a checkpoint.
pub(crate) const RUN_LABEL: &str = "run";
/// How many of the paths that a checkpoint skipped are named in the record.
const MAX_NAMED: usize = 20;

/// Describes a checkpoint that `run` takes.
pub(crate) fn note_of(run: &Run, mut note: Note) -> Note {
    note.labels.insert(RUN_LABEL.into(), run.id.to_string());
    note.labels.extend(run.request.git.repo.clone().map(|url| (REPO_LABEL.into(), url)));
    note
}

/// Makes a starting run's folders exist and hold the workspace's newest checkpoint.
pub(crate) fn bring_up_to_date(run: &Run, notes: Notes) -> Result<()> {
    let lock = run.home.lock(Lock::Workspace(&run.workspace.name))?;
    // Only the bucket knows whether a name that the user gave is a new one.
    let is_unknown = run.request.sandbox.workspace.is_some()
        && !run.request.internal.lineage.is_workspace_unnamed
        && run.read(|entry| entry.progress.made_workspace);
    if run.request.sandbox.workspace.is_some() {
        restore_if_behind(run, is_unknown, notes)?;
    }
    if run.request.sandbox.store.is_some() {
        match History::of(run)?.store.check_bucket() {
            // The first upload checks it too.
            Err(error) if error.is_temporary() => {}
            other => other?,
        }
    }
    run.workspace.make()?;
    History::local(&run.home, run.workspace.clone())
        .set_upload_ignored(run.request.sandbox.upload_ignored)?;
    drop(lock);
    // A clone needs an empty folder, so its first sync comes after the start.
    if run.request.sandbox.sync.is_some() && !awaits_clone(run) {
        let is_unknown = is_unknown && run.read(|entry| entry.progress.made_workspace);
        tolerate_outage(run, is_unknown, super::sync::sync_setting(run))?;
    }
    Ok(())
}

fn restore_if_behind(run: &Run, is_unknown: bool, notes: Notes) -> Result<()> {
    let (history, warn) = (History::of(run)?, |warning: &str| run.warn(warning));
    if let Some(url) = history.bucket_url() {
        notes(&format!("Looking in {url}"));
    }
    let is_durable = run.home.capabilities().is_durable;
    let has_changed = match is_durable {
        true => tolerate_outage(run, is_unknown, history.catch_up(&warn))?,
        // There is no local copy to start from.
        false => history.catch_up(&warn)?,
    };
    let row = run.with_database(|database| database.workspace(&run.workspace.name))?;
    if let Some(mut row) = row.clone().filter(|_| has_changed) {
        // A workspace that another machine has used no longer expires here.
        row.is_named |= is_durable;
        history.update_row(&mut row)?;
        run.with_database(|database| database.save_workspace(&row))?;
    }
    if history.has_checkpoints()? && run.read(|entry| entry.progress.made_workspace) {
        run.update(|entry| entry.progress.made_workspace = false)?;
    }
    if history.is_ahead_of_folders()? {
        let source = row.and_then(|row| row.forked_from);
        let source = source.map(|name| Workspace::new(&run.home, name));
        notes(&format!("Restoring {}", history.name()));
        history.restore(source.as_ref(), &warn)?;
    }
    history.warn_of_replaced_project(&warn)
}

fn awaits_clone(run: &Run) -> bool {
    run.request.git.repo.is_some() && !run.workspace.folder(Root::Project).join(".git").exists()
}

fn tolerate_outage<T: Default>(run: &Run, is_unknown: bool, result: Result<T>) -> Result<T> {
    match result {
        Err(error) if error.kind == ErrorKind::Temporary && is_unknown => {
            Err(unknown_in_outage(&run.workspace.name, &error))
        }
        Err(error) if error.kind == ErrorKind::Temporary => {
            run.warn(format_args!("it started from what this machine has: {error}"));
            Ok(T::default())
        }
        other => other,
    }
}

/// Refuses a name that the bucket may have, and that this machine has never seen.
pub(crate) fn unknown_in_outage(name: &WorkspaceName, cause: &Error) -> Error {
    let message =
        format!("the workspace {name} is not on this machine, and may be in the store: {cause}");
    Error::new(ErrorKind::Temporary, message).with_hint("Try again when the store can be reached.")
}

/// Saves a run's folders, and notes the checkpoint for the record's next commit.
pub(crate) fn checkpoint(
    run: &Run,
    note: Note,
    only_if_changed: bool,
    watcher: Option<&mut Watcher>,
) -> Result<Checkpoint> {
    let history = History::of(run)?;
    let is_behind = history.is_project_stale() || history.store.needs_restore(history.name())?;
    if watcher.is_none() && is_behind {
        // This is a late retry. The folders were saved before the history moved on without them.
        return Ok(history.store.find(history.name(), None)?);
    }
    let take = CheckpointOptions { note: note_of(run, note), only_if_changed, watcher };
    let taken = history.take(&injection::current(run)?, take)?;
    run.amend(|entry| entry.record.checkpoint = Some(taken.checkpoint.id.clone()));
    for skipped in taken.skipped.iter().take(MAX_NAMED) {
        run.warn(format_args!(
            "not in the checkpoint: {} {}",
            skipped.path.display(),
            skipped.reason
        ));
    }
    Ok(taken.checkpoint)
}

/// Makes the folders ready for the finisher's checkpoint: completes a rewind that the keeper died
/// in, and syncs a last time with the bucket prefix that the `sync` setting names.
pub(crate) fn sync(run: &Run, notes: Notes) -> Result<()> {
    if run.read(|entry| entry.record.checkpoint.is_some()) {
        complete_rewind(run)?;
    }
    if run.request.sandbox.sync.is_some() {
        notes("Syncing");
        super::sync::sync_setting(run)?;
    }
    Ok(())
}

fn complete_rewind(run: &Run) -> Result<()> {
    let history = History::of(run)?;
    let (store, name) = (&history.store, history.name());
    if store.needs_restore(name)?
        && store.find(name, None)?.labels.get(RUN_LABEL) == Some(&run.id.0)
    {
        store.restore(name, &history.folders(&injection::current(run)?)?)?;
    }
    Ok(())
}

/// Sends the run's checkpoints to the bucket, if there is one. Those of a run that has ended say
/// whether its work is pushed.
pub(crate) fn upload(run: &Run, notes: Notes) -> Result<()> {
    // A failure here is local, as a full disk is, so a retry may succeed.
    let marked = super::unpushed::mark_end_of(run).map_err(Error::into_temporary);
    send(run, notes).and(marked)
}

fn send(run: &Run, notes: Notes) -> Result<()> {
    let will_be_deleted = run.request.sandbox.workspace.is_none()
        && run.read(|it| it.progress.touched == Touched::Nothing);
    if run.request.sandbox.store.is_none() || will_be_deleted {
        return Ok(());
    }
    run.unseal_error.clone().map_or(Ok(()), Err)?;
    let history = History::of(run)?;
    let row = run.with_database(|database| database.workspace(&run.workspace.name))?;
    // The bucket's copy of an unnamed workspace expires with it.
    if row.is_some_and(|row| !row.is_named) && history.has_checkpoints()? {
        // A failure here is local, as a full disk is, so a retry may succeed.
        history.record_pending_upload().map_err(Error::into_temporary)?;
    }
    if !history.store.is_upload_pending(history.name())? {
        note_uploaded(run);
        return Ok(());
    }
    notes("Uploading");
    history.upload(&|warning| run.warn(warning)).inspect_err(|_| {
        // This lets a sweeper retry the upload, even if a refused push waits for `deliver`.
        history.record_pending_upload().or_warn("leave the upload to a sweeper");
    })?;
    let fork = history.store.fork_in_bucket(history.name())?.and_then(|fork| fork.parse().ok());
    run.amend(|entry| entry.record.fork = fork);
    note_uploaded(run);
    Ok(())
}

fn note_uploaded(run: &Run) {
    run.amend(|Entry { record, progress }| {
        if progress.is_saved && record.ending.is_some() {
            progress.uploaded_at.get_or_insert_with(jiff::Timestamp::now);
        }
    });
}
