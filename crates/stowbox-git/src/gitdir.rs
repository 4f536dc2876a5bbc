//! Writes git directories and ref lists as plain files, which spares a process for each.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::error::At;
use crate::names::Format;
use crate::{BranchName, Oid, Result};

/// Full ref names and their objects.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Refs(pub(crate) BTreeMap<String, Oid>);

impl Refs {
    /// The `for-each-ref` argument whose output [`Self::parse`] reads.
    pub(crate) const FORMAT: &str = "--format=%(objectname) %(refname)";

    /// Reads `OID NAME` lines, as in `packed-refs` and from `ls-remote`, and skips all others.
    pub(crate) fn parse(text: &[u8]) -> Self {
        let entry = |line| {
            let (oid, name) = str::from_utf8(line).ok()?.split_once([' ', '\t'])?;
            BranchName::new(name.strip_prefix("refs/").map(|_| name)?).ok()?;
            Some((name.to_owned(), Oid::parse(oid)?))
        };
        Self(text.split(|byte| *byte == b'\n').filter_map(entry).collect())
    }

    pub(crate) fn branch(&self, branch: &BranchName) -> Option<&Oid> {
        self.0.get(&branch.to_ref())
    }

    /// The refs whose names start with `prefix`, without it.
    pub(crate) fn under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a Oid)> {
        self.0.iter().filter_map(move |(name, oid)| Some((name.strip_prefix(prefix)?, oid)))
    }

    /// A remote's refs under the names that they have in a clone.
    pub(crate) fn as_cloned(&self) -> Self {
        let heads = self.under("refs/heads/").filter(|(name, _)| *name != "HEAD");
        let heads = heads.map(|(name, oid)| (format!("refs/remotes/origin/{name}"), oid.clone()));
        let tags = self.under("refs/tags/").map(|(n, oid)| (format!("refs/tags/{n}"), oid.clone()));
        Self(heads.chain(tags).collect())
    }

    /// The input that makes `git update-ref --stdin` set these refs.
    pub(crate) fn to_updates(&self) -> String {
        self.0.iter().map(|(name, oid)| format!("update {name} {oid}\n")).collect()
    }

    pub(crate) fn to_text(&self) -> String {
        self.0.iter().map(|(name, oid)| format!("{oid} {name}\n")).collect()
    }
}

/// Makes `dir` a git directory, or mends one. `config` continues the `[core]` section.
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

/// Lets `dir` read the objects in `folders`.
pub(crate) fn borrow(dir: &Path, folders: &[PathBuf]) -> Result<()> {
    let lines = folders.iter().flat_map(|folder| [folder.as_os_str().as_bytes(), b"\n"].concat());
    replace(&dir.join("objects/info/alternates"), lines.collect::<Vec<_>>())
}

/// Copies the file `name` from one git directory to another, if it is there.
pub(crate) fn copy_if_present(from: &Path, to: &Path, name: &str) -> Result<()> {
    read_if_present(&from.join(name))?.map_or(Ok(()), |content| replace(&to.join(name), content))
}

pub(crate) fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>> {
    absent_is_none(fs::read(path)).at(path)
}

pub(crate) fn remove_tree(path: &Path) -> Result<()> {
    absent_is_none(fs::remove_dir_all(path)).map(drop).at(path)
}

pub(crate) fn absent_is_none<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Lists a folder, which counts as empty if it is missing.
pub(crate) fn entries(dir: &Path) -> Result<Vec<PathBuf>> {
    let entries = absent_is_none(fs::read_dir(dir)).at(dir)?.into_iter().flatten();
    entries.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>().at(dir)
}

/// Replaces a file in one step, so that a kill leaves the old content or the new.
pub(crate) fn replace(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let draft = path.with_added_extension("new");
    fs::write(&draft, content).and_then(|()| fs::rename(&draft, path)).at(path)
}

/// Quotes a value or a subsection's name for a configuration file.
pub(crate) fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}
