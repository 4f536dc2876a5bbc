//! LFS content on the host's disk, laid out as git-lfs does.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use ring::digest::{Context, SHA256};

use super::{MAX_CONTENT, Pointer};
use crate::Result;
use crate::error::At;
use crate::gitdir::entries;

/// What one run may put on the host's disk.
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

    /// The bytes that may still be received, with those that are arriving.
    pub(crate) fn room(&self) -> Result<u64> {
        Ok(MAX_TOTAL.saturating_sub(size_of_tree(&self.dir.join("objects"))?))
    }

    /// Keeps untrusted `content` if it is what `pointer` names, and tells whether it was.
    pub(crate) fn receive(&self, pointer: &Pointer, content: impl Read) -> Result<bool> {
        static DRAFTS: AtomicU64 = AtomicU64::new(0);
        let folder = self.dir.join("drafts");
        // A mirror's store is shared with other processes.
        let number = DRAFTS.fetch_add(1, Ordering::Relaxed);
        let draft = folder.join(format!("{}-{number}", std::process::id()));
        let place = self.path(pointer);
        let keep = || {
            fs::create_dir_all(&folder)?;
            let mut copy = Hashed { file: File::create(&draft)?, digest: Context::new(&SHA256) };
            let size = io::copy(&mut content.take(pointer.size.min(MAX_CONTENT)), &mut copy)?;
            let digest = copy.digest.finish();
            let oid: String = digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
            if size != pointer.size || oid != pointer.oid.as_str() {
                return Ok(false);
            }
            copy.file.sync_data()?;
            fs::create_dir_all(place.parent().unwrap_or(&place))?;
            fs::rename(&draft, &place).map(|()| true)
        };
        let kept = keep();
        let _ = fs::remove_file(&draft);
        kept.at(&place)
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
