//! Requests and answers about files in a running sandbox.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// An operation that the file helper does. Each answer is an `OpResult`.
#[derive(Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say what they hold")]
pub enum FileOp {
    Describe(String),
    List {
        path: String,
        depth: u32,
    },
    MakeFolder(String),
    Rename {
        from: String,
        to: String,
    },
    Remove(String),
    /// Answered once the file is open, and again after its content.
    Read(String),
    /// Answered once the file is open, and again after the caller has sent the content.
    Write {
        path: String,
        tags: BTreeMap<String, String>,
    },
    /// Answered once the watch is set, and then with lists of changes: as they come or, if
    /// `is_polled`, one for each frame that is sent.
    Watch {
        watch: WatchRequest,
        is_polled: bool,
    },
}

/// A file, folder or link.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FileInfo {
    /// Its absolute path.
    pub path: String,
    /// What it is or, for a link, what it leads to.
    pub kind: FileKind,
    /// Its length in bytes.
    pub size: u64,
    /// Its permission bits.
    pub mode: u32,
    /// The name of its owner.
    pub owner: String,
    /// The name of its group.
    pub group: String,
    /// When it was last modified.
    pub modified: Timestamp,
    /// The absolute path that it leads to, if it is a link.
    pub link_target: Option<String>,
    /// The caller's own notes on it, which are kept as extended attributes.
    pub tags: BTreeMap<String, String>,
}

/// The kinds of [`FileInfo`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileKind {
    /// A regular file.
    File,
    /// A folder.
    Folder,
    /// A link that leads nowhere.
    BrokenLink,
    /// A device, a pipe or a socket.
    Other,
}

/// A folder to watch.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WatchRequest {
    /// The folder.
    pub path: String,
    /// Whether the folders in it are watched too, new ones among them.
    pub is_recursive: bool,
    /// Whether each change describes its file.
    pub describes: bool,
}

/// A change in a watched folder.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FileEvent {
    /// The path below the watched folder.
    pub name: String,
    /// What happened.
    pub kind: FileEventKind,
    /// The file, if that was asked for and it is still there.
    pub file: Option<FileInfo>,
}

/// The kinds of [`FileEvent`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileEventKind {
    /// It was made, or moved here.
    Created,
    /// Its content changed.
    Written,
    /// It was removed.
    Removed,
    /// It was moved away.
    Renamed,
    /// Its mode, owner or times changed.
    Attributes,
}

/// Makes `path` absolute and plain. `~` and a relative path start at `home`.
pub fn absolute(home: &Path, path: &str) -> PathBuf {
    let path = Path::new(path);
    let mut plain = PathBuf::from("/");
    for component in home.join(path.strip_prefix("~").unwrap_or(path)).components() {
        match component {
            Component::Normal(name) => plain.push(name),
            Component::ParentDir => _ = plain.pop(),
            _ => {}
        }
    }
    plain
}
