//! An entry of a folder's listing.

use std::fs::Metadata;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::lossy;

/// One name in a folder. In JSON, bytes that are not UTF-8 become U+FFFD.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// The last component of the path.
    #[serde(serialize_with = "lossy::name")]
    pub name: PathBuf,
    /// What it is. A link is not followed.
    #[serde(rename = "type")]
    pub kind: EntryKind,
    /// The length of a regular file, and 0 for anything else.
    pub size: u64,
    /// The permission bits.
    pub mode: u32,
    /// When it was last modified.
    pub modified: Timestamp,
    /// The text of a link.
    #[serde(serialize_with = "lossy::optional")]
    pub target: Option<PathBuf>,
}

/// The type of an [`Entry`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "these are the kernel's file types")]
pub enum EntryKind {
    File,
    Directory,
    Symlink,
    Fifo,
    Socket,
    Device,
}

impl EntryKind {
    pub(crate) fn of(metadata: &Metadata) -> Self {
        match metadata.file_type() {
            kind if kind.is_file() => Self::File,
            kind if kind.is_dir() => Self::Directory,
            kind if kind.is_symlink() => Self::Symlink,
            kind if kind.is_fifo() => Self::Fifo,
            kind if kind.is_socket() => Self::Socket,
            _ => Self::Device,
        }
    }
}

impl Entry {
    pub(crate) fn new(name: PathBuf, metadata: &Metadata, target: Option<PathBuf>) -> Self {
        let kind = EntryKind::of(metadata);
        // Some file systems store times outside the range of `Timestamp`.
        let modified = metadata.modified().ok().and_then(|time| time.try_into().ok());
        Self {
            name,
            kind,
            size: if kind == EntryKind::File { metadata.len() } else { 0 },
            mode: metadata.mode() & 0o7777,
            modified: modified.unwrap_or(Timestamp::UNIX_EPOCH),
            target,
        }
    }
}
