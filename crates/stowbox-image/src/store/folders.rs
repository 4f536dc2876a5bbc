//! Folder locks, and temporary work folders.

use std::collections::HashSet;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use stowbox_util::if_reachable;

use crate::error::{IoContext, Result};

const DOWNLOADS: &str = "downloads";

/// A work folder that one process has locked. Dropping it deletes all but its downloads, from which
/// a retry can resume.
pub(crate) struct WorkDir {
    path: PathBuf,
    _lock: File,
}

impl WorkDir {
    /// Makes the folder if need be, waits for its holder, and clears what a killed one left.
    pub(super) fn take(path: &Path) -> io::Result<Self> {
        loop {
            fs::create_dir_all(path)?;
            if let Some(_lock) = lock(path, File::lock)? {
                let work = Self { path: path.into(), _lock };
                return work.clear().map(|()| work);
            }
        }
    }

    pub(super) fn try_take(path: &Path) -> Option<Self> {
        try_lock(path).map(|_lock| Self { path: path.into(), _lock })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Returns the folder of the layer that is being made.
    pub(crate) fn tree(&self) -> PathBuf {
        self.path.join("tree")
    }

    pub(crate) fn new_tree(&self) -> Result<PathBuf> {
        fs::create_dir(self.tree()).map(|()| self.tree()).cannot("make room for a layer")
    }

    pub(super) fn downloads(&self) -> PathBuf {
        self.path.join(DOWNLOADS)
    }

    pub(super) fn forget_downloads(&self) -> Result<()> {
        if_reachable(fs::remove_dir_all(self.downloads())).map(drop).cannot("delete downloads")
    }

    fn clear(&self) -> io::Result<()> {
        for path in entries(&self.path)?.iter().filter(|path| !path.ends_with(DOWNLOADS)) {
            match fs::symlink_metadata(path)?.is_dir() {
                true => fs::remove_dir_all(path)
                    .or_else(|_| make_accessible(path).and_then(|_| fs::remove_dir_all(path)))?,
                false => fs::remove_file(path)?,
            }
        }
        Ok(())
    }
}

impl Drop for WorkDir {
    fn drop(&mut self) {
        // A folder with downloads stays, and the sweep removes whatever cannot be removed now.
        let _ = (self.clear(), fs::remove_dir(self.downloads()), fs::remove_dir(&self.path));
    }
}

/// Locks a folder. Returns `None` if it is missing, or was moved while this waited.
pub(super) fn lock(
    path: &Path,
    take: impl FnOnce(&File) -> io::Result<()>,
) -> io::Result<Option<File>> {
    let Some(folder) = if_reachable(File::open(path))? else { return Ok(None) };
    take(&folder)?;
    let (locked, present) = (folder.metadata()?, if_reachable(fs::metadata(path))?);
    Ok(present.is_some_and(|present| present.ino() == locked.ino()).then_some(folder))
}

pub(super) fn try_lock(path: &Path) -> Option<File> {
    lock(path, |folder| Ok(folder.try_lock()?)).ok().flatten()
}

/// Lists a folder that may be missing.
pub(super) fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let listed = if_reachable(fs::read_dir(folder))?.into_iter().flatten();
    listed.map(|entry| Ok(entry?.path())).collect()
}

/// Lets the owner read and delete all of a tree, whatever a build's commands did to its modes.
/// Returns the bytes in it.
pub(super) fn make_accessible(tree: &Path) -> io::Result<u64> {
    let (mut pending, mut linked, mut size) = (vec![tree.to_owned()], HashSet::new(), 0);
    while let Some(path) = pending.pop() {
        let metadata = fs::symlink_metadata(&path)?;
        let needed = if metadata.is_dir() { 0o700 } else { 0o400 };
        let wanted = (metadata.mode() & 0o1777) | needed;
        if (metadata.is_dir() || metadata.is_file()) && wanted != metadata.mode() & 0o7777 {
            fs::set_permissions(&path, Permissions::from_mode(wanted))?;
        }
        if metadata.is_dir() {
            pending.extend(entries(&path)?);
        } else if metadata.nlink() == 1 || linked.insert(metadata.ino()) {
            size += metadata.len();
        }
    }
    Ok(size)
}
