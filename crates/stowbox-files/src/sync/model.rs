//! The two sides of a sync as plain data.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::hash::Hash;

/// One side of a sync.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = SyncSide)]
pub enum Side {
    /// The workspace's project folder.
    Project,
    /// The host folder or the bucket.
    Peer,
}

impl Side {
    pub(super) const BOTH: [Self; 2] = [Self::Project, Self::Peer];

    pub(super) fn other(self) -> Self {
        match self {
            Self::Project => Self::Peer,
            Self::Peer => Self::Project,
        }
    }
}

/// One value for each side.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Both<T> {
    pub(super) project: T,
    pub(super) peer: T,
}

impl<T> Both<T> {
    pub(super) fn from_fn(mut value: impl FnMut(Side) -> T) -> Self {
        Self { project: value(Side::Project), peer: value(Side::Peer) }
    }
}

impl<T> Index<Side> for Both<T> {
    type Output = T;

    fn index(&self, side: Side) -> &T {
        match side {
            Side::Project => &self.project,
            Side::Peer => &self.peer,
        }
    }
}

impl<T> IndexMut<Side> for Both<T> {
    fn index_mut(&mut self, side: Side) -> &mut T {
        match side {
            Side::Project => &mut self.project,
            Side::Peer => &mut self.peer,
        }
    }
}

/// Every path of a side. A folder comes directly before all that is below it.
pub(super) type Tree = BTreeMap<PathBuf, Node>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Node {
    Folder,
    File {
        content: Content,
        /// The permission bits, or `None` on both sides where the peer cannot keep them.
        mode: Option<u32>,
    },
    Link {
        #[serde(with = "super::stored_path::exact_path")]
        target: PathBuf,
    },
    /// Something that the sync must leave alone, on both sides and with all below it.
    Excluded,
}

impl Node {
    pub(super) fn content(&self) -> Option<&Content> {
        match self {
            Self::File { content, .. } => Some(content),
            _ => None,
        }
    }

    pub(super) fn mode(&self) -> Option<u32> {
        match self {
            Self::File { mode, .. } => *mode,
            _ => None,
        }
    }

    pub(super) fn is_file_or_link(&self) -> bool {
        matches!(self, Self::File { .. } | Self::Link { .. })
    }

    /// Returns the hash of a file's content or of a link's text.
    pub(super) fn hash(&self) -> Option<Hash> {
        match self {
            Self::File { content, .. } => content.hash.clone(),
            Self::Link { target } => Some(Hash::of_link(target)),
            Self::Folder | Self::Excluded => None,
        }
    }
}

/// Tells whether two versions of a path are the same, but perhaps for their modes.
pub(super) fn same_content(a: Option<&Node>, b: Option<&Node>) -> bool {
    match (a.and_then(Node::content), b.and_then(Node::content)) {
        (Some(a), Some(b)) => a == b,
        _ => a == b,
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Content {
    pub(super) size: u64,
    /// This is `None` only where the size already tells the file from its other versions.
    pub(super) hash: Option<Hash>,
}
