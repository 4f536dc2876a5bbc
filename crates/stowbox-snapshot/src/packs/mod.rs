//! Writes blobs into packs and reads them back, from this machine or from a bucket.

pub(crate) mod content;
pub(crate) mod index;
pub(crate) mod reachable;
pub(crate) mod reader;
pub(crate) mod writer;

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use stowbox_util::if_present;

use crate::disk;
use crate::error::{IoContext, Result};
use crate::format::blob::PackId;
use crate::format::pack::{self, Block, MAX_TAIL_SIZE};

/// The folder of this machine's packs.
#[derive(Clone, Debug)]
pub(crate) struct LocalPacks(pub(crate) PathBuf);

impl LocalPacks {
    pub(crate) fn folder(&self) -> &Path {
        &self.0
    }

    pub(crate) fn path(&self, pack: PackId) -> PathBuf {
        self.0.join(pack.to_string())
    }

    pub(crate) fn has(&self, pack: PackId) -> bool {
        self.path(pack).exists()
    }

    pub(crate) fn get(&self, pack: PackId) -> Result<Bytes> {
        disk::read(&self.path(pack))?.map(Bytes::from).ok_or_else(|| pack.missing())
    }

    pub(crate) fn put(&self, pack: PackId, bytes: &[u8]) -> Result<()> {
        disk::replace(&self.path(pack), bytes)
    }

    pub(crate) fn open(&self, pack: PackId) -> Result<(File, Vec<Block>)> {
        let path = self.path(pack);
        let file = if_present(File::open(&path)).context("open", &path)?;
        let file = file.ok_or_else(|| pack.missing())?;
        let size = file.metadata().context("read", &path)?.len();
        let mut tail = vec![0; usize::try_from(size).unwrap_or(usize::MAX).min(MAX_TAIL_SIZE)];
        let start = size - tail.len() as u64;
        file.read_exact_at(&mut tail, start).context("read", &path)?;
        Ok((file, pack::table(pack, &tail)?))
    }
}
