//! Writes git directories as plain files, which saves a process for each.

use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use stowbox_util::if_present;

use crate::Result;
use crate::error::At;
use crate::names::Format;

/// Creates or repairs the git directory `dir`. `config` is appended to the `[core]` section.
pub(crate) fn create(dir: &Path, format: Format, head: &str, config: &str) -> Result<()> {
    for folder in ["objects/info", "objects/pack", "refs/heads", "refs/tags", "info"] {
        fs::create_dir_all(dir.join(folder)).at(dir)?;
    }
    let version = match format {
        Format::Sha1 => "[core]\n\trepositoryformatversion = 0",
        Format::Sha256 => {
            "[extensions]\n\tobjectformat = sha256\n[core]\n\trepositoryformatversion = 1"
        }
    };
    replace(&dir.join("config"), format!("{version}\n\tfilemode = true\n{config}"))?;
    replace(&dir.join("HEAD"), format!("ref: refs/heads/{head}\n"))
}

/// Sets the alternates of `dir` to the object stores in `folders`.
pub(crate) fn borrow(dir: &Path, folders: &[PathBuf]) -> Result<()> {
    let lines = folders.iter().flat_map(|folder| [folder.as_os_str().as_bytes(), b"\n"].concat());
    replace(&dir.join("objects/info/alternates"), lines.collect::<Vec<_>>())
}

/// Copies the file `name` from one git directory to another, if it is there.
pub(crate) fn copy_if_present(from: &Path, to: &Path, name: &str) -> Result<()> {
    read_if_present(&from.join(name))?.map_or(Ok(()), |content| replace(&to.join(name), content))
}

pub(crate) fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>> {
    if_present(fs::read(path)).at(path)
}

pub(crate) fn remove_tree(path: &Path) -> Result<()> {
    if_present(fs::remove_dir_all(path)).map(drop).at(path)
}

/// Lists a folder, which counts as empty if it is missing.
pub(crate) fn entries(dir: &Path) -> Result<Vec<PathBuf>> {
    let entries = if_present(fs::read_dir(dir)).at(dir)?.into_iter().flatten();
    entries.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>().at(dir)
}

/// Replaces a file atomically, so that a kill leaves the old content or the new.
pub(crate) fn replace(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let temp = path.with_added_extension("new");
    fs::write(&temp, content).and_then(|()| fs::rename(&temp, path)).at(path)
}

/// Quotes a value or a subsection's name for a configuration file.
pub(crate) fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}
