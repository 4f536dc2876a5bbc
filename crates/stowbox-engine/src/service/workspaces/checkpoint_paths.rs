//! Reads paths in a checkpoint as they would be read in the folders: the same links are followed,
//! and the same errors given.

use std::path::{Path, PathBuf};

use stowbox_files::{Entry, EntryKind, FileError, MAX_LINKS, WorkspacePath, names_last_first};
use stowbox_model::error::{Error, ErrorKind, Result};
use stowbox_snapshot::{Kind, ListedEntry, Snapshot};

/// Where a path ends.
enum Found {
    /// At the folder with this path in the checkpoint.
    Folder(PathBuf),
    /// At a file, or at a link that was not to be followed.
    Other(PathBuf, ListedEntry),
    Nothing(FileError),
}

pub(super) fn list(snapshot: &Snapshot, path: &WorkspacePath) -> Result<Vec<Entry>> {
    let found = match resolve(snapshot, path, true)? {
        // A link that leads nowhere lists as itself.
        Found::Nothing(_) => resolve(snapshot, path, false)?,
        found => found,
    };
    match found {
        Found::Folder(stored) => Ok(snapshot.list(&stored)?.into_iter().map(entry).collect()),
        Found::Other(_, listed) => Ok(vec![entry(listed)]),
        Found::Nothing(error) => Err(error.into()),
    }
}

/// Returns the path in the checkpoint of the folder that `path` leads to.
pub(super) fn find_folder(snapshot: &Snapshot, path: &WorkspacePath) -> Result<PathBuf> {
    match resolve(snapshot, path, true)? {
        Found::Folder(stored) => Ok(stored),
        Found::Other(..) => {
            Err(Error::new(ErrorKind::Unsuitable, format_args!("{path} is not a folder")))
        }
        Found::Nothing(error) => Err(error.into()),
    }
}

/// Returns the path in the checkpoint of the regular file that `path` leads to, and its size.
pub(super) fn find_file(snapshot: &Snapshot, path: &WorkspacePath) -> Result<(PathBuf, u64)> {
    match resolve(snapshot, path, true)? {
        Found::Other(stored, listed) => Ok((stored, listed.size)),
        Found::Folder(_) => Err(FileError::IsFolder { path: path.as_ref().into() }.into()),
        Found::Nothing(error) => Err(error.into()),
    }
}

fn resolve(snapshot: &Snapshot, asked: &WorkspacePath, follows_last: bool) -> Result<Found> {
    let (root, path) = (asked.root(), asked.as_ref().to_owned());
    let leads_out = |path, target| {
        Found::Nothing(FileError::LinkLeadsOut { path, target, root: root.mount_point().into() })
    };
    let top = Path::new(root.name());
    let (mut folder, mut pending) = (top.to_owned(), names_last_first(asked.relative()));
    let (mut links, mut latest_link) = (0, PathBuf::new());
    while let Some(name) = pending.pop() {
        if name == ".." {
            if folder == top {
                return Ok(leads_out(path, latest_link));
            }
            folder.pop();
            continue;
        }
        let Some(listed) = snapshot.list(&folder)?.into_iter().find(|it| it.name == name) else {
            return Ok(Found::Nothing(FileError::NotFound { path }));
        };
        match &listed.target {
            Some(target) if follows_last || !pending.is_empty() => {
                (links, latest_link) = (links + 1, target.clone());
                if links > MAX_LINKS {
                    return Ok(Found::Nothing(FileError::LinkLoop { path }));
                }
                if target.is_relative() {
                    pending.extend(names_last_first(target));
                    continue;
                }
                let follow_link = |path: WorkspacePath| {
                    path.through_project_link().filter(|it| it.root() == root).unwrap_or(path)
                };
                match WorkspacePath::parse(target).map(follow_link) {
                    Ok(inside) if inside.root() == root => {
                        folder = top.to_owned();
                        pending.extend(names_last_first(inside.relative()));
                    }
                    _ => return Ok(leads_out(path, latest_link)),
                }
            }
            _ if listed.kind == Kind::Folder => folder.push(name),
            _ if pending.is_empty() => return Ok(Found::Other(folder.join(name), listed)),
            _ => return Ok(Found::Nothing(FileError::NotFolder { path })),
        }
    }
    Ok(Found::Folder(folder))
}

fn entry(ListedEntry { name, kind, size, mode, modified, target }: ListedEntry) -> Entry {
    let (kind, size) = match kind {
        Kind::File => (EntryKind::File, size),
        Kind::Folder => (EntryKind::Directory, 0),
        Kind::Link => (EntryKind::Symlink, 0),
    };
    Entry { name: name.into(), kind, size, mode, modified, target }
}
