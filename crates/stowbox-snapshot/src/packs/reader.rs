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

use super::LocalPacks;
use super::reach::Reach;
use crate::bucket::Bucket;
use crate::error::{Context, Error, Result};
use crate::format::blob::{Blob, PackId};
use crate::format::pack::{self, Block};
use crate::format::tree::{Content, Entry, Page, Piece, Tree};
use crate::progress::{Callback, Meter};
use crate::threads::{self, lock};

/// How much of a pack's end one request fetches: its table, and all of a small checkpoint's pack.
const REMOTE_TAIL_SIZE: u64 = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Local,
    Remote,
}

struct OpenPack {
    table: Vec<Block>,
    source: Source,
}

enum Source {
    File(File),
    Remote { bucket: Bucket, tail: Bytes, tail_start: usize },
}

pub(crate) struct Reader {
    local: Option<LocalPacks>,
    remote: Option<Bucket>,
    packs: Recent<(Side, PackId), Arc<OpenPack>>,
    blocks: Recent<(Side, PackId, u32), Bytes>,
}

impl Reader {
    pub(crate) fn new(local: Option<LocalPacks>, remote: Option<Bucket>) -> Self {
        Self { local, remote, packs: Recent::default(), blocks: Recent::default() }
    }

    pub(crate) fn read(&self, blob: &Blob) -> Result<Bytes> {
        match self.read_from(Side::Local, blob) {
            Err(local) if local.is_bad_pack() && self.remote.is_some() => {
                self.read_from(Side::Remote, blob).map_err(|remote| match remote {
                    Error::MissingPack { .. } => local,
                    other => other,
                })
            }
            result => result,
        }
    }

    /// Returns a folder's pages, of which there is at least one.
    pub(crate) fn pages(&self, tree: &Tree) -> Result<Vec<Page>> {
        if tree.paged {
            self.decode(&tree.blob, Page::decode_all)
        } else {
            Ok(vec![Page { first: Vec::new(), tree: *tree }])
        }
    }

    /// Returns a folder's or a page's entries, sorted by name.
    pub(crate) fn entries(&self, tree: &Tree) -> Result<Vec<Entry>> {
        if !tree.paged {
            return self.decode(&tree.blob, Entry::decode_all);
        }
        self.entries_of(self.pages(tree)?.iter().map(|page| &page.tree))
    }

