//! Reads blobs, from this machine's packs or else from a bucket's.
//!
//! Invariant: bytes are returned only if they have the hash that their reference gives
//! (tested by `damage::a_damaged_pack_is_named_and_never_restored`).

use std::collections::{HashSet, VecDeque};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use rayon::prelude::*;
use stowbox_util::lock;

use super::LocalPacks;
use crate::bucket::Bucket;
use crate::error::{Error, IoContext, Result};
use crate::format::blob::{Blob, PackId};
use crate::format::pack::{self, Block};
use crate::format::tree::{Piece, StoredContent, Tree, TreeEntry, TreePage};
use crate::progress::{ProgressCallback, ProgressCounter};
use crate::threads;

/// How much of a pack's end one request fetches: its table, and all of a small checkpoint's pack.
const REMOTE_TAIL_SIZE: u64 = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum PackLocation {
    Local,
    Remote,
}

struct ReadablePack {
    table: Vec<Block>,
    source: PackSource,
}

enum PackSource {
    File(File),
    Remote { bucket: Bucket, tail: Bytes, tail_start: usize },
}

pub(crate) struct BlobReader {
    local: Option<LocalPacks>,
    remote: Option<Bucket>,
    packs: LruCache<(PackLocation, PackId), Arc<ReadablePack>>,
    blocks: LruCache<(PackLocation, PackId, u32), Bytes>,
}

impl BlobReader {
    pub(crate) fn new(local: Option<LocalPacks>, remote: Option<Bucket>) -> Self {
        Self { local, remote, packs: LruCache::default(), blocks: LruCache::default() }
    }

    pub(crate) fn read(&self, blob: &Blob) -> Result<Bytes> {
        match self.read_from(PackLocation::Local, blob) {
            Err(local) if local.is_bad_pack() && self.remote.is_some() => {
                self.read_from(PackLocation::Remote, blob).map_err(|remote| match remote {
                    Error::MissingPack { .. } => local,
                    other => other,
                })
            }
            result => result,
        }
    }

    /// Returns a folder's pages, of which there is at least one.
    pub(crate) fn pages(&self, tree: &Tree) -> Result<Vec<TreePage>> {
        if tree.paged {
            self.decode(&tree.blob, TreePage::decode_all)
        } else {
            Ok(vec![TreePage { first: Vec::new(), tree: *tree }])
        }
    }

    /// Returns a folder's or a page's entries, sorted by name.
    pub(crate) fn entries(&self, tree: &Tree) -> Result<Vec<TreeEntry>> {
        if !tree.paged {
            return self.decode(&tree.blob, TreeEntry::decode_all);
        }
        self.entries_of(self.pages(tree)?.iter().map(|page| &page.tree))
    }

