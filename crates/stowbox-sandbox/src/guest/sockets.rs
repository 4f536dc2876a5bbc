//! Keeps the host's Unix sockets out of reach in a mounted folder, which a read-only mount does not.
//!
//! Landlock does that from ABI 9 on. On older kernels, each socket that is bound at mount time is
//! covered with `/dev/null`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::spec::{BindAccess, Spec};

/// Returns the real paths of the host's bound sockets, if `spec` mounts any folder of the user's.
pub(super) fn bound_on_host(spec: &Spec) -> io::Result<Vec<PathBuf>> {
    if !spec.binds.iter().any(|bind| bind.is_canonical) {
        return Ok(Vec::new());
    }
    let table = fs::read("/proc/self/net/unix")?;
    let mut named: Vec<_> = table.split(|byte| *byte == b'\n').filter_map(path_in).collect();
    // Each connection has a line of its own.
    named.sort_unstable();
    named.dedup();
    Ok(named.into_iter().filter_map(|path| path.canonicalize().ok()).collect())
}

/// Returns the sockets that the user mounted one by one, and so meant to be reachable. Must be
/// called inside.
pub(super) fn mounted_by_name(spec: &Spec) -> Vec<PathBuf> {
    let given =
        spec.binds.iter().filter(|bind| bind.is_canonical && bind.access != BindAccess::System);
    let is_socket = |path: &PathBuf| path.metadata().is_ok_and(|it| it.file_type().is_socket());
    given.map(|bind| bind.target.clone()).filter(is_socket).collect()
}

/// Reads a line of `/proc/net/unix`, whose last column is a path, an abstract name or nothing.
fn path_in(line: &[u8]) -> Option<&Path> {
    let (numbers, path) = line.split_at(line.iter().position(|byte| *byte == b'/')?);
    (numbers.ends_with(b" ") && !numbers.contains(&b'@'))
        .then(|| Path::new(OsStr::from_bytes(path)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_absolute_paths_are_read_from_the_table() {
        let read = |name: &str| {
            let line = format!("00000000: 00000002 00000000 00010000 0001 01  1234{name}");
            path_in(line.as_bytes()).map(Path::to_owned)
        };
        assert_eq!(read(" /run/my app/s@1"), Some("/run/my app/s@1".into()));
        assert_eq!([read(""), read(" @/tmp/.X11-unix/X0"), read(" tmp/s")], [None, None, None]);
    }
}
