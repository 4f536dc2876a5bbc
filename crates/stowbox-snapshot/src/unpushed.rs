//! The mark on a checkpoint that holds work which exists nowhere else.
//!
//! It is an empty attachment, so it reaches forks and buckets with its checkpoint, and reading it
//! takes no pack. A later attachment of the other name takes it off.

use crate::error::Result;
use crate::format::head::Record;
use crate::store::Store;
use crate::transfer::whereabouts;

const SET: &str = "unpushed";
const CLEARED: &str = "pushed";

impl Store {
    /// Tells whether a checkpoint, or with `None` the newest, is marked as unpushed.
    pub fn is_unpushed(&self, workspace: &str, id: Option<&str>) -> Result<bool> {
        let history = self.existing(workspace)?;
        let records = history.records_of(&history.find(id)?)?;
        Ok(records.iter().rev().find_map(mark_in).unwrap_or(false))
    }

    /// Tells whether other machines have continued a workspace in the bucket, and left it marked.
    pub fn is_unpushed_in_bucket(&self, workspace: &str) -> Result<bool> {
        let Some(bucket) = &self.remote else { return Ok(false) };
        let history = self.history_of(workspace)?;
        let (name, sent) = whereabouts(self, bucket, &history)?;
        let (first, ours) = (sent.map_or(0, |head| head.number + 1), history.newest_head()?);
        for number in bucket.head_numbers(&name, first)?.into_iter().rev() {
            let Some(head) = bucket.head(&name, number)? else { continue };
            // Another line has only the name in common, and a removal leaves it alone.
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

fn mark_in(record: &Record) -> Option<bool> {
    match record {
        Record::Attachment { name, .. } if name == SET || name == CLEARED => Some(name == SET),
        _ => None,
    }
}
