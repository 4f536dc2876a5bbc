//! The store, and the operations on histories that touch no working folder.
//!
//! Locks are taken in one order: the store's (shared by all but the last step of `prune`), then a
//! workspace's transfer lock, then its own.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use rayon::prelude::*;

use crate::bucket::Bucket;
use crate::error::{Error, IoContext, Result};
use crate::format::head::{Checkpoint, Head, HeadRecord, StoredCheckpoint};
use crate::history::{FileLock, HistoryFlag, LocalHistory, is_valid_name};
use crate::packs::index::Index;
use crate::packs::reader::BlobReader;
use crate::packs::writer::BlobWriter;
use crate::packs::{LocalPacks, content};
use crate::progress::{Progress, ProgressCallback};
use crate::{disk, threads};

/// How many bytes of a caller's text one head may hold.
const MAX_NOTE_SIZE: usize = 64 << 10;

/// The checkpoints of all workspaces, in a local folder and optionally a bucket.
///
/// Any number of threads and processes may use one folder at once. Every method blocks, and must
/// not be called on a thread that drives asynchronous tasks.
#[derive(Clone)]
pub struct Store {
    pub(crate) folder: PathBuf,
    pub(crate) remote: Option<Bucket>,
    pub(crate) progress: Option<ProgressCallback>,
}

/// A workspace in a listing.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct StoredWorkspace {
    /// The workspace's name.
    pub name: String,
    /// The newest checkpoint, which gives the size: this machine's, if it has the workspace.
    pub newest: Checkpoint,
    /// Whether this machine has its history.
    pub is_local: bool,
    /// Whether the bucket has it.
    pub is_remote: bool,
}

impl Store {
    /// Creates a handle. Nothing is read or written until it is used.
    pub fn open(folder: impl Into<PathBuf>, remote: Option<Bucket>) -> Self {
        Self { folder: folder.into(), remote, progress: None }
    }

    /// Returns the same store, with long operations reporting to `callback`.
    #[must_use]
    pub fn with_progress(&self, callback: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { progress: Some(Arc::new(callback)), ..self.clone() }
    }

    /// Returns the same store without its bucket, for calls that must not wait for a network.
    #[must_use]
    pub fn local(&self) -> Self {
        Self { remote: None, ..self.clone() }
    }

    /// Returns the URL of its bucket, if it has one.
    pub fn bucket_url(&self) -> Option<&str> {
        self.remote.as_ref().map(Bucket::url)
    }

    /// Returns whether a workspace has a checkpoint, here or else in the bucket.
    pub fn exists(&self, workspace: &str) -> Result<bool> {
        let in_bucket = |bucket: &Bucket| Ok(!bucket.head_numbers(workspace, 0)?.is_empty());
        Ok(self.history_of(workspace)?.exists()
            || self.remote.as_ref().map_or(Ok(false), in_bucket)?)
    }

    /// Lists the workspaces here and in the bucket, by name.
    pub fn workspaces(&self) -> Result<Vec<StoredWorkspace>> {
        let describe = |name: &str, saved: StoredCheckpoint, is_local| {
            let newest = saved.describe();
            (
                name.to_owned(),
                StoredWorkspace { name: name.into(), newest, is_local, is_remote: !is_local },
            )
        };
        let mut found = BTreeMap::new();
        for history in self.histories(None)? {
            found.extend(
                history.newest_checkpoint()?.map(|saved| describe(&history.name, saved, true)),
            );
        }
        if let Some(bucket) = &self.remote {
            let mut remote = bucket.workspaces()?;
            remote.retain(|name, _| {
                found.get_mut(name).map(|local| local.is_remote = true).is_none()
            });
            let newest = |(name, numbers): (&String, &Vec<u64>)| {
                Ok(bucket
                    .newest_checkpoint(name, numbers)?
                    .map(|saved| describe(name, saved, false)))
            };
            let rest: Vec<_> = threads::on_network(|| remote.par_iter().map(newest).collect())?;
            found.extend(rest.into_iter().flatten());
        }
        Ok(found.into_values().collect())
    }

    /// Lists a workspace's checkpoints, oldest first.
    pub fn history(&self, workspace: &str) -> Result<Vec<Checkpoint>> {
        let heads = self.existing(workspace)?.heads()?;
        Ok(heads.iter().filter_map(Head::saved).map(StoredCheckpoint::describe).collect())
    }

    /// Finds a checkpoint by the start of its id, or with `None` the newest.
    pub fn find(&self, workspace: &str, id: Option<&str>) -> Result<Checkpoint> {
        Ok(self.existing(workspace)?.find(id)?.describe())
    }

    /// Adds named bytes to a checkpoint, in place of any that had this name.
    pub fn attach(&self, workspace: &str, id: &str, name: &str, bytes: &[u8]) -> Result<()> {
        check_note_size(name.len())?;
        let _store = self.lock_shared()?;
        let history = self.existing(workspace)?;
        let _workspace = history.lock()?;
        let checkpoint = history.find(Some(id))?.id;
        let writer = self.writer(&history);
        let content = threads::on_cores(|| content::store(&writer, bytes, None))?;
        writer.finish()?;
        history.append(HeadRecord::Attachment { checkpoint, name: name.into(), content })
    }

