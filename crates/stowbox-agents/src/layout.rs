//! The paths inside a sandbox, and the files that are placed there.

use std::path::{Path, PathBuf};

/// Where things are inside the sandbox. The agents themselves fix their paths under `/etc`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SandboxLayout {
    /// HOME.
    pub home: PathBuf,
    /// The project's root.
    pub project: PathBuf,
    /// The folder that holds `skills` and `stowbox`, whose `bin` is on PATH.
    pub opt: PathBuf,
}

impl Default for SandboxLayout {
    fn default() -> Self {
        Self { home: "/home/user".into(), project: "/workspace".into(), opt: "/opt".into() }
    }
}

impl SandboxLayout {
    /// A path in stowbox's own folder.
    pub(crate) fn own(&self, path: &str) -> PathBuf {
        self.opt.join("stowbox").join(path)
    }
}

/// A file with its content.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct InjectedFile {
    /// The destination path.
    pub path: PathBuf,
    /// The content.
    pub bytes: Vec<u8>,
    /// The permission bits.
    pub mode: u32,
}

impl InjectedFile {
    pub(crate) fn text(path: impl Into<PathBuf>, text: impl Into<String>) -> Self {
        Self { path: path.into(), bytes: text.into().into_bytes(), mode: 0o644 }
    }

    /// A copy whose path is under `folder`.
    pub(crate) fn under(&self, folder: &Path) -> Self {
        Self { path: folder.join(&self.path), ..self.clone() }
    }
}
