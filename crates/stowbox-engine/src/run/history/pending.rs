//! Uploads and removals that a sweeper completes after their caller has exited.
//!
//! A sweeper has no credentials of its own. So a file in `errands/` holds the bucket's, sealed: while a
//! workspace's upload is pending and, if it has no name, until it has expired in the bucket too.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use stowbox_files::remove_tree;
use stowbox_model::error::{Cannot, Result};
use stowbox_model::names::WorkspaceName;
use stowbox_model::notes::Notes;
use stowbox_snapshot::{Prune, Store, UploadReceipt};

use super::cleanup;
use super::store::{BucketAccess, History, open_store};
use crate::run::workspace::{Workspace, imports};
use crate::state::database::Database;
use crate::state::home::{Home, Lock, unless_missing, write_durably};
use crate::state::seal::Seal;
use crate::state::trace::OrWarn;

#[derive(Serialize, Deserialize)]
struct PendingUpload {
    access: BucketAccess,
    /// Set once the workspace is gone from this machine.
    #[serde(rename = "is_forgotten")]
    is_removed: bool,
    /// What must then be removed from the bucket.
    #[serde(rename = "footprint")]
    receipt: Option<UploadReceipt>,
}

impl PendingUpload {
    fn folder(home: &Home) -> PathBuf {
        home.path().join("errands")
    }

    fn path(home: &Home, name: &WorkspaceName) -> PathBuf {
        Self::folder(home).join(name.as_str())
    }

    fn label(name: &WorkspaceName) -> String {
        format!("the store's credentials for the workspace {name}")
    }

    fn load(home: &Home, name: &WorkspaceName) -> Result<Option<Self>> {
        let (label, read) = (Self::label(name), fs::read(Self::path(home, name)));
        if read.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
            return Ok(None);
        }
        Seal::open(home)?.reveal_json(&label, &read.cannot(format_args!("read {label}"))?)
    }

    fn save(&self, home: &Home, name: &WorkspaceName) -> Result<()> {
        let label = Self::label(name);
        let sealed = Seal::open(home)?.close_json(&label, self)?;
        write_durably(&Self::path(home, name), &sealed).cannot(format_args!("keep {label}"))
    }

    fn delete(home: &Home, name: &WorkspaceName) -> Result<()> {
        unless_missing(fs::remove_file(Self::path(home, name)))
            .cannot(format_args!("delete {}", Self::label(name)))
    }
}

impl History {
    /// Lets a sweeper reach the bucket. Call it before adding the checkpoints that are to go there.
    pub(crate) fn record_pending_upload(&self) -> Result<()> {
        let Some(access) = self.access.clone() else { return Ok(()) };
        PendingUpload { access, is_removed: false, receipt: None }
            .save(&self.home, &self.workspace.name)
    }

    /// Uploads, and deletes a [`PendingUpload`] that is complete. It takes the workspace's lock.
    pub(crate) fn publish(&self, database: &Database, warn: Notes) -> Result<()> {
        let name = &self.workspace.name;
        self.upload(warn)?;
        let _lock = self.home.lock(Lock::Workspace(name))?;
        let is_named = database.workspace(name)?.is_some_and(|row| row.is_named);
        if is_named && self.access.is_some() && !self.store.is_upload_pending(self.name())? {
            PendingUpload::delete(&self.home, name)?;
        }
        Ok(())
    }

    /// Removes this machine's checkpoints. With a [`PendingUpload`], a sweeper removes the bucket's
    /// later.
    pub(crate) fn forget(&self) -> Result<()> {
        let (local, name) = (self.store.local(), &self.workspace.name);
        // Damage must not keep a workspace from being removed.
        match PendingUpload::load(&self.home, name) {
            Ok(None) => {}
            Ok(Some(pending)) => {
                let BucketAccess { url, variables } = &pending.access;
                let store = open_store(&self.home, Some(url), variables).ok();
                let receipt = store.and_then(|store| store.upload_receipt(self.name()).ok()?);
                let receipt = receipt.or(pending.receipt);
                // This makes a sweep due. `finish_upload` schedules the cleanup again after the
                // removal.
                cleanup::schedule(&self.home, &pending.access)
                    .or_warn("schedule the clean-up of a bucket");
                PendingUpload { is_removed: true, receipt, ..pending }.save(&self.home, name)?;
            }
            Err(_) => PendingUpload::delete(&self.home, name)?,
        }
        if !self.has_checkpoints()? {
            return Ok(());
        }
        fs::write(garbage_mark(&self.home), "").cannot("note that the store has space to free")?;
        local.remove(self.name())?;
        Ok(())
    }

