//! File operations confined to one of a workspace's folders.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use crate::dir::Dir;
use crate::hash::Hash;
use crate::resolve::{LastLink, Resolved, resolve};
use crate::staged::Staged;
use crate::{Entry, FileError, Root, TreeSize, swap, tree};

pub(crate) const FILE_MODE: u32 = 0o644;
pub(crate) const FOLDER_MODE: u32 = 0o755;
pub(crate) const BUFFER_BYTES: usize = 128 << 10;

/// A handle on one of a workspace's folders.
///
/// Each method takes a [`WorkspacePath`](crate::WorkspacePath) of this root, or a
/// path relative to the root. Links are followed as the sandbox would follow
/// them, as long as they stay in this root.
#[derive(Debug)]
pub struct Folder {
    pub(crate) dir: Dir,
    root: Root,
}

/// The content of a regular file at one moment, or its absence.
#[derive(Debug, Clone)]
pub struct FileVersion(Option<Hash>);

impl Folder {
    /// Opens `host_path`, which is trusted, as the folder that a sandbox sees as `root`.
    pub fn open(host_path: &Path, root: Root) -> Result<Self, FileError> {
        match Dir::open_trusted(host_path) {
            Ok(dir) => Ok(Self { dir, root }),
            Err(source) => Err(FileError::Io { action: "open", path: host_path.into(), source }),
        }
    }

    /// Lists one level of a folder, in byte order of the names. Anything else lists as itself.
    pub fn list(&self, path: impl AsRef<Path>) -> Result<Vec<Entry>, FileError> {
        let path = self.absolute(path);
        let resolved = match self.resolve(&path, LastLink::Follow) {
            Ok(Resolved::Missing { .. })
            | Err(FileError::LinkLoop { .. } | FileError::LinkLeadsOut { .. }) => {
                self.resolve(&path, LastLink::Keep)?
            }
            other => other?,
        };
        match resolved {
            Resolved::Top(dir) => list(&dir),
            Resolved::Found { dir, name, metadata } if metadata.is_dir() => {
                dir.child(&name).and_then(|child| list(&child))
            }
            Resolved::Found { dir, name, metadata } => {
                describe(&dir, name, &metadata).map(|entry| vec![entry])
            }
            Resolved::Missing { .. } => Err(ErrorKind::NotFound.into()),
        }
        .map_err(|source| FileError::from_io("list", path, source))
    }

    /// Opens a regular file for reading.
    pub fn read(&self, path: impl AsRef<Path>) -> Result<File, FileError> {
        let path = self.absolute(path);
        match self.resolve_file(&path)? {
            FileLocation { dir, name, mode: Some(_), .. } => {
                open_regular(&dir, &name, OFlags::RDONLY, path)
            }
            _ => Err(FileError::NotFound { path }),
        }
    }

    /// Reads the version of a regular file, for [`Self::put_if`] and [`Self::remove_if`].
    pub fn version(&self, path: impl AsRef<Path>) -> Result<FileVersion, FileError> {
        let path = self.absolute(path);
        match self.resolve_file(&path) {
            Ok(FileLocation { dir, name, mode: Some(_), .. }) => swap::hash_of(&dir, &name)
                .map(FileVersion)
                .map_err(|source| FileError::from_io("read", path, source)),
            Ok(_) | Err(FileError::NotFound { .. }) => Ok(FileVersion(None)),
            Err(error) => Err(error),
        }
    }

    /// Writes a file from `content`, making its parents, and returns its length.
    ///
    /// Readers see the old file or the new one, which is durable on return and keeps
    /// the old one's permissions. If `content` fails, nothing has changed.
    pub fn put(&self, path: impl AsRef<Path>, content: impl Read) -> Result<u64, FileError> {
        self.put_if(path, content, None)
    }

