//! Paths that are relative to the top of a tree.

use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

/// The most names that a path may have below its root.
pub(crate) const MAX_DEPTH: usize = 256;

/// Applies each `.` and `..`, and returns `None` for a path that is absolute or leaves its start.
pub(crate) fn normalize(path: &Path) -> Option<PathBuf> {
    let mut plain = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => plain.push(name),
            Component::CurDir => {}
            Component::ParentDir if plain.pop() => {}
            _ => return None,
        }
    }
    Some(plain)
}

/// Splits a path of plain names into its parent and its last name.
pub(crate) fn split_last(path: &Path) -> (&Path, &OsStr) {
    (path.parent().unwrap_or(path), path.file_name().unwrap_or_default())
}
