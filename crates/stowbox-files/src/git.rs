//! Recognises git's own files, without running git.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustix::fs::OFlags;

use crate::dir::Dir;

/// Tells whether some file system would take `name` for `.git`.
///
/// Beside letter case, NTFS ignores final dots and spaces and has short names,
/// and HFS+ ignores some invisible characters.
pub(crate) fn is_git_name(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    let visible = || {
        let invisible = |c: &char| matches!(*c as u32, 0x200c..=0x200f | 0x202a..=0x202e | 0x206a..=0x206f | 0xfeff);
        let chars = name.trim_end_matches(['.', ' ']).chars();
        chars.filter(move |c| !invisible(c)).map(|c| c.to_ascii_lowercase())
    };
    visible().eq(".git".chars()) || visible().eq("git~1".chars())
}

/// Returns where the `.git` in `dir` points, if it is a link or a `gitdir:` file.
pub(crate) fn git_pointer(dir: &Dir) -> Option<PathBuf> {
    let name = OsStr::new(".git");
    if let Ok(Some(target)) = dir.link_target(name) {
        return Some(target);
    }
    let mut text = Vec::new();
    dir.regular_file(name, OFlags::RDONLY).ok()??.take(8192).read_to_end(&mut text).ok()?;
    Some(OsStr::from_bytes(text.strip_prefix(b"gitdir:")?.trim_ascii()).into())
}
