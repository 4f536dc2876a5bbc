//! Removes a workspace from a bucket.
//!
//! Another machine may have taken the name there, or used it for other work. So this machine's log,
//! if it has one, decides what is removed.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::format::head::Head;
use crate::store::Store;
use crate::transfer::remote_position;

/// Identifies this machine's uploads of a workspace, so that they can be removed after its log is
/// gone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UploadReceipt {
    /// The name in the bucket: the workspace's own, or its fork's.
    name: String,
    line: String,
    /// The last checkpoint that is known to be uploaded, and those that may have followed it.
    checkpoints: BTreeSet<String>,
}

impl UploadReceipt {
    fn has(&self, head: &Head) -> bool {
        head.line == self.line && self.checkpoints.contains(head.checkpoint_id())
    }
}

impl Store {
    /// Returns, without a network, a receipt for what this machine may have uploaded of a
    /// workspace.
    pub fn upload_receipt(&self, workspace: &str) -> Result<Option<UploadReceipt>> {
        let history = self.history_of(workspace)?;
        let Some(bucket) = &self.remote else { return Ok(None) };
        let (name, sent) = remote_position(self, bucket, &history)?;
        let first = sent.as_ref().map_or(0, |head| head.number);
        let heads = history.heads_back_to(|head| head.number <= first && head.saved().is_some())?;
        let Some(line) = heads.last().map(|head| head.line.clone()) else { return Ok(None) };
        let ids = heads.iter().chain(&sent).map(|head| head.checkpoint_id().to_owned());
        Ok(Some(UploadReceipt { name, line, checkpoints: ids.collect() }))
    }

    /// Removes the uploads on a receipt from the bucket, unless another machine has continued them.
    pub fn remove_uploaded(&self, upload_receipt: &UploadReceipt) -> Result<()> {
        let Some(bucket) = &self.remote else { return Ok(()) };
        let numbers = bucket.head_numbers(&upload_receipt.name, 0)?;
        match bucket.newest_checkpoint_head(&upload_receipt.name, &numbers)? {
            Some(newest) if !upload_receipt.has(&newest) => Ok(()),
            _ => bucket.delete_heads(&upload_receipt.name, &numbers),
        }
    }

    /// Removes a workspace from the bucket alone, and tells whether it did.
    ///
    /// Checkpoints that other machines added go too. But if one has reused the name, its workspace
    /// stays.
    pub fn remove_from_bucket(&self, workspace: &str) -> Result<bool> {
        let history = self.history_of(workspace)?;
        let Some(bucket) = &self.remote else { return Ok(false) };
        let _transfers = history.exists().then(|| history.lock_transfers()).transpose()?;
        // Damage, here or there, must not keep a workspace from being removed outright.
        let ours = self.upload_receipt(workspace).ok().flatten();
        let name =
            remote_position(self, bucket, &history).map_or(workspace.into(), |(name, _)| name);
        let numbers = bucket.head_numbers(&name, 0)?;
        let newest = match bucket.newest_checkpoint_head(&name, &numbers) {
            Err(error) if !matches!(error, Error::Bucket { .. }) => None,
            other => other?,
        };
        let is_kept = newest.is_some_and(|newest| {
            // Another machine's continuation of the fork stays, since the caller did not name the
            // fork.
            let is_theirs = |ours: UploadReceipt| {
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
