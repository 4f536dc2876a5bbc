//! Tells from a `stat` alone that an entry is still what the last checkpoint holds.
//!
//! The tree already has each entry's size, mode and modification time, so the cache adds only an
//! instant and the identity of each folder. No program can set a change time, and every write,
//! `chmod` and rename moves it. So an entry is unchanged if it matches the tree, changed last
//! before that instant, and is in the same folder as it was then. As in git, an entry that changed
//! within the instant's own clock tick is read again.
//!
//! A cache that is lost or damaged costs one full read and nothing else.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::FileType;
use rustix::time::{ClockId, clock_gettime};

use super::access::FileStat;
use super::{as_bytes, as_path};
use crate::format::VERSION;
use crate::format::blob::{Blob, hash};
use crate::format::codec::{Decoder, length, put_string};
use crate::format::tree::{Time, Tree, TreeEntry, TreeNode};

/// The coarsest timestamps of any file system in use, in seconds.
const COARSEST_TICK: i64 = 2;

#[derive(Default)]
pub(crate) struct StatCache {
    /// The folders were known to match the tree at this instant.
    pub(super) instant: Time,
    /// The known folders, sorted by the hash of their path.
    pub(super) folders: Vec<KnownFolder>,
    /// Paths to read at the next checkpoint, whatever their status says.
    pub(super) always_read: Vec<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct KnownFolder {
    path: u64,
    /// The inode's hash. Its lowest bit is set if the tree names all that the folder held.
    identity: u64,
}

impl KnownFolder {
    pub(super) fn new(path: &Path, status: &FileStat, is_complete: bool) -> Self {
        let short = |bytes: &[u8]| Decoder(&hash(bytes)).u64().unwrap_or_default();
        let inode = short([status.inode.0, status.inode.1].map(u64::to_le_bytes).as_flattened());
        Self { path: short(as_bytes(path)), identity: inode & !1 | u64::from(is_complete) }
    }
}

/// How far a folder's entry in the tree can be relied on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CacheValidity {
    /// The folder is unknown, or its inode has changed.
    None,
    /// The cache can tell from `stat` whether each entry has changed.
    Entries,
    /// As `Entries`, and the tree lists every entry.
    Listing,
}

impl StatCache {
    /// Reads the cache of `tree`. If there is none, returns one that trusts nothing.
    pub(crate) fn load(file: &Path, tree: &Tree) -> Self {
        let cache = std::fs::read(file).ok().and_then(|bytes| Self::decode(&bytes, &tree.blob));
        // A clock that was set back would make new changes look old.
        cache.filter(|cache| cache.instant <= now()).unwrap_or_default()
    }

    /// Writes the cache, ignoring errors.
    pub(crate) fn save(&self, file: &Path, tree: &Tree) {
        let bytes = self.encode(&tree.blob);
        // In place, since ext4 flushes a file that replaces another. The checksum guards it.
        let opened = File::options().write(true).create(true).truncate(false).open(file);
        let _ = opened.and_then(|file| {
            file.write_all_at(&bytes, 0)?;
            file.set_len(bytes.len() as u64)
        });
    }

    pub(super) fn trust(&self, path: &Path, status: &FileStat) -> CacheValidity {
        let folder = KnownFolder::new(path, status, true);
        match self.folders.binary_search_by_key(&folder.path, |known| known.path) {
            Ok(at) if self.folders[at] == folder => CacheValidity::Listing,
            Ok(at) if self.folders[at].identity | 1 == folder.identity => CacheValidity::Entries,
            _ => CacheValidity::None,
        }
    }

    /// Returns whether an entry of a trusted folder is unchanged. For a folder, this covers only
    /// its list of names.
    pub(super) fn is_unchanged(&self, status: &FileStat, entry: &TreeEntry) -> bool {
        let mut changed = status.changed;
        if changed.nanoseconds == 0 {
            changed.seconds = changed.seconds.saturating_add(COARSEST_TICK);
        }
        let is_alike = match &entry.node {
            TreeNode::File(content) => {
                status.kind == FileType::RegularFile && status.size == content.size()
            }
            TreeNode::Folder(_) => status.kind == FileType::Directory,
            TreeNode::Link(_) => status.kind == FileType::Symlink,
        };
        is_alike
            && changed < self.instant
            && (status.mode, status.modified) == (entry.mode, entry.modified)
    }

    /// Adds folders, replacing those at the same paths.
    pub(super) fn learn(&mut self, mut folders: Vec<KnownFolder>) {
        folders.append(&mut self.folders);
        folders.sort_by_key(|folder| folder.path);
        folders.dedup_by_key(|folder| folder.path);
        self.folders = folders;
    }

    fn encode(&self, tree: &Blob) -> Vec<u8> {
        let mut out = VERSION.to_le_bytes().to_vec();
        tree.encode(&mut out);
        out.extend(self.instant.seconds.to_le_bytes());
        out.extend(self.instant.nanoseconds.to_le_bytes());
        out.extend(length(self.folders.len()).to_le_bytes());
        for folder in &self.folders {
            out.extend(folder.path.to_le_bytes());
            out.extend(folder.identity.to_le_bytes());
        }
        self.always_read.iter().for_each(|path| put_string(&mut out, as_bytes(path)));
        out.extend(hash(&out));
        out
    }

    fn decode(bytes: &[u8], tree: &Blob) -> Option<Self> {
        let (body, checksum) = bytes.split_last_chunk()?;
        let mut input = Decoder(body);
        if hash(body) != *checksum || input.u32()? != VERSION || Blob::decode(&mut input)? != *tree
        {
            return None;
        }
        let instant = Time { seconds: input.u64()?.cast_signed(), nanoseconds: input.u32()? };
        let folders = (0..input.u32()?)
            .map(|_| Some(KnownFolder { path: input.u64()?, identity: input.u64()? }))
            .collect::<Option<_>>()?;
        let always_read = input.all(|input| Some(as_path(input.string()?).to_owned()))?;
        Some(Self { instant, folders, always_read })
    }
}

fn read_clock(clock: ClockId) -> Time {
    let time = clock_gettime(clock);
    Time { seconds: time.tv_sec, nanoseconds: time.tv_nsec.try_into().unwrap_or_default() }
}

/// Returns an instant that no later change is stamped before.
pub(super) fn now() -> Time {
    read_clock(ClockId::RealtimeCoarse)
}

/// Returns an instant that all earlier changes are stamped before, after waiting a clock tick.
pub(super) fn next_tick() -> Time {
    let start = read_clock(ClockId::Realtime);
    for _ in 0..25 {
        if now() > start {
            break;
        }
        std::thread::sleep(Duration::from_micros(500));
    }
    now()
}
