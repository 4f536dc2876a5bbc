//! One workspace's local history: its log of heads, its stat cache and a few flags.
//!
//! The log is one file with a head on each line. Adding to it takes one flush, and the newest
//! heads are read from its end, so neither costs more as the history grows. A line without its
//! newline is what a crash left of an append: it is ignored, and the next append removes it.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use stowbox_util::if_present;

use crate::disk;
use crate::error::{Error, IoContext, Result};
use crate::format::head::{Head, HeadRecord, StoredCheckpoint};
use crate::format::{from_json, to_json};

const MAX_NAME_LENGTH: usize = 128;
const LOG: &str = "heads.jsonl";
/// The prefix of the files that record how much of the log each bucket has.
const SYNC_STATE_PREFIX: &str = "bucket-";

/// Returns whether a workspace may have this name.
pub(crate) fn is_valid_name(name: &str) -> bool {
    name.len() <= MAX_NAME_LENGTH
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter))
}

/// A fact about a workspace that must survive a crash, kept as an empty file.
#[derive(Clone, Copy)]
pub(crate) enum HistoryFlag {
    /// The folders do not descend from the newest checkpoint, and must not be saved over it.
    NeedsRestore,
    /// The newest checkpoint may be damaged, so the next must not build on it.
    NeedsRereading,
}

pub(crate) struct LocalHistory {
    pub(crate) name: String,
    folder: PathBuf,
}

/// Holds a lock until it is dropped, or the process ends.
pub(crate) struct FileLock(
    #[expect(dead_code, reason = "closing it releases the lock")] pub(crate) File,
);

impl LocalHistory {
    pub(crate) fn new(workspaces: &Path, name: &str) -> Result<Self> {
        if !is_valid_name(name) {
            return Err(Error::InvalidName { name: name.into() });
        }
        Ok(Self { name: name.into(), folder: workspaces.join(name) })
    }

    fn path(&self, file: &str) -> PathBuf {
        self.folder.join(file)
    }

    pub(crate) fn stat_cache(&self) -> PathBuf {
        self.path("stat-cache")
    }

    pub(crate) fn sync_state(&self, bucket_key: &str) -> PathBuf {
        self.path(&format!("{SYNC_STATE_PREFIX}{bucket_key}.json"))
    }

    pub(crate) fn has_sync_state(&self) -> Result<bool> {
        Ok(disk::names(&self.folder)?.iter().any(|name| name.starts_with(SYNC_STATE_PREFIX)))
    }

    fn log(&self) -> PathBuf {
        self.path(LOG)
    }

    /// Returns whether there is a log, which always has a checkpoint in it.
    pub(crate) fn exists(&self) -> bool {
        self.log().exists()
    }

    pub(crate) fn missing(&self) -> Error {
        Error::NoWorkspace { workspace: self.name.clone() }
    }

    /// Takes the lock that every change to the log, the flags or the working folders needs.
    pub(crate) fn lock(&self) -> Result<FileLock> {
        self.lock_file("lock")
    }

    /// Takes the lock for talking to a bucket. It comes before [`Self::lock`].
    pub(crate) fn lock_transfers(&self) -> Result<FileLock> {
        self.lock_file("transfer-lock")
    }

    fn lock_file(&self, name: &str) -> Result<FileLock> {
        let path = self.path(name);
        loop {
            disk::make_folder(&self.folder)?;
            let opened = File::options().append(true).create(true).open(&path);
            let Some(file) = if_present(opened).context("open", &path)? else { continue };
            file.lock().context("lock", &path)?;
            // Whoever had the lock may have removed the workspace, and this file with it.
            if file.metadata().context("lock", &path)?.nlink() > 0 {
                return Ok(FileLock(file));
            }
        }
    }

    /// Removes the whole history. The caller holds both locks.
    pub(crate) fn remove(&self) -> Result<()> {
        // Sync states go before the log and flags after it, so that a crash leaves nothing
        // misleading. The locks go last, since another process may start on the name as soon as
        // they are gone.
        let mut names = disk::names(&self.folder)?;
        names.sort_by_key(|name| {
            (!name.starts_with(SYNC_STATE_PREFIX), name != LOG, name.ends_with("lock"))
        });
        for name in names {
            if disk::remove(&self.path(&name))? && name == LOG {
                disk::sync_folder(&self.folder)?;
            }
        }
        match std::fs::remove_dir(&self.folder) {
            Err(error) if error.kind() == std::io::ErrorKind::DirectoryNotEmpty => Ok(()),
            other => if_present(other).map(drop).context("remove", &self.folder),
        }
    }

    /// Returns all heads, oldest first.
    pub(crate) fn heads(&self) -> Result<Vec<Head>> {
        self.heads_back_to(|_| false)
    }

    /// Returns the heads from the newest one that `is_far_enough` accepts, or else all.
    pub(crate) fn heads_back_to(&self, is_far_enough: impl Fn(&Head) -> bool) -> Result<Vec<Head>> {
        let path = self.log();
        let Some(file) = if_present(File::open(&path)).context("open", &path)? else {
            return Ok(Vec::new());
        };
        let place = path.display().to_string();
        let mut lines = LinesBackwards::new(&file).context("read", &path)?;
        let mut heads = Vec::new();
        while !heads.last().is_some_and(&is_far_enough)
            && let Some(line) = lines.next().context("read", &path)?
        {
            heads.push(from_json(&line, &place)?);
        }
        heads.reverse();
        Ok(heads)
    }

