//! Records when a sandbox becomes able to write in a host folder, and when that ends.

use std::collections::BTreeSet;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use jiff::Timestamp;
use stowbox_model::error::{Cannot, Result};
use stowbox_model::names::RunId;
use stowbox_model::request::RunRequest;
use stowbox_sandbox::{Bind, ProcessId};

use super::fingerprints::{FileSample, Fingerprints};
use super::record::{FolderRecord, Period, Records, Writer, link_key};
use super::{folder_of, resolve};
use crate::state::home::{Home, Lock, change_time};
use crate::state::trace::OrWarn;

const SET_USER_ID: u32 = 0o4000;
/// Without the group's right to run it, the bit grants nothing.
const SET_GROUP_ID: u32 = 0o2010;

/// Readies the binds of the user's own paths for a sandbox: they follow no link, and the writable ones
/// are on record. Set-id files in those become read-only, since a write through `mmap` keeps the bit.
pub(crate) fn prepare_binds(
    home: &Home,
    id: &RunId,
    request: &RunRequest,
    binds: &mut Vec<Bind>,
) -> Result<()> {
    for bind in binds.iter_mut().filter(|bind| request.host_paths().any(|it| it == bind.source)) {
        *bind = bind.clone().canonical();
    }
    let mut read_only = Vec::new();
    for bind in binds.iter().filter(|bind| bind.is_writable()) {
        if !request.sandbox.writable_paths().any(|path| path == bind.source)
            || !bind.source.is_dir()
        {
            continue;
        }
        let covers_git = binds.iter().any(|other| other.target == bind.target.join(".git"));
        for file in begin_period(home, &bind.source, Writer::Run(id.clone()), covers_git)? {
            let target = bind.target.join(&file);
            let covers = |other: &Bind| {
                target.starts_with(&other.target) && !bind.target.starts_with(&other.target)
            };
            if !binds.iter().any(covers) {
                read_only.push(Bind::new(bind.source.join(file), target, false).canonical());
            }
        }
    }
    binds.extend(read_only);
    Ok(())
}

/// Records that no process of a run is left to write in its host folders. Safe to repeat.
pub(crate) fn release(home: &Home, id: &RunId, request: &RunRequest) -> Result<()> {
    let writer = Writer::Run(id.clone());
    request.sandbox.writable_paths().try_for_each(|folder| end_period(home, folder, &writer))
}

/// A host folder into which a sync or a rewind copies what a sandbox wrote, until this is dropped.
pub(crate) struct WrittenFolder<'a> {
    home: &'a Home,
    folder: PathBuf,
    writer: Writer,
}

impl<'a> WrittenFolder<'a> {
    /// Checks the links in `folder`, an absolute path, and records it as writable.
    pub(crate) fn begin(home: &'a Home, folder: &Path) -> Result<Self> {
        static COPIES: AtomicU64 = AtomicU64::new(0);
        let folder = resolve(home, folder)?;
        let process = ProcessId::current().cannot("identify this process")?;
        let writer = Writer::Copy(process, COPIES.fetch_add(1, Ordering::Relaxed));
        begin_period(home, &folder, writer.clone(), true)?;
        Ok(Self { home, folder, writer })
    }

    /// Calls [`Self::begin`] for a sync target, unless that is a bucket.
    pub(crate) fn at(home: &'a Home, cwd: &Path, place: &str) -> Result<Option<Self>> {
        folder_of(cwd, place).map(|folder| Self::begin(home, &folder)).transpose()
    }
}

impl Drop for WrittenFolder<'_> {
    fn drop(&mut self) {
        // A period that stays open only refuses more, and the folder's next writer ends it.
        end_period(self.home, &self.folder, &self.writer)
            .or_warn("record that a host folder is no longer written");
    }
}

