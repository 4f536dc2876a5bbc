//! Finds the files that a sandbox can write through `mmap`, which no event or timestamp shows.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use super::{Root, as_path};

/// A sandbox's `/proc`, and the paths at which its processes see the roots.
#[derive(Clone, Debug)]
pub(super) struct Processes {
    pub(super) proc: PathBuf,
    pub(super) mounts: Vec<(Root, PathBuf)>,
}

impl Processes {
    /// Returns the checkpoint paths of shared, writable mappings.
    pub(super) fn mapped_files(&self) -> Vec<PathBuf> {
        let processes = fs::read_dir(&self.proc).into_iter().flatten().flatten();
        let processes = processes
            .filter(|entry| entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit));
        // A process may end at any point in this, and then maps nothing.
        let maps = processes.filter_map(|process| File::open(process.path().join("maps")).ok());
        let lines = maps.flat_map(|maps| BufReader::new(maps).split(b'\n').map_while(Result::ok));
        let mut files: Vec<_> = lines.filter_map(|line| self.written_through(&line)).collect();
        files.sort_unstable();
        files.dedup();
        files
    }

    /// Reads a line such as `7f00-7f10 rw-s 00000000 fe:00 42    /workspace/app.db`.
    fn written_through(&self, line: &[u8]) -> Option<PathBuf> {
        let mut fields = line.splitn(6, |byte| *byte == b' ');
        let [_, b'w', _, b's'] = fields.nth(1)? else { return None };
        let path = unescape(fields.nth(3)?.trim_ascii_start());
        let within = |mount: &Path| as_path(&path).strip_prefix(mount).ok();
        self.mounts.iter().find_map(|(root, mount)| Some(root.join(within(mount)?)))
    }
}

/// Undoes the kernel's one escape, that of a newline.
fn unescape(mut text: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    while let Some((&byte, rest)) = text.split_first() {
        let after_newline = text.strip_prefix(br"\012");
        plain.push(if after_newline.is_some() { b'\n' } else { byte });
        text = after_newline.unwrap_or(rest);
    }
    plain
}
