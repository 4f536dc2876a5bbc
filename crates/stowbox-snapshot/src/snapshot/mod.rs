//! Reads a checkpoint without restoring it. From a bucket, only what is needed is fetched.

pub(crate) mod diff;
mod export;

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::{Component, Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stowbox_util::to_hex;
use utoipa::ToSchema;

use crate::error::{Error, Result};
use crate::folders::{as_bytes, as_path};
use crate::format::blob::hash;
use crate::format::tree::{Piece, Time, Tree, TreeEntry, TreeNode};
use crate::history::FileLock;
use crate::packs::content::ContentReader;
use crate::packs::reader::BlobReader;
use crate::progress::{ProgressCallback, ProgressCounter};
use crate::store::Store;

/// As many links as Linux follows in one path.
const MAX_LINKS: usize = 40;
/// From this size on, a file's packs are fetched whole, which takes far fewer requests.
const MIN_DOWNLOADED_SIZE: u64 = 16 << 20;

/// A checkpoint that is open for reading. `prune` waits until it is dropped.
///
/// Paths start with a root's name, as in `project/src/main.rs`. Links are followed as long as
/// they stay within their root.
pub struct Snapshot {
    tree: Tree,
    time: Timestamp,
    reader: BlobReader,
    progress: Option<ProgressCallback>,
    filter: Box<Filter>,
    name_filter: Box<NameFilter>,
    _lock: FileLock,
}

type Filter = dyn for<'a> Fn(Box<dyn Read + 'a>) -> Box<dyn Read + 'a> + Send + Sync;
type NameFilter = dyn Fn(&Path) -> PathBuf + Send + Sync;

/// What an entry is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ChangeKind)]
pub enum Kind {
    /// A regular file.
    File,
    /// A folder.
    #[serde(rename = "directory")]
    Folder,
    /// A symbolic link.
    #[serde(rename = "symlink")]
    Link,
}

/// An entry in a listing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListedEntry {
    /// The name in its folder.
    pub name: std::ffi::OsString,
    /// The entry's type.
    pub kind: Kind,
    /// The bytes of a file, or of all the files beneath a folder.
    pub size: u64,
    /// The permission bits.
    pub mode: u32,
    /// The modification time.
    pub modified: Timestamp,
    /// A symlink's target.
    pub target: Option<PathBuf>,
}

impl Store {
    /// Opens a checkpoint for reading: by the start of its id, or with `None` the newest.
    pub fn snapshot(&self, workspace: &str, id: Option<&str>) -> Result<Snapshot> {
        let lock = self.lock_shared()?;
        let saved = self.existing(workspace)?.find(id)?;
        Ok(Snapshot::new(self, saved.tree, saved.time, lock))
    }
}

impl Snapshot {
    pub(crate) fn new(store: &Store, tree: Tree, time: Timestamp, lock: FileLock) -> Self {
        let (reader, progress) = (store.reader(), store.progress.clone());
        Self {
            tree,
            time,
            reader,
            progress,
            filter: Box::new(|content| content),
            name_filter: Box::new(Path::to_owned),
            _lock: lock,
        }
    }

