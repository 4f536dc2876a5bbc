//! Takes a workspace out of a bucket.
//!
//! A name proves nothing there: another machine may have won it, or used it for other work. So
//! what goes is judged by this machine's log, wherever there is one.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::format::head::Head;
use crate::store::Store;
use crate::transfer::whereabouts;

/// Tells this machine's copy of a workspace in a bucket from others' work, after its log has gone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Footprint {
    /// The workspace's own, or its fork's.
    name: String,
    line: String,
    /// The last checkpoint that is known to be there, and those that may have followed it.
    checkpoints: BTreeSet<String>,
}

impl Footprint {
    fn has(&self, head: &Head) -> bool {
        head.line == self.line && self.checkpoints.contains(head.checkpoint_id())
    }
}

impl Store {
    /// Describes, without a network, what this machine may have put in the bucket of a workspace.
    pub fn footprint(&self, workspace: &str) -> Result<Option<Footprint>> {
        let history = self.history_of(workspace)?;
        let Some(bucket) = &self.remote else { return Ok(None) };
        let (name, sent) = whereabouts(self, bucket, &history)?;
        let first = sent.as_ref().map_or(0, |head| head.number);
        let heads = history.heads_back_to(|head| head.number <= first && head.saved().is_some())?;
        let Some(line) = heads.last().map(|head| head.line.clone()) else { return Ok(None) };
        let ids = heads.iter().chain(&sent).map(|head| head.checkpoint_id().to_owned());
        Ok(Some(Footprint { name, line, checkpoints: ids.collect() }))
    }

    /// Removes a footprint from the bucket, unless another machine has continued it.
    pub fn remove_footprint(&self, footprint: &Footprint) -> Result<()> {
        let Some(bucket) = &self.remote else { return Ok(()) };
        let numbers = bucket.head_numbers(&footprint.name, 0)?;
        match bucket.newest_checkpoint_head(&footprint.name, &numbers)? {
            Some(newest) if !footprint.has(&newest) => Ok(()),
            _ => bucket.delete_heads(&footprint.name, &numbers),
        }
    }

    /// Removes a workspace from the bucket alone, and tells whether it did.
    ///
    /// What other machines added to it goes too. But if one has taken its name, that work stays.
    pub fn remove_from_bucket(&self, workspace: &str) -> Result<bool> {
        let history = self.history_of(workspace)?;
        let Some(bucket) = &self.remote else { return Ok(false) };
        let _transfers = history.exists().then(|| history.lock_transfers()).transpose()?;
        // Damage, here or there, must not keep a workspace from being removed outright.
        let ours = self.footprint(workspace).ok().flatten();
        let name = whereabouts(self, bucket, &history).map_or(workspace.into(), |(name, _)| name);
        let numbers = bucket.head_numbers(&name, 0)?;
        let newest = match bucket.newest_checkpoint_head(&name, &numbers) {
            Err(error) if !matches!(error, Error::Bucket { .. }) => None,
            other => other?,
        };
        let is_kept = newest.is_some_and(|newest| {
            // Whoever continued the fork did so under a name that the caller has not given.
            let is_theirs = |ours: Footprint| {
                if name == workspace { newest.line != ours.line } else { !ours.has(&newest) }
            };
            ours.is_some_and(is_theirs)
        });
        if !is_kept {
            bucket.delete_heads(&name, &numbers)?;
        }
        Ok(!is_kept && !numbers.is_empty())
    }
}
