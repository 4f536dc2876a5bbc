//! The operations that join a history to working folders: checkpoint, restore and rewind.
//!
//! Invariant: packs are durable before the head that names them.
//!
//! Invariant: folders are saved only on top of the checkpoint that they descend from. Whatever
//! moves the history without them first sets `NeedsRestore`, which only a whole restore clears
//! (tested by `damage::a_failed_restore_is_never_saved_over_the_good_checkpoint`).

use jiff::Timestamp;

use crate::error::{Error, Result};
use crate::folders::scan::{ScanBase, Scanned, scan};
use crate::folders::stat_cache::StatCache;
use crate::folders::watcher::Watcher;
use crate::folders::{Folder, Skipped, restore};
use crate::format::head::{Checkpoint, HeadRecord, Note, StoredCheckpoint};
use crate::format::tree::Tree;
use crate::history::{HistoryFlag, LocalHistory};
use crate::packs::reader::BlobReader;
use crate::progress::ProgressCounter;
use crate::snapshot::Snapshot;
use crate::store::{Store, check_note_size};
use crate::threads;

/// The options of a checkpoint.
#[derive(Debug, Default)]
pub struct CheckpointOptions<'a> {
    /// The message and labels.
    pub note: Note,
    /// Whether to add nothing to the history if nothing changed.
    pub only_if_changed: bool,
    /// The running sandbox's watcher. Without one, every entry is scanned.
    pub watcher: Option<&'a mut Watcher>,
}

impl From<&str> for CheckpointOptions<'_> {
    fn from(message: &str) -> Self {
        Self { note: message.into(), ..Self::default() }
    }
}

/// The outcome of taking a checkpoint.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CheckpointOutcome {
    /// The checkpoint that holds the folders now, which is an earlier one if none was added.
    pub checkpoint: Checkpoint,
    /// Whether anything differs from the previous checkpoint, if only by a modification time.
    pub changed: bool,
    /// The entries that could not be saved. With a watcher, a special file may be listed only when
    /// new.
    pub skipped: Vec<Skipped>,
}

impl Store {
    /// Saves the folders as a workspace's newest checkpoint. The first one makes the workspace.
    ///
    /// A root that is not given keeps what the previous checkpoint had. No network is used.
    pub fn checkpoint(
        &self,
        workspace: &str,
        folders: &[Folder],
        take: CheckpointOptions,
    ) -> Result<CheckpointOutcome> {
        check_note(&take.note)?;
        let history = self.history_of(workspace)?;
        let _store = self.lock_shared()?;
        let _workspace = history.lock()?;
        self.take(&history, folders, take)
    }

    /// Opens the folders as they are now for reading, such as for a diff, and records nothing.
    pub fn snapshot_of_folders(&self, workspace: &str, folders: &[Folder]) -> Result<Snapshot> {
        let lock = self.lock_shared()?;
        let history = self.existing(workspace)?;
        let _workspace = history.lock()?;
        let newest = history.find(None)?;
        let tree = if history.has(HistoryFlag::NeedsRestore) {
            newest.tree
        } else {
            self.scan(&history, Some(newest.tree), folders, None)?.tree
        };
        Ok(Snapshot::new(self, tree, Timestamp::now(), lock))
    }

    /// Returns whether the history has moved on without the folders.
    ///
    /// That is so after a fork or a pull, and after a restore or a rewind that did not finish.
    /// Until [`Self::restore`] succeeds, the folders must not be used and are not checkpointed.
    pub fn needs_restore(&self, workspace: &str) -> Result<bool> {
        let history = self.history_of(workspace)?;
        Ok(history.exists() && history.has(HistoryFlag::NeedsRestore))
    }

    /// Marks a workspace as one that [needs a restore](Self::needs_restore).
    pub fn require_restore(&self, workspace: &str) -> Result<()> {
        let history = self.existing(workspace)?;
        let _workspace = history.lock()?;
        history.set(HistoryFlag::NeedsRestore)
    }

    /// Makes the folders match the newest checkpoint. What they held besides is lost.
    ///
    /// Missing folders are made. Run by root, it gives what it creates to each folder's owner.
    pub fn restore(&self, workspace: &str, folders: &[Folder]) -> Result<Checkpoint> {
        let _store = self.lock_shared()?;
        let history = self.existing(workspace)?;
        let _workspace = history.lock()?;
        let newest = history.find(None)?;
        history.set(HistoryFlag::NeedsRestore)?;
        let reader = self.reader();
        if self.remote.is_some() {
            reader.download_tree(&newest.tree, &self.progress)?;
        }
        self.apply(&history, folders, &newest.tree, &newest.tree, &reader)?;
        Ok(newest.describe())
    }

