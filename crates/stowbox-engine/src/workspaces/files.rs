//! Single files of a workspace.

use std::fs::File;
use std::io::{self, Read, Seek, Write};

use stowbox_files::{Entry, Folder, WorkspacePath};
use stowbox_snapshot::Snapshot;

use super::held::{Held, Need};
use super::{Moment, Progress, Unit, Workspaces, past};
use crate::error::{Attempt, Error, ErrorKind, Result};
use crate::names::WorkspaceName;

/// Up to this much of an upload waits in memory, and the rest on disk.
const SPOOLED_IN_MEMORY: usize = 1 << 20;

/// Where a moment's files are read from.
enum View {
    Folder(Folder),
    Checkpoint(Box<Snapshot>),
}

/// A file or an archive that has been found, and is ready to be streamed.
pub struct Content<'a>(pub(super) Box<Streamer<'a>>);

type Streamer<'a> = dyn FnOnce(&mut dyn Write) -> Result<()> + 'a;

impl Content<'_> {
    /// Streams it to `out`. After an error, what `out` got is incomplete.
    pub fn write_to(self, out: &mut dyn Write) -> Result<()> {
        self.0(out)
    }
}

impl Workspaces<'_> {
    /// Lists a folder by name. Anything else lists as itself.
    pub fn list_files(&self, moment: &Moment, path: &WorkspacePath) -> Result<Vec<Entry>> {
        match self.view(moment, path)? {
            View::Folder(folder) => Ok(folder.list(path)?),
            View::Checkpoint(snapshot) => past::list(&snapshot, path),
        }
    }

    /// Finds a regular file.
    pub fn get_file(&self, moment: &Moment, path: &WorkspacePath) -> Result<Content<'_>> {
        Ok(match self.view(moment, path)? {
            View::Folder(folder) => {
                let (file, path) = (folder.read(path)?, path.clone());
                Content(Box::new(move |out| {
                    self.copy("reading", size_of(&file), file, out)
                        .cannot(format_args!("copy {path}"))
                }))
            }
            View::Checkpoint(snapshot) => {
                let stored = past::find_file(&snapshot, path)?;
                Content(Box::new(move |out| Ok(snapshot.read(&stored, out).map(drop)?)))
            }
        })
    }

    /// Writes a file and its parents atomically, and returns its size.
    pub fn put_file(
        &self,
        name: &WorkspaceName,
        path: &WorkspacePath,
        content: impl Read,
    ) -> Result<u64> {
        // The content may come slowly, or from a command that needs this workspace's lock.
        let mut spool = tempfile::spooled_tempfile_in(SPOOLED_IN_MEMORY, self.engine.home.path());
        self.copy("receiving", None, content, &mut spool)
            .cannot(format_args!("read the content for {path}"))?;
        self.change(name, |held| {
            spool.rewind().cannot(format_args!("read the content for {path}"))?;
            held.edit(&format!("put {path}"), path, |folder| Ok(folder.put(path, &mut spool)?))
        })
    }

    /// Removes a file, a link or a folder. One that is missing is no error.
    pub fn remove_file(
        &self,
        name: &WorkspaceName,
        path: &WorkspacePath,
        recursive: bool,
    ) -> Result<()> {
        self.change(name, |held| {
            held.fill()?;
            if let Some(folder) = held.history.workspace.host_folder(path.root()) {
                let message = format!("{path} is in the host folder {}", folder.display());
                return Err(Error::new(ErrorKind::Conflict, message).with_hint(
                    "stowbox deletes nothing from a folder of yours. Remove it there.",
                ));
            }
            held.edit(&format!("remove {path}"), path, |folder| Ok(folder.remove(path, recursive)?))
        })
    }

    fn view(&self, moment: &Moment, path: &WorkspacePath) -> Result<View> {
        let held = self.open(&moment.workspace, Need::Look)?;
        let (history, root) = (&held.history, path.root());
        if let Some(id) = &moment.checkpoint {
            return Ok(View::Checkpoint(held.snapshot(id)?.into()));
        }
        let is_gone = !history.workspace.folder(root).exists() && history.has_checkpoints()?;
        if is_gone || history.is_ahead_of_folders()? {
            return Ok(View::Checkpoint(history.store.snapshot(history.name(), None)?.into()));
        }
        history.workspace.make()?;
        history.workspace.open(root).map(View::Folder)
    }

    fn copy(
        &self,
        stage: &'static str,
        total: Option<u64>,
        mut from: impl Read,
        to: &mut dyn Write,
    ) -> io::Result<()> {
        const STEP: u64 = 1 << 20;
        let mut done = 0;
        while let count @ 1.. = io::copy(&mut from.by_ref().take(STEP), to)? {
            done += count;
            (self.progress)(Progress { stage, unit: Unit::Bytes, done, total });
        }
        Ok(())
    }
}

fn size_of(file: &File) -> Option<u64> {
    file.metadata().ok().map(|found| found.len())
}

impl Held<'_> {
    /// Changes the folder that holds `path` between two checkpoints, so that it can be undone.
    fn edit<T>(
        &mut self,
        message: &str,
        path: &WorkspacePath,
        work: impl FnOnce(&Folder) -> Result<T>,
    ) -> Result<T> {
        self.fill()?;
        self.present(&format!("before {message}"))?;
        self.note_change()?;
        let result = work(&self.history.workspace.open(path.root())?)?;
        self.present(message).map(|_| result)
    }
}
