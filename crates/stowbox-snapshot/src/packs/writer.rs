//! Gathers blobs from several threads into packs.
//!
//! A reference is handed out at once, but its bytes are durable only when [`BlobWriter::finish`] has
//! returned. No head may refer to it before then.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use stowbox_util::{into_inner, lock};
use tempfile::NamedTempFile;
use zstd::bulk::Compressor;

use super::LocalPacks;
use super::index::Index;
use super::reader::BlobReader;
use crate::disk;
use crate::error::{IoContext, Result};
use crate::format::blob::{Blob, Hash, PackId, hash};
use crate::format::codec::length;
use crate::format::pack::{COMPRESSION_LEVEL, Encoder, MAX_BLOCK_SIZE, MAX_BLOCKS};
use crate::format::tree::{Tree, TreeEntry, TreePage};
use crate::threads::MAX_THREADS;

const BLOCK_SIZE: usize = 256 << 10;
const PACK_SIZE: usize = 16 << 20;
/// Smaller blobs are not deduplicated: compressed, they take little more than a reference.
const MIN_INDEXED_SIZE: usize = 2 << 10;
/// A page that grows past twice this many entries is cut into pages of this many.
const PAGE_SIZE: usize = 128;

/// Tree structure and file data go in separate blocks, so that a walk reads few blocks.
#[derive(Clone, Copy)]
pub(crate) enum BlockKind {
    Data,
    Structure,
}

struct PendingPack {
    id: PackId,
    encoder: Mutex<Encoder<NamedTempFile>>,
}

/// A block that is being filled. Whoever closes a pack's last block finishes the pack.
struct OpenBlock {
    pack: Arc<PendingPack>,
    number: u32,
}

/// One thread's open block of one kind.
#[derive(Default)]
struct Slot {
    block: Option<OpenBlock>,
    plain: Vec<u8>,
    compressor: Option<Compressor<'static>>,
}

pub(crate) struct BlobWriter {
    packs: LocalPacks,
    index: Index,
    /// Reads this machine's packs alone, so that writing never waits for a bucket.
    pub(crate) reader: BlobReader,
    /// The pack that new blocks go to, and how many it has.
    current: Mutex<Option<(Arc<PendingPack>, u32)>>,
    slots: Vec<[Mutex<Slot>; 2]>,
    written: Mutex<HashMap<Hash, Blob>>,
    /// Writes the packs that other workspaces may come to need, if those are kept apart.
    shared: Option<Box<BlobWriter>>,
    is_sharing: AtomicBool,
}

impl BlobWriter {
    pub(crate) fn new(packs: LocalPacks, index: Index) -> Self {
        Self {
            reader: BlobReader::new(Some(packs.clone()), None),
            packs,
            index,
            current: Mutex::default(),
            slots: (0..MAX_THREADS).map(|_| Default::default()).collect(),
            written: Mutex::default(),
            shared: None,
            is_sharing: AtomicBool::new(false),
        }
    }

    /// Writes the data that other workspaces may share to separate packs. A pack in a bucket is
    /// deleted only whole, so one shared blob would keep a removed workspace's transcripts there.
    pub(crate) fn sharing_through(self, shared: Self) -> Self {
        Self { shared: Some(Box::new(shared)), ..self }
    }

    /// Sets whether other workspaces may share the data that comes next.
    pub(crate) fn set_sharing(&self, is_sharing: bool) {
        self.is_sharing.store(is_sharing, Ordering::Relaxed);
    }

    /// Stores part of a file, unless these bytes are known to be stored already.
    pub(crate) fn data(&self, bytes: &[u8], hash: Hash) -> Result<Blob> {
        if bytes.len() < MIN_INDEXED_SIZE {
            return self.append(BlockKind::Data, bytes, hash);
        }
        if let Some(shared) =
            self.shared.as_ref().filter(|_| self.is_sharing.load(Ordering::Relaxed))
        {
            return shared.data(bytes, hash);
        }
        let written = lock(&self.written).get(&hash).copied();
        let stored = || self.index.find(&hash).filter(|blob| self.reader.read(blob).is_ok());
        if let Some(blob) = written.or_else(stored) {
            return Ok(blob);
        }
        let blob = self.append(BlockKind::Data, bytes, hash)?;
        // Two threads may store the same bytes at once. Both then use the first copy.
        Ok(*lock(&self.written).entry(hash).or_insert(blob))
    }

    /// Stores a list of entries, pages or pieces.
    pub(crate) fn list<T>(&self, items: &[T], encode: fn(&T, &mut Vec<u8>)) -> Result<Blob> {
        let mut bytes = Vec::new();
        items.iter().for_each(|item| encode(item, &mut bytes));
        self.append(BlockKind::Structure, &bytes, hash(&bytes))
    }

