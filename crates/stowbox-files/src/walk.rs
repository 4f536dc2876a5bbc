//! A depth-first walk by handle, to any depth, with a bounded number of descriptors.
//!
//! The caller decides which entries to enter, so the walk itself follows no link.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::vec;

use crate::dir::{Dir, FileId, file_id};

/// How many of the folders above the current one stay open.
const OPEN_LEVELS: usize = 32;

pub(crate) enum Step {
    /// The next name in the current folder.
    Entry(OsString),
    /// The walk has come back from the child of this name.
    Left(OsString),
}

enum Ancestor {
    Open(Dir),
    Closed(FileId),
}

pub(crate) struct Walk {
    dir: Dir,
    names: vec::IntoIter<OsString>,
    path: PathBuf,
    above: Vec<(Ancestor, vec::IntoIter<OsString>)>,
}

impl Walk {
    pub(crate) fn new(dir: Dir) -> io::Result<Self> {
        Ok(Self { names: dir.names()?.into_iter(), dir, path: PathBuf::new(), above: Vec::new() })
    }

    /// Returns the current folder.
    pub(crate) fn dir(&self) -> &Dir {
        &self.dir
    }

    /// Returns the current folder's path below the start.
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Goes on inside `child`, the entry `name` of the current folder. A failure changes nothing.
    pub(crate) fn enter(&mut self, name: &OsStr, child: Dir) -> io::Result<()> {
        let names = child.names()?.into_iter();
        let above = if self.above.len() < OPEN_LEVELS {
            Ancestor::Open(std::mem::replace(&mut self.dir, child))
        } else {
            let id = file_id(&self.dir.own_metadata()?);
            self.dir = child;
            Ancestor::Closed(id)
        };
        self.above.push((above, std::mem::replace(&mut self.names, names)));
        self.path.push(name);
        Ok(())
    }

    pub(crate) fn step(&mut self) -> io::Result<Option<Step>> {
        if let Some(name) = self.names.next() {
            return Ok(Some(Step::Entry(name)));
        }
        let Some((above, names)) = self.above.pop() else { return Ok(None) };
        self.dir = match above {
            Ancestor::Open(dir) => dir,
            Ancestor::Closed(id) => self.dir.parent(id)?,
        };
        self.names = names;
        let left = self.path.file_name().unwrap_or_default().to_owned();
        self.path.pop();
        Ok(Some(Step::Left(left)))
    }
}