    pub(crate) fn entries_of<'a>(
        &self,
        pages: impl IntoIterator<Item = &'a Tree>,
    ) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for page in pages {
            entries.extend(self.decode(&page.blob, Entry::decode_all)?);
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

    pub(crate) fn entry(&self, tree: &Tree, name: &[u8]) -> Result<Option<Entry>> {
        let pages = self.pages(tree)?;
        let Some(page) = pages.iter().rfind(|page| page.first[..] <= *name) else {
            return Ok(None);
        };
        Ok(Entry::find(&self.entries(&page.tree)?, name).cloned())
    }

    pub(crate) fn pieces(&self, content: &Content) -> Result<Vec<Piece>> {
        match content {
            Content::Empty => Ok(Vec::new()),
            Content::Whole(blob) => Ok(vec![Piece::Data(*blob)]),
            Content::Pieces { list, size } => {
                self.decode(list, |list| Piece::decode_all(list, *size))
            }
        }
    }

    /// Tells whether two files hold the same bytes, wherever those are stored.
    pub(crate) fn same_content(&self, a: &Content, b: &Content) -> Result<bool> {
        if a == b || a.size() != b.size() {
            return Ok(a == b);
        }
        let identity = |piece: Piece| (piece.size(), piece.blob().map(|blob| blob.hash));
        let (a, b) = (self.pieces(a)?, self.pieces(b)?);
        Ok(a.into_iter().map(identity).eq(b.into_iter().map(identity)))
    }

    /// Copies to this machine the packs of a tree that it lacks.
    pub(crate) fn download_tree(&self, tree: &Tree, progress: &Option<Callback>) -> Result<()> {
        let reach = Reach::new(self);
        threads::on_network(|| reach.add_tree(tree, None))?;
        self.download(reach.finish()?.into_keys(), progress)
    }

    /// Copies to this machine those of the packs that it lacks.
    pub(crate) fn download(
        &self,
        packs: impl IntoIterator<Item = PackId>,
        progress: &Option<Callback>,
    ) -> Result<()> {
        let Some(local) = &self.local else { return Ok(()) };
        let mut wanted: Vec<_> = packs.into_iter().collect();
        wanted.sort_unstable();
        wanted.dedup();
        wanted.retain(|pack| !local.has(*pack));
        let Some(first) = wanted.first() else { return Ok(()) };
        let bucket = self.remote.as_ref().ok_or_else(|| first.missing())?;
        let meter = Meter::items(progress, "downloading", wanted.len());
        threads::on_packs(|| {
            wanted.par_iter().try_for_each(|&pack| {
                let bytes = bucket.get_pack(pack)?;
                // The sound blobs of a damaged pack can still be read from the bucket, one by one.
                if pack::check_sum(pack, &bytes).is_ok() {
                    local.put(pack, &bytes)?;
                }
                meter.add(1);
                Ok(())
            })
        })
    }

    fn decode<T>(&self, blob: &Blob, decode: impl Fn(&[u8]) -> Option<T>) -> Result<T> {
        decode(&self.read(blob)?).ok_or_else(|| blob.pack.damaged())
    }

    fn read_from(&self, side: Side, blob: &Blob) -> Result<Bytes> {
        let key = (side, blob.pack, blob.block);
        let block = self.blocks.get(key, || self.block(side, blob.pack, blob.block))?;
        if blob.is_intact_in(&block) {
            Ok(block.slice(blob.range()))
        } else {
            Err(blob.pack.damaged())
        }
    }

    fn block(&self, side: Side, pack: PackId, number: u32) -> Result<Bytes> {
        let open = self.packs.get((side, pack), || self.open(side, pack).map(Arc::new))?;
        let block = open.table.get(number as usize).ok_or_else(|| pack.damaged())?;
        let range = block.range();
        let stored = match &open.source {
            Source::File(file) => {
                let mut stored = vec![0; range.len()];
                match file.read_exact_at(&mut stored, range.start as u64) {
                    Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => None,
                    other => {
                        Some(other.map(|()| stored.into()).context("read pack", pack.to_string())?)
                    }
                }
            }
            Source::Remote { tail, tail_start, .. } if range.start >= *tail_start => {
                let within = tail.get(range.start - tail_start..range.end - tail_start);
                within.map(|bytes| tail.slice_ref(bytes))
            }
            Source::Remote { .. } if range.is_empty() => None,
            Source::Remote { bucket, .. } => Some(bucket.get_pack_range(pack, range)?),
        };
        let plain = stored.and_then(|stored: Bytes| block.decompress(&stored));
        plain.map(Bytes::from).ok_or_else(|| pack.damaged())
    }

    fn open(&self, side: Side, pack: PackId) -> Result<OpenPack> {
        let opened = self.read_table(side, pack);
        // Only the checksum tells a newer version from damage to the version's bytes.
        match (&opened, side, &self.local, &self.remote) {
            (Err(Error::NewerFormat { .. }), Side::Local, Some(local), _) => {
                pack::check_sum(pack, &local.get(pack)?).and(opened)
            }
            (Err(Error::NewerFormat { .. }), Side::Remote, _, Some(bucket)) => {
                pack::check_sum(pack, &bucket.get_pack(pack)?).and(opened)
            }
            _ => opened,
        }
    }

    fn read_table(&self, side: Side, pack: PackId) -> Result<OpenPack> {
        match (side, &self.local, &self.remote) {
            (Side::Local, Some(local), _) => {
                let (file, table) = local.open(pack)?;
                Ok(OpenPack { table, source: Source::File(file) })
            }
            (Side::Remote, _, Some(bucket)) => {
                let (tail, tail_start) = bucket.get_pack_tail(pack, REMOTE_TAIL_SIZE)?;
                let table = pack::table(pack, &tail)?;
                let source = Source::Remote { bucket: bucket.clone(), tail, tail_start };
                Ok(OpenPack { table, source })
            }
            _ => Err(pack.missing()),
        }
    }
}

/// The values used last, newest first. Threads that want the same one wait for one load.
struct Recent<K, V>(Mutex<VecDeque<(K, Loading<V>)>>);

type Loading<V> = Arc<Mutex<Option<V>>>;

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: PartialEq, V: Clone> Recent<K, V> {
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
