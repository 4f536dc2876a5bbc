//! A bounded file of JSON lines, to which several processes append.
//!
//! A full file becomes `NAME.old`, so the newest lines are the ones kept. Nothing is locked or
//! synced, and no descriptor stays open.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use super::entry::TraceEntry;
use crate::state::home::{make_folder, unless_missing};

const MAX_FILE_BYTES: u64 = 512 << 10;

/// Makes the file and its folder, if they are missing.
pub(super) fn create(path: &Path) -> io::Result<File> {
    open(path, true).or_else(|_| {
        path.parent().map_or(Ok(()), make_folder)?;
        open(path, true)
    })
}

/// Appends a line. Without `may_create`, a file that has been deleted stays so.
pub(super) fn append(path: &Path, may_create: bool, entry: &TraceEntry) -> io::Result<()> {
    let mut file = open(path, may_create)?;
    if file.metadata()?.len() >= MAX_FILE_BYTES {
        fs::rename(path, older(path))?;
        file = open(path, true)?;
    }
    // One write, so that the lines of two processes do not mix.
    file.write_all((serde_json::to_string(entry)? + "\n").as_bytes())
}

/// Returns the lines, oldest first. One that a full disk cut short is skipped.
pub(crate) fn read(path: &Path) -> io::Result<Vec<TraceEntry>> {
    let mut entries = Vec::new();
    for path in [&older(path), path] {
        unless_missing(fs::read(path).map(|bytes| {
            let lines = bytes.split(|byte| *byte == b'\n');
            entries.extend(lines.filter_map(|line| serde_json::from_slice(line).ok()));
        }))?;
    }
    Ok(entries)
}

pub(crate) fn delete(path: &Path) -> io::Result<()> {
    [&older(path), path].into_iter().try_for_each(|path| unless_missing(fs::remove_file(path)))
}

fn open(path: &Path, may_create: bool) -> io::Result<File> {
    // If the path is a pipe with no reader, this fails and does not wait.
    let flags = OFlags::NONBLOCK.bits().cast_signed();
    File::options().append(true).create(may_create).mode(0o600).custom_flags(flags).open(path)
}

fn older(path: &Path) -> PathBuf {
    path.with_added_extension("old")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_newest_lines_are_kept_within_the_bound_until_the_file_is_deleted() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("trace");
        let entry = |pid: u32| {
            let line = json!({"timestamp": "2026-01-01T00:00:00Z", "level": "INFO", "process": "cli",
                "pid": pid, "message": "x".repeat(1000)});
            serde_json::from_value(line).unwrap()
        };
        create(&path).unwrap();
        (0..3000).for_each(|pid| append(&path, false, &entry(pid)).unwrap());

        let kept: Vec<u32> = read(&path).unwrap().iter().map(|entry| entry.pid).collect();
        assert!((450..1000).contains(&kept.len()), "{}", kept.len());
        assert_eq!(kept, Vec::from_iter(kept[0]..3000));

        delete(&path).unwrap();
        append(&path, false, &entry(0)).unwrap_err();
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    }
}