    /// Stores sorted entries as one tree without pages.
    pub(crate) fn leaf(&self, entries: &[TreeEntry]) -> Result<Tree> {
        let (files, bytes) = sum(entries.iter().map(TreeEntry::totals));
        Ok(Tree { blob: self.list(entries, TreeEntry::encode)?, paged: false, files, bytes })
    }

    /// Stores sorted entries as pages, of which there may be none.
    pub(crate) fn pages(&self, entries: &[TreeEntry]) -> Result<Vec<TreePage>> {
        let size = if entries.len() > 2 * PAGE_SIZE { PAGE_SIZE } else { 2 * PAGE_SIZE };
        let page = |part: &[TreeEntry]| {
            Ok(TreePage { first: part[0].name.clone(), tree: self.leaf(part)? })
        };
        entries.chunks(size).map(page).collect()
    }

    pub(crate) fn folder(&self, pages: &[TreePage]) -> Result<Tree> {
        match pages {
            [] => self.leaf(&[]),
            [page] => Ok(page.tree),
            _ => {
                let (files, bytes) =
                    sum(pages.iter().map(|page| (page.tree.files, page.tree.bytes)));
                Ok(Tree { blob: self.list(pages, TreePage::encode)?, paged: true, files, bytes })
            }
        }
    }

    /// Makes all that was stored durable.
    pub(crate) fn finish(mut self) -> Result<()> {
        self.shared.take().map_or(Ok(()), |shared| shared.finish())?;
        for slot in self.slots.iter().flatten() {
            self.close_block(&mut lock(slot))?;
        }
        let Some((pack, _)) = lock(&self.current).take() else { return Ok(()) };
        self.release(pack)?;
        disk::sync_folder(self.packs.folder())?;
        // Without these hints, equal content is merely stored again.
        let _ = self.index.add(into_inner(self.written).into_values());
        Ok(())
    }

    fn append(&self, kind: BlockKind, bytes: &[u8], hash: Hash) -> Result<Blob> {
        if bytes.len() > MAX_BLOCK_SIZE {
            return Err(io::ErrorKind::FileTooLarge).context("write to", self.packs.folder());
        }
        let thread = rayon::current_thread_index().unwrap_or(0) % MAX_THREADS;
        let mut slot = lock(&self.slots[thread][kind as usize]);
        if slot.plain.len() + bytes.len() > BLOCK_SIZE {
            self.close_block(&mut slot)?;
        }
        let open = slot.block.take().map_or_else(|| self.open_block(), Ok)?;
        let (offset, length) = (length(slot.plain.len()), length(bytes.len()));
        let blob = Blob { pack: open.pack.id, block: open.number, offset, length, hash };
        slot.plain.extend_from_slice(bytes);
        slot.block = Some(open);
        Ok(blob)
    }

    fn open_block(&self) -> Result<OpenBlock> {
        let mut current = lock(&self.current);
        if let Some((pack, blocks)) = &mut *current
            && *blocks < MAX_BLOCKS
            && lock(&pack.encoder).size() < PACK_SIZE
        {
            *blocks += 1;
            return Ok(OpenBlock { pack: pack.clone(), number: *blocks - 1 });
        }
        let encoder = Mutex::new(Encoder::new(disk::temporary_in(self.packs.folder())?));
        let pack = Arc::new(PendingPack { id: PackId::random(), encoder });
        let full = current.replace((pack.clone(), 1));
        drop(current);
        if let Some((full, _)) = full {
            self.release(full)?;
        }
        Ok(OpenBlock { pack, number: 0 })
    }

    fn close_block(&self, slot: &mut Slot) -> Result<()> {
        let Some(OpenBlock { pack, number }) = slot.block.take() else { return Ok(()) };
        let mut write = || {
            let fresh = || Compressor::new(COMPRESSION_LEVEL);
            let compressor = slot.compressor.take().map_or_else(fresh, Ok)?;
            let stored = slot.compressor.insert(compressor).compress(&slot.plain)?;
            lock(&pack.encoder).add(number, &stored, slot.plain.len(), slot.plain.len())
        };
        write().context("write to", self.packs.folder())?;
        slot.plain.clear();
        self.release(pack)
    }

    fn release(&self, pack: Arc<PendingPack>) -> Result<()> {
        let Some(PendingPack { id, encoder }) = Arc::into_inner(pack) else { return Ok(()) };
        let path = self.packs.path(id);
        disk::publish(into_inner(encoder).finish().context("write", &path)?, &path)
    }
}

fn sum(totals: impl Iterator<Item = (u64, u64)>) -> (u64, u64) {
    totals.fold((0, 0), |sum, next| (sum.0.saturating_add(next.0), sum.1.saturating_add(next.1)))
}