    /// Returns what was attached to a checkpoint under this name.
    pub fn attachment(&self, workspace: &str, id: &str, name: &str) -> Result<Option<Vec<u8>>> {
        let _store = self.lock_shared()?;
        let history = self.existing(workspace)?;
        let records = history.records_of(&history.find(Some(id))?)?;
        let content = records.iter().rev().find_map(|record| match record {
            HeadRecord::Attachment { name: other, content, .. } if other == name => Some(content),
            _ => None,
        });
        content.map(|content| content::load(&self.reader(), content)).transpose()
    }

    /// Starts workspace `new` from a checkpoint, which keeps its id and attachments.
    ///
    /// No file is copied. The fork [needs a restore](Self::needs_restore) before it is used.
    pub fn fork(&self, workspace: &str, id: Option<&str>, new: &str) -> Result<Checkpoint> {
        let _store = self.lock_shared()?;
        let source = self.existing(workspace)?;
        let saved = source.find(id)?;
        let mut heads = Vec::new();
        for record in source.records_of(&saved)? {
            heads.push(Head::after(heads.last(), record));
        }
        let is_taken = match self.exists(new) {
            // Should the bucket turn out to have the name, the upload finds another.
            Err(error) if error.is_temporary() => false,
            other => other?,
        };
        let fork = self.history_of(new)?;
        let _fork = if is_taken { None } else { Some(fork.lock()?) };
        if is_taken || fork.exists() {
            return Err(Error::WorkspaceExists { workspace: new.into() });
        }
        fork.set(HistoryFlag::NeedsRestore)?;
        fork.replace(&heads)?;
        Ok(saved.describe())
    }

    /// Removes a workspace's history from this machine, and tells whether there was one.
    ///
    /// Its working folders are the caller's to remove. [`Self::prune`] reclaims its packs.
    pub fn remove(&self, workspace: &str) -> Result<bool> {
        let history = self.history_of(workspace)?;
        let _transfers = history.lock_transfers()?;
        let existed = history.exists();
        let _workspace = history.lock()?;
        history.remove()?;
        Ok(existed)
    }

    pub(crate) fn history_of(&self, workspace: &str) -> Result<LocalHistory> {
        LocalHistory::new(&self.folder.join("workspaces"), workspace)
    }

    /// Returns one local history, or with `None` all of them. Some may have no log.
    pub(crate) fn histories(&self, only: Option<&str>) -> Result<Vec<LocalHistory>> {
        let names = match only {
            Some(name) => return Ok(vec![self.history_of(name)?]),
            None => disk::names(&self.folder.join("workspaces"))?,
        };
        names.iter().filter(|name| is_valid_name(name)).map(|name| self.history_of(name)).collect()
    }

    /// Returns a history that has a log, which is fetched if only the bucket has it.
    pub(crate) fn existing(&self, workspace: &str) -> Result<LocalHistory> {
        let history = self.history_of(workspace)?;
        if !history.exists() {
            self.pull(workspace)?;
        }
        if history.exists() { Ok(history) } else { Err(history.missing()) }
    }

    pub(crate) fn packs(&self) -> LocalPacks {
        LocalPacks(self.folder.join("packs"))
    }

    pub(crate) fn reader(&self) -> BlobReader {
        BlobReader::new(Some(self.packs()), self.remote.clone())
    }

    pub(crate) fn indexes(&self) -> PathBuf {
        self.folder.join("index")
    }

    pub(crate) fn writer(&self, history: &LocalHistory) -> BlobWriter {
        // Packs are uploaded whole. An index for each bucket keeps code that was meant for one
        // bucket, or for none, from reaching another in a shared pack.
        let writer =
            |index: &str| BlobWriter::new(self.packs(), Index::new(self.indexes().join(index)));
        match self.remote.as_ref().map(Bucket::key) {
            Some(key) => writer(&format!("{key}-{}", history.name)).sharing_through(writer(key)),
            None => writer("local"),
        }
    }

    pub(crate) fn lock_handle(&self) -> Result<File> {
        disk::make_folder(&self.folder)?;
        File::open(&self.folder).context("open", &self.folder)
    }

    /// Takes the store's shared lock, which keeps `prune` from removing anything.
    pub(crate) fn lock_shared(&self) -> Result<FileLock> {
        let handle = self.lock_handle()?;
        handle.lock_shared().context("lock", &self.folder)?;
        Ok(FileLock(handle))
    }
}

impl std::fmt::Debug for Store {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = out.debug_struct("Store");
        fields.field("folder", &self.folder).field("remote", &self.remote).finish_non_exhaustive()
    }
}

pub(crate) fn check_note_size(size: usize) -> Result<()> {
    if size > MAX_NOTE_SIZE { Err(Error::NoteTooLong { limit: MAX_NOTE_SIZE }) } else { Ok(()) }
}
