//! Progress and skipped paths, as imports and syncs report them.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::lossy;
use crate::relative::MAX_DEPTH;

/// The progress of an import or a sync.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Progress {
    /// The bytes handled so far.
    pub done: u64,
    /// The bytes in all. A sync raises it as it finds more to do.
    pub total: u64,
}

/// A path that was skipped, with all below it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Skipped {
    /// The path, relative to the top of the tree.
    #[serde(serialize_with = "lossy::name")]
    pub path: PathBuf,
    /// Why. It displays as a phrase for the user.
    #[serde(flatten)]
    pub reason: SkipReason,
}

/// Why a path was skipped.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "reason", content = "detail", rename_all = "snake_case")]
pub enum SkipReason {
    /// A FIFO, socket or device.
    Special,
    /// A `.git` or a store of git's credentials, which no sync reads or writes.
    Git,
    /// A link, which a bucket cannot hold.
    Link,
    /// A file whose name no object can have.
    BadFileName,
    /// An object whose name has a `..`, an empty part or a control character.
    BadObjectName,
    /// An object whose name other objects use as a folder.
    ObjectIsFolderToo,
    /// A path with too many folders.
    TooDeep,
    /// The system refused this path, for the reason given.
    Refused(String),
}

impl fmt::Display for SkipReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Special => "it is a FIFO, socket or device",
            Self::Git => "git's own files are never synced",
            Self::Link => "a bucket cannot hold a link",
            Self::BadFileName => "no object can have this name",
            Self::BadObjectName => {
                "this object's name is not a path in the folder, \
                 and can hide new objects that sort just before it"
            }
            Self::ObjectIsFolderToo => "the bucket has both an object and a folder of this name",
            Self::TooDeep => return write!(f, "it is more than {MAX_DEPTH} folders deep"),
            Self::Refused(why) => why,
        })
    }
}
