//! The record of the host folders that sandboxes have had writable: when, and which links were the user's.
//!
//! It is a file for each folder, in `writable/`.
//! A sandbox's link that leads out of its folder has an entry there too, which names that folder.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use stowbox_model::error::{Cannot, Result};
use stowbox_model::names::RunId;
use stowbox_sandbox::ProcessId;

use super::fingerprints::Fingerprints;
use crate::state::home::{
    Home, change_time, check_format, make_folder, read_if_present, write_json,
};

const FORMAT: u32 = 1;
/// Older periods are merged, which only widens them.
const MAX_PERIODS: usize = 100;
/// After more runs than this, a folder counts as written by a job.
const MAX_RUNS: usize = 20;
const LINK_PREFIX: &str = "link-";
/// `ln -sf` makes a link and renames it within this time.
const ONE_STEP: SignedDuration = SignedDuration::from_millis(20);

/// Who can put a sandbox's files into a folder.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Writer {
    Run(RunId),
    /// A process that copies a workspace's files, and which of its copies.
    Copy(ProcessId, u64),
}

/// A time in which a folder was writable.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Period {
    pub(super) start: Timestamp,
    /// `Timestamp::MAX` while the period lasts.
    pub(super) end: Timestamp,
    /// The `.git` at the folder's top was out of reach.
    pub(super) covers_git: bool,
}

/// What is known of one folder.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct FolderRecord {
    format: u32,
    /// The folder's path when it was last made writable.
    folder: String,
    /// The current writers.
    pub(super) writers: Vec<(Writer, Period)>,
    /// The earlier periods, in the order of their ends.
    periods: Vec<Period>,
    /// The [`link_key`] of each link that was the user's when it was last made writable.
    pub(super) own_links: BTreeSet<u64>,
    /// Whether the folder held a set-id file at that time.
    pub(super) has_set_id: bool,
    /// Fingerprints of the files that writers changed, as the last writer left them.
    pub(super) fingerprints: Fingerprints,
    /// The runs that could write here. `has_other_writers` is set if there were more writers.
    runs: Vec<RunId>,
    has_other_writers: bool,
}

impl FolderRecord {
    pub(super) fn add_writer(&mut self, writer: Writer, period: Period) {
        match &writer {
            Writer::Run(id) if self.runs.len() < MAX_RUNS => self.runs.push(id.clone()),
            _ => self.has_other_writers = true,
        }
        self.writers.push((writer, period));
    }

    /// Says whether it can hold a job's files: a copy's, or those of a run that is not `jobless`.
    pub(super) fn has_had_job(&self, is_jobless: impl Fn(&RunId) -> bool) -> bool {
        self.has_other_writers || !self.runs.iter().all(is_jobless)
    }

    pub(super) fn load(home: &Home, folder: &Path) -> Result<Option<Self>> {
        let action = format!("find out whether a sandbox has had {}", folder.display());
        for file in files_of(home, folder) {
            let Some(bytes) = read_if_present(&file).cannot(&action)? else { continue };
            let record: Self = serde_json::from_slice(&bytes).cannot(&action).map_err(|error| {
                error
                    .with_hint(format_args!("Look over its links, then delete {}.", file.display()))
            })?;
            check_format(file.display(), record.format, FORMAT)?;
            return Ok(Some(record));
        }
        Ok(None)
    }

    /// The caller holds [`crate::state::home::Lock::WritableFolders`].
    pub(super) fn save(&mut self, home: &Home, folder: &Path) -> Result<()> {
        (self.format, self.folder) = (FORMAT, folder.display().to_string());
        (files_of(home, folder).try_for_each(|file| write_json(&file, self)))
            .cannot(format_args!("record that a sandbox has {}", folder.display()))
    }

    /// Ends the periods of the writers that `has_left` picks, and says whether there was one.
    pub(super) fn end_periods(&mut self, has_left: impl Fn(&Writer) -> bool) -> bool {
        let (before, now) = (self.periods.len(), Timestamp::now());
        let left = self.writers.extract_if(.., |(writer, _)| has_left(writer));
        self.periods.extend(left.map(|(_, period)| Period { end: now, ..period }));
        let has_changed = self.periods.len() > before;
        while self.periods.len() > MAX_PERIODS {
            let (oldest, next) = (self.periods.remove(0), &mut self.periods[0]);
            next.start = oldest.start.min(next.start);
            next.covers_git &= oldest.covers_git;
        }
        has_changed
    }