    pub(crate) fn entries_of<'a>(
        &self,
        pages: impl IntoIterator<Item = &'a Tree>,
    ) -> Result<Vec<TreeEntry>> {
        let mut entries = Vec::new();
        for page in pages {
            entries.extend(self.decode(&page.blob, TreeEntry::decode_all)?);
        }
        Ok(entries)
    }

    /// Returns the pages of each of two folders that the other lacks.
    pub(crate) fn differing_pages(
        &self,
        a: Option<&Tree>,
        b: Option<&Tree>,
    ) -> Result<(Vec<Tree>, Vec<Tree>)> {
        let load = |tree: Option<&Tree>| -> Result<Vec<Tree>> {
            let pages = tree.map(|tree| self.pages(tree)).transpose()?;
            Ok(pages.into_iter().flatten().map(|page| page.tree).collect())
        };
        let without = |pages: &[Tree], others: &[Tree]| {
            let others: HashSet<_> = others.iter().map(|page| page.blob).collect();
            pages.iter().filter(|page| !others.contains(&page.blob)).copied().collect()
        };
        let (a, b) = (load(a)?, load(b)?);
        Ok((without(&a, &b), without(&b, &a)))
    }

    pub(crate) fn entry(&self, tree: &Tree, name: &[u8]) -> Result<Option<TreeEntry>> {
        let pages = self.pages(tree)?;
        let Some(page) = pages.iter().rfind(|page| page.first[..] <= *name) else {
            return Ok(None);
        };
        Ok(TreeEntry::find(&self.entries(&page.tree)?, name).cloned())
    }

    pub(crate) fn pieces(&self, content: &StoredContent) -> Result<Vec<Piece>> {
        match content {
            StoredContent::Empty => Ok(Vec::new()),
            StoredContent::Whole(blob) => Ok(vec![Piece::Data(*blob)]),
            StoredContent::Pieces { list, size } => {
                self.decode(list, |list| Piece::decode_all(list, *size))
            }
        }
    }

    /// Returns whether two files hold the same bytes, wherever those are stored.
    pub(crate) fn same_content(&self, a: &StoredContent, b: &StoredContent) -> Result<bool> {
        if a == b || a.size() != b.size() {
            return Ok(a == b);
        }
        let identity = |piece: Piece| (piece.size(), piece.blob().map(|blob| blob.hash));
        let (a, b) = (self.pieces(a)?, self.pieces(b)?);
        Ok(a.into_iter().map(identity).eq(b.into_iter().map(identity)))
    }

    /// Downloads those of `packs` that this machine lacks.
    pub(crate) fn download(
        &self,
        packs: impl IntoIterator<Item = PackId>,
        progress: &Option<ProgressCallback>,
    ) -> Result<()> {
        let Some(local) = &self.local else { return Ok(()) };
        let mut wanted: Vec<_> = packs.into_iter().collect();
        wanted.sort_unstable();
        wanted.dedup();
        wanted.retain(|pack| !local.has(*pack));
        let Some(first) = wanted.first() else { return Ok(()) };
        let bucket = self.remote.as_ref().ok_or_else(|| first.missing())?;
        let counter = ProgressCounter::items(progress, "downloading", wanted.len());
        threads::on_packs(|| {
            wanted.par_iter().try_for_each(|&pack| {
                let bytes = bucket.get_pack(pack)?;
                // The intact blobs of a damaged pack can still be read from the bucket, one by one.
                if pack::check_sum(pack, &bytes).is_ok() {
                    local.put(pack, &bytes)?;
                }
                counter.add(1);
                Ok(())
            })
        })
    }

    fn decode<T>(&self, blob: &Blob, decode: impl Fn(&[u8]) -> Option<T>) -> Result<T> {
        decode(&self.read(blob)?).ok_or_else(|| blob.pack.damaged())
    }

    fn read_from(&self, side: PackLocation, blob: &Blob) -> Result<Bytes> {
        let key = (side, blob.pack, blob.block);
        let block = self.blocks.get(key, || self.block(side, blob.pack, blob.block))?;
        if blob.is_intact_in(&block) {
            Ok(block.slice(blob.range()))
        } else {
            Err(blob.pack.damaged())
        }
    }

    fn block(&self, side: PackLocation, pack: PackId, number: u32) -> Result<Bytes> {
        let open = self.packs.get((side, pack), || self.open(side, pack).map(Arc::new))?;
        let block = open.table.get(number as usize).ok_or_else(|| pack.damaged())?;
        let range = block.range();
        let stored = match &open.source {
            PackSource::File(file) => {
                let mut stored = vec![0; range.len()];
                match file.read_exact_at(&mut stored, range.start as u64) {
                    Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => None,
                    other => {
                        Some(other.map(|()| stored.into()).context("read pack", pack.to_string())?)
                    }
                }
            }
            PackSource::Remote { tail, tail_start, .. } if range.start >= *tail_start => {
                let within = tail.get(range.start - tail_start..range.end - tail_start);
                within.map(|bytes| tail.slice_ref(bytes))
            }
            PackSource::Remote { .. } if range.is_empty() => None,
            PackSource::Remote { bucket, .. } => Some(bucket.get_pack_range(pack, range)?),
        };
        let plain = stored.and_then(|stored: Bytes| block.decompress(&stored));
        plain.map(Bytes::from).ok_or_else(|| pack.damaged())
    }

    fn open(&self, side: PackLocation, pack: PackId) -> Result<ReadablePack> {
        let opened = self.read_table(side, pack);
        // Only the checksum tells a newer version from damage to the version's bytes.
        match (&opened, side, &self.local, &self.remote) {
            (Err(Error::NewerFormat { .. }), PackLocation::Local, Some(local), _) => {
                pack::check_sum(pack, &local.get(pack)?).and(opened)
            }
            (Err(Error::NewerFormat { .. }), PackLocation::Remote, _, Some(bucket)) => {
                pack::check_sum(pack, &bucket.get_pack(pack)?).and(opened)
            }
            _ => opened,
        }
    }

    fn read_table(&self, side: PackLocation, pack: PackId) -> Result<ReadablePack> {
        match (side, &self.local, &self.remote) {
            (PackLocation::Local, Some(local), _) => {
                let (file, table) = local.open(pack)?;
                Ok(ReadablePack { table, source: PackSource::File(file) })
            }
            (PackLocation::Remote, _, Some(bucket)) => {
                let (tail, tail_start) = bucket.get_pack_tail(pack, REMOTE_TAIL_SIZE)?;
                let table = pack::table(pack, &tail)?;
                let source = PackSource::Remote { bucket: bucket.clone(), tail, tail_start };
                Ok(ReadablePack { table, source })
            }
            _ => Err(pack.missing()),
        }
    }
}

/// An LRU cache, newest first. Threads that want the same key wait for one load.
struct LruCache<K, V>(Mutex<VecDeque<(K, Loading<V>)>>);

type Loading<V> = Arc<Mutex<Option<V>>>;

impl<K, V> Default for LruCache<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: PartialEq, V: Clone> LruCache<K, V> {
    const CAPACITY: usize = 48;

    fn get(&self, key: K, load: impl FnOnce() -> Result<V>) -> Result<V> {
        let cell = {
            let mut recent = lock(&self.0);
            let position = recent.iter().position(|(other, _)| *other == key);
            let cell = position.and_then(|at| recent.remove(at)).map(|(_, cell)| cell);
            let cell = cell.unwrap_or_default();
            recent.truncate(Self::CAPACITY - 1);
            recent.push_front((key, cell.clone()));
            cell
        };
        let mut value = lock(&cell);
        match &*value {
            Some(value) => Ok(value.clone()),
            None => Ok(value.insert(load()?).clone()),
        }
    }
}
