//! Learns from inotify what changed since the last checkpoint.
//!
//! Events wait in the kernel's bounded queue until a checkpoint reads them, so a watcher has no
//! thread and uses no processor in between. They only ever narrow a scan: whenever they may be
//! incomplete, the next checkpoint looks at everything.

use std::collections::HashMap;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::{Errno, ioctl_fionread};
use stowbox_util::lock;

use super::access::{OpenDir, proc_path};
use super::mapped::Processes;
use super::{Folder, PathSet, Root, as_path};
use crate::format::tree::Tree;

/// Bounds a watcher's memory and its share of the user's watches.
const MAX_WATCHES: usize = 100_000;
/// Ends the reading of events that come as fast as they are read.
const MAX_EVENTS: usize = 100_000;

const EVENTS: WatchFlags = WatchFlags::MODIFY
    .union(WatchFlags::ATTRIB)
    .union(WatchFlags::CLOSE_WRITE)
    .union(WatchFlags::CREATE)
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::EXCL_UNLINK);

/// Makes the checkpoints of a running sandbox cost only what changed.
///
/// Creating a watcher does nothing. Its first checkpoint scans the folders and starts to watch
/// them. The default one cannot see writes through `mmap` until the file is closed.
#[derive(Debug, Default)]
pub struct Watcher {
    processes: Option<Processes>,
    inotify: Option<OwnedFd>,
    /// The checkpoint path of each watched folder.
    watches: Mutex<HashMap<i32, Box<Path>>>,
    has_gaps: AtomicBool,
    /// The folders and the tree of the last checkpoint. Events are relative to this.
    baseline: Option<(Vec<Folder>, Tree)>,
}

/// The changes since the last checkpoint.
pub(super) struct WatchEvents {
    pub(super) changed: PathSet,
    /// Whether nothing else has changed.
    pub(super) is_complete: bool,
}

impl Watcher {
    /// Makes a watcher that also reads, at each checkpoint, the files mapped for writing.
    ///
    /// `proc` is the sandbox's own `/proc`, such as `/proc/PID/root/proc`, and `mounts` are the
    /// paths of the roots inside the sandbox.
    pub fn with_processes(proc: impl Into<PathBuf>, mounts: Vec<(Root, PathBuf)>) -> Self {
        Self { processes: Some(Processes { proc: proc.into(), mounts }), ..Self::default() }
    }

    /// Returns whether nothing can have changed since its last checkpoint, without reading a folder.
    pub fn is_quiet(&self) -> bool {
        self.baseline.is_some()
            && !self.has_gaps.load(Ordering::Relaxed)
            && self.inotify.as_ref().is_some_and(|queue| ioctl_fionread(queue) == Ok(0))
            && self.mapped_files().is_empty()
    }

    pub(super) fn mapped_files(&self) -> Vec<PathBuf> {
        self.processes.as_ref().map(Processes::mapped_files).unwrap_or_default()
    }

    /// Drains the events. Until [`Self::set_baseline`], later ones count as incomplete.
    pub(super) fn take_events(&mut self, folders: &[Folder], base: Option<&Tree>) -> WatchEvents {
        let baseline = self.baseline.take();
        let is_current = baseline.is_some_and(|(old, tree)| old == folders && Some(&tree) == base);
        let has_gaps = self.has_gaps.swap(false, Ordering::Relaxed);
        let mut changed = PathSet::default();
        let is_whole = self.read_queue(&mut changed);
        if self.inotify.is_none() {
            self.inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        }
        let is_complete = is_current && is_whole && !has_gaps;
        if !is_complete {
            // The full scan that follows names each folder that is still there.
            lock(&self.watches).clear();
        }
        WatchEvents { changed, is_complete }
    }

    /// Records that the events taken last are in the checkpoint with this tree.
    pub(crate) fn set_baseline(&mut self, folders: &[Folder], tree: Tree) {
        self.baseline = Some((folders.to_vec(), tree));
    }

    /// Watches a folder. A scan calls this before it looks inside, so that it misses nothing.
    pub(super) fn watch(&self, dir: &OpenDir, path: &Path) {
        let mut watches = lock(&self.watches);
        let inotify = self.inotify.as_ref().filter(|_| watches.len() < MAX_WATCHES);
        match inotify.map(|inotify| inotify::add_watch(inotify, proc_path(dir), EVENTS)) {
            Some(Ok(watch)) => drop(watches.insert(watch, path.into())),
            _ => self.has_gaps.store(true, Ordering::Relaxed),
        }
    }

    /// Adds the queued events to `changed`, and returns whether none was lost.
    fn read_queue(&self, changed: &mut PathSet) -> bool {
        let Some(inotify) = &self.inotify else { return false };
        let mut watches = lock(&self.watches);
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut reader = inotify::Reader::new(inotify, &mut buffer);
        let mut is_whole = true;
        for _ in 0..MAX_EVENTS {
            let event = match reader.next() {
                Ok(event) => event,
                Err(error) => return is_whole && error == Errno::AGAIN,
            };
            let flags = event.events();
            is_whole &= !flags.contains(ReadFlags::QUEUE_OVERFLOW);
            let Some(folder) = watches.get(&event.wd()) else { continue };
            match event.file_name().map(|name| folder.join(as_path(name.to_bytes()))) {
                // A folder's new mode or time says nothing of what is in it.
                Some(path) if flags.contains(ReadFlags::ISDIR | ReadFlags::ATTRIB) => {
                    changed.lead_to(&path);
                }
                Some(path) => changed.insert(&path),
                None if flags.contains(ReadFlags::IGNORED) => {
                    changed.insert(folder);
                    watches.remove(&event.wd());
                }
                None => {}
            }
        }
        false
    }
}