    /// A sandbox can move an old link, so only one that is newer than every period is beyond doubt.
    fn is_users_link(&self, key: u64, made: Timestamp) -> bool {
        self.own_links.contains(&key) || self.all_periods().all(|period| period.end < made)
    }

    pub(super) fn was_writable_at(&self, within: &Path, time: Timestamp) -> bool {
        self.periods_of(within).any(|it| (it.start..=it.end).contains(&time))
    }

    /// Leaves out a merged period, which spans times when no sandbox ran.
    fn was_in_use_at(&self, time: Timestamp) -> bool {
        let merged = usize::from(self.periods.len() == MAX_PERIODS);
        self.all_periods().skip(merged).any(|it| (it.start..=it.end).contains(&time))
    }

    /// Returns the periods in which the path `within` the folder was in reach.
    pub(super) fn periods_of(&self, within: &Path) -> impl Iterator<Item = &Period> {
        let is_git = within.starts_with(".git");
        self.all_periods().filter(move |period| !(period.covers_git && is_git))
    }

    fn all_periods(&self) -> impl Iterator<Item = &Period> {
        self.periods.iter().chain(self.writers.iter().map(|(_, period)| period))
    }
}

impl Writer {
    /// Says whether the writer exited without ending its period.
    pub(super) fn is_gone(&self, home: &Home) -> bool {
        match self {
            Self::Run(id) => !home.scratch(id).exists(),
            Self::Copy(process, _) => !process.is_alive(),
        }
    }
}

/// The records, each read once.
pub(super) struct Records<'a> {
    home: &'a Home,
    by_folder: HashMap<PathBuf, Option<FolderRecord>>,
    all: Option<Vec<FolderRecord>>,
}

impl<'a> Records<'a> {
    pub(super) fn new(home: &'a Home) -> Self {
        Self { home, by_folder: HashMap::new(), all: None }
    }

    pub(super) fn folder(home: &Home) -> PathBuf {
        home.path().join("writable")
    }

    /// Returns the folders through which a sandbox could have put `link`, a real path, where it is.
    pub(super) fn writers_of_link(&mut self, link: &Path, target: &Path) -> Result<Vec<PathBuf>> {
        let workspaces = self.home.path().join("workspaces");
        if let Ok(within) = link.strip_prefix(&workspaces) {
            let root: PathBuf = within.iter().take(2).collect();
            return Ok(Vec::from_iter((root != within).then(|| workspaces.join(root))));
        }
        let made = link.symlink_metadata().and_then(|found| birth_time(&found));
        // One that is gone by now counts as old.
        let made = made.unwrap_or(Timestamp::UNIX_EPOCH);
        let folders = self.folders_above(link, |record, within| {
            !record.is_users_link(link_key(within, target), made)
        })?;
        let Some(file) = file_of_link(self.home, link, target).filter(|_| folders.is_empty())
        else {
            return Ok(folders);
        };
        match fs::read_link(file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Ok(Vec::from_iter(self.source_of_moved_link(link, made)))
            }
            read => read
                .map(|folder| vec![folder])
                .cannot(format_args!("find out who wrote {}", link.display())),
        }
    }

    /// Returns a folder that `link` may have left while a sandbox still had it, and so before its
    /// links were listed: `link` was `made` at such a time, and not where it is now.
    fn source_of_moved_link(&mut self, link: &Path, made: Timestamp) -> Option<PathBuf> {
        let is_ours = link.symlink_metadata().ok()?.uid() == rustix::process::geteuid().as_raw();
        let moved = link.ancestors().find(|path| is_ours && was_moved_since(path, made))?;
        let used = self.all().iter().filter(|it| it.was_in_use_at(made));
        let mut folders = used.map(|it| Path::new(&it.folder));
        folders.find(|it| !link.starts_with(it) && !it.starts_with(moved)).map(Path::to_owned)
    }

    pub(super) fn all(&mut self) -> &[FolderRecord] {
        self.all.get_or_insert_with(|| {
            let entries = fs::read_dir(Self::folder(self.home)).into_iter().flatten().flatten();
            // A damaged record is reported where its own folder is used.
            entries
                .filter(|entry| !entry.file_name().as_bytes().starts_with(LINK_PREFIX.as_bytes()))
                .filter_map(|entry| serde_json::from_slice(&fs::read(entry.path()).ok()?).ok())
                .collect()
        })
    }

    /// Records that a sandbox could have written `link` through `folder`, wherever it is moved to.
    pub(super) fn remember_link(&self, link: &Path, target: &Path, folder: &Path) -> Result<()> {
        // There may be thousands, so none is synced.
        let write = |file: &Path| {
            make_folder(&Self::folder(self.home))?;
            symlink(folder, file)
        };
        let new = file_of_link(self.home, link, target).filter(|file| !file.is_symlink());
        new.map_or(Ok(()), |file| write(&file))
            .cannot(format_args!("record who wrote {}", link.display()))
    }

    /// Returns the folders that a sandbox had when `file`, a real path, was last changed.
    pub(super) fn writers_of_file(
        &mut self,
        file: &Path,
        found: &Metadata,
    ) -> Result<Vec<PathBuf>> {
        let changed = change_time(found).cannot(format_args!("examine {}", file.display()))?;
        self.folders_above(file, |record, within| record.was_writable_at(within, changed))
    }

    pub(super) fn folders_above(
        &mut self,
        path: &Path,
        is_wanted: impl Fn(&FolderRecord, &Path) -> bool,
    ) -> Result<Vec<PathBuf>> {
        let mut folders = Vec::new();
        for folder in path.ancestors().skip(1) {
            if !self.by_folder.contains_key(folder) {
                self.by_folder.insert(folder.to_owned(), FolderRecord::load(self.home, folder)?);
            }
            let within = path.strip_prefix(folder).unwrap_or(path);
            if self.by_folder[folder].as_ref().is_some_and(|record| is_wanted(record, within)) {
                folders.push(folder.to_owned());
            }
        }
        Ok(folders)
    }
}

