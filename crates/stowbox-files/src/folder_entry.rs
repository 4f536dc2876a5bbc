//! Single entries of a [`Folder`]: describing them, making folders and setting modes.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::OFlags;

use crate::dir::proc_path;
use crate::folder::{describe, make_parents};
use crate::resolve::{LastLink, Resolved};
use crate::{Entry, FileError, Folder};

impl Folder {
    /// Describes a file, a folder or a link.
    pub fn describe(&self, path: impl AsRef<Path>) -> Result<Entry, FileError> {
        self.at("find", path, LastLink::Keep, |resolved| match resolved {
            Resolved::Top(dir) => Ok(Entry::new("".into(), &dir.own_metadata()?, None)),
            Resolved::Found { dir, name, metadata } => describe(&dir, name, &metadata),
            Resolved::Missing { .. } => Err(ErrorKind::NotFound.into()),
        })
    }

    /// Makes a folder and its parents, durably. One that exists is fine.
    pub fn make_folder(&self, path: impl AsRef<Path>) -> Result<(), FileError> {
        self.at("make", path, LastLink::Follow, |resolved| match resolved {
            Resolved::Found { metadata, .. } if !metadata.is_dir() => {
                Err(ErrorKind::NotADirectory.into())
            }
            Resolved::Top(_) | Resolved::Found { .. } => Ok(()),
            Resolved::Missing { dir, parents, name } => {
                make_parents(dir, &[parents, vec![name]].concat()).map(drop)
            }
        })
    }

    /// Sets the nine permission bits of a file or a folder.
    pub fn set_mode(&self, path: impl AsRef<Path>, mode: u32) -> Result<(), FileError> {
        let mode = mode & 0o777;
        self.at("change", path, LastLink::Follow, |resolved| match resolved {
            Resolved::Top(dir) => dir.set_mode(mode),
            Resolved::Found { dir, name, .. } => {
                // A link may have taken its place since it was resolved.
                let handle = dir.open(&name, OFlags::PATH, 0)?;
                match handle.metadata()?.is_symlink() {
                    true => Err(ErrorKind::NotFound.into()),
                    false => fs::set_permissions(proc_path(&handle), Permissions::from_mode(mode)),
                }
            }
            Resolved::Missing { .. } => Err(ErrorKind::NotFound.into()),
        })
    }

    fn at<T>(
        &self,
        action: &'static str,
        path: impl AsRef<Path>,
        last_link: LastLink,
        work: impl FnOnce(Resolved) -> io::Result<T>,
    ) -> Result<T, FileError> {
        let path = self.absolute(path);
        work(self.resolve(&path, last_link)?)
            .map_err(|source| FileError::from_io(action, path, source))
    }
}
