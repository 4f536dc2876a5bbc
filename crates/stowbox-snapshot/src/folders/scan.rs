//! Reads working folders into a tree, reusing all that is unchanged in the previous one.
//!
//! An entry that vanishes meanwhile is left out. One that cannot be read keeps what the previous
//! tree had for it, and is named: a failure to read is never recorded as a deletion.

use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use rayon::prelude::*;
use rustix::fs::{FileType, readlinkat};
use rustix::io::Errno;

use super::access::{Dir, Need, Status};
use super::file::LiveFile;
use super::stat_cache::{self, KnownFolder, StatCache, Trust};
use super::watcher::{Events, Watcher};
use super::{Folder, PathSet, Root, Skipped, as_path};
use crate::error::{Context, Result};
use crate::format::tree::{Entry, MAX_DEPTH, Node, Page, Time, Tree};
use crate::packs::content;
use crate::packs::writer::Writer;
use crate::progress::Meter;
use crate::threads::{into_inner, lock};

/// How long one `write` may go on after it has stamped the file, in seconds.
const LONGEST_WRITE: i64 = 2;

/// What a scan starts from.
pub(crate) struct Base {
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
    base: &Base,
    mut watcher: Option<&mut Watcher>,
    writer: &Writer,
    meter: &Meter,
) -> Result<Scanned> {
    let mut instant = stat_cache::now();
    let events = watcher.as_mut().map(|watcher| watcher.take_events(folders, base.tree.as_ref()));
    let Events { mut changed, is_complete } =
        events.unwrap_or(Events { changed: PathSet::default(), is_complete: false });
    let watcher = watcher.as_deref();
    let mut suspects = watcher.map(Watcher::mapped_files).unwrap_or_default();
    changed.extend(suspects.iter().chain(&base.cache.suspects));
    if watcher.is_some() {
        instant.seconds -= LONGEST_WRITE;
    }

    let new_scan = || Scan {
        base,
        watcher,
        writer,
        meter,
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
        // An event names one path of a file. Only a full scan finds its others.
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
    suspects.extend(unsaved.map(|skipped| skipped.path.clone()));
    cache.suspects = suspects;
    cache.learn(into_inner(scan.folders));
    Ok(Scanned { tree, cache, skipped })
}

struct Scan<'a> {
    base: &'a Base,
    watcher: Option<&'a Watcher>,
    writer: &'a Writer,
    meter: &'a Meter,
    folders: Mutex<Vec<KnownFolder>>,
    skipped: Mutex<Vec<Skipped>>,
    met_hard_link: AtomicBool,
}

/// What is known of a path before it is looked at.
#[derive(Clone, Copy)]
struct Place<'a> {
    depth: usize,
    previous: Option<&'a Entry>,
    excluded: &'a PathSet,
    changed: &'a PathSet,
    /// Whether `changed` holds every change at and beneath this path.
    is_watched: bool,
}

/// A folder that is being scanned.
struct Visit<'a> {
    dir: &'a Dir,
    path: &'a Path,
    place: Place<'a>,
    trust: Trust,
    has_left_out: AtomicBool,
}

