//! The record of an injection, written whole before any of it happens.

use std::fs;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use cap_std::fs::Dir;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use stowbox_util::if_reachable;

use super::block::Comments;
use crate::beneath::{FileContent, temp_path_for};
use crate::error::IoContext;
use crate::{Error, Result};

const VERSION: u64 = 1;
const NAME: &str = "injection.json";

/// The folder that a path is relative to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum InjectionRoot {
    Home,
    Project,
}

impl InjectionRoot {
    pub(super) fn pick<'a>(self, home: &'a Dir, project: &'a Dir) -> &'a Dir {
        if self == Self::Home { home } else { project }
    }

    /// Returns `path` as error messages show it.
    pub(super) fn show(self, path: &Path) -> PathBuf {
        Path::new(if self == Self::Home { "~" } else { "." }).join(path)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Journal {
    version: u64,
    pub writes: Vec<FileWrite>,
    /// The folders that did not exist, each before those inside it.
    pub folders: std::collections::BTreeSet<(InjectionRoot, PathBuf)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct FileWrite {
    pub root: InjectionRoot,
    pub path: PathBuf,
    pub before: Option<FileContent>,
    pub after: FileContent,
    pub ours: InjectedPart,
}

/// The part of a written file that was injected.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum InjectedPart {
    All,
    Lines(String, Comments),
    Keys(Value),
}

impl Journal {
    pub(super) fn new() -> Self {
        Self { version: VERSION, writes: Vec::new(), folders: Default::default() }
    }

    pub(super) fn load(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(NAME);
        let Some(bytes) = if_reachable(fs::read(&path)).cannot("read", &path)? else {
            return Ok(None);
        };
        // Only a journal that was not synced, and lost in a power cut, is empty.
        if bytes.is_empty() {
            return Ok(Some(Self::new()));
        }
        let malformed = |error| Error::malformed(&path, error);
        let value: Value = serde_json::from_slice(&bytes).map_err(malformed)?;
        match value["version"].as_u64() {
            Some(found) if found > VERSION => {
                Err(Error::NewerFormat { what: "the injection journal", found })
            }
            _ => serde_json::from_value(value).map_err(malformed),
        }
    }

    /// Writes the journal. `durable` syncs it, which is worth the cost only if a file of the user's
    /// is at risk.
    pub(super) fn save(&self, folder: &Path, durable: bool) -> Result<()> {
        let path = folder.join(NAME);
        let save = || {
            fs::create_dir_all(folder)?;
            let temp = temp_path_for(&path);
            let mut file = fs::File::options()
                .write(true)
                .create(true)
                .truncate(true)
                .mode(0o600)
                .open(&temp)?;
            file.write_all(&serde_json::to_vec(self)?)?;
            if durable {
                file.sync_all()?;
            }
            fs::rename(&temp, &path)?;
            if durable { fs::File::open(folder)?.sync_all() } else { Ok(()) }
        };
        save().cannot("write", &path)
    }

    pub(super) fn remove(folder: &Path) -> Result<()> {
        let path = folder.join(NAME);
        [temp_path_for(&path), path].iter().try_for_each(|path| {
            if_reachable(fs::remove_file(path)).map(drop).cannot("remove", path)
        })
    }
}
