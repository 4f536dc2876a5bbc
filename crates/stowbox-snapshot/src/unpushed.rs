//! The mark on a checkpoint that holds work which exists nowhere else.
//!
//! The mark is an empty attachment, so it reaches forks and buckets with its checkpoint, and
//! reading it takes no pack. A later attachment named `pushed` clears it.

use crate::error::Result;
use crate::format::head::HeadRecord;
use crate::store::Store;
use crate::transfer::remote_position;

const SET: &str = "unpushed";
const CLEARED: &str = "pushed";

impl Store {
    /// Returns whether a checkpoint, or with `None` the newest, is marked as unpushed.
    pub fn is_unpushed(&self, workspace: &str, id: Option<&str>) -> Result<bool> {
        let history = self.existing(workspace)?;
        let records = history.records_of(&history.find(id)?)?;
        Ok(records.iter().rev().find_map(mark_in).unwrap_or(false))
    }

    /// Returns whether other machines have continued a workspace in the bucket, and left it marked.
    pub fn is_unpushed_in_bucket(&self, workspace: &str) -> Result<bool> {
        let Some(bucket) = &self.remote else { return Ok(false) };
        let history = self.history_of(workspace)?;
        let (name, sent) = remote_position(self, bucket, &history)?;
        let (first, ours) = (sent.map_or(0, |head| head.number + 1), history.newest_head()?);
        for number in bucket.head_numbers(&name, first)?.into_iter().rev() {
            let Some(head) = bucket.head(&name, number)? else { continue };
            // Another lineage has only the name in common, and a removal leaves it alone.
            if head.saved().is_some() || ours.as_ref().is_some_and(|ours| ours.line != head.line) {
                break;
            }
            if let Some(is_unpushed) = mark_in(&head.record) {
                return Ok(is_unpushed);
            }
        }
        Ok(false)
    }

    /// Marks a workspace's newest checkpoint as unpushed, or takes the mark off.
    pub fn set_unpushed(&self, workspace: &str, is_unpushed: bool) -> Result<()> {
        let name = if is_unpushed { SET } else { CLEARED };
        self.attach(workspace, &self.find(workspace, None)?.id, name, b"")
    }
}

fn mark_in(record: &HeadRecord) -> Option<bool> {
    match record {
        HeadRecord::Attachment { name, .. } if name == SET || name == CLEARED => Some(name == SET),
        _ => None,
    }
}
