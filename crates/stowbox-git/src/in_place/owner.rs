//! Lets root deliver into another user's repository, and leave only that user's files there.

use std::io;
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::Path;

use crate::error::At;
use crate::gitdir::entries;
use crate::ledger::Lender;
use crate::process::Job;
use crate::{HostGit, Result, RunRepo};

/// All that a push writes to.
const WRITTEN: [&str; 5] = ["lfs", "logs", "objects", "refs", "reftable"];

/// The user whose repository it is, where that is not the root who runs stowbox.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Owner {
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    /// Git can run as this user. Otherwise the folder lies where only root can reach it.
    pub(crate) has_access: bool,
}

impl RunRepo {
    pub(crate) fn owner(&self) -> Option<Owner> {
        let Lender::Folder(git_dir) = &self.setup.lender else { return None };
        let is_foreign = |found: &std::fs::Metadata| found.uid() != 0;
        let found = git_dir.metadata().ok().filter(is_foreign)?;
        let mut owner = Owner { uid: found.uid(), gid: found.gid(), has_access: true };
        rustix::process::geteuid().is_root().then(|| {
            let look = self.host.acting_for(owner).local(git_dir).args(["rev-parse", "--git-dir"]);
            owner.has_access = look.attempt(io::empty()).is_ok_and(|output| output.code == 0);
            owner
        })
    }

    /// The git that reads and writes the remote.
    pub(crate) fn remote_git(&self) -> HostGit {
        self.owner().map_or_else(|| self.host.clone(), |owner| self.host.acting_for(owner))
    }

    /// Gives the owner what root had to write in its place.
    pub(super) fn hand_over(&self) -> Result<()> {
        let Some(owner) = self.owner().filter(|owner| !owner.has_access) else { return Ok(()) };
        let git_dir = self.setup.lender.git_dir();
        WRITTEN.iter().try_for_each(|name| give(&git_dir.join(name), owner))
    }
}

fn give(path: &Path, owner: Owner) -> Result<()> {
    let Ok(found) = path.symlink_metadata() else { return Ok(()) };
    // A file with a second name is shared with another repository, so no push of ours made it.
    if found.uid() == 0 && (found.is_dir() || found.nlink() == 1) {
        lchown(path, Some(owner.uid), Some(owner.gid)).at(path)?;
    }
    if found.is_dir() {
        entries(path)?.iter().try_for_each(|entry| give(entry, owner))
    } else {
        Ok(())
    }
}
