//! Checks that every pack that the heads need is present and intact.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use rayon::prelude::*;

use crate::bucket::Bucket;
use crate::error::{Error, Result};
use crate::format::blob::{Blob, PackId};
use crate::format::head::Head;
use crate::format::pack;
use crate::history::HistoryFlag;
use crate::packs::reachable::{LiveBlobs, ReachableBlobs};
use crate::packs::reader::BlobReader;
use crate::progress::ProgressCounter;
use crate::store::Store;
use crate::threads;

/// The outcome of a check.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize, utoipa::ToSchema,
)]
pub struct Verified {
    /// How many packs were read, here and in the bucket.
    pub packs: u64,
    /// What is wrong. All is well if this is empty.
    pub faults: Vec<StoreFault>,
}

/// A file or object that is missing or damaged.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
pub struct StoreFault {
    /// Its path or URL.
    pub place: String,
    /// Whether it is missing, and not damaged.
    #[serde(rename = "missing")]
    pub is_missing: bool,
    /// The workspaces that need it.
    pub workspaces: Vec<String>,
    /// Whether it has been replaced by a sound copy from the other side.
    #[serde(rename = "repaired")]
    pub is_repaired: bool,
}

/// This machine's packs, or the bucket's.
#[derive(Clone, Copy)]
enum VerifyTarget<'a> {
    Local,
    Remote(&'a Bucket),
}

/// The heads of each workspace, or why they cannot be read.
type Heads = Vec<(String, Result<Vec<Head>>)>;

impl Store {
    /// Reads every pack that one workspace needs, or with `None` all, here and in the bucket.
    ///
    /// With `repair`, a bad pack is replaced where the other side has an intact copy. Where damage
    /// remains on this machine, the workspace's next checkpoint stores everything afresh.
    pub fn verify(&self, workspace: Option<&str>, repair: bool) -> Result<Verified> {
        if let Some(name) = workspace
            && !self.exists(name)?
        {
            return Err(Error::NoWorkspace { workspace: name.into() });
        }
        let _store = self.lock_shared()?;
        let histories = self.histories(workspace)?;
        let heads = histories.iter().map(|history| (history.name.clone(), history.heads()));
        let mut verified = self.verify_side(VerifyTarget::Local, heads.collect(), repair)?;
        let harmed = verified.faults.iter().filter(|fault| !fault.is_repaired);
        for name in harmed.flat_map(|fault| &fault.workspaces) {
            self.history_of(name)?.set(HistoryFlag::NeedsRereading)?;
        }
        if let Some(bucket) = &self.remote {
            let numbers = match workspace {
                Some(name) => BTreeMap::from([(name.into(), bucket.head_numbers(name, 0)?)]),
                None => bucket.workspaces()?,
            };
            let heads =
                numbers.iter().map(|(name, numbers)| (name.clone(), bucket.heads(name, numbers)));
            let remote = self.verify_side(VerifyTarget::Remote(bucket), heads.collect(), repair)?;
            verified.packs += remote.packs;
            verified.faults.extend(remote.faults);
        }
        Ok(verified)
    }

    fn verify_side(&self, side: VerifyTarget, heads: Heads, repair: bool) -> Result<Verified> {
        let mut faults = Vec::new();
        let mut live = LiveBlobs::new();
        let mut users = BTreeMap::<PackId, BTreeSet<String>>::new();
        // Either side's copy of a list will do to find the blobs, which are then checked in place.
        let reader = self.reader();
        for (name, heads) in heads {
            let heads = match heads {
                Err(Error::DamagedHistory { place, .. }) => {
                    faults.push(StoreFault {
                        place,
                        is_missing: false,
                        workspaces: vec![name],
                        is_repaired: false,
                    });
                    continue;
                }
                other => other?,
            };
            for (pack, blobs) in needs(&reader, &heads)? {
                users.entry(pack).or_default().insert(name.clone());
                let all = live.entry(pack).or_default();
                all.extend(blobs);
                all.sort();
                all.dedup();
            }
        }
        if let (VerifyTarget::Local, Some(bucket)) = (side, &self.remote) {
            // This machine need not hold what the bucket does.
            let packs = self.packs();
            let remote = BTreeSet::from_iter(bucket.packs()?);
            live.retain(|pack, _| packs.has(*pack) || !remote.contains(pack));
        }

        let counter = ProgressCounter::items(&self.progress, "verifying", live.len());
        let check = |(&pack, blobs): (&PackId, &Vec<Blob>)| {
            let outcome = self.intact_copy(side, pack, blobs);
            counter.add(1);
            let is_missing = match outcome {
                Err(error) if error.is_bad_pack() => matches!(error, Error::MissingPack { .. }),
                other => return other.map(|_| None),
            };
            let place = match side {
                VerifyTarget::Local => self.packs().path(pack).display().to_string(),
                VerifyTarget::Remote(bucket) => format!("{}/packs/{pack}", bucket.url()),
            };
            let is_repaired = repair && self.repair(side, pack, blobs)?;
            let workspaces = users[&pack].iter().cloned().collect();
            Ok(Some(StoreFault { place, is_missing, workspaces, is_repaired }))
        };
        let found: Vec<_> = threads::on_packs(|| live.par_iter().map(check).collect())?;
        faults.extend(found.into_iter().flatten());
        Ok(Verified { packs: live.len() as u64, faults })
    }

    fn intact_copy(&self, side: VerifyTarget, pack: PackId, blobs: &[Blob]) -> Result<Bytes> {
        let bytes = match side {
            VerifyTarget::Local => self.packs().get(pack)?,
            VerifyTarget::Remote(bucket) => bucket.get_pack(pack)?,
        };
        pack::check(pack, &bytes, blobs).map(|()| bytes)
    }

    fn repair(&self, side: VerifyTarget, pack: PackId, blobs: &[Blob]) -> Result<bool> {
        let Some(bucket) = &self.remote else { return Ok(false) };
        let repaired = match side {
            VerifyTarget::Local => self
                .intact_copy(VerifyTarget::Remote(bucket), pack, blobs)
                .and_then(|bytes| self.packs().put(pack, &bytes)),
            VerifyTarget::Remote(_) => self
                .intact_copy(VerifyTarget::Local, pack, blobs)
                .and_then(|bytes| bucket.put_pack(pack, bytes)),
        };
        match repaired {
            Err(error) if error.is_bad_pack() => Ok(false),
            other => other.map(|()| true),
        }
    }
}

/// Finds the blobs of these heads. A list that cannot be read is among them, so its pack is named.
fn needs(reader: &BlobReader, heads: &[Head]) -> Result<LiveBlobs> {
    let reachable = ReachableBlobs::new(reader);
    threads::on_network(|| heads.iter().try_for_each(|head| reachable.add_head(head, None)))?;
    Ok(reachable.finish_partly().0)
}
