//! Drops old checkpoints, and reclaims the space that no head needs.
//!
//! On this machine, the long walk runs beside other work. The store is locked only to walk the
//! heads that came meanwhile and to delete, so no checkpoint ever builds on what is deleted.

use std::collections::BTreeSet;
use std::fs::TryLockError;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use rayon::prelude::*;

use crate::bucket::Bucket;
use crate::error::{Error, IoContext, Result};
use crate::format::blob::{Blob, PackId};
use crate::format::head::Head;
use crate::format::pack;
use crate::history::{FileLock, LocalHistory};
use crate::packs::index::Index;
use crate::packs::reachable::{LiveBlobs, ReachableBlobs};
use crate::packs::reader::BlobReader;
use crate::progress::ProgressCounter;
use crate::retention::Retention;
use crate::store::Store;
use crate::{disk, threads};

/// How long to wait for the store's exclusive lock.
const LOCK_TIMEOUT: Duration = Duration::from_secs(30);

/// The options of a prune. Space is always reclaimed across the whole store.
#[derive(Clone, Debug)]
pub struct Prune<'a> {
    /// The workspace whose checkpoints may be dropped, or with `None` all.
    pub workspace: Option<&'a str>,
    /// Which checkpoints to keep, or with `None` all.
    pub retention: Option<Retention>,
    /// How long an unneeded pack stays in the bucket. No upload may take longer. By default a day.
    pub grace: Duration,
}

impl Default for Prune<'_> {
    fn default() -> Self {
        let grace = Duration::from_secs(24 * 60 * 60);
        Self { workspace: None, retention: Some(Retention::default()), grace }
    }
}

/// The outcome of a prune.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize, utoipa::ToSchema,
)]
pub struct Pruned {
    /// How many checkpoints were dropped.
    pub checkpoints: u64,
    /// How many bytes were freed on this machine.
    pub bytes: u64,
    /// How many packs were deleted from the bucket.
    pub remote_packs_deleted: u64,
    /// How many unneeded packs wait in the bucket for a later prune.
    pub remote_packs_waiting: u64,
}

impl Store {
    /// Drops checkpoints and reclaims space, here and in the bucket.
    ///
    /// Checkpoints that wait for upload are kept. If damage hides what a head needs, no pack is
    /// deleted.
    pub fn prune(&self, prune: &Prune) -> Result<Pruned> {
        let mut dropped = BTreeSet::new();
        let mut drop_heads = |workspace: &str, heads: &[Head]| {
            let checkpoints = heads.iter().filter_map(Head::saved);
            dropped.extend(checkpoints.map(|saved| (workspace.to_owned(), saved.id.clone())));
        };
        if let Some(name) = prune.workspace
            && !self.exists(name)?
        {
            return Err(Error::NoWorkspace { workspace: name.into() });
        }
        if let Some(retention) = &prune.retention {
            for history in
                self.histories(prune.workspace)?.iter().filter(|history| history.exists())
            {
                drop_heads(&history.name, &self.forget(history, retention)?);
            }
        }
        let mut pruned = Pruned { bytes: self.reclaim()?, ..Pruned::default() };
        if let Some(bucket) = &self.remote {
            let swept =
                bucket.sweep(prune.grace, || self.prune_heads(bucket, prune, &mut drop_heads))?;
            (pruned.remote_packs_deleted, pruned.remote_packs_waiting) =
                (swept.deleted, swept.waiting);
        }
        Ok(Pruned { checkpoints: dropped.len() as u64, ..pruned })
    }

    /// Returns how long the pack that was first found unneeded has waited in the bucket, if any does.
    pub fn oldest_unused_mark(&self) -> Result<Option<Duration>> {
        self.remote.as_ref().map_or(Ok(None), Bucket::oldest_unused_mark)
    }

    /// Drops heads from a local log, and returns them.
    fn forget(&self, history: &LocalHistory, retention: &Retention) -> Result<Vec<Head>> {
        let _workspace = history.lock()?;
        let first_kept = self.uploaded_number(history)?.unwrap_or(u64::MAX);
        let (kept, dropped) = retention.split(history.heads()?, first_kept, Timestamp::now());
        if !dropped.is_empty() {
            history.replace(&kept)?;
        }
        Ok(dropped)
    }