/// Which entries of a folder to look at.
enum Survey<'a> {
    /// Those of the previous tree, and no others.
    SameNames,
    /// These. All others are gone.
    Listed(&'a [(Vec<u8>, FileType)]),
    /// These. All others are as they were.
    Changed(&'a [(Vec<u8>, FileType)]),
}

impl Scan<'_> {
    fn roots(&self, folders: &[Folder], changed: &PathSet, is_watched: bool) -> Result<Tree> {
        let previous = match self.base.tree.map(|tree| self.writer.reader.entries(&tree)) {
            Some(Err(error)) if self.base.is_damaged && error.is_bad_pack() => Vec::new(),
            other => other.transpose()?.unwrap_or_default(),
        };
        let scan_root = |folder: &Folder| {
            let name = folder.root.name().as_bytes();
            let place = Place {
                depth: 0,
                previous: Entry::find(&previous, name).filter(|_| !self.base.is_damaged),
                excluded: &folder.exclusions(),
                changed: changed.child(name),
                is_watched,
            };
            self.writer.set_sharing(folder.root == Root::Project);
            let dir = Dir::open_root(&folder.path, Need::Read).context("open", &folder.path)?;
            let node = Node::Folder(self.folder(&dir, as_path(name), place)?);
            Ok(Entry { name: name.into(), mode: 0o755, modified: Time::default(), node })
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

    fn folder(&self, dir: &Dir, path: &Path, mut place: Place) -> Result<Tree> {
        let cache = &self.base.cache;
        let previous = place.previous.and_then(Entry::tree);
        let trust = previous.map_or(Trust::None, |_| cache.trust(path, &dir.status));
        place.is_watched &= trust != Trust::None && !place.changed.is_member();
        if let Some(watcher) = self.watcher.filter(|_| !place.is_watched) {
            watcher.watch(dir, path);
        }
        let names: Vec<_>;
        let survey = if place.is_watched {
            names = place.changed.names().map(|name| (name.to_vec(), FileType::Unknown)).collect();
            Survey::Changed(&names)
        } else if trust == Trust::Listing && self.has_same_names(dir, place) {
            Survey::SameNames
        } else {
            names = match dir.list() {
                Err(Errno::NOENT) if place.depth > 0 => Vec::new(),
                other => other.context("list", path)?,
            };
            Survey::Listed(&names)
        };

        let visit = Visit { dir, path, place, trust, has_left_out: AtomicBool::new(false) };
        let old = previous.map(|tree| self.writer.reader.pages(tree)).transpose()?;
        let pages = match &old {
            None => self.page(&visit, None, survey)?,
            Some(old) => {
                let scan_page = |at| self.page(&visit, old.get(at), survey.within(old, at));
                let pages = (0..old.len()).into_par_iter().map(scan_page);
                pages.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect()
            }
        };
        if !place.is_watched {
            let known = KnownFolder::new(path, &dir.status, !visit.has_left_out.into_inner());
            lock(&self.folders).push(known);
        }
        match previous {
            Some(tree) if old.as_ref() == Some(&pages) => Ok(*tree),
            _ => self.writer.folder(&pages),
        }
    }

    fn has_same_names(&self, dir: &Dir, place: Place) -> bool {
        // A name may have come between the folder's opening and the start of its watch.
        let status =
            if self.watcher.is_some() { dir.status_of(b".").ok() } else { Some(dir.status) };
        let known = status.zip(place.previous);
        known.is_some_and(|(status, entry)| self.base.cache.is_unchanged(&status, entry))
    }

    /// Scans the range of names that a previous page covered, and returns what replaces it.
    fn page(&self, visit: &Visit, page: Option<&Page>, survey: Survey) -> Result<Vec<Page>> {
        if let (Some(page), Survey::Changed([])) = (page, &survey) {
            return Ok(vec![page.clone()]);
        }
        let old = self.writer.reader.entries_of(page.map(|page| &page.tree))?;
        let mut entries: Vec<_> = match survey {
            Survey::SameNames => {
                let look = |old: &Entry| self.entry(visit, &old.name, FileType::Unknown, Some(old));
                old.par_iter().filter_map(|old| look(old).transpose()).collect::<Result<_>>()?
            }
            Survey::Listed(names) | Survey::Changed(names) => {
                let look = |name, kind| self.entry(visit, name, kind, Entry::find(&old, name));
                let found =
                    names.par_iter().filter_map(|(name, kind)| look(name, *kind).transpose());
                found.collect::<Result<_>>()?
            }
        };
        if let Survey::Changed(names) = survey {
            let is_named =
                |old: &Entry| names.binary_search_by(|(name, _)| name.cmp(&old.name)).is_ok();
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
        visit: &Visit,
        name: &[u8],
        kind: FileType,
        previous: Option<&Entry>,
    ) -> Result<Option<Entry>> {
        let place = Place {
            depth: visit.place.depth + 1,
            previous,
            excluded: visit.place.excluded.child(name),
            changed: visit.place.changed.child(name),
            is_watched: visit.place.is_watched,
        };
        if place.excluded.is_member() {
            visit.has_left_out.store(true, Ordering::Relaxed);
            let Some(bytes) = place.excluded.replacement() else { return Ok(None) };
            let Ok(Status { mode, modified, .. }) = visit.dir.status_of(name) else {
                return Ok(None);
            };
            let content = content::store(self.writer, bytes, previous.and_then(Entry::content))?;
            return Ok(Some(Entry {
                name: name.into(),
                mode,
                modified,
                node: Node::File(content),
            }));
        }
        let mut outcome = self.look(visit, name, kind, place)?;
        if let Err(Errno::LOOP | Errno::NOTDIR | Errno::INVAL) = outcome {
            // It was replaced by another kind of thing since it was listed.
            outcome = self.look(visit, name, FileType::Unknown, place)?;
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
        visit: &Visit,
        name: &[u8],
        mut kind: FileType,
        place: Place,
    ) -> Result<Result<Option<Entry>, Errno>> {
        macro_rules! attempt {
            ($call:expr) => {
                match $call {
                    Ok(value) => value,
                    Err(error) => return Ok(Err(error)),
                }
            };
        }
        let Visit { dir, path, trust, .. } = *visit;
        let candidate =
            place.previous.filter(|_| trust != Trust::None && !place.changed.is_member());
        if kind == FileType::Unknown || (candidate.is_some() && kind != FileType::Directory) {
            let status = attempt!(dir.status_of(name));
            kind = status.kind;
            let unchanged = candidate.filter(|entry| self.base.cache.is_unchanged(&status, entry));
            if unchanged.is_some() && kind != FileType::Directory {
                return Ok(Ok(unchanged.cloned()));
            }
        }
        let found = |status: Status, node| {
            Some(Entry { name: name.into(), mode: status.mode, modified: status.modified, node })
        };
        Ok(Ok(match kind {
            FileType::RegularFile => {
                let (file, status) = attempt!(dir.open_file(name));
                let live = LiveFile { file: &file, folder: path, name, meter: self.meter };
                let previous = place.previous.and_then(Entry::content);
                let content = attempt!(live.store(&status, self.writer, previous)?);
                let entry = found(status, Node::File(content));
                if place.is_watched && status.has_other_names && entry.as_ref() != place.previous {
                    self.met_hard_link.store(true, Ordering::Relaxed);
                }
                entry
            }
            FileType::Symlink => {
                let status = attempt!(dir.status_of(name));
                found(status, Node::Link(attempt!(readlinkat(dir, name, Vec::new())).into_bytes()))
            }
            FileType::Directory if place.depth <= MAX_DEPTH => {
                let child = attempt!(dir.open_dir(name, Need::Read));
                let tree = self.folder(&child, &path.join(as_path(name)), place)?;
                found(child.status, Node::Folder(tree))
            }
            FileType::Directory => self.skip(visit, name, Skipped::TOO_DEEP),
            FileType::Fifo => self.skip(visit, name, "is a FIFO"),
            FileType::Socket => self.skip(visit, name, "is a socket"),
            _ => self.skip(visit, name, "is a device"),
        }))
    }

    fn skip(&self, visit: &Visit, name: &[u8], reason: &'static str) -> Option<Entry> {
        visit.has_left_out.store(true, Ordering::Relaxed);
        lock(&self.skipped).push(Skipped { path: visit.path.join(as_path(name)), reason });
        None
    }
}

impl Survey<'_> {
    /// Narrows to the names that belong in one of a folder's pages.
    fn within(&self, pages: &[Page], at: usize) -> Self {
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