    pub(crate) fn newest_head(&self) -> Result<Option<Head>> {
        Ok(self.heads_back_to(|_| true)?.pop())
    }

    pub(crate) fn newest_checkpoint(&self) -> Result<Option<StoredCheckpoint>> {
        let heads = self.heads_back_to(|head| head.saved().is_some())?;
        Ok(heads.first().and_then(Head::saved).cloned())
    }

    /// Finds a checkpoint by the start of its id, or else the newest.
    pub(crate) fn find(&self, id: Option<&str>) -> Result<StoredCheckpoint> {
        let Some(id) = id else { return self.newest_checkpoint()?.ok_or_else(|| self.missing()) };
        let heads = self.heads_back_to(|head| head.saved().is_some_and(|saved| saved.id == id))?;
        let is_match = |saved: &&StoredCheckpoint| !id.is_empty() && saved.id.starts_with(id);
        let mut matches = heads.iter().filter_map(Head::saved).filter(is_match);
        let (workspace, id) = (self.name.clone(), id.to_owned());
        match (matches.next(), matches.next()) {
            (Some(saved), None) => Ok(saved.clone()),
            (Some(_), Some(_)) => Err(Error::AmbiguousCheckpoint { workspace, id }),
            (None, _) if heads.is_empty() => Err(self.missing()),
            (None, _) => Err(Error::NoCheckpoint { workspace, id }),
        }
    }

    /// Returns the records of a checkpoint and of its attachments, oldest first.
    pub(crate) fn records_of(&self, checkpoint: &StoredCheckpoint) -> Result<Vec<HeadRecord>> {
        let heads = self.heads_back_to(|head| head.saved() == Some(checkpoint))?;
        let heads = heads.into_iter().filter(|head| head.checkpoint_id() == checkpoint.id);
        Ok(heads.map(|head| head.record).collect())
    }

    /// Adds a head durably. The caller holds the lock.
    pub(crate) fn append(&self, record: HeadRecord) -> Result<()> {
        let Some(newest) = self.newest_head()? else {
            return self.replace(&[Head::after(None, record)]);
        };
        let line = to_json(&Head::after(Some(&newest), record));
        let append = || {
            let file = File::options().read(true).write(true).open(self.log())?;
            let end = LinesBackwards::new(&file)?.end();
            if file.metadata()?.len() > end {
                file.set_len(end)?;
            }
            file.write_all_at(&line, end)?;
            file.sync_data()
        };
        append().context("add to", self.log())
    }

    /// Replaces the log atomically. The caller holds the lock.
    pub(crate) fn replace(&self, heads: &[Head]) -> Result<()> {
        disk::replace(&self.log(), &heads.iter().flat_map(to_json).collect::<Vec<_>>())
    }

    pub(crate) fn has(&self, mark: HistoryFlag) -> bool {
        self.path(mark.file_name()).exists()
    }

    pub(crate) fn set(&self, mark: HistoryFlag) -> Result<()> {
        if self.has(mark) { Ok(()) } else { disk::replace(&self.path(mark.file_name()), b"") }
    }

    pub(crate) fn clear(&self, mark: HistoryFlag) -> Result<()> {
        if disk::remove(&self.path(mark.file_name()))? {
            disk::sync_folder(&self.folder)?;
        }
        Ok(())
    }
}

impl HistoryFlag {
    fn file_name(self) -> &'static str {
        match self {
            Self::NeedsRestore => "needs-restore",
            Self::NeedsRereading => "needs-rereading",
        }
    }
}

/// Reads a file's whole lines from the last to the first.
struct LinesBackwards<'a> {
    file: &'a File,
    /// Where `unread` starts in the file.
    start: u64,
    /// Empty, or ends with a newline.
    unread: Vec<u8>,
}

impl<'a> LinesBackwards<'a> {
    fn new(file: &'a File) -> std::io::Result<Self> {
        let mut lines = Self { file, start: file.metadata()?.len(), unread: Vec::new() };
        lines.split_after_newline(0)?;
        Ok(lines)
    }

    /// Returns where the lines that are still unread end.
    fn end(&self) -> u64 {
        self.start + self.unread.len() as u64
    }

    fn next(&mut self) -> std::io::Result<Option<Vec<u8>>> {
        if self.unread.is_empty() { Ok(None) } else { self.split_after_newline(1).map(Some) }
    }

    /// Takes off what follows the last newline, not counting one in the last `ignored` bytes.
    fn split_after_newline(&mut self, ignored: usize) -> std::io::Result<Vec<u8>> {
        const STEP: u16 = 8 << 10;
        loop {
            let searched = &self.unread[..self.unread.len() - ignored];
            if let Some(newline) = searched.iter().rposition(|byte| *byte == b'\n') {
                return Ok(self.unread.split_off(newline + 1));
            }
            if self.start == 0 {
                return Ok(std::mem::take(&mut self.unread));
            }
            let step = u16::try_from(self.start).unwrap_or(STEP).min(STEP);
            self.start -= u64::from(step);
            let mut earlier = vec![0; step.into()];
            self.file.read_exact_at(&mut earlier, self.start)?;
            self.unread.splice(..0, earlier);
        }
    }
}
