//! Packs: compressed blocks, then a table of them, then a checksum.
//!
//! Small blobs share a block, which compresses far better and faster than each one alone.

use std::io::{self, Write};
use std::ops::Range;

use super::blob::{Blob, PackId, hash};
use super::codec::{Decoder, length};
use super::{VERSION, check_version};
use crate::error::Result;

/// The most that a block may hold uncompressed.
pub(crate) const MAX_BLOCK_SIZE: usize = 256 << 20;
/// The most blocks in a pack.
pub(crate) const MAX_BLOCKS: u32 = 256;
/// This many bytes at the end of a pack are sure to hold its table.
pub(crate) const MAX_TAIL_SIZE: usize = MAX_BLOCKS as usize * ROW_SIZE + TRAILER_SIZE;
pub(crate) const COMPRESSION_LEVEL: i32 = 1;

const MAGIC: [u8; 8] = *b"stowpack";
const ROW_SIZE: usize = 16;
const TRAILER_SIZE: usize = 48;

/// A row of a pack's table.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Block {
    start: u32,
    stored_size: u32,
    plain_size: u32,
    /// How many of the plain bytes have not been erased by [`thin`].
    used: u32,
}

impl Block {
    /// Returns where the compressed bytes lie in the pack.
    pub(crate) fn range(&self) -> Range<usize> {
        self.start as usize..self.start as usize + self.stored_size as usize
    }

    pub(crate) fn decompress(&self, stored: &[u8]) -> Option<Vec<u8>> {
        zstd::bulk::decompress(stored, self.plain_size as usize).ok()
    }

    fn decode(input: &mut Decoder) -> Option<Self> {
        let (start, stored_size) = (input.u32()?, input.u32()?);
        let block = Self { start, stored_size, plain_size: input.u32()?, used: input.u32()? };
        (block.plain_size.max(stored_size) as usize <= 2 * MAX_BLOCK_SIZE).then_some(block)
    }
}

/// Reads the table from the last bytes of a pack.
pub(crate) fn table(pack: PackId, tail: &[u8]) -> Result<Vec<Block>> {
    let parts = || {
        let (before, trailer) = tail.split_last_chunk::<TRAILER_SIZE>()?;
        let mut trailer = Decoder(trailer);
        let (count, version) = (trailer.u32()? as usize, trailer.u32()?);
        let rows = before.get(before.len().checked_sub(count * ROW_SIZE)?..)?;
        (trailer.array()? == MAGIC).then_some((rows, version))
    };
    let (rows, version) = parts().ok_or_else(|| pack.damaged())?;
    check_version(version, || format!("pack {pack}"))?;
    Decoder(rows).all(Block::decode).ok_or_else(|| pack.damaged())
}

pub(crate) fn check_sum(pack: PackId, bytes: &[u8]) -> Result<()> {
    match bytes.split_last_chunk() {
        Some((body, checksum)) if hash(body) == *checksum => Ok(()),
        _ => Err(pack.damaged()),
    }
}

/// Checks a whole pack, and that it holds these sorted blobs.
pub(crate) fn check(pack: PackId, bytes: &[u8], blobs: &[Blob]) -> Result<()> {
    check_sum(pack, bytes)?;
    let table = table(pack, bytes)?;
    for blobs in by_block(blobs) {
        let block = table.get(blobs[0].block as usize);
        let plain = block.and_then(|block| block.decompress(bytes.get(block.range())?));
        if !plain.is_some_and(|plain| blobs.iter().all(|blob| blob.is_intact_in(&plain))) {
            return Err(pack.damaged());
        }
    }
    Ok(())
}

fn by_block(blobs: &[Blob]) -> impl Iterator<Item = &[Blob]> {
    blobs.chunk_by(|a, b| a.block == b.block)
}

fn size_of(blobs: &[Blob]) -> usize {
    blobs.iter().map(|blob| blob.length as usize).sum()
}

/// Returns whether a pack holds more than these blobs.
pub(crate) fn has_waste(table: &[Block], live: &[Blob]) -> bool {
    table.iter().map(|block| block.used as usize).sum::<usize>() > size_of(live)
}

/// Returns a pack with all but these sorted blobs erased. References to those stay valid.
pub(crate) fn compact(pack: PackId, bytes: &[u8], live: &[Blob]) -> Result<Vec<u8>> {
    check_sum(pack, bytes)?;
    let table = table(pack, bytes)?;
    let rebuild = || {
        let mut encoder = Encoder::new(Vec::new());
        for blobs in by_block(live) {
            let (number, used) = (blobs[0].block, size_of(blobs));
            let block = table.get(number as usize)?;
            let mut stored = bytes.get(block.range())?.to_vec();
            if used < block.used as usize {
                let plain = block.decompress(&stored)?;
                let mut kept = vec![0; plain.len()];
                for blob in blobs {
                    kept.get_mut(blob.range())?.copy_from_slice(&plain[blob.range()]);
                }
                stored = zstd::bulk::compress(&kept, COMPRESSION_LEVEL).ok()?;
            }
            encoder.add(number, &stored, block.plain_size as usize, used).ok()?;
        }
        encoder.finish().ok()
    };
    rebuild().ok_or_else(|| pack.damaged())
}

/// Writes a pack from compressed blocks, which may come in any order.
pub(crate) struct Encoder<W> {
    out: W,
    size: usize,
    table: Vec<Block>,
    checksum: blake3::Hasher,
}

impl<W: Write> Encoder<W> {
    pub(crate) fn new(out: W) -> Self {
        Self { out, size: 0, table: Vec::new(), checksum: blake3::Hasher::new() }
    }

    pub(crate) fn size(&self) -> usize {
        self.size
    }

    pub(crate) fn add(
        &mut self,
        number: u32,
        stored: &[u8],
        plain_size: usize,
        used: usize,
    ) -> io::Result<()> {
        let number = number as usize;
        self.table.resize(self.table.len().max(number + 1), Block::default());
        self.table[number] = Block {
            start: length(self.size),
            stored_size: length(stored.len()),
            plain_size: length(plain_size),
            used: length(used),
        };
        self.size += stored.len();
        self.checksum.update(stored);
        self.out.write_all(stored)
    }

    pub(crate) fn finish(mut self) -> io::Result<W> {
        let rows = self.table.iter();
        let numbers = rows.flat_map(|row| [row.start, row.stored_size, row.plain_size, row.used]);
        let numbers = numbers.chain([length(self.table.len()), VERSION]);
        let mut tail: Vec<u8> = numbers.flat_map(u32::to_le_bytes).chain(MAGIC).collect();
        tail.extend(self.checksum.update(&tail).finalize().as_bytes());
        self.out.write_all(&tail)?;
        Ok(self.out)
    }
}
