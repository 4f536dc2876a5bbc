//! Makes working folders match a tree, rewriting only what differs.
//!
//! A restore can be stopped at any point and run again. A file is replaced and never overwritten,
//! so its hard links, which may be outside the workspace, keep their content.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;
use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, ResolveFlags, Timestamps, Uid};
use rustix::io::Errno;
use stowbox_util::{into_inner, lock};

use super::access::{DirAccess, FileStat, OpenDir};
use super::file::LiveFile;
use super::stat_cache::{self, CacheValidity, KnownFolder, StatCache};
use super::{Folder, PathSet, as_path};
use crate::error::{IoContext, Result};
use crate::format::tree::{MAX_DEPTH, Piece, StoredContent, Time, Tree, TreeEntry, TreeNode};
use crate::packs::reader::BlobReader;
use crate::progress::{ProgressCallback, ProgressCounter};

/// Up to this many changes are flushed one by one. Past that, `syncfs` is cheaper.
const MAX_SINGLE_FLUSHES: usize = 32;
/// Smaller files are written faster than they are cloned and checked.
const MIN_REFLINK_SIZE: u64 = 64 << 10;

/// Restores the roots of `target` in the current thread pool, durably, and returns their cache.
///
/// `known` is a tree that the folders matched before, with its cache. It saves reading them.
pub(crate) fn restore(
    folders: &[Folder],
    target: &Tree,
    (known, cache): (&Tree, &StatCache),
    reader: &BlobReader,
    progress: &Option<ProgressCallback>,
) -> Result<StatCache> {
    let known = reader.entries(known).unwrap_or_default();
    let roots = reader.entries(target)?;
    let tree_of =
        |roots, folder: &Folder| TreeEntry::find(roots, folder.root.name().as_bytes())?.tree();
    let total = folders.iter().filter_map(|folder| tree_of(&roots, folder)).map(|tree| tree.bytes);
    let counter =
        ProgressCounter::bytes(progress, "restoring", Some(total.fold(0, u64::saturating_add)));

    let mut restored = StatCache::default();
    for folder in folders {
        std::fs::create_dir_all(&folder.path).context("create", &folder.path)?;
        let Some(tree) = tree_of(&roots, folder) else { continue };
        let dir =
            OpenDir::open_root(&folder.path, DirAccess::Write).context("open", &folder.path)?;
        let restore = Restore {
            reader,
            counter: &counter,
            cache,
            keep_git: folder.keep_git,
            owner: Some(dir.status.owner).filter(|owner| is_root() && *owner != (0, 0)),
            similar: folder.similar.as_ref().and_then(|path| File::open(path).ok()).map(Into::into),
            changes: AtomicUsize::new(0),
            folders: Mutex::default(),
        };
        let path = Path::new(folder.root.name());
        let excluded = &folder.exclusions();
        let known_tree = tree_of(&known, folder);
        restore.folder(&RestoreDir { dir: &dir, path, depth: 0, excluded }, tree, known_tree)?;
        if restore.changes.into_inner() > MAX_SINGLE_FLUSHES {
            fs::syncfs(&dir).context("flush", &folder.path)?;
        }
        restored.learn(into_inner(restore.folders));
    }
    restored.instant = stat_cache::next_tick();
    Ok(restored)
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

struct Restore<'a> {
    reader: &'a BlobReader,
    counter: &'a ProgressCounter,
    cache: &'a StatCache,
    keep_git: bool,
    /// The owner of the restored folder, who gets the files that root creates.
    owner: Option<(u32, u32)>,
    similar: Option<OwnedFd>,
    changes: AtomicUsize,
    folders: Mutex<Vec<KnownFolder>>,
}

/// A folder that is being restored.
struct RestoreDir<'a> {
    dir: &'a OpenDir,
    path: &'a Path,
    depth: usize,
    excluded: &'a PathSet,
}

