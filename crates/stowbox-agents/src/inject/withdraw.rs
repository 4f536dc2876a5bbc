//! Undoes an injection from its journal, keeping the agent's edits to each file.
//!
//! Each file is handled by its present content, never by how far the injection got, so this can
//! follow a kill at any point of `apply` or of itself.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use cap_std::fs::Dir;
use rustix::io::Errno;
use stowbox_util::if_reachable;

use super::journal::{FileWrite, InjectedPart, Journal};
use super::sources::MAX_SIZE;
use crate::Result;
use crate::beneath::{self, FileContent};
use crate::error::IoContext;
use crate::settings_file::Syntax;

/// The folder under HOME for injected files that the agent edited, which must be neither lost nor
/// pushed.
const EDITED: &str = ".stowbox/edited";

/// Takes out of `home` and `project` all that was injected under `journal`, if anything was.
///
/// Nothing may be running in them. Returns the paths, under the home, to which it moved injected
/// files that the agent had edited. After a failure the journal stays, and the call can be repeated.
pub fn withdraw(home: &Dir, project: &Dir, journal: &Path) -> Result<Vec<PathBuf>> {
    let (mut moved, mut outcome) = (Vec::new(), Ok(()));
    if let Some(record) = Journal::load(journal)? {
        for write in record.writes.iter().rev() {
            let undone = undo(write, write.root.pick(home, project), home, &mut moved);
            outcome = outcome
                .and(undone.cannot("take injected content out of", write.root.show(&write.path)));
        }
        for (root, folder) in record.folders.iter().rev() {
            // This fails, as it should, for a folder that the agent has put something in.
            let _ = root.pick(home, project).remove_dir(folder);
        }
    }
    outcome.and_then(|()| Journal::remove(journal)).map(|()| moved)
}

fn undo(write: &FileWrite, root: &Dir, home: &Dir, moved: &mut Vec<PathBuf>) -> io::Result<()> {
    let Some(now) = current(root, &write.path)? else { return Ok(()) };
    beneath::remove_temp(root, &write.path)?;
    let cut_short = write.before.is_none() && write.after.bytes.starts_with(&now.bytes);
    let restored = if now.bytes == write.after.bytes || cut_short {
        write.before.clone()
    } else if write.before.as_ref().is_some_and(|before| before.bytes == now.bytes) {
        return Ok(());
    } else if matches!(write.ours, InjectedPart::All) && is_edit_of(&now.bytes, &write.after.bytes)
    {
        let path = path_for_edit(home, &write.path, &now)?;
        beneath::replace(home, &path, &now)?;
        moved.push(path);
        None
    } else {
        let Some(rest) = without_ours(write, &now.bytes) else { return Ok(()) };
        let mode = write.before.as_ref().map_or(now.mode, |before| before.mode);
        (write.before.is_some() || !is_blank(write, &rest)).then(|| FileContent::new(rest, mode))
    };
    match restored {
        Some(content) => beneath::replace(root, &write.path, &content),
        None => beneath::remove(root, &write.path),
    }
}

/// Reads the regular file at `path`. Anything else there, or behind a link, was not injected.
fn current(root: &Dir, path: &Path) -> io::Result<Option<FileContent>> {
    match root.symlink_metadata(path) {
        Ok(found) if found.is_file() && found.len() <= 2 * MAX_SIZE => {
            beneath::read(root, path, 2 * MAX_SIZE).map(Some)
        }
        Err(error) if !leads_nowhere(&error) => Err(error),
        _ => Ok(None),
    }
}

fn leads_nowhere(error: &io::Error) -> bool {
    // cap-std's own refusal of a link has no errno.
    Errno::from_io_error(error).is_none_or(|code| {
        matches!(code, Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NAMETOOLONG)
    })
}

/// Returns the first of `PATH`, `PATH.2` and so on under [`EDITED`] that holds nothing else.
fn path_for_edit(home: &Dir, path: &Path, edit: &FileContent) -> io::Result<PathBuf> {
    let first = Path::new(EDITED).join(path);
    let (mut place, mut number) = (first.clone(), 1_u64);
    while if_reachable(home.symlink_metadata(&place))?.is_some()
        && current(home, &place)?.is_none_or(|there| there.bytes != edit.bytes)
    {
        number += 1;
        place = first.with_added_extension(number.to_string());
    }
    Ok(place)
}

/// Returns whether `now` still has most of the injected lines. If not, the agent or a checkout
/// replaced the file.
fn is_edit_of(now: &[u8], ours: &[u8]) -> bool {
    fn lines(bytes: &[u8]) -> HashSet<&[u8]> {
        bytes
            .split(|&byte| byte == b'\n')
            .map(<[u8]>::trim_ascii)
            .filter(|line| line.len() > 3)
            .collect()
    }
    let ours = lines(ours);
    2 * ours.intersection(&lines(now)).count() >= ours.len().max(1)
}

/// Returns the file without the injected part, or `None` if that cannot be separated.
fn without_ours(write: &FileWrite, now: &[u8]) -> Option<String> {
    let now = str::from_utf8(now).ok()?;
    match &write.ours {
        InjectedPart::All => None,
        InjectedPart::Lines(lines, comments) => Some(comments.remove(now, lines)),
        InjectedPart::Keys(keys) => {
            let before = write.before.as_ref().map(|before| String::from_utf8_lossy(&before.bytes));
            Syntax::of(&write.path).unmerge(now, keys, &before.unwrap_or_default()).ok()
        }
    }
}

fn is_blank(write: &FileWrite, text: &str) -> bool {
    let braces = matches!(write.ours, InjectedPart::Keys(_));
    text.chars().all(|c| c.is_whitespace() || braces && "{}".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_path_that_leads_nowhere_counts_as_not_ours() {
        for code in [Errno::MFILE, Errno::NOMEM, Errno::STALE, Errno::IO, Errno::ACCESS] {
            assert!(!leads_nowhere(&code.into()), "{code}");
        }
        assert!(leads_nowhere(&Errno::LOOP.into()));
        assert!(leads_nowhere(&io::ErrorKind::PermissionDenied.into()));
    }
}
