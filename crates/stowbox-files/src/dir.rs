//! An open folder, and the system calls on its entries.
//!
//! Invariant: every `name` is a single component other than `..`, and no call
//! follows a link. Whatever a sandbox swaps in, a call therefore acts on an
//! entry of this folder or fails (tested by `folder::a_racing_link_never_leads_out`).

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata, Permissions};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, Gid, Mode, OFlags, Uid};
use rustix::io::Errno;
use stowbox_util::if_present;

/// A device and an inode number.
pub(crate) type FileId = (u64, u64);

pub(crate) fn file_id(metadata: &Metadata) -> FileId {
    (metadata.dev(), metadata.ino())
}

/// Returns a path that leads to exactly what `fd` holds open.
pub(crate) fn proc_path(fd: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}

/// An `O_PATH` handle, which can be opened whatever the folder's own mode.
#[derive(Debug)]
pub(crate) struct Dir(File);

impl Dir {
    /// Opens a path that the caller trusts, following its links.
    pub(crate) fn open_trusted(path: &Path) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self(fs::open(path, flags, Mode::empty())?.into()))
    }

    /// Opens an entry. It never waits, as it otherwise would for the other end of a FIFO.
    pub(crate) fn open(&self, name: &OsStr, flags: OFlags, mode: u32) -> io::Result<File> {
        let always = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        Ok(fs::openat(self, name, flags | always, Mode::from_raw_mode(mode))?.into())
    }

    pub(crate) fn child(&self, name: &OsStr) -> io::Result<Self> {
        self.open(name, OFlags::PATH | OFlags::DIRECTORY, 0).map(Self)
    }

    /// Opens the folder at `path`, which has only plain names.
    pub(crate) fn descend(&self, path: &Path) -> io::Result<Self> {
        path.iter().try_fold(self.try_clone()?, |dir, name| dir.child(name))
    }

    /// Tells whether this folder is `other`, or lies below it.
    pub(crate) fn is_within(&self, other: &Self) -> io::Result<bool> {
        let wanted = file_id(&other.own_metadata()?);
        let (mut dir, mut below) = (self.try_clone()?, None);
        loop {
            let id = file_id(&dir.own_metadata()?);
            if id == wanted || Some(id) == below {
                return Ok(id == wanted);
            }
            (dir, below) = (dir.child("..".as_ref())?, Some(id));
        }
    }

    /// Opens the folder above, provided that it is still `expected`.
    pub(crate) fn parent(&self, expected: FileId) -> io::Result<Self> {
        let parent = self.child("..".as_ref())?;
        if file_id(&parent.own_metadata()?) != expected {
            return Err(io::Error::other("a folder was moved meanwhile"));
        }
        Ok(parent)
    }

    pub(crate) fn try_clone(&self) -> io::Result<Self> {
        self.0.try_clone().map(Self)
    }

    /// Opens the folder itself, for the calls that refuse an `O_PATH` handle.
    pub(crate) fn reopen(&self) -> io::Result<File> {
        self.open(".".as_ref(), OFlags::RDONLY | OFlags::DIRECTORY, 0)
    }

    /// Opens a regular file, and returns `None` for anything else.
    pub(crate) fn regular_file(&self, name: &OsStr, flags: OFlags) -> io::Result<Option<File>> {
        match self.open(name, flags, 0) {
            Ok(file) => Ok(file.metadata()?.is_file().then_some(file)),
            Err(error) => match Errno::from_io_error(&error) {
                Some(Errno::LOOP | Errno::NXIO) => Ok(None),
                _ => Err(error),
            },
        }
    }

    pub(crate) fn own_metadata(&self) -> io::Result<Metadata> {
        self.0.metadata()
    }

    pub(crate) fn metadata(&self, name: &OsStr) -> io::Result<Option<Metadata>> {
        if_present(self.open(name, OFlags::PATH, 0).and_then(|entry| entry.metadata()))
    }

    /// Returns the names in byte order.
    pub(crate) fn names(&self) -> io::Result<Vec<OsString>> {
        let mut names = Vec::new();
        for entry in fs::Dir::new(self.reopen()?)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name != "." && name != ".." {
                names.push(name.to_owned());
            }
        }
        names.sort_unstable();
        Ok(names)
    }

    /// Returns a link's text, or `None` if the entry is no longer a link.
    pub(crate) fn link_target(&self, name: &OsStr) -> io::Result<Option<PathBuf>> {
        match fs::readlinkat(self, name, Vec::new()) {
            Ok(target) => Ok(Some(OsString::from_vec(target.into_bytes()).into())),
            Err(Errno::NOENT | Errno::INVAL) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Opens a child, making it first if it is missing.
    pub(crate) fn ensure_child(&self, name: &OsStr, mode: u32) -> io::Result<Self> {
        match fs::mkdirat(self, name, Mode::from_raw_mode(mode)) {
            Ok(()) => {
                let child = self.child(name)?;
                self.chown_to_owner(&child)?;
                Ok(child)
            }
            Err(Errno::EXIST) => self.child(name),
            Err(error) => Err(error.into()),
        }
    }

    /// Makes an empty file for its owner alone, and fails if the name is taken.
    pub(crate) fn create_file(&self, name: &OsStr, flags: OFlags) -> io::Result<File> {
        let file = self.open(name, flags | OFlags::CREATE | OFlags::EXCL, 0o600)?;
        self.chown_to_owner(&file)?;
        Ok(file)
    }

    pub(crate) fn create_link(&self, name: &OsStr, target: &Path) -> io::Result<()> {
        fs::symlinkat(target, self, name)?;
        self.chown_to_owner(self.open(name, OFlags::PATH, 0)?)
    }

    /// As root, gives a new entry to this folder's owner, who could not change it otherwise.
    pub(crate) fn chown_to_owner(&self, made: impl AsFd) -> io::Result<()> {
        if !rustix::process::geteuid().is_root() {
            return Ok(());
        }
        let folder = self.own_metadata()?;
        if folder.uid() != 0 {
            let (user, group) = (Uid::from_raw(folder.uid()), Gid::from_raw(folder.gid()));
            fs::chownat(made, "", Some(user), Some(group), AtFlags::EMPTY_PATH)?;
        }
        Ok(())
    }

    pub(crate) fn remove_file(&self, name: &OsStr) -> io::Result<()> {
        if_present(fs::unlinkat(self, name, AtFlags::empty()).map_err(Into::into)).map(drop)
    }

    pub(crate) fn remove_empty_dir(&self, name: &OsStr) -> io::Result<()> {
        if_present(fs::unlinkat(self, name, AtFlags::REMOVEDIR).map_err(Into::into)).map(drop)
    }

    pub(crate) fn set_mode(&self, mode: u32) -> io::Result<()> {
        let permissions = Permissions::from_mode(mode);
        match self.reopen() {
            Ok(folder) => folder.set_permissions(permissions),
            // A folder that cannot be read is reached only through its handle's path.
            Err(_) => std::fs::set_permissions(proc_path(self), permissions),
        }
    }

    /// Makes the folder's list of names durable.
    pub(crate) fn sync(&self) -> io::Result<()> {
        self.reopen()?.sync_all()
    }
}

impl AsFd for Dir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
