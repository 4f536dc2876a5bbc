//! Writes a source's entries into the destination.
//!
//! Parents are opened name by name, and a link among them is an error. An entry
//! whose name is taken replaces that name, and is never written through it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::Permissions;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, OFlags, Timespec, Timestamps};
use stowbox_util::if_present;

use super::budget::Budget;
use super::error::ImportError;
use super::item::{Attributes, Item, Kind, split_export};
use super::report::ImportReport;
use crate::dir::Dir;
use crate::folder::{BUFFER_BYTES, FOLDER_MODE};
use crate::git::git_pointer;
use crate::relative::{normalize, split_last};
use crate::{Root, SkipReason, Skipped, tree};

#[derive(Clone, Copy)]
pub(super) enum Destination<'a> {
    One(&'a Dir),
    /// Project, home and data.
    Roots([&'a Dir; 3]),
}

impl<'a> Destination<'a> {
    pub(super) fn dirs(&self) -> &[&'a Dir] {
        match self {
            Self::One(dir) => std::slice::from_ref(dir),
            Self::Roots(dirs) => dirs,
        }
    }

    /// Empties the folders as far as it can; the error that led here is the one to report.
    pub(super) fn clear(&self) {
        for dir in self.dirs() {
            for name in dir.names().unwrap_or_default() {
                let _ = tree::remove(dir, &name);
            }
        }
    }

    /// Returns the folder that an entry goes to, and its path there.
    fn locate<'p>(&self, entry: &'p Path) -> Result<(&'a Dir, &'p Path), ImportError> {
        match (*self, split_export(entry)) {
            (Self::One(dir), _) => Ok((dir, entry)),
            (Self::Roots([dir, _, _]), None) if entry.file_name().is_none() => Ok((dir, entry)),
            (Self::Roots([dir, _, _]), Some((Root::Project, rest)))
            | (Self::Roots([_, dir, _]), Some((Root::Home, rest)))
            | (Self::Roots([_, _, dir]), Some((Root::Data, rest))) => Ok((dir, rest)),
            _ => Err(ImportError::NotAnExport { entry: entry.into() }),
        }
    }
}

pub(super) struct Unpacker<'a> {
    source: &'a Path,
    destination: Destination<'a>,
    budget: &'a Budget,
    /// Folder attributes are set last: filling a folder changes its time, and its mode may forbid that.
    folders: BTreeMap<PathBuf, Attributes>,
    special_files: BTreeSet<PathBuf>,
    buffer: Vec<u8>,
    report: ImportReport,
}

impl<'a> Unpacker<'a> {
    pub(super) fn new(source: &'a Path, destination: Destination<'a>, budget: &'a Budget) -> Self {
        let buffer = vec![0; BUFFER_BYTES];
        let (folders, special_files, report) = Default::default();
        Self { source, destination, budget, folders, special_files, buffer, report }
    }

    pub(super) fn add(&mut self, item: Item<'_>) -> Result<(), ImportError> {
        let Item { path, kind, attributes } = item;
        let (top, below) = self.destination.locate(&path)?;
        let (parent, name) = split_last(below);
        let failed = |source| write_error(&path, source);
        if name.is_empty() {
            // The top folder keeps its own mode, which guards all that is in it.
            let is_folder = matches!(kind, Kind::Folder);
            return if is_folder { Ok(()) } else { Err(failed(ErrorKind::IsADirectory.into())) };
        }
        let dir = self.make_parents(top, parent, &path)?;
        match kind {
            Kind::Folder => {
                dir.ensure_child(name, 0o700).map_err(failed)?;
                self.folders.insert(path, attributes);
                return Ok(());
            }
            Kind::File(content) => self.write_file(&dir, &path, content, attributes.mode)?,
            Kind::Link(target) => {
                dir.remove_file(name)
                    .and_then(|()| dir.create_link(name, &target))
                    .map_err(failed)?;
            }
            // GNU tar writes a file that it was given twice as a link to itself.
            Kind::HardLink(target) if target == path => return Ok(()),
            Kind::HardLink(target) => return self.hard_link(&dir, path, target),
            Kind::Special => {
                self.special_files.insert(path);
                return Ok(());
            }
        }
        set_time(&dir, name, attributes).map_err(failed)?;
        if name == ".git"
            && git_pointer(&dir).is_some_and(|to| normalize(&parent.join(to)).is_none())
        {
            self.report.linked_worktrees.push(path);
        }
        Ok(())
    }