    /// Drops heads from the bucket, and returns the packs that are still needed there.
    fn prune_heads(
        &self,
        bucket: &Bucket,
        prune: &Prune,
        mut report: impl FnMut(&str, &[Head]),
    ) -> Result<BTreeSet<PackId>> {
        let mut roots = Vec::new();
        // Pending heads come first: one that is uploaded meanwhile is then in the listing.
        for history in self.histories(None)? {
            let uploaded = self.uploaded_number(&history)?.unwrap_or_default();
            let heads = history.heads_back_to(|head| head.number <= uploaded)?;
            roots.extend(heads.into_iter().filter(|head| head.number > uploaded));
        }
        let pending = roots.len();
        for (name, numbers) in bucket.workspaces()? {
            let mut heads = bucket.heads(&name, &numbers)?;
            let is_chosen = prune.workspace.is_none_or(|chosen| chosen == name);
            if let Some(retention) = prune.retention.as_ref().filter(|_| is_chosen) {
                let (kept, dropped) = retention.split(heads, u64::MAX, Timestamp::now());
                bucket
                    .delete_heads(&name, &Vec::from_iter(dropped.iter().map(|head| head.number)))?;
                report(&name, &dropped);
                heads = kept;
            }
            roots.extend(heads);
        }
        let reader = self.reader();
        let (uploaded, waiting) = (ReachableBlobs::new(&reader), ReachableBlobs::new(&reader));
        self.walk(&uploaded, &roots[pending..])?;
        self.walk(&waiting, &roots[..pending])?;
        // A workspace that has never been in this bucket may well have its packs in another.
        Ok(uploaded.finish()?.into_keys().chain(waiting.finish_partly().0.into_keys()).collect())
    }

    fn walk(&self, reachable: &ReachableBlobs, heads: &[Head]) -> Result<()> {
        let counter = ProgressCounter::items(&self.progress, "pruning", heads.len());
        let add = |head| reachable.add_head(head, None).map(|()| counter.add(1));
        threads::on_network(|| heads.iter().try_for_each(add))
    }

    /// Deletes what no local head needs, and returns how many bytes that freed.
    fn reclaim(&self) -> Result<u64> {
        let reader = BlobReader::new(Some(self.packs()), None);
        let reachable = ReachableBlobs::new(&reader);
        let walk_all = || {
            let heads = self
                .histories(None)?
                .iter()
                .map(LocalHistory::heads)
                .collect::<Result<Vec<_>>>()?;
            self.walk(&reachable, &heads.concat())
        };
        // The shared lock keeps another prune from deleting under the first walk.
        self.lock_shared().and_then(|_lock| walk_all())?;
        let _store = self.lock_exclusive()?;
        walk_all()?;

        let has_bucket = self.has_used_a_bucket()?;
        let (live, mut faults) = reachable.finish_partly();
        // Whatever a pack in the bucket refers to is in that bucket too.
        faults.retain(|fault| !has_bucket || !matches!(fault, Error::MissingPack { .. }));
        if let Some(fault) = faults.pop() {
            return Err(fault);
        }
        let names = disk::names(self.packs().folder())?;
        let reclaim = |name: &String| self.reclaim_file(name, &live, !has_bucket);
        let freed = threads::on_packs(|| names.par_iter().map(reclaim).sum::<Result<u64>>())?;
        let is_live =
            |blob: &Blob| live.get(&blob.pack).is_some_and(|all| all.binary_search(blob).is_ok());
        for name in disk::names(&self.indexes())? {
            let folder = self.indexes().join(name);
            Index::new(folder.clone()).retain(is_live)?;
            // Only an empty index folder is removed, such as a removed workspace's.
            let _ = std::fs::remove_dir(folder);
        }
        Ok(freed)
    }

    fn reclaim_file(&self, name: &str, live: &LiveBlobs, may_compact: bool) -> Result<u64> {
        let (packs, id) = (self.packs(), PackId::parse(name));
        let path = packs.folder().join(name);
        match id.and_then(|id| live.get_key_value(&id)) {
            Some((&id, blobs)) if may_compact => match self.compact(id, blobs) {
                // A damaged pack is left for `verify` to report.
                Err(error) if error.is_bad_pack() => Ok(0),
                other => other,
            },
            None if id.is_some() || name.starts_with(disk::TEMPORARY_PREFIX) => {
                let size = path.metadata().context("examine", &path)?.len();
                disk::remove(&path).map(|_| size)
            }
            _ => Ok(0),
        }
    }

    fn compact(&self, id: PackId, live: &[Blob]) -> Result<u64> {
        let packs = self.packs();
        if !pack::has_waste(&packs.open(id)?.1, live) {
            return Ok(0);
        }
        let whole = packs.get(id)?;
        let compacted = pack::compact(id, &whole, live)?;
        packs.put(id, &compacted)?;
        Ok(whole.len().saturating_sub(compacted.len()) as u64)
    }

    /// Returns whether packs may have copies elsewhere, which must all stay the same.
    fn has_used_a_bucket(&self) -> Result<bool> {
        for history in self.histories(None)? {
            if history.has_sync_state()? {
                return Ok(true);
            }
        }
        Ok(self.remote.is_some())
    }

    fn lock_exclusive(&self) -> Result<FileLock> {
        let handle = self.lock_handle()?;
        let start = Instant::now();
        loop {
            match handle.try_lock() {
                Ok(()) => return Ok(FileLock(handle)),
                Err(TryLockError::Error(error)) => return Err(error).context("lock", &self.folder),
                Err(TryLockError::WouldBlock) if start.elapsed() > LOCK_TIMEOUT => {
                    return Err(Error::Busy {
                        what: format!("the store in {}", self.folder.display()),
                    });
                }
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(2)),
            }
        }
    }
}
