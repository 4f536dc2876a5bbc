//! The installed environments of a host folder, such as `.venv` and `node_modules`.
//!
//! Invariant: setup never alters one. The sandbox has its own, mounted over each.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use stowbox_model::error::{Cannot, Result};
use stowbox_sandbox::Bind;

use super::cache::short_hash;
use crate::state::home::make_folder;

/// The sandbox's own environments, which last from one run on the folder to the next.
#[derive(Default)]
pub(crate) struct Environments {
    /// Holds each under a hash of its path.
    pub(super) store: PathBuf,
    /// The host folder's path inside.
    pub(super) mount_point: PathBuf,
    /// Each one's path from there, and whether it is a folder.
    pub(super) found: Vec<(PathBuf, bool)>,
    /// The tracked files in them, such as `.gitkeep`, with which the sandbox's own start.
    pub(super) placeholders: Vec<(PathBuf, Vec<u8>)>,
}

impl Environments {
    pub(crate) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.found.iter().map(|(path, _)| path.as_path())
    }

    /// Says whether [`Self::mounts`] has yet to make one.
    pub(crate) fn has_new(&self) -> bool {
        self.paths().any(|path| !self.store.join(name_of(path)).exists())
    }

    /// Makes those that are missing, with nothing installed, and returns a mount for each.
    pub(crate) fn mounts(&self) -> Result<Vec<Bind>> {
        let mount = |(path, is_folder): &(PathBuf, bool)| {
            let own = self.store.join(name_of(path));
            if !own.exists() {
                (self.make(&own, path, *is_folder))
                    .cannot(format_args!("make the sandbox's own {}", path.display()))?;
            }
            Ok(Bind::new(own, self.mount_point.join(path), true))
        };
        self.found.iter().map(mount).collect()
    }

    fn make(&self, own: &Path, path: &Path, is_folder: bool) -> io::Result<()> {
        make_folder(&self.store)?;
        if !is_folder {
            return File::options().create(true).append(true).open(own).map(drop);
        }
        fs::create_dir_all(own)?;
        for (file, content) in &self.placeholders {
            // Another run's sandbox may have the folder already, so no link is followed.
            if let Ok(name) = file.strip_prefix(path)
                && let Ok(mut copy) = File::create_new(own.join(name))
            {
                copy.write_all(content)?;
            }
        }
        Ok(())
    }

    /// Returns the store, and the place in it of the project's `path`, if that is in an environment.
    pub(super) fn locate(&self, path: &Path) -> Option<(&Path, PathBuf)> {
        let (top, below) =
            self.paths().find_map(|top| Some((top, path.strip_prefix(top).ok()?)))?;
        Some((&self.store, Path::new(&name_of(top)).iter().chain(below).collect()))
    }
}

fn name_of(path: &Path) -> String {
    short_hash(&format!("{path:?}"))
}
