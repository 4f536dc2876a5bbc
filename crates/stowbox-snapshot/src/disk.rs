//! Durable writes in the store's own folder.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use stowbox_util::if_present;
use tempfile::NamedTempFile;

use crate::error::{IoContext, Result};

/// The prefix of unfinished files. `prune` removes those that a crash left.
pub(crate) const TEMPORARY_PREFIX: &str = ".tmp";

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub(crate) fn sync_folder(folder: &Path) -> Result<()> {
    File::open(folder).and_then(|handle| handle.sync_all()).context("flush", folder)
}

/// Makes a private folder and its parents, durably.
pub(crate) fn make_folder(folder: &Path) -> Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    make_folder(parent(folder))?;
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).context("create", folder)?;
    sync_folder(parent(folder))
}

pub(crate) fn temporary_in(folder: &Path) -> Result<NamedTempFile> {
    make_folder(folder)?;
    NamedTempFile::with_prefix_in(TEMPORARY_PREFIX, folder).context("create a file in", folder)
}

/// Gives a finished file its name. The name is durable once its folder is flushed.
pub(crate) fn publish(file: NamedTempFile, path: &Path) -> Result<()> {
    file.as_file().sync_data().context("flush", path)?;
    file.persist(path).map(drop).context("write", path)
}

/// Replaces a file atomically and durably.
pub(crate) fn replace(path: &Path, contents: &[u8]) -> Result<()> {
    let mut file = temporary_in(parent(path))?;
    file.write_all(contents).context("write", path)?;
    publish(file, path)?;
    sync_folder(parent(path))
}

pub(crate) fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    if_present(fs::read(path)).context("read", path)
}

/// Removes a file, and tells whether there was one.
pub(crate) fn remove(path: &Path) -> Result<bool> {
    Ok(if_present(fs::remove_file(path)).context("remove", path)?.is_some())
}

/// Lists the names in a folder, sorted. A missing folder has none.
pub(crate) fn names(folder: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in if_present(fs::read_dir(folder)).context("list", folder)?.into_iter().flatten() {
        names.extend(entry.context("list", folder)?.file_name().into_string());
    }
    names.sort_unstable();
    Ok(names)
}
