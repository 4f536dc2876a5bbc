//! Keeps a workspace's history and its copy in a bucket in step.
//!
//! Invariant: a head is in the bucket only after its packs. Heads are written create-if-absent,
//! so of two machines that continue one workspace, the later finds its number taken.
//!
//! That machine's line then goes to a fork in the bucket, while it keeps its name on this machine:
//! a sandbox may be running on it. The next pull gives the name back to the bucket's line.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::bucket::Bucket;
use crate::error::{Error, Result};
use crate::format::codec::{random, to_hex};
use crate::format::head::Head;
use crate::format::tree::Tree;
use crate::format::{VERSION, from_json, pack, to_json};
use crate::history::{History, Mark};
use crate::packs::reach::Reach;
use crate::progress::Meter;
use crate::store::Store;
use crate::{disk, threads};

/// How often an upload looks again after finding a head's number taken.
const MAX_ROUNDS: usize = 4;

/// The outcome of an upload.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Uploaded {
    /// Set if another machine continued the workspace first. This machine's checkpoints, those to
    /// come too, are in the bucket under this name.
    pub fork: Option<String>,
    /// Older checkpoints that this call passed over, since their packs are damaged or gone.
    pub left_out: Vec<String>,
}

/// The outcome of a pull.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pulled {
    /// Whether the bucket had heads that this machine lacked.
    pub changed: bool,
    /// Set if this machine's line gave way to another's. It is in the bucket under this name.
    pub fork: Option<String>,
}

/// What this machine knows of a workspace's copy in one bucket.
#[derive(Default, Serialize, Deserialize)]
struct Link {
    version: u32,
    /// The newest head of the log that is known to be there.
    sent: Option<Head>,
    fork: Option<String>,
}

/// One workspace and one bucket. Whatever changes the link holds the transfer lock.
struct Transfer<'a> {
    store: &'a Store,
    bucket: &'a Bucket,
    history: &'a History,
    link: Link,
    left_out: Vec<String>,
}

/// How the local log stands to the bucket's heads.
enum Standing {
    /// The bucket lacks these heads, if any. The tree is one that it has.
    Ahead(Vec<Head>, Option<Tree>),
    /// The bucket has all local heads, and more.
    Behind,
    Diverged,
}

impl Store {
    /// Tells, without a network, whether a workspace has heads that are not in the bucket yet.
    pub fn is_upload_pending(&self, workspace: &str) -> Result<bool> {
        let history = self.history_of(workspace)?;
        let Some(bucket) = &self.remote else { return Ok(false) };
        let newest = history.newest_head()?;
        Ok(newest.is_some() && newest != Transfer::new(self, bucket, &history)?.link.sent)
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
        let mut transfer = Transfer::new(self, bucket, &history)?;
        if history.newest_head()? != transfer.link.sent {
            transfer.upload()?;
        }
        Ok(Uploaded { fork: transfer.link.fork, left_out: transfer.left_out })
    }

    /// Returns, without a network, the fork that a workspace's uploads go to until the next pull.
    pub fn fork_in_bucket(&self, workspace: &str) -> Result<Option<String>> {
        let history = self.history_of(workspace)?;
        let Some(bucket) = &self.remote else { return Ok(None) };
        Ok(Transfer::new(self, bucket, &history)?.link.fork)
    }

    /// Tells whether a [pull](Self::pull) would bring anything in.
    pub fn has_news(&self, workspace: &str) -> Result<bool> {
        let history = self.history_of(workspace)?;
        let Some(bucket) = &self.remote else { return Ok(false) };
        if !history.exists() {
            return self.exists(workspace);
        }
        let _transfers = history.lock_transfers()?;
        let mut transfer = Transfer::new(self, bucket, &history)?;
        Ok(transfer.link.fork.is_some() || !matches!(transfer.standing()?, Standing::Ahead(..)))
    }

    /// Learns of the bucket's newer heads, after which the folders may need a restore.
    ///
    /// Call it only while no sandbox runs on the workspace, and with all that its folders hold in
    /// a checkpoint. If both sides have moved, this machine's line is first uploaded as a fork.
    pub fn pull(&self, workspace: &str) -> Result<Pulled> {
        let history = self.history_of(workspace)?;
        let Some(bucket) = &self.remote else { return Ok(Pulled::default()) };
        if !self.exists(workspace)? {
            return Ok(Pulled::default());
        }
        let _store = self.lock_shared()?;
        let _transfers = history.lock_transfers()?;
        Transfer::new(self, bucket, &history)?.pull()
    }

    /// Returns the number of the newest head that is known to be in the bucket.
    pub(crate) fn uploaded_number(&self, history: &History) -> Result<Option<u64>> {
        let Some(bucket) = &self.remote else { return Ok(None) };
        Ok(Some(Transfer::new(self, bucket, history)?.sent_number()))
    }
}

/// Returns the name that a history has in a bucket, and the newest head that is known to be there.
pub(crate) fn whereabouts(
    store: &Store,
    bucket: &Bucket,
    history: &History,
) -> Result<(String, Option<Head>)> {
    let transfer = Transfer::new(store, bucket, history)?;
    Ok((transfer.destination().into(), transfer.link.sent))
}

impl<'a> Transfer<'a> {
    fn new(store: &'a Store, bucket: &'a Bucket, history: &'a History) -> Result<Self> {
        let mut transfer =
            Self { store, bucket, history, link: Link::default(), left_out: Vec::new() };
        let path = history.link(bucket.key());
        if let Some(json) = disk::read(&path)? {
            transfer.link = from_json(&json, &path.display().to_string())?;
        }
        Ok(transfer)
    }