/// Says whether a job's files can have come into `folder`, a real path: through it, through a
/// folder above or below it under any name, or as a copy of another.
pub(crate) fn has_had_job(
    home: &Home,
    folder: &Path,
    is_jobless: impl Fn(&RunId) -> bool,
) -> Result<bool> {
    let mut pending = Vec::from_iter(folder.ancestors().map(Path::to_owned));
    while let Some(next) = pending.pop() {
        if FolderRecord::load(home, &next)?.is_some_and(|it| it.has_had_job(&is_jobless)) {
            return Ok(true);
        }
        if next.starts_with(folder) && next != home.path() && !next.ends_with(".git") {
            let entries = fs::read_dir(next).into_iter().flatten().flatten();
            let folders = entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()));
            pending.extend(folders.map(|it| it.path()));
        }
    }
    let is_original =
        |it: &FolderRecord| it.has_had_job(&is_jobless) && it.fingerprints.are_found_in(folder);
    Ok(Records::new(home).all().iter().any(is_original))
}

/// Returns the folder's set-id files, relative to it.
fn begin_period(
    home: &Home,
    folder: &Path,
    writer: Writer,
    covers_git: bool,
) -> Result<Vec<PathBuf>> {
    let _lock = home.lock(Lock::WritableFolders)?;
    let mut record = FolderRecord::load(home, folder)?.unwrap_or_default();
    // A run's later sandboxes, in which git runs, come here again.
    let mut own = record.writers.iter().filter(|(known, _)| *known == writer);
    let is_known = own.any(|(_, period)| covers_git || !period.covers_git);
    if is_known && !record.has_set_id {
        return Ok(Vec::new());
    }
    let (own_links, set_id_files) = scan(home, folder, |_, _| {})?;
    if !is_known {
        record.end_periods(|writer| writer.is_gone(home));
        (record.own_links, record.has_set_id) = (own_links, !set_id_files.is_empty());
        let period = Period { start: Timestamp::now(), end: Timestamp::MAX, covers_git };
        record.add_writer(writer, period);
        record.save(home, folder)?;
    }
    Ok(set_id_files)
}

fn end_period(home: &Home, folder: &Path, writer: &Writer) -> Result<()> {
    let _lock = home.lock(Lock::WritableFolders)?;
    let Some(mut record) = FolderRecord::load(home, folder)? else { return Ok(()) };
    if !record.end_periods(|other| other == writer) {
        return Ok(());
    }
    let mut sample = FileSample::default();
    scan(home, folder, |within, found| {
        // An empty file says nothing about where it came from.
        if found.len() > 0 && change_time(found).is_ok_and(|at| record.was_writable_at(within, at))
        {
            sample.add(within);
        }
    })?;
    record.fingerprints = Fingerprints::take(folder, sample);
    record.save(home, folder)
}

/// Returns the keys of the links in `folder` that no sandbox could have written, and its set-id files.
/// Each other link that leads out goes on record.
fn scan(
    home: &Home,
    folder: &Path,
    mut on_file: impl FnMut(&Path, &Metadata),
) -> Result<(BTreeSet<u64>, Vec<PathBuf>)> {
    let (mut own_links, mut set_id_files) = (BTreeSet::new(), Vec::new());
    let (mut records, mut pending) = (Records::new(home), vec![folder.to_owned()]);
    while let Some(next) = pending.pop() {
        // A link that is missed here is refused later, which is the safe side.
        for entry in fs::read_dir(next).into_iter().flatten().flatten() {
            let (path, Ok(kind)) = (entry.path(), entry.file_type()) else { continue };
            let within = path.strip_prefix(folder).unwrap_or(&path);
            if kind.is_symlink() {
                let Ok(target) = fs::read_link(&path) else { continue };
                match records.writers_of_link(&path, &target)?.first() {
                    None => drop(own_links.insert(link_key(within, &target))),
                    Some(_) if path.canonicalize().is_ok_and(|to| to.starts_with(folder)) => {}
                    Some(writable) => records.remember_link(&path, &target, writable)?,
                }
            } else if kind.is_file()
                && let Ok(found) = entry.metadata()
            {
                set_id_files.extend(is_set_id(found.mode()).then(|| within.to_owned()));
                on_file(within, &found);
            } else if kind.is_dir() && path != home.path() && !path.ends_with(".git/objects") {
                pending.push(path);
            }
        }
    }
    Ok((own_links, set_id_files))
}

fn is_set_id(mode: u32) -> bool {
    mode & SET_USER_ID != 0 || mode & SET_GROUP_ID == SET_GROUP_ID
}
