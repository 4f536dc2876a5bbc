//! The interface to one side of a sync: a folder or a bucket.

use std::path::Path;

use bytes::Bytes;

use super::error::SyncError;
use super::model::{Content, Node, Tree};
use super::scan::{Rules, Scan};
use crate::hash::Hash;

/// Why an operation on one path failed.
pub(super) enum PathError {
    /// The path is no longer as it was scanned. The next round scans it again.
    Changed,
    /// This path cannot be handled, but others can.
    Refused(String),
    Fatal(SyncError),
}

/// The version that a write or a removal may destroy, and no other.
#[derive(Clone, Copy)]
pub(super) struct Expected<'a> {
    pub(super) node: &'a Node,
    pub(super) stamp: Option<&'a str>,
}

/// Every change is conditional: it fails with [`PathError::Changed`] rather than lose a version.
pub(super) trait Replica: Send + Sync {
    /// Returns the name of this side in messages.
    fn name(&self) -> String;

    /// Lists the side, with no hashes.
    fn scan(&self, rules: &Rules, base: &Tree) -> Result<Scan, SyncError>;

    /// Starts to read a file that was scanned with this size.
    fn read(&self, path: &Path, size: u64) -> Result<FileReader<'_>, PathError>;

    /// Writes a file whole or not at all, and returns its stamp if that can be trusted.
    fn write(
        &self,
        path: &Path,
        content: &mut FileReader<'_>,
        mode: Option<u32>,
        replaced: Option<Expected<'_>>,
    ) -> Result<Option<String>, PathError>;

    fn set_mode(&self, path: &Path, mode: u32) -> Result<(), PathError>;

    fn make_link(&self, path: &Path, target: &Path) -> Result<(), PathError>;

    fn make_folder(&self, path: &Path, mode: u32) -> Result<(), PathError>;

    /// Removes a file, a link or an empty folder.
    fn remove(&self, path: &Path, expected: Expected<'_>) -> Result<(), PathError>;

    /// Gives a file or link a free name in the same folder.
    fn rename(&self, from: &Path, to: &Path, node: &Node) -> Result<(), PathError>;

    /// Makes all changes so far durable.
    fn flush(&self) -> Result<(), SyncError>;
}

type Chunks<'a> = Box<dyn Iterator<Item = Result<Bytes, PathError>> + 'a>;

/// One version of a file as it is read, and hashed on the way.
///
/// It ends with [`PathError::Changed`] if the file does not stay the same throughout.
pub(super) struct FileReader<'a> {
    pub(super) size: u64,
    /// The version's stamp, unless a later change could leave that the same.
    pub(super) stamp: Option<String>,
    chunks: Chunks<'a>,
    hasher: blake3::Hasher,
}

impl<'a> FileReader<'a> {
    pub(super) fn new(
        size: u64,
        stamp: Option<String>,
        chunks: impl Iterator<Item = Result<Bytes, PathError>> + 'a,
    ) -> Self {
        Self { size, stamp, chunks: Box::new(chunks), hasher: blake3::Hasher::new() }
    }

    /// Calls `observe` with the length of each chunk.
    pub(super) fn observed(self, observe: impl Fn(u64) + 'a) -> Self {
        let chunks = self.chunks.inspect(move |chunk| {
            observe(chunk.as_ref().map_or(0, |chunk| chunk.len() as u64));
        });
        Self { chunks: Box::new(chunks), ..self }
    }

    pub(super) fn next_chunk(&mut self) -> Result<Option<Bytes>, PathError> {
        let chunk = self.chunks.next().transpose()?;
        self.hasher.update(chunk.as_deref().unwrap_or_default());
        Ok(chunk)
    }

    /// Returns the hash of what has been read.
    pub(super) fn hash(&self) -> Hash {
        self.hasher.finalize().into()
    }

    pub(super) fn content(&self) -> Content {
        Content { size: self.size, hash: Some(self.hash()) }
    }
}
