//! File operations beneath an untrusted folder.
//!
//! cap-std keeps every path inside the folder. This module adds that nothing blocks on a FIFO, that
//! reads are bounded, and that what is made belongs to the folder's owner even when root makes it.

use std::ffi::OsString;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::path::{Component, Path, PathBuf};

use cap_std::fs::{
    Dir, File, MetadataExt, OpenOptions, OpenOptionsExt, Permissions, PermissionsExt,
};
use rustix::fs::OFlags;
use stowbox_util::if_reachable;

/// A regular file's content and permission bits.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct FileContent {
    #[serde(with = "as_base64")]
    pub bytes: Vec<u8>,
    pub mode: u32,
}

impl FileContent {
    pub(crate) fn new(bytes: impl Into<Vec<u8>>, mode: u32) -> Self {
        Self { bytes: bytes.into(), mode }
    }
}

/// Returns whether `path` is relative and made of names alone.
pub(crate) fn is_plain(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_)))
}

/// Opens a regular file, and refuses anything else.
pub(crate) fn open(root: &Dir, path: &Path) -> io::Result<File> {
    let flags = (OFlags::NONBLOCK | OFlags::NOCTTY).bits().cast_signed();
    let file = root.open_with(path, OpenOptions::new().read(true).custom_flags(flags))?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    Ok(file)
}

/// Reads a regular file of at most `limit` bytes.
pub(crate) fn read(root: &Dir, path: &Path, limit: u64) -> io::Result<FileContent> {
    let file = open(root, path)?;
    let metadata = file.metadata()?;
    let mut bytes = Vec::new();
    if metadata.len() > limit || file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        let problem = format!("it is larger than {} KiB", limit >> 10);
        return Err(io::Error::new(ErrorKind::FileTooLarge, problem));
    }
    Ok(FileContent::new(bytes, metadata.mode() & 0o777))
}

/// Writes a file where nothing exists, making its folders.
pub(crate) fn create(root: &Dir, path: &Path, content: &FileContent) -> io::Result<File> {
    for folder in folders_above(path) {
        match root.create_dir(folder) {
            Ok(()) => give_to_owner(root, root.open(folder)?)?,
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            Err(error) => return Err(error),
        }
    }
    let mut file =
        root.open_with(path, OpenOptions::new().write(true).create_new(true).mode(0o600))?;
    give_to_owner(root, &file)?;
    file.write_all(&content.bytes)?;
    file.set_permissions(Permissions::from_mode(content.mode))?;
    Ok(file)
}

/// Atomically replaces whatever is at `path` with a file.
pub(crate) fn replace(root: &Dir, path: &Path, content: &FileContent) -> io::Result<()> {
    let temp = temp_path_for(path);
    remove_temp(root, path)?;
    create(root, &temp, content)?.sync_all()?;
    root.rename(&temp, root, path)
}

/// Removes a file or a link, if it is there.
pub(crate) fn remove(root: &Dir, path: &Path) -> io::Result<()> {
    if_reachable(root.remove_file(path)).map(drop)
}

/// Removes whatever is at the temporary path that [`replace`] uses.
pub(crate) fn remove_temp(root: &Dir, path: &Path) -> io::Result<()> {
    let temp = temp_path_for(path);
    remove(root, &temp).or_else(|_| root.remove_dir_all(&temp))
}

/// Returns the temporary path that [`replace`] uses. It is fixed, so that a killed writer's file
/// can be found.
pub(crate) fn temp_path_for(path: &Path) -> PathBuf {
    let mut name = OsString::from(path);
    name.push(".stowbox-draft");
    name.into()
}

/// The folders that lead to the relative `path`, outermost first.
pub(crate) fn folders_above(path: &Path) -> Vec<&Path> {
    let mut folders: Vec<_> = path.ancestors().skip(1).filter(|p| *p != Path::new("")).collect();
    folders.reverse();
    folders
}

fn give_to_owner(root: &Dir, made: impl AsFd) -> io::Result<()> {
    if !rustix::process::geteuid().is_root() {
        return Ok(());
    }
    let owner = root.dir_metadata()?;
    std::os::unix::fs::fchown(made, Some(owner.uid()), Some(owner.gid()))
}

mod as_base64 {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub(super) fn serialize<S: Serializer>(bytes: &[u8], out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<u8>, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(input)?).map_err(de::Error::custom)
    }
}
