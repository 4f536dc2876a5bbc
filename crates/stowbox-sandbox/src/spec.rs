//! What a sandbox's file system holds, and what restrains its commands.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::restraints::Restraints;
use crate::subordinate::SubordinateIds;

/// The user and group id of everything inside.
pub const USER_ID: u32 = 1000;
/// The name of that user and group.
pub const USER_NAME: &str = "user";
/// That user's home folder.
pub const USER_HOME: &str = "/home/user";

/// A root with `/proc`, `/dev`, an empty `/tmp`, and whatever is listed here. It is read-only,
/// unless it is an image's.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Spec {
    /// Host files and folders, mounted parents first.
    pub binds: Vec<Bind>,
    /// Generated files. A later one replaces an earlier one of the same path.
    pub files: Vec<File>,
    /// Symbolic links: where each stands, and its target.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// Empty folders. Over an image they are read-only, and the only places for later files.
    pub folders: Vec<PathBuf>,
    /// Canonical host folders that look empty under any bind that would show them.
    pub hidden: Vec<PathBuf>,
    /// What every command is started under.
    pub restraints: Restraints,
    /// `/proc` is that of the container around it, in which no new one can be mounted.
    pub borrows_proc: bool,
    /// Ids that root can give files to and become. If they cannot be mapped, it goes without.
    pub subordinate_ids: Option<SubordinateIds>,
    pub(crate) overlay: Option<Stack>,
}

/// What the guest must know of an image, beside its binds.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Stack {
    pub(crate) layers: Vec<String>,
    pub(crate) includes_tmp: bool,
}

/// A host file or folder that appears inside.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Bind {
    /// Its path on the host.
    pub source: PathBuf,
    /// Its absolute path inside.
    pub target: PathBuf,
    pub(crate) access: Access,
    pub(crate) is_canonical: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Access {
    /// Read-only, with the rights of any user of the host. Left out if the host lacks it.
    System,
    Device,
    ReadOnly,
    Writable,
}

impl Bind {
    /// Shows `source` at `target`, with the rights that its owner has.
    pub fn new(source: impl Into<PathBuf>, target: impl Into<PathBuf>, writable: bool) -> Self {
        let access = if writable { Access::Writable } else { Access::ReadOnly };
        Self { source: source.into(), target: target.into(), access, is_canonical: false }
    }

    /// Shows `source` at `target` read-only, with the rights of any user of the host.
    pub fn system(source: impl Into<PathBuf>, target: impl Into<PathBuf>) -> Self {
        Self {
            source: source.into(),
            target: target.into(),
            access: Access::System,
            is_canonical: false,
        }
    }

    /// Refuses a link in the source, which had none when it was checked.
    #[must_use]
    pub fn canonical(self) -> Self {
        Self { is_canonical: true, ..self }
    }

    /// Says whether the sandbox can write files through it.
    pub fn is_writable(&self) -> bool {
        self.access == Access::Writable
    }

    /// Makes the file at `target` look empty.
    pub(crate) fn empty_file(target: &str) -> Self {
        Self { target: target.into(), ..Self::same_path("/dev/null", Access::Device) }
    }

    pub(crate) fn same_path(path: impl Into<PathBuf>, access: Access) -> Self {
        let source = path.into();
        Self { target: source.clone(), source, access, is_canonical: false }
    }
}

/// A generated file, read-only inside.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct File {
    /// Its absolute path inside, under `/etc`, `/opt` or `/inbox`.
    pub path: PathBuf,
    /// Its bytes.
    pub content: Vec<u8>,
    /// Whether it may be run.
    pub executable: bool,
}

impl File {
    /// Describes a file that is not executable.
    pub fn new(path: impl Into<PathBuf>, content: impl Into<Vec<u8>>) -> Self {
        Self { path: path.into(), content: content.into(), executable: false }
    }
}
