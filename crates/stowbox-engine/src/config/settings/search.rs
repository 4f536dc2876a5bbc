//! Finds the `stowbox.toml` that holds for a folder.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub(super) const PROJECT_FILE: &str = "stowbox.toml";
/// Sticky and writable by all, as `/tmp` is.
const SHARED: u32 = 0o1002;

/// Returns the nearest one in `start` or above it. As git's does, the search ends with the file system.
///
/// It goes past a `.git`, since a submodule is part of its project and an agent can make one. A link
/// that leads nowhere is found, so that it is not ignored in silence, and so is a file that `is_missed`.
pub(super) fn find_project_file(
    start: &Path,
    is_missed: impl Fn(&Path) -> bool,
) -> Option<PathBuf> {
    let device = start.metadata().ok()?.dev();
    for folder in start.ancestors() {
        let parent = folder.metadata().ok().filter(|found| found.dev() == device)?;
        let path = folder.join(PROJECT_FILE);
        // Anyone could otherwise stop every command that is started below /tmp.
        let is_planted =
            || folder != start && parent.mode() & SHARED == SHARED && is_owned_by_other(&path);
        if (path.symlink_metadata().is_ok() && !is_planted()) || is_missed(&path) {
            return Some(path);
        }
    }
    None
}

/// Says whether `path` belongs to another user.
pub(super) fn is_owned_by_other(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.uid() != rustix::process::geteuid().as_raw())
}
