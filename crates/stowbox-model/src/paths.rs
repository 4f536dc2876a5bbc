//! Paths of the host.

use std::path::{Path, PathBuf};

/// Follows links as far as `path` exists, so that making what is missing changes nothing.
pub fn real_path(path: &Path) -> PathBuf {
    let resolve = |start: &Path| {
        let rest = path.strip_prefix(start).ok()?;
        Some(start.canonicalize().ok()?.iter().chain(rest).collect())
    };
    path.ancestors().find_map(resolve).unwrap_or_else(|| path.into())
}