    /// Removes this machine's checkpoints, and keeps the bucket's.
    pub(crate) fn forget_here(&self) -> Result<()> {
        PendingUpload::delete(&self.home, &self.workspace.name).and_then(|()| self.forget())
    }

    /// Frees what [`Self::forget`] left, here and in the bucket. It takes the workspace's lock.
    pub(crate) fn free_space(&self, database: &Database) -> Result<()> {
        finish_upload(&self.home, database, &self.workspace.name).and(free_packs(&self.home))
    }
}

/// Completes pending uploads and removals, and frees the space of removed workspaces and killed
/// imports. With `is_asked`, it checks buckets even if that is not due.
pub(crate) fn reclaim(home: &Home, is_asked: bool) -> Result<()> {
    let database = Database::open(home)?;
    let mut outcome = Ok(());
    for name in names_in(&PendingUpload::folder(home)) {
        outcome = outcome.and(finish_upload(home, &database, &name));
    }
    for name in names_in(&imports(home)) {
        if let Some(_lock) = home.try_lock(Lock::Workspace(&name))? {
            outcome =
                outcome.and(remove_tree(&imports(home).join(name.as_str())).map_err(Into::into));
        }
    }
    outcome.and(free_packs(home)).and(cleanup::advance_all(home, is_asked))
}

/// Says cheaply whether a removal waits for [`reclaim`].
pub(crate) fn has_removal_due(home: &Home) -> bool {
    cleanup::is_any_due(home) || cleanup::is_due(&garbage_mark(home))
}

fn finish_upload(home: &Home, database: &Database, name: &WorkspaceName) -> Result<()> {
    if !PendingUpload::path(home, name).exists() {
        return Ok(());
    }
    let lock = home.lock(Lock::Workspace(name))?;
    let Some(PendingUpload { access, is_removed, receipt }) = PendingUpload::load(home, name)?
    else {
        return Ok(());
    };
    let history = History::local(home, Workspace::new(home, name.clone()))
        .with_bucket(Some(&access.url), &access.variables)?;
    match database.workspace(name)? {
        // Its keeper uploads.
        Some(_) if database.active_run(name)?.is_some() => Ok(()),
        Some(_) => {
            drop(lock);
            // If this makes a fork, the next use of the workspace says so.
            history.publish(database, &|_| {})
        }
        None if is_removed => {
            receipt.iter().try_for_each(|ours| history.store.remove_uploaded(ours))?;
            let cleanup = cleanup::schedule(home, &access)?;
            PendingUpload::delete(home, name)?;
            drop(lock);
            cleanup::advance(home, &cleanup)
        }
        None => PendingUpload::delete(home, name),
    }
}

pub(crate) fn free_packs(home: &Home) -> Result<()> {
    let mark = garbage_mark(home);
    if !mark.exists() {
        return Ok(());
    }
    // After a failure, the next try is not due at once.
    fs::write(&mark, "").cannot("note that the store has space to free")?;
    let marked_at = || fs::metadata(&mark).and_then(|found| found.modified()).ok();
    let before = marked_at();
    free_unneeded(&Store::open(home.store(), None))?;
    if marked_at() == before {
        unless_missing(fs::remove_file(&mark)).cannot("note that the store's space is free")?;
    }
    Ok(())
}

pub(crate) fn free_unneeded(store: &Store) -> Result<()> {
    Ok(store.prune(&Prune { retention: None, ..Prune::default() }).map(drop)?)
}

/// While this file exists, the store may hold packs that no workspace needs.
fn garbage_mark(home: &Home) -> PathBuf {
    home.store().join("has-garbage")
}

fn names_in(folder: &Path) -> impl Iterator<Item = WorkspaceName> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}