    /// As [`Self::put`], but fails with [`FileError::Changed`] unless the file is still `expected`.
    pub fn put_if(
        &self,
        path: impl AsRef<Path>,
        mut content: impl Read,
        expected: Option<&FileVersion>,
    ) -> Result<u64, FileError> {
        let path = self.absolute(path);
        let failed = |source| FileError::from_io("write", path.clone(), source);
        let location = self.resolve_file(&path)?;
        let mut staged = Staged::new(&location.dir).map_err(failed)?;
        let mut buffer = vec![0; BUFFER_BYTES];
        let (mut length, mut hasher) = (0, blake3::Hasher::new());
        loop {
            let count = match content.read(&mut buffer) {
                Ok(0) => break,
                Ok(count) => count,
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(source) => return Err(FileError::Input { path, source }),
            };
            staged.file.write_all(&buffer[..count]).map_err(failed)?;
            length += count as u64;
            if expected.is_some() {
                hasher.update(&buffer[..count]);
            }
        }
        let dir = make_parents(location.dir, &location.missing).map_err(failed)?;
        staged.finish(&dir, location.mode.unwrap_or(FILE_MODE)).map_err(failed)?;
        let is_written = match expected {
            None => staged.replace(&dir, &location.name).map(|()| true),
            Some(FileVersion(Some(old))) => {
                swap::replace(&dir, &location.name, old, &staged, &hasher.finalize().into())
            }
            Some(FileVersion(None)) => match staged.link(&dir, &location.name) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
                linked => linked.map(|()| true),
            },
        };
        if !is_written.map_err(failed)? {
            return Err(FileError::Changed { path });
        }
        dir.sync().map_err(failed)?;
        Ok(length)
    }

    /// Opens a regular file for appending, making it and its parents if need be.
    ///
    /// Nothing is synced: the caller decides how durable the log must be.
    pub fn append(&self, path: impl AsRef<Path>) -> Result<File, FileError> {
        let path = self.absolute(path);
        let failed = |source| FileError::from_io("write", path.clone(), source);
        let FileLocation { dir, missing, name, .. } = self.resolve_file(&path)?;
        let dir = missing.iter().try_fold(dir, |dir, name| dir.ensure_child(name, FOLDER_MODE));
        let dir = dir.map_err(failed)?;
        let flags = OFlags::WRONLY | OFlags::APPEND;
        match dir.create_file(&name, flags) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                open_regular(&dir, &name, flags, path)
            }
            other => other.map_err(failed),
        }
    }

    /// Removes a file, a link (not its target) or a folder, durably. A missing path is fine.
    ///
    /// A folder with contents goes only if `recursive` is set.
    pub fn remove(&self, path: impl AsRef<Path>, recursive: bool) -> Result<(), FileError> {
        self.remove_if(path, recursive, None)
    }

    /// As [`Self::remove`], but fails with [`FileError::Changed`] unless the file is still `expected`.
    /// Removing a link destroys no content, so it has no such condition.
    pub fn remove_if(
        &self,
        path: impl AsRef<Path>,
        recursive: bool,
        expected: Option<&FileVersion>,
    ) -> Result<(), FileError> {
        let path = self.absolute(path);
        let (dir, name, metadata) = match self.resolve(&path, LastLink::Keep) {
            Ok(Resolved::Found { dir, name, metadata }) => (dir, name, metadata),
            Ok(Resolved::Top(_)) => return Err(FileError::IsRoot { path }),
            Ok(Resolved::Missing { .. }) | Err(FileError::NotFolder { .. }) => return Ok(()),
            Err(error) => return Err(error),
        };
        let is_removed = match expected.filter(|_| !metadata.is_symlink()) {
            Some(FileVersion(Some(old))) => swap::remove(&dir, &name, old),
            Some(FileVersion(None)) => Ok(false),
            None if !metadata.is_dir() => dir.remove_file(&name).map(|()| true),
            None if recursive => tree::remove(&dir, &name).map(|()| true),
            None => dir.remove_empty_dir(&name).map(|()| true),
        };
        let failed = |source| FileError::from_io("remove", path.clone(), source);
        if !is_removed.map_err(failed)? {
            return Err(FileError::Changed { path });
        }
        dir.sync().map_err(failed)
    }

    /// Measures a file, or all that a folder holds. Folders that cannot be read count as empty.
    pub fn size(&self, path: impl AsRef<Path>) -> Result<TreeSize, FileError> {
        let path = self.absolute(path);
        match self.resolve(&path, LastLink::Follow)? {
            Resolved::Top(dir) => tree::measure(dir),
            Resolved::Found { dir, name, metadata } if metadata.is_dir() => {
                dir.child(&name).and_then(tree::measure)
            }
            Resolved::Found { metadata, .. } => {
                let mut size = TreeSize::default();
                size.add(&metadata);
                Ok(size)
            }
            Resolved::Missing { .. } => Err(ErrorKind::NotFound.into()),
        }
        .map_err(|source| FileError::from_io("measure", path, source))
    }

    pub(crate) fn absolute(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root.mount_point().join(path)
    }

    pub(crate) fn resolve(&self, path: &Path, last_link: LastLink) -> Result<Resolved, FileError> {
        resolve(&self.dir, self.root, path, last_link)
    }

    fn resolve_file(&self, path: &Path) -> Result<FileLocation, FileError> {
        let names_a_folder = path.as_os_str().as_bytes().ends_with(b"/");
        match self.resolve(path, LastLink::Follow)? {
            Resolved::Missing { dir, parents, name } if !names_a_folder => {
                Ok(FileLocation { dir, missing: parents, name, mode: None })
            }
            Resolved::Found { dir, name, metadata } if metadata.is_file() && !names_a_folder => {
                Ok(FileLocation { dir, missing: Vec::new(), name, mode: Some(metadata.mode()) })
            }
            Resolved::Found { metadata, .. } if !metadata.is_dir() && !names_a_folder => {
                Err(FileError::NotRegular { path: path.into() })
            }
            _ => Err(FileError::IsFolder { path: path.into() }),
        }
    }
}

/// Where a regular file is, or would be.
struct FileLocation {
    /// The deepest folder that exists.
    dir: Dir,
    /// The folders between that and the file.
    missing: Vec<OsString>,
    name: OsString,
    /// The file's mode, if it exists.
    mode: Option<u32>,
}

pub(crate) fn make_parents(dir: Dir, names: &[OsString]) -> io::Result<Dir> {
    names.iter().try_fold(dir, |dir, name| {
        let child = dir.ensure_child(name, FOLDER_MODE)?;
        dir.sync()?;
        Ok(child)
    })
}

fn open_regular(dir: &Dir, name: &OsStr, flags: OFlags, path: PathBuf) -> Result<File, FileError> {
    match dir.regular_file(name, flags) {
        Ok(file) => file.ok_or(FileError::NotRegular { path }),
        Err(source) => Err(FileError::from_io("open", path, source)),
    }
}

fn list(dir: &Dir) -> io::Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for name in dir.names()? {
        if let Some(metadata) = dir.metadata(&name)? {
            entries.push(describe(dir, name, &metadata)?);
        }
    }
    Ok(entries)
}

pub(crate) fn describe(dir: &Dir, name: OsString, metadata: &Metadata) -> io::Result<Entry> {
    let target = if metadata.is_symlink() { dir.link_target(&name)? } else { None };
    Ok(Entry::new(name.into(), metadata, target))
}
