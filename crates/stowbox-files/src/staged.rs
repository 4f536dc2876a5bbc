//! A file that gets its name only once it is complete.
//!
//! Where the file system has `O_TMPFILE`, the file has no name while it is
//! written, so a kill leaves nothing. Linux cannot link over an existing name,
//! so a replacement does have a temporary name between two system calls.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;

use rustix::fs::{self, AtFlags, CWD, OFlags};
use rustix::io::Errno;

use crate::dir::{Dir, proc_path};

/// How every temporary name begins.
pub(crate) const TEMPORARY_PREFIX: &str = ".stowbox-tmp-";

pub(crate) fn temporary_name() -> io::Result<OsString> {
    let random = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?;
    Ok(format!("{TEMPORARY_PREFIX}{random:016x}").into())
}

pub(crate) struct Staged {
    pub(crate) file: File,
    /// The temporary name, on a file system that needs one.
    named: Option<(Dir, OsString)>,
}

impl Staged {
    /// Starts a file on the file system of `dir`.
    pub(crate) fn new(dir: &Dir) -> io::Result<Self> {
        match dir.open(".".as_ref(), OFlags::TMPFILE | OFlags::RDWR, 0o600) {
            Ok(file) => Ok(Self { file, named: None }),
            Err(error) if Errno::from_io_error(&error) == Some(Errno::OPNOTSUPP) => {
                let (dir, name) = (dir.try_clone()?, temporary_name()?);
                Ok(Self { file: dir.create_file(&name, OFlags::RDWR)?, named: Some((dir, name)) })
            }
            Err(error) => Err(error),
        }
    }

    /// Sets the mode and owner for a place in `dir`, and makes the content durable.
    pub(crate) fn finish(&self, dir: &Dir, mode: u32) -> io::Result<()> {
        dir.chown_to_owner(&self.file)?;
        self.file.set_permissions(Permissions::from_mode(mode & 0o777))?;
        self.file.sync_all()
    }

    /// Gives the file a name, and fails if that is taken.
    pub(crate) fn link(&self, dir: &Dir, name: &OsStr) -> io::Result<()> {
        Ok(match &self.named {
            Some((from, temporary)) => return rename_new(from, temporary, dir, name),
            None => fs::linkat(CWD, proc_path(&self.file), dir, name, AtFlags::SYMLINK_FOLLOW),
        }?)
    }

    /// Gives the file a name, in place of any file that has it.
    pub(crate) fn replace(&self, dir: &Dir, name: &OsStr) -> io::Result<()> {
        match self.link(dir, name) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            other => return other,
        }
        let temporary = temporary_name()?;
        self.link(dir, &temporary)?;
        fs::renameat(dir, &temporary, dir, name).or_else(|error| {
            dir.remove_file(&temporary)?;
            Err(error.into())
        })
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if let Some((dir, name)) = &self.named {
            let _ = dir.remove_file(name);
        }
    }
}

/// Renames an entry, and fails if the new name is taken.
pub(crate) fn rename_new(from: &Dir, old: &OsStr, to: &Dir, new: &OsStr) -> io::Result<()> {
    match fs::renameat_with(from, old, to, new, fs::RenameFlags::NOREPLACE) {
        // NFS and some FUSE file systems take no flags, which leaves a check just before.
        Err(Errno::INVAL) if to.metadata(new)?.is_some() => Err(Errno::EXIST.into()),
        Err(Errno::INVAL) => Ok(fs::renameat(from, old, to, new)?),
        other => Ok(other?),
    }
}
