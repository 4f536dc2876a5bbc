//! Where an upload waits until all of it is there.
//!
//! It may come slowly, or from a command that needs the workspace's lock, so that is not held yet.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;

use stowbox_model::error::{Cannot, Error, ErrorKind, Result};
use stowbox_model::limits::Limits;
use stowbox_model::limits::effective::DEFAULT_DISK;
use stowbox_model::limits::size::Size;
use stowbox_snapshot::{Progress, Unit};
use tempfile::SpooledTempFile;

use super::Workspaces;
use crate::run::limits;

/// Up to this much waits in memory, and the rest in a file that has no name.
const IN_MEMORY: usize = 1 << 20;
const STEP: u64 = 1 << 20;

pub(super) struct Spool<'a> {
    workspaces: &'a Workspaces<'a>,
    file: SpooledTempFile,
    length: u64,
    /// The limits for an API caller.
    limits: Option<Limits>,
}

impl Workspaces<'_> {
    /// Makes an empty spool. If the sender has `announced` too much, it is refused at once.
    pub(super) fn spool(&self, announced: Option<u64>) -> Result<Spool<'_>> {
        let engine = self.engine;
        let file = tempfile::spooled_tempfile_in(IN_MEMORY, engine.home.path());
        let limits = engine.principal.token().map(|_| engine.defaults()).transpose()?;
        let spool =
            Spool { workspaces: self, file, length: 0, limits: limits.map(|it| it.sandbox.limits) };
        spool.admit(announced.unwrap_or(0)).map(|()| spool)
    }
}

impl Spool<'_> {
    /// Takes in all of `content`, and returns where it stands. `what` names it in an error.
    pub(super) fn add(&mut self, mut content: impl Read, what: &str) -> Result<Range<u64>> {
        let start = self.length;
        loop {
            let step = content.by_ref().take(STEP);
            let copied =
                io::copy(&mut io::BufReader::with_capacity(128 << 10, step), &mut self.file);
            let count = copied.map_err(|error| failure(error, what))?;
            self.length += count;
            self.admit(0)?;
            let done = self.length;
            let progress = Progress { stage: "receiving", unit: Unit::Bytes, done, total: None };
            (self.workspaces.progress)(progress);
            if count < STEP {
                return Ok(start..self.length);
            }
        }
    }

    pub(super) fn read(&mut self, part: &Range<u64>) -> Result<impl Read> {
        self.file.seek(SeekFrom::Start(part.start)).cannot("read the upload back")?;
        Ok(self.file.by_ref().take(part.end - part.start))
    }

    pub(super) fn into_file(self) -> Result<File> {
        self.file.into_file().cannot("keep the upload")
    }

    fn admit(&self, more: u64) -> Result<()> {
        let Some(limits) = &self.limits else { return Ok(()) };
        let most = limits.disk.unwrap_or(DEFAULT_DISK);
        if Size(self.length.saturating_add(more)) > most {
            let message = format!("an upload may hold at most {most}");
            return Err(Error::new(ErrorKind::TooLarge, message)
                .with_hint("The server's setting `disk` is the limit."));
        }
        limits::check_room(&self.workspaces.engine.home, limits, "an upload")
    }
}

/// A reader that knows better what went wrong says so with an [`Error`] of ours.
fn failure(error: io::Error, what: &str) -> Error {
    let ours = error.downcast();
    ours.unwrap_or_else(|error| Error::failed(format_args!("cannot read {what}: {error}")))
}
