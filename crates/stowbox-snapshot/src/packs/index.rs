//! Remembers where recent blobs were stored, so that equal content is stored once.
//!
//! The index is only a hint: a writer reads a blob back before it relies on it. So it needs no
//! lock and no flush, and a lookup reads a bounded amount however large the store has grown.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::disk;
use crate::error::{IoContext, Result};
use crate::format::blob::{Blob, Hash};
use crate::format::codec::Decoder;

const SHARDS: usize = 64;
/// How many references are read from the end of each shard, which is an append-only list.
const REMEMBERED: u64 = 8192;

pub(crate) struct Index {
    folder: PathBuf,
    shards: Vec<OnceLock<Vec<Blob>>>,
}

impl Index {
    pub(crate) fn new(folder: PathBuf) -> Self {
        Self { folder, shards: vec![OnceLock::new(); SHARDS] }
    }

    pub(crate) fn find(&self, hash: &Hash) -> Option<Blob> {
        let shard = shard_of(hash);
        let blobs = self.shards[shard].get_or_init(|| load(&self.path(shard)).unwrap_or_default());
        blobs.iter().rfind(|blob| blob.hash[1] == hash[1] && blob.hash == *hash).copied()
    }

    pub(crate) fn add(&self, blobs: impl Iterator<Item = Blob>) -> io::Result<()> {
        let mut shards = vec![Vec::new(); SHARDS];
        blobs.for_each(|blob| blob.encode(&mut shards[shard_of(&blob.hash)]));
        for (shard, bytes) in shards.iter().enumerate().filter(|(_, bytes)| !bytes.is_empty()) {
            fs::create_dir_all(&self.folder)?;
            File::options().create(true).append(true).open(self.path(shard))?.write_all(bytes)?;
        }
        Ok(())
    }

    /// Forgets the blobs that are no longer stored.
    pub(crate) fn retain(&self, is_stored: impl Fn(&Blob) -> bool) -> Result<()> {
        for path in (0..SHARDS).map(|shard| self.path(shard)) {
            let blobs = load(&path).unwrap_or_default();
            let mut bytes = Vec::new();
            blobs.iter().filter(|blob| is_stored(blob)).for_each(|blob| blob.encode(&mut bytes));
            disk::remove(&path)?;
            if !bytes.is_empty() {
                fs::write(&path, bytes).context("write", &path)?;
            }
        }
        Ok(())
    }

    fn path(&self, shard: usize) -> PathBuf {
        self.folder.join(format!("{shard:02x}"))
    }
}

fn shard_of(hash: &Hash) -> usize {
    usize::from(hash[0]) % SHARDS
}

fn load(path: &Path) -> Option<Vec<Blob>> {
    const SIZE: u64 = Blob::ENCODED_SIZE as u64;
    let mut file = File::open(path).ok()?;
    // Counting from the end keeps newer references readable after a torn write.
    let length = (file.metadata().ok()?.len() / SIZE).min(REMEMBERED) * SIZE;
    file.seek(SeekFrom::End(-length.cast_signed())).ok()?;
    let mut bytes = vec![0; usize::try_from(length).ok()?];
    file.read_exact(&mut bytes).ok()?;
    Decoder(&bytes).all(Blob::decode)
}
