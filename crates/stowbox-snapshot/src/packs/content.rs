//! Turns a file's bytes into blobs, and blobs back into a stream.

use std::collections::HashMap;
use std::io::{self, Read};
use std::vec;

use bytes::{Buf, Bytes};
use fastcdc::v2020::FastCDC;
use rayon::prelude::*;

use super::reader::BlobReader;
use super::writer::BlobWriter;
use crate::error::Result;
use crate::format::blob::{Blob, Hash, hash};
use crate::format::tree::{Piece, StoredContent};
use crate::progress::ProgressCounter;

const MIN_PIECE: usize = 64 << 10;
const AVERAGE_PIECE: usize = 256 << 10;
const MAX_PIECE: usize = 1 << 20;
/// The largest file that is stored without being cut.
pub(crate) const MAX_WHOLE: usize = AVERAGE_PIECE;
/// How much to give [`Chunker::push`] at a time.
pub(crate) const BATCH_SIZE: usize = 8 << 20;

/// Stores bytes that are all in memory. `previous` is what the same file held before.
pub(crate) fn store(
    writer: &BlobWriter,
    bytes: &[u8],
    previous: Option<&StoredContent>,
) -> Result<StoredContent> {
    if bytes.is_empty() {
        return Ok(StoredContent::Empty);
    }
    if bytes.len() > MAX_WHOLE {
        let mut chunker = Chunker::new(writer, previous)?;
        chunker.push(bytes, true)?;
        return chunker.finish();
    }
    let hash = hash(bytes);
    match previous {
        Some(StoredContent::Whole(blob)) if blob.hash == hash => Ok(StoredContent::Whole(*blob)),
        _ => writer.data(bytes, hash).map(StoredContent::Whole),
    }
}

/// Cuts a large file at points that its content picks, so that an edit changes few pieces.
pub(crate) struct Chunker<'a> {
    writer: &'a BlobWriter,
    previous: Option<(StoredContent, Vec<Piece>)>,
    known: HashMap<Hash, Blob>,
    pieces: Vec<Piece>,
}

impl<'a> Chunker<'a> {
    pub(crate) fn new(writer: &'a BlobWriter, previous: Option<&StoredContent>) -> Result<Self> {
        let load = |content: &StoredContent| Ok((*content, writer.reader.pieces(content)?));
        let previous = previous.map(load).transpose()?;
        let blobs = previous.iter().flat_map(|(_, pieces)| pieces).filter_map(Piece::blob);
        let known = blobs.map(|blob| (blob.hash, *blob)).collect();
        Ok(Self { writer, previous, known, pieces: Vec::new() })
    }

    /// Stores a prefix of `bytes`, and returns its length. The rest must start the next call's
    /// input.
    pub(crate) fn push(&mut self, bytes: &[u8], is_last: bool) -> Result<usize> {
        let cuts = FastCDC::new(bytes, MIN_PIECE, AVERAGE_PIECE, MAX_PIECE);
        let mut parts: Vec<_> = cuts.map(|cut| &bytes[cut.offset..][..cut.length]).collect();
        if !is_last {
            parts.pop();
        }
        let store = |part: &&[u8]| {
            let hash = hash(part);
            let known = self.known.get(&hash).copied();
            known.map_or_else(|| self.writer.data(part, hash), Ok).map(Piece::Data)
        };
        let pieces: Vec<_> = parts.par_iter().map(store).collect::<Result<_>>()?;
        self.pieces.extend(pieces);
        Ok(parts.iter().map(|part| part.len()).sum())
    }

    pub(crate) fn push_hole(&mut self, size: u64) {
        if size > 0 {
            self.pieces.push(Piece::Hole(size));
        }
    }

    pub(crate) fn finish(self) -> Result<StoredContent> {
        Ok(match (self.previous, &self.pieces[..]) {
            (Some((content, pieces)), _) if pieces == self.pieces => content,
            (_, []) => StoredContent::Empty,
            (_, [Piece::Data(blob)]) => StoredContent::Whole(*blob),
            (_, pieces) => StoredContent::Pieces {
                list: self.writer.list(pieces, Piece::encode)?,
                size: pieces.iter().map(Piece::size).sum(),
            },
        })
    }
}

/// A stored file as a stream. An I/O error from it wraps this crate's own.
pub(crate) struct ContentReader<'a> {
    reader: &'a BlobReader,
    pieces: vec::IntoIter<Piece>,
    data: Bytes,
    zeros: io::Take<io::Repeat>,
    counter: Option<&'a ProgressCounter>,
}

impl<'a> ContentReader<'a> {
    pub(crate) fn new(
        reader: &'a BlobReader,
        pieces: Vec<Piece>,
        counter: Option<&'a ProgressCounter>,
    ) -> Self {
        let zeros = io::repeat(0).take(0);
        Self { reader, pieces: pieces.into_iter(), data: Bytes::new(), zeros, counter }
    }

    /// Recovers the cause of a failure to copy a stream to some output.
    pub(crate) fn cause(error: io::Error) -> crate::Error {
        error.downcast().unwrap_or_else(|source| crate::Error::Output { source })
    }
}

impl Read for ContentReader<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.data.is_empty() && self.zeros.limit() == 0 {
            match self.pieces.next() {
                Some(Piece::Data(blob)) => {
                    self.data = self.reader.read(&blob).map_err(io::Error::other)?;
                }
                Some(Piece::Hole(size)) => self.zeros.set_limit(size),
                None => return Ok(0),
            }
        }
        let count = Read::chain((&mut self.data).reader(), &mut self.zeros).read(out)?;
        self.counter.inspect(|counter| counter.add(count as u64));
        Ok(count)
    }
}

/// Reads a stored file into memory.
pub(crate) fn load(reader: &BlobReader, content: &StoredContent) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    ContentReader::new(reader, reader.pieces(content)?, None)
        .read_to_end(&mut bytes)
        .map_err(ContentReader::cause)?;
    Ok(bytes)
}
