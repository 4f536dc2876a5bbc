//! A folder as one side of a sync. No link in it is ever followed.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{File, Metadata, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use bytes::Bytes;
use jiff::Timestamp;
use rustix::fs::OFlags;
use stowbox_util::{if_present, lock};

use super::error::SyncError;
use super::model::{Node, Tree};
use super::replica::{Expected, FileReader, PathError, Replica};
use super::scan::{Rules, Scan};
use crate::SkipReason;
use crate::dir::Dir;
use crate::folder::{BUFFER_BYTES, FILE_MODE};
use crate::git::git_pointer;
use crate::relative::{normalize, split_last};
use crate::staged::{Staged, rename_new};
use crate::swap;
use crate::tree::is_inaccessible;
use crate::walk::{Step, Walk};

/// A file changed this recently could change again with the same times. FAT counts in two seconds.
const RACY_SECONDS: i64 = 2;

pub(super) struct LocalFolder {
    /// This is opened anew for each operation, so that a folder that has gone is noticed.
    top: PathBuf,
    /// The folders whose entries have changed since the last flush.
    unflushed: Mutex<BTreeSet<PathBuf>>,
}

impl LocalFolder {
    pub(super) fn new(top: PathBuf) -> Self {
        Self { top, unflushed: Mutex::default() }
    }

    fn open(&self, folder: &Path) -> io::Result<Dir> {
        Dir::open_trusted(&self.top)?.descend(folder)
    }

    fn open_file(&self, path: &Path) -> Result<File, PathError> {
        let (parent, name) = split_last(path);
        let file = self.open(parent).and_then(|dir| dir.regular_file(name, OFlags::RDONLY));
        file.map_err(self.path_error("read", path))?.ok_or(PathError::Changed)
    }

    /// Changes the entry at `path` by `change`, which returns false if it is not as expected.
    fn change(
        &self,
        path: &Path,
        change: impl FnOnce(&Dir, &OsStr) -> io::Result<bool>,
    ) -> Result<(), PathError> {
        let (parent, name) = split_last(path);
        let done = self.open(parent).and_then(|dir| change(&dir, name));
        if !done.map_err(self.path_error("change", path))? {
            return Err(PathError::Changed);
        }
        lock(&self.unflushed).insert(parent.into());
        Ok(())
    }

    fn path_error(
        &self,
        action: &'static str,
        path: &Path,
    ) -> impl Fn(io::Error) -> PathError + use<> {
        use ErrorKind::*;

        let path = self.top.join(path);
        move |error| match error.kind() {
            NotFound | AlreadyExists | NotADirectory | IsADirectory | DirectoryNotEmpty => {
                PathError::Changed
            }
            PermissionDenied | InvalidFilename | InvalidInput | ResourceBusy | FileTooLarge
            | Unsupported | WouldBlock => {
                PathError::Refused(format!("cannot {action} {}: {error}", path.display()))
            }
            _ => PathError::Fatal(SyncError::io(action, &path)(error)),
        }
    }

    fn walk(&self, top: Dir, rules: &Rules) -> io::Result<Scan> {
        let mut scan = Scan::default();
        let mut repositories = Vec::new();
        let mut walk = Walk::new(top)?;
        while let Some(step) = walk.step()? {
            let Step::Entry(name) = step else { continue };
            let path = walk.path().join(&name);
            if scan.check_name(rules, &path) {
                match scan_entry(&mut walk, &path, rules, &mut scan) {
                    Err(error) if is_inaccessible(&error) => {
                        let is_denied = error.kind() == ErrorKind::PermissionDenied;
                        scan.exclude(
                            &path,
                            is_denied.then(|| SkipReason::Refused(error.to_string())),
                        );
                    }
                    other => other?,
                }
            } else if name == ".git" {
                let target = git_pointer(walk.dir()).map(|target| walk.path().join(target));
                repositories.extend(target);
            } else {
                // A leftover that cannot be cleared stays excluded, which is harmless.
                let _ = swap::clear_leftover(walk.dir(), &name);
            }
        }
        // A `.git` may only point at the repository, which then goes by any name.
        for target in repositories {
            if let Some(path) = normalize(target.strip_prefix(&self.top).unwrap_or(&target)) {
                let is_repository = |dir: &&Path| scan.tree.contains_key(&dir.join("HEAD"));
                let outermost = path.ancestors().filter(|dir| dir.file_name().is_some());
                if let Some(repository) = outermost.filter(is_repository).last() {
                    scan.exclude(repository, Some(SkipReason::Git));
                }
            }
        }
        Ok(scan)
    }
}

fn scan_entry(walk: &mut Walk, path: &Path, rules: &Rules, scan: &mut Scan) -> io::Result<()> {
    let (_, name) = split_last(path);
    let metadata = walk.dir().metadata(name)?.ok_or(ErrorKind::NotFound)?;
    let mode = metadata.mode() & 0o777;
    if metadata.is_file() {
        let mode = (!rules.is_for_bucket()).then_some(mode);
        scan.add_file(path.into(), metadata.len(), mode, stamp(&metadata));
    } else if metadata.is_dir() {
        walk.enter(name, walk.dir().child(name)?)?;
        scan.tree.insert(path.into(), Node::Folder);
        scan.folder_modes.insert(path.into(), mode);
    } else if !metadata.is_symlink() {
        scan.exclude(path, Some(SkipReason::Special));
    } else if rules.is_for_bucket() {
        scan.exclude(path, Some(SkipReason::Link));
    } else {
        let target = walk.dir().link_target(name)?.ok_or(ErrorKind::NotFound)?;
        scan.tree.insert(path.into(), Node::Link { target });
    }
    Ok(())
}

