//! Moves one regular file's bytes into the store or out of it.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rayon::prelude::*;
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

use super::access::FileStat;
use crate::error::{IoContext, Result};
use crate::format::blob::{Blob, hash};
use crate::format::tree::{Piece, StoredContent};
use crate::packs::content::{self, BATCH_SIZE, Chunker, MAX_WHOLE};
use crate::packs::reader::BlobReader;
use crate::packs::writer::BlobWriter;
use crate::progress::ProgressCounter;

/// A file that lacks this much of its size on disk is searched for holes.
const MIN_HOLES: u64 = 1 << 20;

/// An open file of a working folder.
pub(super) struct LiveFile<'a> {
    pub(super) file: &'a File,
    /// The file's folder and name, for errors.
    pub(super) folder: &'a Path,
    pub(super) name: &'a [u8],
    pub(super) counter: &'a ProgressCounter,
}

impl LiveFile<'_> {
    /// Stores the file up to the size that it had when opened, so that a growing file still ends.
    ///
    /// The inner error is the file's, and the outer one the store's.
    pub(super) fn store(
        &self,
        status: &FileStat,
        writer: &BlobWriter,
        previous: Option<&StoredContent>,
    ) -> Result<Result<StoredContent, Errno>> {
        let mut buffer = Vec::new();
        if status.size <= MAX_WHOLE as u64 {
            return match self.read_more(&mut buffer, 0..status.size) {
                Ok(_) => content::store(writer, &buffer, previous).map(Ok),
                Err(error) => Ok(Err(error)),
            };
        }
        let is_sparse = status.size.saturating_sub(status.allocated) >= MIN_HOLES;
        let mut chunker = Chunker::new(writer, previous)?;
        let mut position = 0;
        while position < status.size {
            let rest = position..status.size;
            let data = if is_sparse { self.next_data(rest) } else { rest };
            chunker.push_hole(data.start - position);
            position = data.start;
            while position < data.end {
                let end = data.end.min(position + BATCH_SIZE as u64);
                let has_shrunk = match self.read_more(&mut buffer, position..end) {
                    Ok(is_whole) => !is_whole,
                    Err(error) => return Ok(Err(error)),
                };
                let stored = chunker.push(&buffer, end == data.end || has_shrunk)?;
                buffer.drain(..stored);
                position = if has_shrunk { status.size } else { end };
            }
        }
        chunker.finish().map(Ok)
    }

    /// Writes pieces into the file, which is empty.
    pub(super) fn write(&self, pieces: &[Piece], reader: &BlobReader) -> Result<()> {
        let write = |(position, blob): (u64, &Blob)| {
            self.context("write", self.file.write_all_at(&reader.read(blob)?, position))?;
            self.counter.add(blob.length.into());
            Ok(())
        };
        if let [Piece::Data(blob)] = pieces {
            return write((0, blob));
        }
        placed(pieces).collect::<Vec<_>>().into_par_iter().try_for_each(write)?;
        let holes: u64 =
            pieces.iter().filter(|piece| piece.blob().is_none()).map(Piece::size).sum();
        if holes > 0 {
            self.context("write", self.file.set_len(pieces.iter().map(Piece::size).sum()))?;
            self.counter.add(holes);
        }
        Ok(())
    }

    /// Returns whether the file, which has their size, holds these pieces.
    pub(super) fn holds(&self, pieces: &[Piece]) -> bool {
        let has_blob = |(position, blob): (u64, &Blob)| {
            let mut bytes = vec![0; blob.length as usize];
            self.file.read_exact_at(&mut bytes, position).is_ok() && hash(&bytes) == blob.hash
        };
        // Rewriting a sparse file is simpler than proving that its holes are still empty.
        pieces.iter().all(|piece| piece.blob().is_some()) && placed(pieces).all(has_blob)
    }

    /// Returns the first run of data within `range`, or an empty range at its end.
    fn next_data(&self, range: Range<u64>) -> Range<u64> {
        let start = match seek(self.file, SeekFrom::Data(range.start)) {
            Ok(start) => start.clamp(range.start, range.end),
            Err(Errno::NXIO) => range.end,
            Err(_) => return range,
        };
        let end = seek(self.file, SeekFrom::Hole(start)).ok().filter(|end| *end > start);
        start..end.unwrap_or(range.end).min(range.end)
    }

    /// Appends a range of the file to `buffer`, and tells whether all of it was there.
    fn read_more(&self, buffer: &mut Vec<u8>, range: Range<u64>) -> Result<bool, Errno> {
        let wanted = usize::try_from(range.end - range.start).unwrap_or(BATCH_SIZE);
        let (start, end) = (buffer.len(), buffer.len() + wanted);
        buffer.reserve_exact(wanted);
        while buffer.len() < end {
            let position = range.start + (buffer.len() - start) as u64;
            match rustix::io::pread(self.file, rustix::buffer::spare_capacity(buffer), position) {
                Ok(0) => break,
                Ok(_) | Err(Errno::INTR) => {}
                Err(error) => return Err(error),
            }
        }
        buffer.truncate(end);
        self.counter.add((buffer.len() - start) as u64);
        Ok(buffer.len() == end)
    }

    fn context<T>(&self, action: &'static str, result: io::Result<T>) -> Result<T> {
        result.or_else(|error| {
            Err(error).context(action, self.folder.join(super::as_path(self.name)))
        })
    }
}

/// Pairs each blob with its position in the file.
fn placed(pieces: &[Piece]) -> impl Iterator<Item = (u64, &Blob)> {
    let positions =
        pieces.iter().scan(0, |end, piece| Some(std::mem::replace(end, *end + piece.size())));
    positions.zip(pieces).filter_map(|(position, piece)| Some((position, piece.blob()?)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Store;

    #[test]
    fn a_failed_read_is_the_files_own_error_and_does_not_end_the_scan() {
        let scratch = tempfile::tempdir().unwrap();
        let store = Store::open(scratch.path().join("store"), None);
        let writer = store.writer(&store.history_of("w").unwrap());
        let write_only = File::create(scratch.path().join("file")).unwrap();
        let counter = ProgressCounter::bytes(&None, "reading", None);
        let live = LiveFile {
            file: &write_only,
            folder: scratch.path(),
            name: b"file",
            counter: &counter,
        };
        for size in [1, MAX_WHOLE + 1] {
            write_only.write_all_at(&vec![1; size], 0).unwrap();
            let status = rustix::fs::fstat(&write_only).unwrap().into();
            assert_eq!(live.store(&status, &writer, None).unwrap().err(), Some(Errno::BADF));
        }
    }
}