    pub(super) fn finish(self) -> Result<ImportReport, ImportError> {
        for (path, attributes) in self.folders.iter().rev() {
            let (top, below) = self.destination.locate(path)?;
            let (parent, name) = split_last(below);
            let apply = |dir: Dir| {
                set_time(&dir, name, *attributes)?;
                dir.child(name)?.set_mode(attributes.mode & 0o777)
            };
            top.descend(parent).and_then(apply).map_err(|source| write_error(path, source))?;
        }
        for dir in self.destination.dirs() {
            let synced = dir.reopen().and_then(|dir| Ok(fs::syncfs(dir)?));
            synced.map_err(|source| write_error(".".as_ref(), source))?;
        }
        let skipped = |path| Skipped { path, reason: SkipReason::Special };
        Ok(ImportReport {
            skipped: self.special_files.into_iter().map(skipped).collect(),
            ..self.report
        })
    }

    /// Opens an entry's parent. Folders that the archive only implies count as entries.
    fn make_parents(&self, top: &Dir, parent: &Path, entry: &Path) -> Result<Dir, ImportError> {
        let failed = |source| write_error(entry, source);
        parent.iter().try_fold(top.try_clone().map_err(failed)?, |dir, name| {
            if let Some(child) = if_present(dir.child(name)).map_err(failed)? {
                return Ok(child);
            }
            self.budget.charge(1, 0)?;
            dir.ensure_child(name, FOLDER_MODE).map_err(failed)
        })
    }

    fn write_file(
        &mut self,
        dir: &Dir,
        path: &Path,
        content: &mut dyn Read,
        mode: u32,
    ) -> Result<(), ImportError> {
        let failed = |source| write_error(path, source);
        let (_, name) = split_last(path);
        dir.remove_file(name).map_err(failed)?;
        let mut file = dir.create_file(name, OFlags::WRONLY).map_err(failed)?;
        loop {
            let read = content.read(&mut self.buffer);
            match read
                .map_err(|source| ImportError::Read { path: self.source.join(path), source })?
            {
                0 => break,
                count => {
                    file.write_all(&self.buffer[..count]).map_err(failed)?;
                    self.report.bytes += count as u64;
                }
            }
        }
        self.report.files += 1;
        file.set_permissions(Permissions::from_mode(mode & 0o777)).map_err(failed)
    }

    fn hard_link(&mut self, dir: &Dir, entry: PathBuf, target: PathBuf) -> Result<(), ImportError> {
        let (top, below) = self.destination.locate(&target)?;
        let ((parent, old), (_, new)) = (split_last(below), split_last(&entry));
        let linked = top.descend(parent).and_then(|from| {
            dir.remove_file(new)?;
            Ok(fs::linkat(from, old, dir, new, AtFlags::empty())?)
        });
        if if_present(linked).map_err(|source| write_error(&entry, source))?.is_none() {
            if !self.special_files.contains(&target) {
                return Err(ImportError::BrokenHardLink { entry, target });
            }
            self.special_files.insert(entry);
        }
        Ok(())
    }
}

fn set_time(dir: &Dir, name: &OsStr, attributes: Attributes) -> io::Result<()> {
    let Some(time) = attributes.modified else { return Ok(()) };
    // Before 1970 the fraction is negative, which the kernel refuses.
    let nanoseconds = i64::from(time.subsec_nanosecond());
    let time = Timespec {
        tv_sec: time.as_second() + nanoseconds.div_euclid(1_000_000_000),
        tv_nsec: nanoseconds.rem_euclid(1_000_000_000),
    };
    let times = Timestamps { last_access: time, last_modification: time };
    Ok(fs::utimensat(dir, name, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}

fn write_error(entry: &Path, source: io::Error) -> ImportError {
    match source.kind() {
        ErrorKind::NotADirectory => ImportError::BelowNonFolder { entry: entry.into() },
        _ => ImportError::Write { path: entry.into(), source },
    }
}