    fn record(&mut self, sent: Option<Head>, fork: Option<String>) -> Result<()> {
        self.link = Link { version: VERSION, sent, fork };
        disk::replace(&self.history.link(self.bucket.key()), &to_json(&self.link))
    }

    fn record_sent(&mut self, sent: Option<Head>) -> Result<()> {
        if sent == self.link.sent { Ok(()) } else { self.record(sent, self.link.fork.clone()) }
    }

    fn sent_number(&self) -> u64 {
        self.link.sent.as_ref().map_or(0, |head| head.number)
    }

    fn destination(&self) -> &str {
        self.link.fork.as_deref().unwrap_or(&self.history.name)
    }

    fn busy(&self) -> Error {
        Error::Busy { what: format!("workspace {} in {}", self.history.name, self.bucket.url()) }
    }

    /// Compares the two sides, and records how much of the log the bucket turns out to have.
    fn standing(&mut self) -> Result<Standing> {
        // Creating the next head is not proof enough: that number may have been pruned.
        let mut numbers = self.bucket.head_numbers(self.destination(), self.sent_number())?;
        if numbers.is_empty() && self.link.sent.is_some() {
            numbers = self.bucket.head_numbers(self.destination(), 0)?;
        }
        let Some(&number) = numbers.last() else {
            self.record_sent(None)?;
            return Ok(Standing::Ahead(self.history.heads()?, None));
        };
        let theirs = self.bucket.head(self.destination(), number)?.ok_or_else(|| self.busy())?;
        let mut ours =
            self.history.heads_back_to(|head| head.number <= number && head.saved().is_some())?;
        let Some(newest) = ours.last().cloned() else { return Ok(Standing::Behind) };

        let is_same_line = theirs.line == newest.line;
        let was_sent =
            self.link.sent.as_ref() == Some(&theirs) && is_same_line && number < newest.number;
        if ours.contains(&theirs) || was_sent {
            let pending = ours.split_off(ours.partition_point(|head| head.number <= number));
            // With no gap before it, this checkpoint is the bucket's newest, which is never pruned.
            let base = ours.first().filter(|head| head.number + ours.len() as u64 == number + 1);
            let base = base.and_then(Head::saved).map(|saved| saved.tree);
            self.record_sent(Some(theirs))?;
            return Ok(Standing::Ahead(pending, base));
        }
        // The answer to the last upload may have been lost, so the bucket is asked too.
        let is_behind = is_same_line
            && number > newest.number
            && (self.link.sent.as_ref() == Some(&newest)
                || self.bucket.head(self.destination(), newest.number)?.as_ref() == Some(&newest));
        if is_behind {
            self.record_sent(Some(newest))?;
        }
        Ok(if is_behind { Standing::Behind } else { Standing::Diverged })
    }

    fn upload(&mut self) -> Result<()> {
        self.store.check_bucket()?;
        for _ in 0..MAX_ROUNDS {
            match self.standing()? {
                Standing::Behind => return Ok(()),
                Standing::Ahead(heads, base) => {
                    let is_sent = match self.send(&heads, base) {
                        Err(error) if error.is_bad_pack() => self.send_singly(&heads, base)?,
                        other => other?,
                    };
                    if is_sent {
                        return Ok(());
                    }
                }
                Standing::Diverged => {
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

    /// Sends heads after their packs, and returns false if a number was taken.
    fn send(&mut self, heads: &[Head], mut base: Option<Tree>) -> Result<bool> {
        let reader = self.store.reader();
        let reach = Reach::new(&reader);
        threads::on_cores(|| {
            heads.iter().try_for_each(|head| {
                reach.add_head(head, base.as_ref())?;
                base = head.saved().map(|saved| saved.tree).or(base);
                Ok(())
            })
        })?;
        let packs: Vec<_> = reach.finish()?.into_keys().collect();
        let meter = Meter::items(&self.store.progress, "uploading", packs.len());
        threads::on_packs(|| {
            packs.par_iter().try_for_each(|&id| {
                if !self.bucket.claim_pack(id)? {
                    let bytes = self.store.packs().get(id)?;
                    pack::check_sum(id, &bytes)?;
                    self.bucket.put_pack(id, bytes)?;
                }
                meter.add(1);
                Ok(())
            })
        })?;
        for head in heads {
            if !self.bucket.create_head(self.destination(), head)? {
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
        let standing = if self.link.fork.is_some() { Standing::Diverged } else { self.standing()? };
        let mut heads = match standing {
            Standing::Ahead(..) => return Ok(Pulled::default()),
            Standing::Behind => self.history.heads()?,
            Standing::Diverged => self.upload().map(|()| Vec::new())?,
        };
        let first = heads.last().map_or(0, |head| head.number.saturating_add(1));
        heads.extend(self.bucket.heads(name, &self.bucket.head_numbers(name, first)?)?);

        let fork = self.link.fork.clone();
        let Some(theirs) = heads.iter().rev().find_map(Head::saved) else {
            // The other line has been removed, so this one has the name to itself again.
            self.record(None, None)?;
            return Ok(Pulled { changed: false, fork });
        };
        let _workspace = self.history.lock()?;
        if self.history.newest_head()? != newest {
            return Err(self.busy());
        }
        if self.history.newest_checkpoint()?.map(|ours| ours.tree) != Some(theirs.tree) {
            self.history.set(Mark::NeedsRestore)?;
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
