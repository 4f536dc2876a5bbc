//! The description of a sandbox: its file system and its limits.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::limits::ProcessLimits;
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
    pub files: Vec<GeneratedFile>,
    /// Symbolic links: where each stands, and its target.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// Empty folders. Over an image they are read-only, and only they can get files later.
    pub folders: Vec<PathBuf>,
    /// Canonical host folders that look empty under any bind that would show them.
    pub hidden: Vec<PathBuf>,
    /// The limits that every command starts under.
    pub limits: ProcessLimits,
    /// Reuse the surrounding container's `/proc`, where a new one cannot be mounted.
    pub borrows_proc: bool,
    /// Ids that root can `chown` to and switch to. If they cannot be mapped, the sandbox runs
    /// without.
    pub subordinate_ids: Option<SubordinateIds>,
    pub(crate) overlay: Option<LayerStack>,
}

/// The layers of an image, which the guest needs besides its binds.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct LayerStack {
    pub(crate) layers: Vec<String>,
    pub(crate) includes_tmp: bool,
}

/// A host file or folder that appears inside.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Bind {
    /// The path on the host.
    pub source: PathBuf,
    /// The absolute path inside.
    pub target: PathBuf,
    pub(crate) access: BindAccess,
    pub(crate) is_canonical: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum BindAccess {
    /// Read-only, with the rights of any user of the host. Left out if the host lacks it.
    System,
    Device,
    ReadOnly,
    Writable,
}

impl Bind {
    /// Shows `source` at `target`, with the rights that its owner has.
    pub fn new(source: impl Into<PathBuf>, target: impl Into<PathBuf>, writable: bool) -> Self {
        let access = if writable { BindAccess::Writable } else { BindAccess::ReadOnly };
        Self { source: source.into(), target: target.into(), access, is_canonical: false }
    }

    /// Shows `source` at `target` read-only, with the rights of any user of the host.
    pub fn system(source: impl Into<PathBuf>, target: impl Into<PathBuf>) -> Self {
        Self {
            source: source.into(),
            target: target.into(),
            access: BindAccess::System,
            is_canonical: false,
        }
    }

    /// Makes the mount fail if the source path, which had no symlink when checked, has one now.
    #[must_use]
    pub fn canonical(self) -> Self {
        Self { is_canonical: true, ..self }
    }

    /// Returns whether the sandbox can write through this bind.
    pub fn is_writable(&self) -> bool {
        self.access == BindAccess::Writable
    }

    /// Makes the file at `target` look empty.
    pub(crate) fn empty_file(target: &str) -> Self {
        Self { target: target.into(), ..Self::same_path("/dev/null", BindAccess::Device) }
    }

    pub(crate) fn same_path(path: impl Into<PathBuf>, access: BindAccess) -> Self {
        let source = path.into();
        Self { target: source.clone(), source, access, is_canonical: false }
    }
}

/// A generated file, read-only inside.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct GeneratedFile {
    /// The absolute path inside, under `/etc`, `/opt` or `/inbox`.
    pub path: PathBuf,
    /// The file's bytes.
    pub content: Vec<u8>,
    /// Whether the file is executable.
    pub executable: bool,
}

impl GeneratedFile {
    /// Describes a file that is not executable.
    pub fn new(path: impl Into<PathBuf>, content: impl Into<Vec<u8>>) -> Self {
        Self { path: path.into(), content: content.into(), executable: false }
    }
}
