//! Synchronises a workspace's history with its copy in a bucket.
//!
//! Invariant: a head is in the bucket only after its packs. Heads are written create-if-absent,
//! so of two machines that continue one workspace, the later finds its number taken.
//!
//! That machine's lineage then goes to a fork in the bucket, but keeps its name locally, since a
//! sandbox may be running on it. The next pull gives the name back to the bucket's lineage.

use jiff::{SignedDuration, Timestamp};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use stowbox_util::to_hex;

use crate::bucket::Bucket;
use crate::error::{Error, Result};
use crate::format::codec::random;
use crate::format::head::Head;
use crate::format::tree::Tree;
use crate::format::{VERSION, from_json, pack, to_json};
use crate::history::{HistoryFlag, LocalHistory};
use crate::packs::reachable::ReachableBlobs;
use crate::progress::ProgressCounter;
use crate::store::Store;
use crate::{disk, threads};

/// How often an upload looks again after finding a head's number taken.
const MAX_ROUNDS: usize = 4;
/// A claim protects a pack for a prune's grace period of a day. One that is older is made again.
const MAX_CLAIM_AGE: SignedDuration = SignedDuration::from_hours(6);

/// The outcome of an upload.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Uploaded {
    /// Set if another machine continued the workspace first. This machine's checkpoints, those to
    /// come too, are in the bucket under this name.
    pub fork: Option<String>,
    /// Older checkpoints that were skipped, since their packs are damaged or gone.
    pub left_out: Vec<String>,
}

/// The outcome of a pull.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pulled {
    /// Whether the bucket had heads that this machine lacked.
    pub changed: bool,
    /// Set if another machine's lineage replaced this one's, which is in the bucket under this
    /// name.
    pub fork: Option<String>,
}

/// The stored state of a workspace's uploads to one bucket.
#[derive(Default, Serialize, Deserialize)]
struct BucketSyncState {
    version: u32,
    /// The newest head of the log that is known to be in the bucket.
    sent: Option<Head>,
    fork: Option<String>,
}

/// The synchronisation of one workspace with one bucket. Changing its state needs the transfer
/// lock.
struct BucketSync<'a> {
    store: &'a Store,
    bucket: &'a Bucket,
    history: &'a LocalHistory,
    sync_state: BucketSyncState,
    left_out: Vec<String>,
}

/// The relation of the local log to the bucket's heads.
enum SyncStatus {
    /// The bucket lacks these heads, if any. The tree is one that it has.
    Ahead(Vec<Head>, Option<Tree>),
    /// The bucket has all local heads, and more.
    Behind,
    Diverged,
}

impl Store {
    /// Refuses a bucket in which one machine's head could replace another's.
    ///
    /// The check writes to the bucket once for each machine: a bucket that has passed is
    /// remembered.
    pub fn check_bucket(&self) -> Result<()> {
        let bucket = self.remote.as_ref().filter(|it| it.url().contains("://"));
        bucket.map_or(Ok(()), |it| it.check_conditional_writes(&self.folder.join("probed")))
    }

    /// Returns, without a network, whether a workspace has heads that are not in the bucket yet.
    pub fn is_upload_pending(&self, workspace: &str) -> Result<bool> {
        let history = self.history_of(workspace)?;
        let Some(bucket) = &self.remote else { return Ok(false) };
        let newest = history.newest_head()?;
        Ok(newest.is_some() && newest != BucketSync::new(self, bucket, &history)?.sync_state.sent)
    }

    /// Sends the bucket what it lacks of a workspace. Checkpoints can be taken meanwhile.
    ///
    /// It is safe to repeat, and does nothing without a bucket or with nothing pending.
    pub fn upload(&self, workspace: &str) -> Result<Uploaded> {
        let history = self.history_of(workspace)?;
        let Some(bucket) = self.remote.as_ref().filter(|_| history.exists()) else {
            return Ok(Uploaded::default());
        };
        let _transfers = history.lock_transfers()?;
        let mut transfer = BucketSync::new(self, bucket, &history)?;
        if history.newest_head()? != transfer.sync_state.sent {
            transfer.upload()?;
        }
        Ok(Uploaded { fork: transfer.sync_state.fork, left_out: transfer.left_out })
    }

    /// Returns, without a network, the fork that a workspace's uploads go to until the next pull.
    pub fn fork_in_bucket(&self, workspace: &str) -> Result<Option<String>> {
        let history = self.history_of(workspace)?;
        let Some(bucket) = &self.remote else { return Ok(None) };
        Ok(BucketSync::new(self, bucket, &history)?.sync_state.fork)
    }

