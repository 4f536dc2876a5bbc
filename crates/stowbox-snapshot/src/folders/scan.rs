//! Reads working folders into a tree, reusing all that is unchanged in the previous one.
//!
//! An entry that vanishes meanwhile is left out. One that cannot be read keeps what the previous
//! tree had for it, and is reported: a failure to read is never recorded as a deletion.

use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use rayon::prelude::*;
use rustix::fs::{FileType, readlinkat};
use rustix::io::Errno;
use stowbox_util::{into_inner, lock};

use super::access::{DirAccess, FileStat, OpenDir};
use super::file::LiveFile;
use super::stat_cache::{self, CacheValidity, KnownFolder, StatCache};
use super::watcher::{WatchEvents, Watcher};
use super::{Folder, PathSet, Root, Skipped, as_path};
use crate::error::{IoContext, Result};
use crate::format::tree::{MAX_DEPTH, Time, Tree, TreeEntry, TreeNode, TreePage};
use crate::packs::content;
use crate::packs::writer::BlobWriter;
use crate::progress::ProgressCounter;

/// How long one `write` may go on after it has stamped the file, in seconds.
const MAX_WRITE: i64 = 2;

/// The previous state that a scan builds on.
pub(crate) struct ScanBase {
    /// The previous checkpoint's roots. Those that are not scanned are carried over.
    pub(crate) tree: Option<Tree>,
    /// Whether to store the scanned roots afresh, because the previous tree is damaged.
    pub(crate) is_damaged: bool,
    pub(crate) cache: StatCache,
}

pub(crate) struct Scanned {
    pub(crate) tree: Tree,
    pub(crate) cache: StatCache,
    pub(crate) skipped: Vec<Skipped>,
}

/// Scans folders in the current thread pool.
pub(crate) fn scan(
    folders: &[Folder],
    base: &ScanBase,
    mut watcher: Option<&mut Watcher>,
    writer: &BlobWriter,
    counter: &ProgressCounter,
) -> Result<Scanned> {
    let mut instant = stat_cache::now();
    let events = watcher.as_mut().map(|watcher| watcher.take_events(folders, base.tree.as_ref()));
    let WatchEvents { mut changed, is_complete } =
        events.unwrap_or(WatchEvents { changed: PathSet::default(), is_complete: false });
    let watcher = watcher.as_deref();
    let mut always_read = watcher.map(Watcher::mapped_files).unwrap_or_default();
    changed.extend(always_read.iter().chain(&base.cache.always_read));
    if watcher.is_some() {
        instant.seconds -= MAX_WRITE;
    }

    let new_scan = || TreeScan {
        base,
        watcher,
        writer,
        counter,
        folders: Mutex::default(),
        skipped: Mutex::default(),
        met_hard_link: AtomicBool::new(false),
    };
    let mut scan = new_scan();
    let mut tree = scan.roots(folders, &changed, is_complete)?;
    let mut cache = StatCache::default();
    if !is_complete {
        cache.instant = instant.max(base.cache.instant);
    } else if scan.met_hard_link.load(Ordering::Relaxed) {
        // An event names one path of a hard-linked file. Only a full scan finds its other paths.
        scan = new_scan();
        tree = scan.roots(folders, &changed, false)?;
        cache.instant = instant.max(base.cache.instant);
    } else {
        // The instant stays, so that the next full scan checks what the events claimed.
        cache.instant = base.cache.instant;
        cache.folders.clone_from(&base.cache.folders);
    }

    let mut skipped = into_inner(scan.skipped);
    skipped.sort_unstable();
    let unsaved = skipped.iter().filter(|skipped| skipped.holds_data());
    always_read.extend(unsaved.map(|skipped| skipped.path.clone()));
    cache.always_read = always_read;
    cache.learn(into_inner(scan.folders));
    Ok(Scanned { tree, cache, skipped })
}

