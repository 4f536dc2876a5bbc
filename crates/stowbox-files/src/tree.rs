//! Measures and removes whole trees. Neither follows a link.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::Metadata;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use stowbox_util::if_present;

use crate::FileError;
use crate::dir::{Dir, file_id};
use crate::walk::{Step, Walk};

/// How much a tree holds. A file with several hard links counts once.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TreeSize {
    /// The number of regular files.
    pub files: u64,
    /// Their lengths, added up.
    pub bytes: u64,
    /// The space that all entries take, as `du` counts it.
    pub disk_bytes: u64,
}

impl TreeSize {
    pub(crate) fn add(&mut self, metadata: &Metadata) {
        self.disk_bytes += metadata.blocks() * 512;
        if metadata.is_file() {
            self.files += 1;
            self.bytes = self.bytes.saturating_add(metadata.len());
        }
    }
}

/// Measures what `dir` holds, but for folders that cannot be read.
pub(crate) fn measure(dir: Dir) -> io::Result<TreeSize> {
    let mut size = TreeSize::default();
    let mut linked = HashSet::new();
    let mut walk = Walk::new(dir)?;
    while let Some(step) = walk.step()? {
        let Step::Entry(name) = step else { continue };
        let Some(metadata) = walk.dir().metadata(&name)? else { continue };
        if metadata.is_dir() {
            match walk.dir().child(&name).and_then(|child| walk.enter(&name, child)) {
                Err(error) if !is_inaccessible(&error) => return Err(error),
                _ => {}
            }
        } else if metadata.nlink() > 1 && !linked.insert(file_id(&metadata)) {
            continue;
        }
        size.add(&metadata);
    }
    Ok(size)
}

/// Tells whether an entry is denied to us, or has gone or changed its type since it was listed.
pub(crate) fn is_inaccessible(error: &io::Error) -> bool {
    use ErrorKind::{NotADirectory, NotFound, PermissionDenied};
    matches!(error.kind(), NotFound | NotADirectory | PermissionDenied)
}

/// Removes `path` and all below it, as its owner can: whatever the modes, and at any depth.
///
/// The folders above `path` are trusted. A link, even `path` itself, is removed
/// and not followed; a mount point is an error. A missing path is fine.
pub fn remove_tree(path: &Path) -> Result<(), FileError> {
    let failed = |source| FileError::Io { action: "remove", path: path.into(), source };
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(failed(ErrorKind::InvalidInput.into()));
    };
    match if_present(Dir::open_trusted(&Path::new(".").join(parent))).map_err(failed)? {
        Some(parent) => remove(&parent, name).map_err(failed),
        None => Ok(()),
    }
}

pub(crate) fn remove(parent: &Dir, name: &OsStr) -> io::Result<()> {
    let Some(top) = remove_or_open(parent, name)? else { return Ok(()) };
    let mut walk = Walk::new(top)?;
    while let Some(step) = walk.step()? {
        match step {
            Step::Entry(name) => {
                if let Some(child) = remove_or_open(walk.dir(), &name)? {
                    if_present(walk.enter(&name, child))?;
                }
            }
            Step::Left(name) => walk.dir().remove_empty_dir(&name)?,
        }
    }
    parent.remove_empty_dir(name)
}

/// Removes an entry, or opens it for emptying if it is a folder with contents.
fn remove_or_open(dir: &Dir, name: &OsStr) -> io::Result<Option<Dir>> {
    match dir.remove_file(name) {
        Err(error) if error.kind() == ErrorKind::IsADirectory => {}
        other => return other.map(|()| None),
    }
    // A mount point fails here as busy, before anything in it is touched.
    match dir.remove_empty_dir(name) {
        Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => {}
        other => return other.map(|()| None),
    }
    let Some(child) = if_present(dir.child(name))? else { return Ok(None) };
    if child.own_metadata()?.mode() & 0o700 != 0o700 {
        child.set_mode(0o700)?;
    }
    Ok(Some(child))
}
