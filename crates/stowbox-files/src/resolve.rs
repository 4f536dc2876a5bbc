//! Follows a path and its links as a sandbox would, without leaving one root.
//!
//! Links are read and interpreted here, not by the kernel, and `..` goes back
//! to a handle that is still held. So no race can move the walk above the root.

use std::ffi::OsString;
use std::fs::Metadata;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::dir::Dir;
use crate::path::below_project_link;
use crate::relative::MAX_DEPTH;
use crate::{FileError, Root};

/// The kernel's own limit.
pub const MAX_LINKS: usize = 40;

/// What to do when the path itself names a link.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LastLink {
    Follow,
    Keep,
}

/// Where a path ends.
pub(crate) enum Resolved {
    /// At the root, or at a folder reached by `..`.
    Top(Dir),
    /// At an entry of `dir`.
    Found { dir: Dir, name: OsString, metadata: Box<Metadata> },
    /// At `name`, below `parents` in `dir`, none of which exist.
    Missing { dir: Dir, parents: Vec<OsString>, name: OsString },
}

/// Resolves `path`, which is absolute as the sandbox sees it.
pub(crate) fn resolve(
    top: &Dir,
    root: Root,
    path: &Path,
    last_link: LastLink,
) -> Result<Resolved, FileError> {
    if path.as_os_str().as_bytes().contains(&0) {
        return Err(FileError::NulInPath { path: path.into() });
    }
    let failed = |source: io::Error| FileError::from_io("open", path.into(), source);
    let leads_out = |link: &Option<PathBuf>| match link.clone() {
        Some(target) => {
            FileError::LinkLeadsOut { path: path.into(), target, root: root.mount_point().into() }
        }
        None => FileError::Outside { path: path.into() },
    };

    let mut latest_link = None;
    let mut links = 0;
    let mut pending = names_last_first(&below(root, path).ok_or_else(|| leads_out(&None))?);
    let mut dir = top.try_clone().map_err(failed)?;
    let mut above = Vec::new();
    while let Some(name) = pending.pop() {
        if name == ".." {
            dir = above.pop().ok_or_else(|| leads_out(&latest_link))?;
            continue;
        }
        if above.len() >= MAX_DEPTH {
            return Err(FileError::TooDeep { path: path.into() });
        }
        let Some(metadata) = dir.metadata(&name).map_err(failed)? else {
            if pending.iter().any(|name| name == "..") {
                return Err(FileError::NotFound { path: path.into() });
            }
            if above.len() + pending.len() >= MAX_DEPTH {
                return Err(FileError::TooDeep { path: path.into() });
            }
            pending.push(name);
            let name = pending.remove(0);
            pending.reverse();
            return Ok(Resolved::Missing { dir, parents: pending, name });
        };
        if metadata.is_symlink() && (last_link == LastLink::Follow || !pending.is_empty()) {
            links += 1;
            if links > MAX_LINKS {
                return Err(FileError::LinkLoop { path: path.into() });
            }
            let Some(mut target) = dir.link_target(&name).map_err(failed)? else {
                pending.push(name);
                continue;
            };
            latest_link = Some(target.clone());
            if target.is_absolute() {
                target = below(root, &target).ok_or_else(|| leads_out(&latest_link))?;
                dir = top.try_clone().map_err(failed)?;
                above.clear();
            }
            pending.extend(names_last_first(&target));
        } else if pending.is_empty() {
            return Ok(Resolved::Found { dir, name, metadata: Box::new(metadata) });
        } else {
            let child = dir.child(&name).map_err(failed)?;
            above.push(std::mem::replace(&mut dir, child));
        }
    }
    Ok(Resolved::Top(dir))
}

fn below(root: Root, absolute: &Path) -> Option<PathBuf> {
    if root == Root::Project
        && let Some(rest) = below_project_link(absolute)
    {
        return Some(rest.into());
    }
    Root::split(absolute).filter(|(found, _)| *found == root).map(|(_, rest)| rest)
}

/// Returns a path's names as a stack, so that a link's target can be pushed onto what is left.
pub fn names_last_first(relative: &Path) -> Vec<OsString> {
    relative.iter().rev().filter(|name| *name != ".").map(Into::into).collect()
}
