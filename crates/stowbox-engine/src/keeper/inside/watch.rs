//! Follows the changes in a folder with inotify, for the file server.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::mem::{MaybeUninit, take};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use stowbox_model::sandbox_api::error::{OpError, OpErrorKind, OpResult};
use stowbox_model::sandbox_api::files::FileEventKind;

/// How many changes may wait to be asked for.
const MAX_WAITING: usize = 50_000;

const KINDS: [(ReadFlags, FileEventKind); 6] = [
    (ReadFlags::CREATE, FileEventKind::Created),
    (ReadFlags::MOVED_TO, FileEventKind::Created),
    (ReadFlags::MODIFY, FileEventKind::Written),
    (ReadFlags::DELETE, FileEventKind::Removed),
    (ReadFlags::MOVED_FROM, FileEventKind::Renamed),
    (ReadFlags::ATTRIB, FileEventKind::Attributes),
];

pub(super) struct FolderWatcher {
    pub(super) inotify: OwnedFd,
    top: PathBuf,
    is_recursive: bool,
    /// Each watched folder, below `top`.
    folders: HashMap<i32, PathBuf>,
    waiting: Vec<(PathBuf, FileEventKind)>,
    has_lost_changes: bool,
}

impl FolderWatcher {
    pub(super) fn start(top: PathBuf, is_recursive: bool) -> io::Result<Self> {
        let mut watcher = Self {
            inotify: inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC)?,
            top,
            is_recursive,
            folders: HashMap::new(),
            waiting: Vec::new(),
            has_lost_changes: false,
        };
        watcher.add(Path::new(""), false).map(|()| watcher)
    }

    /// Watches a folder. If it `is_new`, what was put into it before the watch began is reported.
    fn add(&mut self, folder: &Path, is_new: bool) -> io::Result<()> {
        let changes = KINDS.iter().map(|(flag, _)| WatchFlags::from_bits_retain(flag.bits()));
        let flags = changes.fold(WatchFlags::ONLYDIR | WatchFlags::EXCL_UNLINK, WatchFlags::union);
        let mut pending = vec![folder.to_owned()];
        while let Some(next) = pending.pop() {
            let path = self.top.join(&next);
            match inotify::add_watch(&self.inotify, &path, flags) {
                Ok(id) => self.folders.insert(id, next.clone()),
                Err(Errno::NOSPC) => return Err(io::Error::other("the kernel has no watch left")),
                Err(error) if next == Path::new("") => return Err(error.into()),
                // The folder was removed, or this user cannot read it.
                Err(_) => continue,
            };
            let entries = self.is_recursive.then(|| fs::read_dir(&path));
            for entry in entries.into_iter().flatten().flatten().flatten() {
                let name = next.join(entry.file_name());
                if is_new {
                    self.note(name.clone(), FileEventKind::Created);
                }
                pending.extend(entry.file_type().is_ok_and(|kind| kind.is_dir()).then_some(name));
            }
        }
        Ok(())
    }

    fn forget(&mut self, folder: &Path) {
        for (id, _) in self.folders.extract_if(|_, path| path.starts_with(folder)) {
            let _ = inotify::remove_watch(&self.inotify, id);
        }
    }

    /// Reads what the kernel has queued.
    pub(super) fn catch_up(&mut self) -> io::Result<()> {
        let (queue, mut buffer) = (self.inotify.try_clone()?, [MaybeUninit::uninit(); 16 << 10]);
        let mut reader = inotify::Reader::new(queue, &mut buffer);
        // A program that never stops writing must not keep the caller from its answer.
        for count in 0.. {
            if count >= MAX_WAITING && reader.is_buffer_empty() {
                break;
            }
            match reader.next() {
                Ok(event) => {
                    let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
                    self.handle_event(event.wd(), event.events(), name);
                }
                Err(Errno::AGAIN) => break,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    fn handle_event(&mut self, id: i32, flags: ReadFlags, name: Option<&OsStr>) {
        self.has_lost_changes |= flags.contains(ReadFlags::QUEUE_OVERFLOW);
        if flags.contains(ReadFlags::IGNORED) {
            self.folders.remove(&id);
        }
        let Some((folder, name)) = self.folders.get(&id).zip(name) else { return };
        let path = folder.join(name);
        let Some(&(_, kind)) = KINDS.iter().find(|(flag, _)| flags.contains(*flag)) else { return };
        self.note(path.clone(), kind);
        match kind {
            _ if !(self.is_recursive && flags.contains(ReadFlags::ISDIR)) => {}
            FileEventKind::Created => {
                let is_watched = self.add(&path, flags.contains(ReadFlags::CREATE)).is_ok();
                self.has_lost_changes |= !is_watched;
            }
            FileEventKind::Renamed => self.forget(&path),
            _ => {}
        }
    }

    fn note(&mut self, path: PathBuf, kind: FileEventKind) {
        match self.waiting.len() < MAX_WAITING {
            true => self.waiting.push((path, kind)),
            false => self.has_lost_changes = true,
        }
    }

    pub(super) fn has_changes(&self) -> bool {
        self.has_lost_changes || !self.waiting.is_empty()
    }

    pub(super) fn take(&mut self) -> OpResult<Vec<(PathBuf, FileEventKind)>> {
        let changes = take(&mut self.waiting);
        match take(&mut self.has_lost_changes) {
            true => {
                Err(OpError::new(OpErrorKind::Failed, "changes were too many, and some were lost"))
            }
            false => Ok(changes),
        }
    }
}
