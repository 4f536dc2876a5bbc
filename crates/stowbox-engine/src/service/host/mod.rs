//! The machine that the engine runs on: its paths, and whether it can run sandboxes.

pub(crate) mod check;
mod doctor;
mod repository;

use std::fs::File;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use stowbox_git::{HostGit, Identity, Remote};
use stowbox_model::error::{Cannot, Result};
use stowbox_model::request::RunRequest;
use stowbox_model::variables::Variables;

use super::engine::handle;
use crate::config::host_paths::{clean_search_path, is_descriptor, resolve};

handle! {
    /// The operations on this machine.
    pub fn host() -> Host
}

impl Host<'_> {
    /// Returns where a path of this machine leads, unless a sandbox could have chosen that.
    pub fn resolve_path(&self, path: &Path) -> Result<PathBuf> {
        resolve(&self.engine.home, &self.engine.cwd.join(path))
    }

    /// Returns the user's git identity, as it applies to the repository of `request`.
    pub fn git_user(&self, request: &RunRequest) -> Option<Identity> {
        let (cwd, dir) = (&self.engine.cwd, request.sandbox.dir.as_ref());
        let remote = request.git.repo.as_ref().and_then(|repo| Remote::parse(repo, cwd).ok());
        let folder = dir.map(|dir| cwd.join(dir)).filter(|dir| dir.is_dir());
        let git = HostGit::new(&self.program_variables().0);
        git.user(folder.as_ref().unwrap_or(cwd), remote.as_ref().map(|(remote, _)| remote))
    }

    /// Returns the variables for a program of the host, with a `PATH` that no sandbox could write.
    pub(crate) fn program_variables(&self) -> Variables {
        let mut variables = self.engine.variables.clone();
        clean_search_path(&self.engine.home, &mut variables, &[]);
        variables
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
