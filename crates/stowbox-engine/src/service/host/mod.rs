//! The machine that the engine runs on: its paths, and whether it can run sandboxes.

pub(crate) mod doctor;

use std::fs::File;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use stowbox_model::error::{Cannot, Result};

use super::engine::handle;
use crate::config::host_paths::{is_descriptor, resolve};

handle! {
    /// The operations on this machine.
    pub fn host() -> Host
}

impl Host<'_> {
    /// Returns where a path of this machine leads, unless a sandbox could have chosen that.
    pub fn resolve_path(&self, path: &Path) -> Result<PathBuf> {
        resolve(&self.engine.home, &self.engine.cwd.join(path))
    }

    /// Opens a file of this machine to read it, by the rule of [`Self::resolve_path`].
    pub fn open_file(&self, path: &Path) -> Result<File> {
        let real = self.resolve_path(path)?;
        // A sandbox that is still running could put a link there after the check.
        let links =
            if is_descriptor(&real) { ResolveFlags::empty() } else { ResolveFlags::NO_SYMLINKS };
        let file = openat2(CWD, &real, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty(), links);
        file.map(File::from).cannot(format_args!("read {}", path.display()))
    }
}
