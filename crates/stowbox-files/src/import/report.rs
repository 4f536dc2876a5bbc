//! The result of an import.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Skipped, lossy};

/// What an import did.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImportReport {
    /// The number of regular files written.
    pub files: u64,
    /// Their lengths, added up.
    pub bytes: u64,
    /// The special files that were left behind.
    pub skipped: Vec<Skipped>,
    /// Each `.git` that only points at a repository outside, as a linked worktree's does.
    /// It was copied as it is, but the history was not.
    #[serde(serialize_with = "lossy::names")]
    pub linked_worktrees: Vec<PathBuf>,
}