    /// Returns whether a [pull](Self::pull) would bring anything in.
    pub fn has_remote_changes(&self, workspace: &str) -> Result<bool> {
        let history = self.history_of(workspace)?;
        let Some(bucket) = &self.remote else { return Ok(false) };
        if !history.exists() {
            return self.exists(workspace);
        }
        let _transfers = history.lock_transfers()?;
        let mut transfer = BucketSync::new(self, bucket, &history)?;
        Ok(transfer.sync_state.fork.is_some()
            || !matches!(transfer.sync_status()?, SyncStatus::Ahead(..)))
    }

    /// Fetches the bucket's newer heads, after which the folders may need a restore.
    ///
    /// Call it only while no sandbox runs on the workspace, and with all that its folders hold in a
    /// checkpoint. If both sides have moved, this machine's lineage is first uploaded as a fork.
    pub fn pull(&self, workspace: &str) -> Result<Pulled> {
        let history = self.history_of(workspace)?;
        let Some(bucket) = &self.remote else { return Ok(Pulled::default()) };
        if !self.exists(workspace)? {
            return Ok(Pulled::default());
        }
        let _store = self.lock_shared()?;
        let _transfers = history.lock_transfers()?;
        BucketSync::new(self, bucket, &history)?.pull()
    }

    /// Returns the number of the newest head that is known to be in the bucket.
    pub(crate) fn uploaded_number(&self, history: &LocalHistory) -> Result<Option<u64>> {
        let Some(bucket) = &self.remote else { return Ok(None) };
        Ok(Some(BucketSync::new(self, bucket, history)?.sent_number()))
    }
}

/// Returns the name that a history has in a bucket, and the newest head that is known to be there.
pub(crate) fn remote_position(
    store: &Store,
    bucket: &Bucket,
    history: &LocalHistory,
) -> Result<(String, Option<Head>)> {
    let transfer = BucketSync::new(store, bucket, history)?;
    Ok((transfer.destination().into(), transfer.sync_state.sent))
}

impl<'a> BucketSync<'a> {
    fn new(store: &'a Store, bucket: &'a Bucket, history: &'a LocalHistory) -> Result<Self> {
        let mut transfer = Self {
            store,
            bucket,
            history,
            sync_state: BucketSyncState::default(),
            left_out: Vec::new(),
        };
        let path = history.sync_state(bucket.key());
        if let Some(json) = disk::read(&path)? {
            transfer.sync_state = from_json(&json, &path.display().to_string())?;
        }
        Ok(transfer)
    }

    fn record(&mut self, sent: Option<Head>, fork: Option<String>) -> Result<()> {
        self.sync_state = BucketSyncState { version: VERSION, sent, fork };
        disk::replace(&self.history.sync_state(self.bucket.key()), &to_json(&self.sync_state))
    }

    fn record_sent(&mut self, sent: Option<Head>) -> Result<()> {
        if sent == self.sync_state.sent {
            Ok(())
        } else {
            self.record(sent, self.sync_state.fork.clone())
        }
    }

    fn sent_number(&self) -> u64 {
        self.sync_state.sent.as_ref().map_or(0, |head| head.number)
    }

    fn destination(&self) -> &str {
        self.sync_state.fork.as_deref().unwrap_or(&self.history.name)
    }

    fn busy(&self) -> Error {
        Error::Busy { what: format!("workspace {} in {}", self.history.name, self.bucket.url()) }
    }

    /// Compares the two sides, and records how much of the log the bucket turns out to have.
    fn sync_status(&mut self) -> Result<SyncStatus> {
        // Creating the next head is not proof enough: that number may have been pruned.
        let mut numbers = self.bucket.head_numbers(self.destination(), self.sent_number())?;
        if numbers.is_empty() && self.sync_state.sent.is_some() {
            numbers = self.bucket.head_numbers(self.destination(), 0)?;
        }
        let Some(&number) = numbers.last() else {
            self.record_sent(None)?;
            return Ok(SyncStatus::Ahead(self.history.heads()?, None));
        };
        let theirs = self.bucket.head(self.destination(), number)?.ok_or_else(|| self.busy())?;
        let mut ours =
            self.history.heads_back_to(|head| head.number <= number && head.saved().is_some())?;
        let Some(newest) = ours.last().cloned() else { return Ok(SyncStatus::Behind) };

        let is_same_line = theirs.line == newest.line;
        let was_sent = self.sync_state.sent.as_ref() == Some(&theirs)
            && is_same_line
            && number < newest.number;
        if ours.contains(&theirs) || was_sent {
            let pending = ours.split_off(ours.partition_point(|head| head.number <= number));
            // With no gap before it, this checkpoint is the bucket's newest, which is never pruned.
            let base = ours.first().filter(|head| head.number + ours.len() as u64 == number + 1);
            let base = base.and_then(Head::saved).map(|saved| saved.tree);
            self.record_sent(Some(theirs))?;
            return Ok(SyncStatus::Ahead(pending, base));
        }
        // The answer to the last upload may have been lost, so the bucket is asked too.
        let is_behind = is_same_line
            && number > newest.number
            && (self.sync_state.sent.as_ref() == Some(&newest)
                || self.bucket.head(self.destination(), newest.number)?.as_ref() == Some(&newest));
        if is_behind {
            self.record_sent(Some(newest))?;
        }
        Ok(if is_behind { SyncStatus::Behind } else { SyncStatus::Diverged })
    }

