//! The file server, which works for a caller outside. It is an ordinary process of the sandbox,
//! so the kernel decides what it may do, and it needs nothing of the image.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::OFlags;
use rustix::io::retry_on_intr;
use serde::Serialize;
use stowbox_model::sandbox_api::error::{OpError, OpResult};
use stowbox_model::sandbox_api::files::{
    FileEvent, FileEventKind, FileInfo, FileOp, WatchRequest, absolute,
};

use super::describe::{Describer, replace_tags, tags_of};
use super::watch::FolderWatcher;
use crate::keeper::frames;

/// Up to this much of a file's new content waits in memory, and the rest beside the file.
const SPOOLED_IN_MEMORY: usize = 4 << 20;

struct FileServer {
    input: File,
    output: File,
    describer: Describer,
}

/// Serves the requests that come on stdin, until that is closed. Relative paths start at `home`.
pub fn serve_files(home: PathBuf) -> io::Result<()> {
    let mut server = FileServer {
        input: io::stdin().as_fd().try_clone_to_owned()?.into(),
        output: io::stdout().as_fd().try_clone_to_owned()?.into(),
        describer: Describer::new(),
    };
    let at = |path: &str| absolute(&home, path);
    while let Ok(operation) = frames::receive(&mut server.input) {
        let describer = &server.describer;
        match operation {
            FileOp::Describe(path) => server.answer(describer.describe(&at(&path))),
            FileOp::List { path, depth } => server.answer(describer.list(&at(&path), depth)),
            FileOp::MakeFolder(path) => server.answer_with(&at(&path), make_folder),
            FileOp::Rename { from, to } => {
                server.answer_with(&at(&to), |to| rename(&at(&from), to))
            }
            FileOp::Remove(path) => {
                let path = at(&path);
                server.answer(remove(&path).map_err(OpError::cannot("remove", &path)))
            }
            FileOp::Read(path) => server.read(&at(&path)),
            FileOp::Write { path, tags } => server.write(&at(&path), &tags),
            FileOp::Watch { watch, is_polled } => {
                return server.watch(at(&watch.path), &watch, is_polled);
            }
        }?;
    }
    Ok(())
}

impl FileServer {
    fn answer(&self, outcome: OpResult<impl Serialize>) -> io::Result<()> {
        frames::send(&mut &self.output, &outcome)
    }

    /// Answers with what is at `path` after `work`.
    fn answer_with(&self, path: &Path, work: impl FnOnce(&Path) -> OpResult<()>) -> io::Result<()> {
        self.answer(work(path).and_then(|()| self.describer.describe(path)))
    }

    /// Tells the caller whether a file or a watch could be opened, and returns it if so.
    fn acknowledge<T>(&self, opened: OpResult<T>) -> io::Result<Option<T>> {
        self.answer(opened.as_ref().map(drop).map_err(OpError::clone))?;
        Ok(opened.ok())
    }

    fn read(&mut self, path: &Path) -> io::Result<()> {
        let opened =
            open_regular(path, File::options().read(true)).map_err(OpError::cannot("read", path));
        let Some(mut file) = self.acknowledge(opened)? else { return Ok(()) };
        let sent = frames::send_content(&mut self.output, &mut file)?;
        frames::write(&mut self.output, &[])?;
        self.answer(sent.map_err(OpError::cannot("read", path)))
    }

    /// Reports changes until the caller disconnects.
    fn watch(&mut self, top: PathBuf, watch: &WatchRequest, is_polled: bool) -> io::Result<()> {
        let started = FolderWatcher::start(top.clone(), watch.is_recursive)
            .map_err(OpError::cannot("watch", &top));
        let Some(mut watcher) = self.acknowledge(started)? else { return Ok(()) };
        loop {
            let mut watched = [
                PollFd::new(&self.input, PollFlags::IN),
                PollFd::new(&watcher.inotify, PollFlags::IN),
            ];
            retry_on_intr(|| poll(&mut watched, None))?;
            let is_asked = !watched[0].revents().is_empty();
            if is_asked && frames::read(&mut self.input).is_err() {
                return Ok(());
            }
            watcher.catch_up()?;
            if is_asked || (!is_polled && watcher.has_changes()) {
                let describe = |(name, kind): (PathBuf, FileEventKind)| {
                    let is_there = !matches!(kind, FileEventKind::Removed | FileEventKind::Renamed);
                    let file = (watch.describes && is_there)
                        .then(|| self.describer.describe(&top.join(&name)).ok());
                    FileEvent {
                        name: name.to_string_lossy().into_owned(),
                        kind,
                        file: file.flatten(),
                    }
                };
                let changes =
                    watcher.take().map(|all| Vec::from_iter(all.into_iter().map(describe)));
                self.answer(changes)?;
            }
        }
    }