/// Hashes a link's path and target. A sandbox that recreates the same link changes nothing.
pub(super) fn link_key(within: &Path, target: &Path) -> u64 {
    let text = [within.as_os_str().as_bytes(), target.as_os_str().as_bytes()].join(&0);
    let mut key = [0; 8];
    blake3::Hasher::new().update(&text).finalize_xof().fill(&mut key);
    u64::from_le_bytes(key)
}

/// A link's text and modification time stay the same through a move to any disk, and a `cp -a`.
fn file_of_link(home: &Home, link: &Path, target: &Path) -> Option<PathBuf> {
    let found = link.symlink_metadata().ok()?;
    let text = blake3::hash(target.as_os_str().as_bytes());
    let name = format!("{LINK_PREFIX}{}-{}-{text}", found.mtime(), found.mtime_nsec());
    Some(Records::folder(home).join(name))
}

/// A rename, or a copy that keeps times, sets the change time and leaves the modification time.
fn was_moved_since(path: &Path, time: Timestamp) -> bool {
    let times = path.symlink_metadata().ok().and_then(|found| {
        Some((change_time(&found).ok()?, Timestamp::try_from(found.modified().ok()?).ok()?))
    });
    times.is_some_and(|(changed, modified)| {
        changed >= time && changed.duration_since(modified).abs() > ONE_STEP
    })
}

/// No process can set either time. The change time also moves with a `chown -R`, so it comes second.
fn birth_time(found: &Metadata) -> io::Result<Timestamp> {
    let born = found.created().ok().and_then(|time| time.try_into().ok());
    born.map_or_else(|| change_time(found), Ok)
}

/// A record is stored under the folder's path and under its inode, so that it follows a rename.
fn files_of(home: &Home, folder: &Path) -> impl Iterator<Item = PathBuf> {
    let inode = folder.metadata().ok().and_then(|found| {
        let born = Timestamp::try_from(found.created().ok()?).ok()?;
        Some(format!("{}-{}-{}", found.dev(), found.ino(), born.as_nanosecond()))
    });
    let by_path = blake3::hash(folder.as_os_str().as_bytes()).to_string();
    inode.into_iter().chain([by_path]).map(|name| Records::folder(home).join(name))
}