    fn upload(&mut self) -> Result<()> {
        self.store.check_bucket()?;
        for _ in 0..MAX_ROUNDS {
            match self.sync_status()? {
                SyncStatus::Behind => return Ok(()),
                SyncStatus::Ahead(heads, base) => {
                    let is_sent = match self.send(&heads, base) {
                        Err(error) if error.is_bad_pack() => self.send_singly(&heads, base)?,
                        other => other?,
                    };
                    if is_sent {
                        return Ok(());
                    }
                }
                SyncStatus::Diverged => {
                    let stem: String = self.history.name.chars().take(100).collect();
                    self.record(None, Some(format!("{stem}-fork-{}", to_hex(&random::<3>()))))?;
                }
            }
        }
        Err(self.busy())
    }

    /// Sends the heads that can be sent, so that a lost checkpoint does not hold up later ones.
    fn send_singly(&mut self, heads: &[Head], mut base: Option<Tree>) -> Result<bool> {
        let newest = heads.iter().rposition(|head| head.saved().is_some()).unwrap_or(0);
        for (position, head) in heads.iter().enumerate() {
            match self.send(std::slice::from_ref(head), base) {
                Ok(true) => base = head.saved().map(|saved| saved.tree).or(base),
                Err(error) if error.is_bad_pack() && position < newest => {
                    self.left_out.extend(head.saved().map(|saved| saved.id.clone()));
                }
                other => return other,
            }
        }
        Ok(true)
    }

    /// Sends heads after their packs, and returns false if a number was taken or a claim is too old.
    fn send(&mut self, heads: &[Head], mut base: Option<Tree>) -> Result<bool> {
        let reader = self.store.reader();
        let reachable = ReachableBlobs::new(&reader);
        threads::on_cores(|| {
            heads.iter().try_for_each(|head| {
                reachable.add_head(head, base.as_ref())?;
                base = head.saved().map(|saved| saved.tree).or(base);
                Ok(())
            })
        })?;
        let packs: Vec<_> = reachable.finish()?.into_keys().collect();
        let counter = ProgressCounter::items(&self.store.progress, "uploading", packs.len());
        // Unlike `Instant`, this clock goes on while the machine sleeps.
        let claimed_at = Timestamp::now();
        threads::on_packs(|| {
            packs.par_iter().try_for_each(|&id| {
                if !self.bucket.claim_pack(id)? {
                    let bytes = self.store.packs().get(id)?;
                    pack::check_sum(id, &bytes)?;
                    self.bucket.put_pack(id, bytes)?;
                }
                counter.add(1);
                Ok(())
            })
        })?;
        for head in heads {
            let is_stale = Timestamp::now().duration_since(claimed_at) > MAX_CLAIM_AGE;
            if is_stale || !self.bucket.create_head(self.destination(), head)? {
                return Ok(false);
            }
        }
        if let Some(last) = heads.last() {
            self.record_sent(Some(last.clone()))?;
        }
        Ok(true)
    }

    fn pull(&mut self) -> Result<Pulled> {
        let name = &self.history.name;
        let newest = self.history.newest_head()?;
        let sync_status =
            if self.sync_state.fork.is_some() { SyncStatus::Diverged } else { self.sync_status()? };
        let mut heads = match sync_status {
            SyncStatus::Ahead(..) => return Ok(Pulled::default()),
            SyncStatus::Behind => self.history.heads()?,
            SyncStatus::Diverged => self.upload().map(|()| Vec::new())?,
        };
        let first = heads.last().map_or(0, |head| head.number.saturating_add(1));
        heads.extend(self.bucket.heads(name, &self.bucket.head_numbers(name, first)?)?);

        let fork = self.sync_state.fork.clone();
        let Some(theirs) = heads.iter().rev().find_map(Head::saved) else {
            // The other lineage has been removed, so this one has the name to itself again.
            self.record(None, None)?;
            return Ok(Pulled { changed: false, fork });
        };
        let _workspace = self.history.lock()?;
        if self.history.newest_head()? != newest {
            return Err(self.busy());
        }
        if self.history.newest_checkpoint()?.map(|ours| ours.tree) != Some(theirs.tree) {
            self.history.set(HistoryFlag::NeedsRestore)?;
        }
        // In this order, a crash in between at worst makes the same fork twice.
        if fork.is_some() {
            self.record(None, None)?;
        }
        self.history.replace(&heads)?;
        self.record_sent(heads.pop())?;
        Ok(Pulled { changed: true, fork })
    }
}