struct TreeScan<'a> {
    base: &'a ScanBase,
    watcher: Option<&'a Watcher>,
    writer: &'a BlobWriter,
    counter: &'a ProgressCounter,
    folders: Mutex<Vec<KnownFolder>>,
    skipped: Mutex<Vec<Skipped>>,
    met_hard_link: AtomicBool,
}

/// The known state of a path before it is scanned.
#[derive(Clone, Copy)]
struct PathState<'a> {
    depth: usize,
    previous: Option<&'a TreeEntry>,
    excluded: &'a PathSet,
    changed: &'a PathSet,
    /// Whether `changed` holds every change at and beneath this path.
    is_watched: bool,
}

/// A folder that is being scanned.
struct ScanDir<'a> {
    dir: &'a OpenDir,
    path: &'a Path,
    state: PathState<'a>,
    trust: CacheValidity,
    has_left_out: AtomicBool,
}

/// The entries of a folder that need scanning.
enum EntrySelection<'a> {
    /// Only the names of the previous tree.
    SameNames,
    /// A full listing. All other names are gone.
    Listed(&'a [(Vec<u8>, FileType)]),
    /// The names that had events. All others are unchanged.
    Changed(&'a [(Vec<u8>, FileType)]),
}

impl TreeScan<'_> {
    fn roots(&self, folders: &[Folder], changed: &PathSet, is_watched: bool) -> Result<Tree> {
        let previous = match self.base.tree.map(|tree| self.writer.reader.entries(&tree)) {
            Some(Err(error)) if self.base.is_damaged && error.is_bad_pack() => Vec::new(),
            other => other.transpose()?.unwrap_or_default(),
        };
        let scan_root = |folder: &Folder| {
            let name = folder.root.name().as_bytes();
            let state = PathState {
                depth: 0,
                previous: TreeEntry::find(&previous, name).filter(|_| !self.base.is_damaged),
                excluded: &folder.exclusions(),
                changed: changed.child(name),
                is_watched,
            };
            self.writer.set_sharing(folder.root == Root::Project);
            let dir =
                OpenDir::open_root(&folder.path, DirAccess::Read).context("open", &folder.path)?;
            let node = TreeNode::Folder(self.folder(&dir, as_path(name), state)?);
            Ok(TreeEntry { name: name.into(), mode: 0o755, modified: Time::default(), node })
        };
        let mut roots: Vec<_> = folders.iter().map(scan_root).collect::<Result<_>>()?;
        roots.extend(previous.iter().cloned());
        roots.sort_by(|a, b| a.name.cmp(&b.name));
        roots.dedup_by(|a, b| a.name == b.name);
        match self.base.tree {
            Some(tree) if roots == previous && !self.base.is_damaged => Ok(tree),
            _ => self.writer.leaf(&roots),
        }
    }

    fn folder(&self, dir: &OpenDir, path: &Path, mut state: PathState) -> Result<Tree> {
        let cache = &self.base.cache;
        let previous = state.previous.and_then(TreeEntry::tree);
        let trust = previous.map_or(CacheValidity::None, |_| cache.trust(path, &dir.status));
        state.is_watched &= trust != CacheValidity::None && !state.changed.is_member();
        if let Some(watcher) = self.watcher.filter(|_| !state.is_watched) {
            watcher.watch(dir, path);
        }
        let names: Vec<_>;
        let selection = if state.is_watched {
            names = state.changed.names().map(|name| (name.to_vec(), FileType::Unknown)).collect();
            EntrySelection::Changed(&names)
        } else if trust == CacheValidity::Listing && self.has_same_names(dir, state) {
            EntrySelection::SameNames
        } else {
            names = match dir.list() {
                Err(Errno::NOENT) if state.depth > 0 => Vec::new(),
                other => other.context("list", path)?,
            };
            EntrySelection::Listed(&names)
        };

        let visit = ScanDir { dir, path, state, trust, has_left_out: AtomicBool::new(false) };
        let old = previous.map(|tree| self.writer.reader.pages(tree)).transpose()?;
        let pages = match &old {
            None => self.page(&visit, None, selection)?,
            Some(old) => {
                let scan_page = |at| self.page(&visit, old.get(at), selection.within(old, at));
                let pages = (0..old.len()).into_par_iter().map(scan_page);
                pages.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect()
            }
        };
        if !state.is_watched {
            let known = KnownFolder::new(path, &dir.status, !visit.has_left_out.into_inner());
            lock(&self.folders).push(known);
        }
        match previous {
            Some(tree) if old.as_ref() == Some(&pages) => Ok(*tree),
            _ => self.writer.folder(&pages),
        }
    }

    fn has_same_names(&self, dir: &OpenDir, state: PathState) -> bool {
        // A name may have come between the folder's opening and the start of its watch.
        let status =
            if self.watcher.is_some() { dir.status_of(b".").ok() } else { Some(dir.status) };
        let known = status.zip(state.previous);
        known.is_some_and(|(status, entry)| self.base.cache.is_unchanged(&status, entry))
    }

    /// Scans the range of names that a previous page covered, and returns what replaces it.
    fn page(
        &self,
        visit: &ScanDir,
        page: Option<&TreePage>,
        selection: EntrySelection,
    ) -> Result<Vec<TreePage>> {
        if let (Some(page), EntrySelection::Changed([])) = (page, &selection) {
            return Ok(vec![page.clone()]);
        }
        let old = self.writer.reader.entries_of(page.map(|page| &page.tree))?;
        let mut entries: Vec<_> = match selection {
            EntrySelection::SameNames => {
                let look =
                    |old: &TreeEntry| self.entry(visit, &old.name, FileType::Unknown, Some(old));
                old.par_iter().filter_map(|old| look(old).transpose()).collect::<Result<_>>()?
            }
            EntrySelection::Listed(names) | EntrySelection::Changed(names) => {
                let look = |name, kind| self.entry(visit, name, kind, TreeEntry::find(&old, name));
                let found =
                    names.par_iter().filter_map(|(name, kind)| look(name, *kind).transpose());
                found.collect::<Result<_>>()?
            }
        };
        if let EntrySelection::Changed(names) = selection {
            let is_named =
                |old: &TreeEntry| names.binary_search_by(|(name, _)| name.cmp(&old.name)).is_ok();
            entries.extend(old.iter().filter(|old| !is_named(old)).cloned());
            entries.sort_by(|a, b| a.name.cmp(&b.name));
        }
        match page {
            Some(page) if entries == old => Ok(vec![page.clone()]),
            _ => self.writer.pages(&entries),
        }
    }

    fn entry(
        &self,
        visit: &ScanDir,
        name: &[u8],
        kind: FileType,
        previous: Option<&TreeEntry>,
    ) -> Result<Option<TreeEntry>> {
        let state = PathState {
            depth: visit.state.depth + 1,
            previous,
            excluded: visit.state.excluded.child(name),
            changed: visit.state.changed.child(name),
            is_watched: visit.state.is_watched,
        };
        if state.excluded.is_member() {
            visit.has_left_out.store(true, Ordering::Relaxed);
            let Some(bytes) = state.excluded.replacement() else { return Ok(None) };
            let Ok(FileStat { mode, modified, .. }) = visit.dir.status_of(name) else {
                return Ok(None);
            };
            let content =
                content::store(self.writer, bytes, previous.and_then(TreeEntry::content))?;
            return Ok(Some(TreeEntry {
                name: name.into(),
                mode,
                modified,
                node: TreeNode::File(content),
            }));
        }
        let mut outcome = self.look(visit, name, kind, state)?;
        if let Err(Errno::LOOP | Errno::NOTDIR | Errno::INVAL) = outcome {
            // The entry's type changed after it was listed.
            outcome = self.look(visit, name, FileType::Unknown, state)?;
        }
        match outcome {
            Ok(entry) => Ok(entry),
            Err(Errno::NOENT) => Ok(None),
            Err(error @ (Errno::MFILE | Errno::NFILE | Errno::NOMEM)) => {
                Err(error).context("open", visit.path.join(as_path(name)))
            }
            Err(_) => {
                self.skip(visit, name, Skipped::UNREADABLE);
                Ok(previous.cloned())
            }
        }
    }

    /// The inner error is this entry's alone. The outer one ends the scan.
    fn look(
        &self,
        visit: &ScanDir,
        name: &[u8],
        mut kind: FileType,
        state: PathState,
    ) -> Result<Result<Option<TreeEntry>, Errno>> {
        macro_rules! attempt {
            ($call:expr) => {
                match $call {
                    Ok(value) => value,
                    Err(error) => return Ok(Err(error)),
                }
            };
        }
        let ScanDir { dir, path, trust, .. } = *visit;
        let candidate =
            state.previous.filter(|_| trust != CacheValidity::None && !state.changed.is_member());
        if kind == FileType::Unknown || (candidate.is_some() && kind != FileType::Directory) {
            let status = attempt!(dir.status_of(name));
            kind = status.kind;
            let unchanged = candidate.filter(|entry| self.base.cache.is_unchanged(&status, entry));
            if unchanged.is_some() && kind != FileType::Directory {
                return Ok(Ok(unchanged.cloned()));
            }
        }
        let found = |status: FileStat, node| {
            Some(TreeEntry {
                name: name.into(),
                mode: status.mode,
                modified: status.modified,
                node,
            })
        };
        Ok(Ok(match kind {
            FileType::RegularFile => {
                let (file, status) = attempt!(dir.open_file(name));
                let live = LiveFile { file: &file, folder: path, name, counter: self.counter };
                let previous = state.previous.and_then(TreeEntry::content);
                let content = attempt!(live.store(&status, self.writer, previous)?);
                let entry = found(status, TreeNode::File(content));
                if state.is_watched && status.has_other_names && entry.as_ref() != state.previous {
                    self.met_hard_link.store(true, Ordering::Relaxed);
                }
                entry
            }
            FileType::Symlink => {
                let status = attempt!(dir.status_of(name));
                found(
                    status,
                    TreeNode::Link(attempt!(readlinkat(dir, name, Vec::new())).into_bytes()),
                )
            }
            FileType::Directory if state.depth <= MAX_DEPTH => {
                let child = attempt!(dir.open_dir(name, DirAccess::Read));
                let tree = self.folder(&child, &path.join(as_path(name)), state)?;
                found(child.status, TreeNode::Folder(tree))
            }
            FileType::Directory => self.skip(visit, name, Skipped::TOO_DEEP),
            FileType::Fifo => self.skip(visit, name, "is a FIFO"),
            FileType::Socket => self.skip(visit, name, "is a socket"),
            _ => self.skip(visit, name, "is a device"),
        }))
    }

    fn skip(&self, visit: &ScanDir, name: &[u8], reason: &'static str) -> Option<TreeEntry> {
        visit.has_left_out.store(true, Ordering::Relaxed);
        lock(&self.skipped).push(Skipped { path: visit.path.join(as_path(name)), reason });
        None
    }
}

impl EntrySelection<'_> {
    /// Narrows to the names that belong in one of a folder's pages.
    fn within(&self, pages: &[TreePage], at: usize) -> Self {
        let range = |names: &[(Vec<u8>, FileType)]| {
            let start_of = |at: usize| match pages.get(at) {
                _ if at == 0 => 0,
                Some(page) => names.partition_point(|(name, _)| *name < page.first),
                None => names.len(),
            };
            start_of(at)..start_of(at + 1)
        };
        match *self {
            Self::SameNames => Self::SameNames,
            Self::Listed(names) => Self::Listed(&names[range(names)]),
            Self::Changed(names) => Self::Changed(&names[range(names)]),
        }
    }
}
