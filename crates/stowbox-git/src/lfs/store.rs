//! LFS content on the host's disk, laid out as git-lfs does.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use ring::digest::{Context, SHA256};
use stowbox_util::to_hex;

use super::pointer::{MAX_CONTENT, Pointer};
use crate::error::At;
use crate::gitdir::entries;
use crate::{Result, RunRepo};

/// The limit on one run's LFS content on the host's disk.
const MAX_TOTAL: u64 = 10 << 30;

pub(crate) struct Store {
    pub(super) dir: PathBuf,
}

impl Store {
    pub(super) fn of(git_dir: &Path) -> Self {
        Self { dir: git_dir.join("lfs") }
    }

    pub(super) fn exists(&self) -> bool {
        self.dir.exists()
    }

    fn path(&self, pointer: &Pointer) -> PathBuf {
        let oid = pointer.oid.as_str();
        self.dir.join("objects").join(&oid[..2]).join(&oid[2..4]).join(oid)
    }

    pub(crate) fn has(&self, pointer: &Pointer) -> bool {
        self.path(pointer).metadata().is_ok_and(|file| file.is_file() && file.len() == pointer.size)
    }

    pub(super) fn open(&self, pointer: &Pointer) -> Option<File> {
        self.has(pointer).then(|| File::open(self.path(pointer)).ok())?
    }

    /// Returns the bytes left in the quota. Uploads in progress are not subtracted.
    pub(crate) fn quota_left(&self) -> Result<u64> {
        Ok(MAX_TOTAL.saturating_sub(size_of_tree(&self.dir.join("objects"))?))
    }

    /// Stores untrusted `content` if it matches `pointer`, and returns whether it did.
    pub(crate) fn receive(&self, pointer: &Pointer, content: impl Read) -> Result<bool> {
        static TEMP_FILES: AtomicU64 = AtomicU64::new(0);
        let folder = self.dir.join("drafts");
        // A mirror's store is shared with other processes.
        let number = TEMP_FILES.fetch_add(1, Ordering::Relaxed);
        let temp = folder.join(format!("{}-{number}", std::process::id()));
        let place = self.path(pointer);
        let keep = || {
            fs::create_dir_all(&folder)?;
            let mut copy = Hashed { file: File::create(&temp)?, digest: Context::new(&SHA256) };
            let size = io::copy(&mut content.take(pointer.size.min(MAX_CONTENT)), &mut copy)?;
            let digest = copy.digest.finish();
            let oid = to_hex(digest.as_ref());
            if size != pointer.size || oid != pointer.oid.as_str() {
                return Ok(false);
            }
            copy.file.sync_data()?;
            fs::create_dir_all(place.parent().unwrap_or(&place))?;
            fs::rename(&temp, &place).map(|()| true)
        };
        let kept = keep();
        let _ = fs::remove_file(&temp);
        kept.at(&place)
    }
}

impl RunRepo {
    /// The content that the remote is known to have.
    pub(crate) fn published_content(&self) -> Store {
        Store::of(self.spec.alternate.git_dir())
    }

    /// The content that came from the agent.
    pub(crate) fn new_content(&self) -> Store {
        Store::of(&self.dir)
    }

    pub(crate) fn content(&self, pointer: &Pointer) -> Option<std::fs::File> {
        self.new_content().open(pointer).or_else(|| self.published_content().open(pointer))
    }
}

fn size_of_tree(dir: &Path) -> Result<u64> {
    let size = |path: &PathBuf| match path.metadata() {
        Ok(found) if found.is_dir() => size_of_tree(path),
        found => Ok(found.map_or(0, |file| file.len())),
    };
    entries(dir)?.iter().map(size).sum()
}

struct Hashed {
    file: File,
    digest: Context,
}

impl Write for Hashed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = self.file.write(bytes)?;
        self.digest.update(&bytes[..length]);
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
