//! A workspace's working folders: scanning them into a tree, and restoring them from one.
//!
//! Their content is untrusted and may change at any moment. So every entry is reached by its name
//! beneath an open folder, no link is followed, and no special file is opened to wait on.

mod access;
mod file;
mod mapped;
mod path_set;
pub(crate) mod restore;
pub(crate) mod scan;
pub(crate) mod stat_cache;
pub(crate) mod watcher;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub(crate) use path_set::PathSet;

/// One of the folders that a checkpoint covers. Its name starts every path in a checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Root {
    /// Memory, sessions and events.
    Data,
    /// The user's home.
    Home,
    /// The code.
    Project,
}

impl Root {
    /// Returns `project`, `home` or `data`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Data => "data",
            Self::Home => "home",
            Self::Project => "project",
        }
    }

    /// Returns the path in a checkpoint of a path in this root.
    pub fn join(self, relative: impl AsRef<Path>) -> PathBuf {
        Path::new(self.name()).join(relative)
    }
}

/// Where a root is on this machine, and how to treat it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Folder {
    /// The root that this folder holds.
    pub root: Root,
    /// The folder itself.
    pub path: PathBuf,
    /// Paths, relative to the folder, that a checkpoint leaves out and a restore leaves alone.
    pub excluded: Vec<PathBuf>,
    /// Files for which a checkpoint holds these bytes instead. A restore leaves them alone.
    pub replaced: BTreeMap<PathBuf, Vec<u8>>,
    /// Whether a restore leaves alone every `.git`, at any depth. Checkpoints still hold them.
    pub keep_git: bool,
    /// A folder likely to hold the same files, such as that of a fork's source. A restore shares
    /// their blocks where the file system has reflinks, after checking their content.
    pub similar: Option<PathBuf>,
}

impl Folder {
    /// Describes a folder with nothing excluded.
    pub fn new(root: Root, path: impl Into<PathBuf>) -> Self {
        let (excluded, replaced) = Default::default();
        Self { root, path: path.into(), excluded, replaced, keep_git: false, similar: None }
    }

    fn exclusions(&self) -> PathSet {
        let mut set: PathSet = self.excluded.iter().collect();
        for (path, content) in &self.replaced {
            set.replace(path, content);
        }
        set
    }
}

/// An entry that a checkpoint could not save.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct Skipped {
    /// The path, starting with its root's name.
    #[serde(serialize_with = "serialize_lossily")]
    pub path: PathBuf,
    /// The reason, worded to follow the path, such as `is a socket`.
    pub reason: &'static str,
}

impl Skipped {
    const UNREADABLE: &str = "cannot be read";
    const TOO_DEEP: &str = "is nested too deeply";

    /// Returns whether content went unsaved, which is not so for a socket, a FIFO or a device.
    pub fn holds_data(&self) -> bool {
        [Self::UNREADABLE, Self::TOO_DEEP].contains(&self.reason)
    }
}

pub(crate) fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub(crate) fn as_bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

/// Serializes a path that need not be UTF-8.
pub(crate) fn serialize_lossily<S: serde::Serializer>(
    path: &Path,
    out: S,
) -> Result<S::Ok, S::Error> {
    out.collect_str(&path.display())
}
