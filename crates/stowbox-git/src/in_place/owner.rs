//! After root pushes into another user's repository, makes that user the owner of the new files.

use std::os::unix::fs::{MetadataExt, lchown};
use std::path::Path;

use crate::error::At;
use crate::gitdir::entries;
use crate::host::Owner;
use crate::{Result, RunRepo};

/// The folders of a git directory that a push writes to.
const WRITTEN: [&str; 5] = ["lfs", "logs", "objects", "refs", "reftable"];

impl RunRepo {
    /// Changes the owner of the files that root had to write itself.
    pub(super) fn chown_new_files(&self) -> Result<()> {
        let Some(owner) = self.owner().filter(|owner| !owner.has_access) else { return Ok(()) };
        let git_dir = self.spec.alternate.git_dir();
        WRITTEN.iter().try_for_each(|name| chown_tree(&git_dir.join(name), owner))
    }
}

fn chown_tree(path: &Path, owner: Owner) -> Result<()> {
    let Ok(found) = path.symlink_metadata() else { return Ok(()) };
    // A file with a second hard link is shared with another repository, so the push did not make
    // it.
    if found.uid() == 0 && (found.is_dir() || found.nlink() == 1) {
        lchown(path, Some(owner.uid), Some(owner.gid)).at(path)?;
    }
    if found.is_dir() {
        entries(path)?.iter().try_for_each(|entry| chown_tree(entry, owner))
    } else {
        Ok(())
    }
}