impl RestoreDir<'_> {
    fn check<T>(&self, action: &'static str, name: &[u8], result: Result<T, Errno>) -> Result<T> {
        result.or_else(|error| Err(error).context(action, self.path.join(as_path(name))))
    }

    fn enter<T>(
        &self,
        name: &[u8],
        work: impl FnOnce(&RestoreDir) -> Result<T>,
    ) -> Result<(OpenDir, T)> {
        let dir = self.check("open", name, self.dir.open_dir(name, DirAccess::Write))?;
        let (path, excluded) = (&self.path.join(as_path(name)), self.excluded.child(name));
        let result = work(&RestoreDir { dir: &dir, path, depth: self.depth + 1, excluded })?;
        Ok((dir, result))
    }
}

impl Restore<'_> {
    fn folder(&self, visit: &RestoreDir, target: &Tree, known: Option<&Tree>) -> Result<()> {
        if visit.depth > MAX_DEPTH {
            return Err(target.blob.pack.damaged());
        }
        let entries = self.reader.entries(target)?;
        let known = known
            .filter(|_| self.cache.trust(visit.path, &visit.dir.status) != CacheValidity::None);
        let known_entries = match known.filter(|known| *known != target) {
            Some(other) => &self.reader.entries(other).unwrap_or_default(),
            None if known.is_some() => &entries,
            None => &Vec::new(),
        };
        let live = visit.dir.list().context("list", visit.path)?;

        let unwanted =
            live.par_iter().filter(|(name, _)| TreeEntry::find(&entries, name).is_none());
        let removed = unwanted.map(|(name, _)| {
            let Some(status) = self.status(visit, name)? else { return Ok(false) };
            // No checkpoint holds a socket or a FIFO, so its absence there means nothing.
            let is_saved =
                status.kind.is_file() || status.kind.is_dir() || status.kind.is_symlink();
            Ok(is_saved && self.remove(visit, name, status.kind)?)
        });
        let has_removed = removed.try_reduce(|| false, |a, b| Ok(a || b))?;
        let created = entries.par_iter().map(|entry| {
            if self.is_left_alone(visit, &entry.name) {
                self.counter.add(entry.totals().1);
                return Ok(false);
            }
            let exists = live.binary_search_by(|(name, _)| name.cmp(&entry.name)).is_ok();
            let status = if exists { self.status(visit, &entry.name)? } else { None };
            self.entry(visit, entry, status, TreeEntry::find(known_entries, &entry.name))
        });
        if created.try_reduce(|| false, |a, b| Ok(a || b))? || has_removed {
            self.flush(visit.dir).context("flush", visit.path)?;
        }
        // Someone may add a name while this runs, so the next scan lists the folder.
        lock(&self.folders).push(KnownFolder::new(visit.path, &visit.dir.status, false));
        Ok(())
    }

    /// Restores one entry, and tells whether it had to create it.
    fn entry(
        &self,
        visit: &RestoreDir,
        entry: &TreeEntry,
        live: Option<FileStat>,
        known: Option<&TreeEntry>,
    ) -> Result<bool> {
        let name = &entry.name[..];
        let is_kept = match (&entry.node, &live) {
            (_, None) => false,
            (TreeNode::Folder(_), Some(live)) => live.kind.is_dir(),
            (TreeNode::File(content), Some(live)) => {
                self.keep_file(visit, entry, content, live, known)?
            }
            (TreeNode::Link(target), Some(live)) => {
                let text = fs::readlinkat(visit.dir, name, Vec::new());
                live.modified == entry.modified && text.is_ok_and(|text| text.as_bytes() == target)
            }
        };
        if let Some(live) = live.filter(|_| !is_kept)
            && !self.remove(visit, name, live.kind)?
        {
            // An excluded file keeps a folder from being removed.
            return visit.check("replace", name, Err(Errno::NOTEMPTY));
        }
        match &entry.node {
            TreeNode::Folder(tree) => self.subfolder(visit, entry, tree, known, is_kept)?,
            TreeNode::File(content) if is_kept => self.counter.add(content.size()),
            TreeNode::File(content) => self.create_file(visit, entry, content)?,
            TreeNode::Link(_) if is_kept => {}
            TreeNode::Link(target) => {
                let flags = AtFlags::SYMLINK_NOFOLLOW;
                let made = fs::symlinkat(&target[..], visit.dir, name)
                    .and_then(|()| {
                        self.chown_to_owner(|user, group| {
                            fs::chownat(visit.dir, name, user, group, flags)
                        })
                    })
                    .and_then(|()| fs::utimensat(visit.dir, name, &times(entry.modified), flags));
                visit.check("create", name, made)?;
            }
        }
        Ok(!is_kept)
    }

    fn subfolder(
        &self,
        visit: &RestoreDir,
        entry: &TreeEntry,
        tree: &Tree,
        known: Option<&TreeEntry>,
        exists: bool,
    ) -> Result<()> {
        let name = &entry.name[..];
        if !exists {
            visit.check("create", name, fs::mkdirat(visit.dir, name, Mode::RWXU))?;
        }
        let known = known.and_then(TreeEntry::tree);
        let (mut dir, ()) = visit.enter(name, |child| self.folder(child, tree, known))?;
        let mut finish = || {
            // A folder that is still root's was made by a restore, perhaps one that was stopped.
            if dir.status.owner.0 == 0 {
                self.chown_to_owner(|user, group| fs::fchown(&dir, user, group))?;
            }
            if FileStat::from(fs::fstat(&dir)?).modified != entry.modified {
                fs::futimens(&dir, &times(entry.modified))?;
            }
            dir.set_final_mode(entry.mode)
        };
        visit.check("restore", name, finish())
    }

    /// Keeps a live file if it has the right content, correcting its mode and time.
    fn keep_file(
        &self,
        visit: &RestoreDir,
        entry: &TreeEntry,
        content: &StoredContent,
        live: &FileStat,
        known: Option<&TreeEntry>,
    ) -> Result<bool> {
        let is_alike = (live.mode, live.modified) == (entry.mode, entry.modified);
        if !live.kind.is_file()
            || live.size != content.size()
            || (live.has_other_names && !is_alike)
        {
            return Ok(false);
        }
        let is_known = known.is_some_and(|known| {
            known.content() == Some(content) && self.cache.is_unchanged(live, known)
        });
        if is_known && is_alike {
            return Ok(true);
        }
        let Ok((file, _)) = visit.dir.open_file(&entry.name) else { return Ok(false) };
        if !is_known && !self.live(visit, entry, &file).holds(&self.reader.pieces(content)?) {
            return Ok(false);
        }
        // A restore that was stopped may have left it unflushed.
        let corrected = if is_alike { Ok(()) } else { set_attributes(&file, entry) };
        Ok(corrected.and_then(|()| self.flush(&file)).is_ok())
    }

    fn create_file(
        &self,
        visit: &RestoreDir,
        entry: &TreeEntry,
        content: &StoredContent,
    ) -> Result<()> {
        let name = &entry.name[..];
        let pieces = self.reader.pieces(content)?;
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let created = fs::openat(visit.dir, name, flags, Mode::RUSR | Mode::WUSR);
        let file = File::from(visit.check("create", name, created)?);
        let live = self.live(visit, entry, &file);
        visit.check(
            "create",
            name,
            self.chown_to_owner(|user, group| fs::fchown(&file, user, group)),
        )?;
        if self.reflink(&live, content.size(), &pieces) {
            self.counter.add(content.size());
        } else if let Err(error) = live.write(&pieces, self.reader) {
            // A partial file could be mistaken for the whole one. The write's error is the one to
            // report.
            let _ = fs::unlinkat(visit.dir, name, AtFlags::empty());
            return Err(error);
        }
        visit.check("write", name, set_attributes(&file, entry).and_then(|()| self.flush(&file)))
    }

    /// Fills an empty file with a reflink of the same path in the `similar` folder, if it can.
    fn reflink(&self, live: &LiveFile, size: u64, pieces: &[Piece]) -> bool {
        let Some(similar) = self.similar.as_ref().filter(|_| size >= MIN_REFLINK_SIZE) else {
            return false;
        };
        let path: std::path::PathBuf = live.folder.iter().skip(1).collect();
        let flags = OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        let source =
            fs::openat2(similar, path.join(as_path(live.name)), flags, Mode::empty(), resolve);
        if source.and_then(|source| fs::ioctl_ficlone(live.file, source)).is_err() {
            return false;
        }
        let is_same =
            live.file.metadata().is_ok_and(|clone| clone.len() == size) && live.holds(pieces);
        if !is_same {
            // If this fails, so will the writes that follow.
            let _ = live.file.set_len(0);
        }
        is_same
    }

    /// Removes an entry, except for excluded paths in it, and returns whether it is gone.
    fn remove(&self, visit: &RestoreDir, name: &[u8], kind: FileType) -> Result<bool> {
        if self.is_left_alone(visit, name) || visit.depth > 2 * MAX_DEPTH {
            return Ok(false);
        }
        let mut flags = AtFlags::empty();
        if kind.is_dir() {
            flags = AtFlags::REMOVEDIR;
            let (_, is_empty) = visit.enter(name, |child| {
                let names = child.dir.list().context("list", child.path)?;
                let removed = names.par_iter().map(|(name, _)| match self.status(child, name)? {
                    Some(status) => self.remove(child, name, status.kind),
                    None => Ok(true),
                });
                removed.try_reduce(|| true, |a, b| Ok(a && b))
            })?;
            if !is_empty {
                return Ok(false);
            }
        }
        visit.check("remove", name, fs::unlinkat(visit.dir, name, flags)).map(|()| true)
    }

    fn is_left_alone(&self, visit: &RestoreDir, name: &[u8]) -> bool {
        visit.excluded.child(name).is_member() || (self.keep_git && name == b".git")
    }

    fn status(&self, visit: &RestoreDir, name: &[u8]) -> Result<Option<FileStat>> {
        match visit.dir.status_of(name) {
            Err(Errno::NOENT) => Ok(None),
            other => visit.check("examine", name, other).map(Some),
        }
    }

    fn live<'a>(
        &'a self,
        visit: &'a RestoreDir,
        entry: &'a TreeEntry,
        file: &'a File,
    ) -> LiveFile<'a> {
        LiveFile { file, folder: visit.path, name: &entry.name, counter: self.counter }
    }

    fn chown_to_owner(
        &self,
        chown: impl FnOnce(Option<Uid>, Option<Gid>) -> Result<(), Errno>,
    ) -> Result<(), Errno> {
        let Some((user, group)) = self.owner else { return Ok(()) };
        chown(Some(Uid::from_raw(user)), Some(Gid::from_raw(group)))
    }

    fn flush(&self, changed: impl AsFd) -> Result<(), Errno> {
        let is_few = self.changes.fetch_add(1, Ordering::Relaxed) < MAX_SINGLE_FLUSHES;
        if is_few { fs::fsync(changed) } else { Ok(()) }
    }
}

fn set_attributes(file: &File, entry: &TreeEntry) -> Result<(), Errno> {
    // Drop set-id bits, or whoever can write to a bucket could plant a program that runs as the
    // restorer.
    fs::fchmod(file, Mode::from_raw_mode(entry.mode) - (Mode::SUID | Mode::SGID))?;
    fs::futimens(file, &times(entry.modified))
}

fn times(modified: Time) -> Timestamps {
    Timestamps {
        last_access: fs::Timespec { tv_sec: 0, tv_nsec: fs::UTIME_OMIT },
        last_modification: fs::Timespec {
            tv_sec: modified.seconds,
            tv_nsec: modified.nanoseconds.into(),
        },
    }
}
