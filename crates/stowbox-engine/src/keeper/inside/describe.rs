//! Reads a file's metadata, as a program inside the sandbox sees it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{XattrFlags, flistxattr, fremovexattr, fsetxattr, getxattr, listxattr};
use stowbox_model::sandbox_api::error::{OpError, OpResult};
use stowbox_model::sandbox_api::files::{FileInfo, FileKind};

/// Programs that were written for E2B look for a file's tags under this name.
const TAG_PREFIX: &str = "user.e2b.";
/// The kernel's limit for one attribute, and for the list of a file's attributes.
const MAX_ATTRIBUTE_BYTES: usize = 64 << 10;
/// The answer must fit one frame.
const MAX_LISTED: usize = 100_000;

pub(super) struct Describer {
    users: BTreeMap<u32, String>,
    groups: BTreeMap<u32, String>,
}

impl Describer {
    pub(super) fn new() -> Self {
        Self { users: names_in("/etc/passwd"), groups: names_in("/etc/group") }
    }

    pub(super) fn describe(&self, path: &Path) -> OpResult<FileInfo> {
        let own = fs::symlink_metadata(path).map_err(|error| match error.kind() {
            io::ErrorKind::NotADirectory => io::ErrorKind::NotFound.into(),
            _ => error,
        });
        let own = own.map_err(OpError::cannot("find", path))?;
        let followed = if own.is_symlink() { fs::metadata(path).ok() } else { Some(own.clone()) };
        let link_target = own.is_symlink().then(|| {
            let as_written = |_| fs::read_link(path).map(|text| path.with_file_name("").join(text));
            fs::canonicalize(path).or_else(as_written).unwrap_or_default()
        });
        let name = |names: &BTreeMap<u32, String>, id| {
            names.get(&id).cloned().unwrap_or_else(|| id.to_string())
        };
        Ok(FileInfo {
            path: path.to_string_lossy().into_owned(),
            kind: match &followed {
                Some(found) if found.is_file() => FileKind::File,
                Some(found) if found.is_dir() => FileKind::Folder,
                Some(_) => FileKind::Other,
                None => FileKind::BrokenLink,
            },
            size: own.len(),
            mode: followed.as_ref().unwrap_or(&own).mode() & 0o777,
            owner: name(&self.users, own.uid()),
            group: name(&self.groups, own.gid()),
            modified: own.modified().ok().and_then(|it| it.try_into().ok()).unwrap_or_default(),
            link_target: link_target.map(|target| target.to_string_lossy().into_owned()),
            tags: tags_of(path),
        })
    }

    /// What vanishes meanwhile is left out, and so is the content of an unreadable subfolder.
    pub(super) fn list(&self, folder: &Path, depth: u32) -> OpResult<Vec<FileInfo>> {
        let children = |folder: &Path, level: u32| -> io::Result<Vec<_>> {
            let mut paths: Vec<_> = fs::read_dir(folder)?.flatten().map(|it| it.path()).collect();
            paths.sort();
            Ok(paths.into_iter().rev().map(|path| (path, level)).collect())
        };
        let mut pending = children(folder, 1).map_err(OpError::cannot("list", folder))?;
        let mut listed = Vec::new();
        while let Some((path, level)) = pending.pop() {
            let Ok(file) = self.describe(&path) else { continue };
            if level < depth && file.kind == FileKind::Folder && file.link_target.is_none() {
                pending.extend(children(&path, level + 1).unwrap_or_default());
            }
            listed.push(file);
            if listed.len() + pending.len() > MAX_LISTED {
                let folder = folder.display();
                let fault = format!("{folder} has more than {MAX_LISTED} entries at that depth");
                return Err(OpError::invalid(fault));
            }
        }
        Ok(listed)
    }
}

fn names_in(table: &str) -> BTreeMap<u32, String> {
    let entry = |line: &str| {
        let mut fields = line.split(':');
        let name = fields.next()?.to_owned();
        Some((fields.nth(1)?.parse().ok()?, name))
    };
    // Of two names for one id, the first counts.
    fs::read_to_string(table).unwrap_or_default().lines().rev().filter_map(entry).collect()
}

pub(super) fn tags_of(path: &Path) -> BTreeMap<String, String> {
    let value = |name: String| {
        let bytes = attribute(|buffer| getxattr(path, &name, buffer));
        (name[TAG_PREFIX.len()..].to_owned(), String::from_utf8_lossy(&bytes).into_owned())
    };
    tag_names(&attribute(|buffer| listxattr(path, buffer))).into_iter().map(value).collect()
}

pub(super) fn replace_tags(file: &File, tags: &BTreeMap<String, String>) -> io::Result<()> {
    for name in tag_names(&attribute(|buffer| flistxattr(file, buffer))) {
        fremovexattr(file, name)?;
    }
    tags.iter().try_for_each(|(key, value)| {
        Ok(fsetxattr(file, format!("{TAG_PREFIX}{key}"), value.as_bytes(), XattrFlags::empty())?)
    })
}

/// A file system without attributes has none to give.
fn attribute(get: impl Fn(&mut [u8]) -> rustix::io::Result<usize>) -> Vec<u8> {
    let mut bytes = vec![0; MAX_ATTRIBUTE_BYTES];
    let length = get(&mut bytes).unwrap_or(0);
    bytes.truncate(length);
    bytes
}

fn tag_names(list: &[u8]) -> Vec<String> {
    let names = list.split(|byte| *byte == 0).flat_map(str::from_utf8);
    names.filter(|name| name.starts_with(TAG_PREFIX)).map(str::to_owned).collect()
}