    /// Passes each file in an export or a patch through `filter`, which must keep its length.
    #[must_use]
    pub fn with_filter(
        self,
        filter: impl for<'a> Fn(Box<dyn Read + 'a>) -> Box<dyn Read + 'a> + Send + Sync + 'static,
    ) -> Self {
        Self { filter: Box::new(filter), ..self }
    }

    /// Passes each path and symlink target in an export, a patch or a list of changes through
    /// `filter`.
    #[must_use]
    pub fn with_name_filter(
        self,
        filter: impl Fn(&Path) -> PathBuf + Send + Sync + 'static,
    ) -> Self {
        Self { name_filter: Box::new(filter), ..self }
    }

    fn shown_link(&self, target: &[u8]) -> Vec<u8> {
        as_bytes(&(self.name_filter)(as_path(target))).to_vec()
    }

    /// Lists a folder by name, or gives the one entry of a file. The empty path lists the roots.
    pub fn list(&self, path: &Path) -> Result<Vec<ListedEntry>> {
        let entry = self.resolve(path)?;
        let entries = entry.tree().map(|tree| self.reader.entries(tree)).transpose()?;
        Ok(entries.unwrap_or_else(|| vec![entry]).iter().map(ListedEntry::new).collect())
    }

    /// Streams a file to `out`, and returns its size.
    pub fn read(&self, path: &Path, out: &mut dyn Write) -> Result<u64> {
        self.read_range(path, 0..u64::MAX, out)
    }

    /// Streams what a file has of `range` to `out`, and returns how much that was. Only the pieces
    /// that hold it are read.
    pub fn read_range(&self, path: &Path, range: Range<u64>, out: &mut dyn Write) -> Result<u64> {
        let (mut pieces, mut position, mut lead) = (self.pieces(path)?, 0, 0);
        pieces.retain(|piece| {
            let start = position;
            position += piece.size();
            if (start..position).contains(&range.start) {
                lead = range.start - start;
            }
            start < range.end && position > range.start
        });
        let length = range.end.min(position).saturating_sub(range.start);
        if length >= MIN_DOWNLOADED_SIZE {
            let packs = pieces.iter().filter_map(Piece::blob).map(|blob| blob.pack);
            self.reader.download(packs, &self.progress)?;
        }
        // A hole may be too long to read through.
        if let Some(Piece::Hole(size)) = pieces.first_mut() {
            *size -= std::mem::take(&mut lead);
        }
        let counter = ProgressCounter::bytes(&self.progress, "reading", Some(lead + length));
        let mut stream = ContentReader::new(&self.reader, pieces, Some(&counter));
        io::copy(&mut stream.by_ref().take(lead), &mut io::sink()).map_err(ContentReader::cause)?;
        let mut wanted = io::BufReader::with_capacity(256 << 10, stream.take(length));
        io::copy(&mut wanted, out).map_err(ContentReader::cause)
    }

    /// Returns a hash that identifies a file's content, without reading it.
    pub fn fingerprint(&self, path: &Path) -> Result<String> {
        let mut outline = Vec::new();
        for piece in self.pieces(path)? {
            outline.extend(piece.size().to_le_bytes());
            outline.extend(piece.blob().map_or([0; 32], |blob| blob.hash));
        }
        Ok(to_hex(&hash(&outline)))
    }

    fn pieces(&self, path: &Path) -> Result<Vec<Piece>> {
        let entry = self.resolve(path)?;
        self.reader.pieces(entry.content().ok_or_else(|| Error::IsAFolder { path: path.into() })?)
    }

    fn resolve(&self, path: &Path) -> Result<TreeEntry> {
        let steps = |part: &Path| -> Result<VecDeque<Vec<u8>>> {
            let parts = part.components().filter(|part| *part != Component::CurDir);
            let steps = parts.map(|step| as_bytes(step.as_ref()).to_vec()).collect();
            if part.has_root() { Err(Error::LeadsOutside { path: path.into() }) } else { Ok(steps) }
        };
        let node = TreeNode::Folder(self.tree);
        let mut current =
            TreeEntry { name: Vec::new(), mode: 0o755, modified: Time::default(), node };
        let mut parents = Vec::new();
        let mut ahead = steps(path)?;
        let mut links = 0;
        while let Some(name) = ahead.pop_front() {
            let not_found = || Error::NotFound { path: path.into() };
            let tree = current.tree().ok_or_else(not_found)?;
            if name == b".." {
                // The last parent is the folder that holds the roots.
                let parent = parents.pop().filter(|_| !parents.is_empty());
                current = parent.ok_or_else(|| Error::LeadsOutside { path: path.into() })?;
                continue;
            }
            let entry = self.reader.entry(tree, &name)?.ok_or_else(not_found)?;
            if let TreeNode::Link(target) = &entry.node {
                links += 1;
                if links > MAX_LINKS {
                    return Err(Error::LinkLoop { path: path.into() });
                }
                ahead = steps(as_path(target))?.into_iter().chain(ahead).collect();
            } else {
                parents.push(std::mem::replace(&mut current, entry));
            }
        }
        Ok(current)
    }
}

impl Kind {
    fn of(entry: &TreeEntry) -> Self {
        match entry.node {
            TreeNode::File(_) => Self::File,
            TreeNode::Folder(_) => Self::Folder,
            TreeNode::Link(_) => Self::Link,
        }
    }
}

impl ListedEntry {
    fn new(entry: &TreeEntry) -> Self {
        let Time { seconds, nanoseconds } = entry.modified;
        Self {
            name: as_path(&entry.name).into(),
            kind: Kind::of(entry),
            size: entry.totals().1,
            mode: entry.mode,
            modified: Timestamp::new(seconds, nanoseconds.cast_signed()).unwrap_or_default(),
            target: if let TreeNode::Link(text) = &entry.node {
                Some(as_path(text).into())
            } else {
                None
            },
        }
    }
}
