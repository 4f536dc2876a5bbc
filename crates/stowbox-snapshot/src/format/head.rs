//! Heads: the numbered records that make up a workspace's history.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stowbox_util::to_hex;

use super::VERSION;
use super::codec::random;
use super::tree::{StoredContent, Tree};

/// The state of a workspace's folders at one instant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Checkpoint {
    /// Twelve hexadecimal digits.
    pub id: String,
    /// When it was taken.
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    /// What it is for.
    pub message: String,
    /// Whatever else the caller recorded.
    pub labels: BTreeMap<String, String>,
    /// How many files and links it holds.
    pub files: u64,
    /// The size of its files, before compression.
    pub bytes: u64,
}

/// The caller's message and labels for a new checkpoint.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Note {
    /// Becomes [`Checkpoint::message`].
    pub message: String,
    /// Become [`Checkpoint::labels`].
    pub labels: BTreeMap<String, String>,
}

impl From<&str> for Note {
    fn from(message: &str) -> Self {
        Self { message: message.into(), labels: BTreeMap::new() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Head {
    pub(crate) version: u32,
    /// Grows by one with each head. Pruning leaves gaps.
    pub(crate) number: u64,
    /// The lineage id: shared by the heads of one workspace, and not by a later one that takes its
    /// name.
    pub(crate) line: String,
    #[serde(flatten)]
    pub(crate) record: HeadRecord,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum HeadRecord {
    Checkpoint(StoredCheckpoint),
    Attachment { checkpoint: String, name: String, content: StoredContent },
}

/// A checkpoint as it is stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StoredCheckpoint {
    pub(crate) id: String,
    pub(crate) time: Timestamp,
    #[serde(flatten)]
    pub(crate) note: Note,
    /// A folder that holds the roots.
    pub(crate) tree: Tree,
}

impl Head {
    /// Makes the head that follows `previous`, or the first of a new lineage.
    pub(crate) fn after(previous: Option<&Self>, record: HeadRecord) -> Self {
        let (number, line) = match previous {
            Some(head) => (head.number.saturating_add(1), head.line.clone()),
            None => (1, to_hex(&random::<8>())),
        };
        Self { version: VERSION, number, line, record }
    }

    pub(crate) fn saved(&self) -> Option<&StoredCheckpoint> {
        if let HeadRecord::Checkpoint(saved) = &self.record { Some(saved) } else { None }
    }

    /// Returns the id of the checkpoint that this head is, or adds to.
    pub(crate) fn checkpoint_id(&self) -> &str {
        match &self.record {
            HeadRecord::Checkpoint(saved) => &saved.id,
            HeadRecord::Attachment { checkpoint, .. } => checkpoint,
        }
    }
}

impl StoredCheckpoint {
    pub(crate) fn new(note: Note, tree: Tree) -> Self {
        Self { id: to_hex(&random::<6>()), time: Timestamp::now(), note, tree }
    }

    pub(crate) fn describe(&self) -> Checkpoint {
        let Self { id, time, note: Note { message, labels }, tree } = self.clone();
        Checkpoint { id, time, message, labels, files: tree.files, bytes: tree.bytes }
    }
}