/// A program can set a file's modification time back, but not its change time.
fn stamp(file: &Metadata) -> String {
    let (modified, changed) = (file.mtime(), file.ctime());
    let (inode, size) = (file.ino(), file.len());
    format!("{inode} {size} {modified}.{:09} {changed}.{:09}", file.mtime_nsec(), file.ctime_nsec())
}

impl Replica for LocalFolder {
    fn name(&self) -> String {
        self.top.display().to_string()
    }

    fn scan(&self, rules: &Rules, _base: &Tree) -> Result<Scan, SyncError> {
        let failed = SyncError::io("read", &self.top);
        match if_present(Dir::open_trusted(&self.top)).map_err(&failed)? {
            Some(top) => self.walk(top, rules).map_err(failed),
            None => Err(SyncError::Missing { side: self.name() }),
        }
    }

    fn read(&self, path: &Path, _size: u64) -> Result<FileReader<'_>, PathError> {
        let failed = self.path_error("read", path);
        let file = self.open_file(path)?;
        let metadata = file.metadata().map_err(&failed)?;
        let at_start = stamp(&metadata);
        let is_racy = Timestamp::now().as_second() - metadata.ctime() <= RACY_SECONDS;
        let trusted = (!is_racy).then(|| at_start.clone());
        let mut left = metadata.len();
        let mut next_chunk = move || {
            let wanted = left.min(BUFFER_BYTES as u64);
            let mut chunk = Vec::with_capacity(wanted.try_into().unwrap_or(BUFFER_BYTES));
            left -= (&file).take(wanted).read_to_end(&mut chunk).map_err(&failed)? as u64;
            if !chunk.is_empty() {
                Ok(Some(Bytes::from(chunk)))
            } else if left == 0 && stamp(&file.metadata().map_err(&failed)?) == at_start {
                Ok(None)
            } else {
                Err(PathError::Changed)
            }
        };
        let chunks = std::iter::from_fn(move || next_chunk().transpose());
        Ok(FileReader::new(metadata.len(), trusted, chunks))
    }

    fn write(
        &self,
        path: &Path,
        content: &mut FileReader<'_>,
        mode: Option<u32>,
        replaced: Option<Expected<'_>>,
    ) -> Result<Option<String>, PathError> {
        let failed = self.path_error("write", path);
        let staged = self.open(split_last(path).0).and_then(|dir| Staged::new(&dir));
        let mut staged = staged.map_err(&failed)?;
        while let Some(chunk) = content.next_chunk()? {
            staged.file.write_all(&chunk).map_err(&failed)?;
        }
        self.change(path, |dir, name| {
            let present = dir.metadata(name)?.map(|present| present.mode());
            staged.finish(dir, mode.or(present).unwrap_or(FILE_MODE))?;
            match replaced.and_then(|replaced| replaced.node.hash()) {
                Some(old) => swap::replace(dir, name, &old, &staged, &content.hash()),
                None => staged.link(dir, name).map(|()| true),
            }
        })?;
        Ok(None)
    }

    fn set_mode(&self, path: &Path, mode: u32) -> Result<(), PathError> {
        let file = self.open_file(path)?;
        let set = file.set_permissions(Permissions::from_mode(mode)).and_then(|()| file.sync_all());
        set.map_err(self.path_error("change", path))
    }

    fn make_link(&self, path: &Path, target: &Path) -> Result<(), PathError> {
        self.change(path, |dir, name| dir.create_link(name, target).map(|()| true))
    }

    fn make_folder(&self, path: &Path, mode: u32) -> Result<(), PathError> {
        self.change(path, |dir, name| dir.ensure_child(name, mode | 0o700).map(|_| true))
    }

    fn remove(&self, path: &Path, expected: Expected<'_>) -> Result<(), PathError> {
        self.change(path, |dir, name| match expected.node.hash() {
            Some(old) => swap::remove(dir, name, &old),
            None => dir.remove_empty_dir(name).map(|()| true),
        })
    }

    fn rename(&self, from: &Path, to: &Path, _node: &Node) -> Result<(), PathError> {
        self.change(from, |dir, name| rename_new(dir, name, dir, split_last(to).1).map(|()| true))
    }

    fn flush(&self) -> Result<(), SyncError> {
        let mut unflushed = lock(&self.unflushed);
        for folder in unflushed.iter() {
            match self.open(folder).and_then(|dir| dir.sync()) {
                Err(error) if is_inaccessible(&error) => {}
                other => other.map_err(SyncError::io("write", &self.top.join(folder)))?,
            }
        }
        unflushed.clear();
        Ok(())
    }
}
