//! Which folders of a workspace a caller may reach.
//!
//! Invariant: a caller that is bound to a project reaches only workspaces whose row names that
//! project. One with no row, as in a bucket that another machine filled, is no project's.

use std::path::Path;

use stowbox_files::{Folder, Root};
use stowbox_model::error::Result;

use super::locked::LockedWorkspace;

impl LockedWorkspace<'_> {
    /// Returns the host folder that is used for `root`, if this caller may reach it.
    pub(super) fn host_folder(&self, root: Root) -> Result<Option<&Path>> {
        let folder = self.history.workspace.host_folder(root);
        if let Some(folder) = folder {
            self.engine().authorizer().check_host_path(folder)?;
            self.engine().host().resolve_path(folder)?;
        }
        Ok(folder)
    }

    /// Opens one of the workspace's folders, so that no path leads out of it.
    pub(super) fn folder(&self, root: Root) -> Result<Folder> {
        self.host_folder(root)?;
        self.check_is_here()?;
        self.history.workspace.open(root)
    }
}