    /// Writes in place, as an editor does, so links, the mode and watchers see the same file.
    fn write(&mut self, path: &Path, tags: &BTreeMap<String, String>) -> io::Result<()> {
        let is_new = fs::symlink_metadata(path).is_err();
        let opened = make_parents(path)
            .and_then(|()| open_regular(path, File::options().write(true).create(true)))
            .map_err(OpError::cannot("write", path));
        let Some(mut file) = self.acknowledge(opened)? else { return Ok(()) };
        let filled = match is_new {
            true => self.fill(&mut file),
            false => self.refill(&mut file, path.parent().unwrap_or(path)),
        };
        let written = filled.map(|filled| filled.and_then(|()| replace_tags(&file, tags)));
        if is_new && !matches!(written, Ok(Ok(()))) {
            let _ = fs::remove_file(path);
        }
        let written: OpResult<FileInfo> = (written?.map_err(OpError::cannot("write", path)))
            .and_then(|()| self.describer.describe(path));
        self.answer(written)
    }

    /// Writes the caller's content. The outer error means that the caller has disconnected.
    fn fill(&mut self, file: &mut impl Write) -> io::Result<io::Result<()>> {
        let mut written = Ok(());
        loop {
            match frames::read(&mut self.input)? {
                end if end.is_empty() => return Ok(written),
                piece => written = written.and_then(|()| file.write_all(&piece)),
            }
        }
    }

    /// Keeps the old content until all of the new has come.
    fn refill(&mut self, file: &mut File, folder: &Path) -> io::Result<io::Result<()>> {
        let mut spool = tempfile::spooled_tempfile_in(SPOOLED_IN_MEMORY, folder);
        Ok(self.fill(&mut spool)?.and_then(|()| {
            spool.rewind()?;
            let length = io::copy(&mut spool, file)?;
            if file.metadata()?.len() > length { file.set_len(length) } else { Ok(()) }
        }))
    }
}

/// Never waits, as it would for the other end of a FIFO.
fn open_regular(path: &Path, options: &mut fs::OpenOptions) -> io::Result<File> {
    let not_regular = || io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file");
    match fs::metadata(path) {
        Ok(found) if found.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
        Ok(found) if !found.is_file() => Err(not_regular()),
        _ => options.custom_flags(OFlags::NONBLOCK.bits().cast_signed()).open(path),
    }
}

fn make_parents(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all).map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => io::ErrorKind::NotADirectory.into(),
        _ => error,
    })
}

fn make_folder(path: &Path) -> OpResult<()> {
    match make_parents(path).and_then(|()| fs::create_dir(path)) {
        Err(_) if path.is_dir() => Err(io::ErrorKind::AlreadyExists.into()),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            Err(io::ErrorKind::NotADirectory.into())
        }
        made => made,
    }
    .map_err(OpError::cannot("make", path))
}

fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Err(error),
        Err(_) => Ok(()),
    }
}

fn rename(from: &Path, to: &Path) -> OpResult<()> {
    let moved = fs::symlink_metadata(from).and_then(|_| make_parents(to));
    match moved.and_then(|()| fs::rename(from, to)) {
        // `/tmp`, the home and the project are three mounts.
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => move_by_copy(from, to),
        moved => moved,
    }
    .map_err(OpError::cannot("move", from))
}

/// The copy takes its name only when it is whole, and only then does the original go.
fn move_by_copy(from: &Path, to: &Path) -> io::Result<()> {
    let stage =
        tempfile::Builder::new().prefix(".moving-").tempdir_in(to.parent().unwrap_or(to))?;
    let copied = stage.path().join("copy");
    copy(from, &copied)?;
    fs::rename(&copied, to)?;
    remove(from)
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let found = fs::symlink_metadata(from)?;
    if found.is_symlink() {
        return symlink(fs::read_link(from)?, to);
    }
    let made = if found.is_dir() {
        fs::create_dir(to)?;
        for entry in fs::read_dir(from)? {
            let name = entry?.file_name();
            copy(&from.join(&name), &to.join(&name))?;
        }
        File::open(to)?
    } else {
        let mut made = File::create(to)?;
        io::copy(&mut open_regular(from, File::options().read(true))?, &mut made)?;
        made
    };
    // Some kernels keep no attributes in `/tmp`.
    let _ = replace_tags(&made, &tags_of(from));
    made.set_modified(found.modified()?)?;
    made.set_permissions(found.permissions())
}