    /// Takes a workspace back to a checkpoint, by adding a new one with the same files.
    ///
    /// The folders are checkpointed first, so this can be undone. With no folders, only the
    /// history moves, and the workspace needs a restore.
    pub fn rewind(
        &self,
        workspace: &str,
        id: &str,
        folders: &[Folder],
        note: Note,
    ) -> Result<Checkpoint> {
        check_note(&note)?;
        let _store = self.lock_shared()?;
        let history = self.existing(workspace)?;
        let _workspace = history.lock()?;
        let target = history.find(Some(id))?;
        let reader = self.reader();
        let mut folders = folders.to_vec();
        if !folders.is_empty() {
            // A missing pack or an outage then shows before anything has changed.
            reader.download_tree(&target.tree, &self.progress)?;
        }
        if !folders.is_empty() && !history.has(HistoryFlag::NeedsRestore) {
            let message = format!("before the rewind to {}", target.id);
            let take = CheckpointOptions {
                only_if_changed: true,
                ..CheckpointOptions::from(&message[..])
            };
            let CheckpointOutcome { skipped, .. } = self.take(&history, &folders, take)?;
            // Entries that could not be saved must not be removed by the restore.
            for folder in &mut folders {
                let unsaved = skipped.iter().filter(|skipped| skipped.holds_data());
                let paths =
                    unsaved.filter_map(|lost| lost.path.strip_prefix(folder.root.name()).ok());
                folder.excluded.extend(paths.map(Into::into));
            }
        }
        let before = history.find(None)?.tree;
        let rewound = StoredCheckpoint::new(note, target.tree);
        history.set(HistoryFlag::NeedsRestore)?;
        history.append(HeadRecord::Checkpoint(rewound.clone()))?;
        self.apply(&history, &folders, &target.tree, &before, &reader)?;
        Ok(rewound.describe())
    }

    fn take(
        &self,
        history: &LocalHistory,
        folders: &[Folder],
        mut take: CheckpointOptions,
    ) -> Result<CheckpointOutcome> {
        let previous = history.newest_checkpoint()?;
        if history.has(HistoryFlag::NeedsRestore) {
            if previous.is_some() {
                return Err(Error::NeedsRestore { workspace: history.name.clone() });
            }
            // A fork or a pull was stopped before it wrote the log.
            history.clear(HistoryFlag::NeedsRestore)?;
        }
        let base = previous.as_ref().map(|saved| saved.tree);
        let Scanned { tree, cache, skipped } =
            self.scan(history, base, folders, take.watcher.as_deref_mut())?;
        let changed = base != Some(tree);
        let saved = match previous.filter(|_| take.only_if_changed && !changed) {
            Some(previous) => previous,
            None => {
                let saved = StoredCheckpoint::new(take.note, tree);
                history.append(HeadRecord::Checkpoint(saved.clone()))?;
                history.clear(HistoryFlag::NeedsRereading)?;
                saved
            }
        };
        cache.save(&history.stat_cache(), &tree);
        if let Some(watcher) = take.watcher {
            watcher.set_baseline(folders, tree);
        }
        Ok(CheckpointOutcome { checkpoint: saved.describe(), changed, skipped })
    }

    /// Stores the folders durably, building on the previous tree as far as that can be read.
    fn scan(
        &self,
        history: &LocalHistory,
        tree: Option<Tree>,
        folders: &[Folder],
        mut watcher: Option<&mut Watcher>,
    ) -> Result<Scanned> {
        let counter = ProgressCounter::bytes(&self.progress, "saving", None);
        let mut attempt = |base: ScanBase| {
            let (writer, watcher) = (self.writer(history), watcher.as_deref_mut());
            let scanned = threads::on_cores(|| scan(folders, &base, watcher, &writer, &counter))?;
            writer.finish().map(|()| scanned)
        };
        if !history.has(HistoryFlag::NeedsRereading) {
            let cache = tree.map(|tree| StatCache::load(&history.stat_cache(), &tree));
            match attempt(ScanBase { tree, is_damaged: false, cache: cache.unwrap_or_default() }) {
                Err(error) if error.is_bad_pack() => {}
                other => return other,
            }
        }
        attempt(ScanBase { tree, is_damaged: true, cache: StatCache::default() })
    }

    fn apply(
        &self,
        history: &LocalHistory,
        folders: &[Folder],
        target: &Tree,
        before: &Tree,
        reader: &BlobReader,
    ) -> Result<()> {
        if folders.is_empty() {
            return Ok(());
        }
        let known = (before, &StatCache::load(&history.stat_cache(), before));
        let restore = || restore::restore(folders, target, known, reader, &self.progress);
        threads::on_cores(restore)?.save(&history.stat_cache(), target);
        history.clear(HistoryFlag::NeedsRestore)
    }
}

fn check_note(note: &Note) -> Result<()> {
    let labels = note.labels.iter().map(|(key, value)| key.len() + value.len());
    check_note_size(note.message.len() + labels.sum::<usize>())
}
