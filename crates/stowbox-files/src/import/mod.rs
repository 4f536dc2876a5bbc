//! Fills an empty folder from a host folder, or from a tar, tar.gz or zip.
//!
//! Modes (less set-id and sticky bits), modification times and links are kept.
//! A link keeps its text wherever it points, and is never followed. An archive
//! with an entry that would land outside is refused whole. After any failure
//! the destination is empty again; after a kill, the caller must empty it.

mod budget;
mod context;
mod error;
mod from_folder;
mod from_tar;
mod from_zip;
mod item;
mod report;
mod unpack;

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::ops::ControlFlow;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use self::budget::Budget;
pub use self::budget::ImportLimits;
use self::context::{ReadContext, Visit};
pub use self::error::{ImportError, Limit};
use self::item::{Kind, split_export};
pub use self::report::ImportReport;
use self::unpack::Unpacker;
use crate::dir::Dir;
use crate::{Folder, Progress, Root};

/// A folder or an archive to import.
#[derive(Debug)]
pub struct Source {
    path: PathBuf,
    format: Format,
    limits: ImportLimits,
}

#[derive(Debug)]
enum Format {
    Folder(Dir),
    Tar { file: File, gzip: bool },
    Zip(File),
}

impl Source {
    /// Opens a folder or an archive, and detects the format from the content.
    pub fn open(path: &Path, limits: ImportLimits) -> Result<Self, ImportError> {
        Self::new(path, detect(path), limits)
    }

    /// Opens an archive that has no path, such as an upload. Errors call it `label`.
    pub fn of_file(file: File, label: &str, limits: ImportLimits) -> Result<Self, ImportError> {
        Self::new(label.as_ref(), detect_archive(file), limits)
    }

    fn new(
        path: &Path,
        format: io::Result<Option<Format>>,
        limits: ImportLimits,
    ) -> Result<Self, ImportError> {
        match format {
            Ok(Some(format)) => Ok(Self { path: path.into(), format, limits }),
            Ok(None) => Err(ImportError::UnknownFormat { path: path.into() }),
            Err(source) => Err(ImportError::Read { path: path.into(), source }),
        }
    }

    /// Tells whether this is a tar whose top holds exactly the folders `project`, `home` and `data`.
    ///
    /// It stops at the first entry that does not fit.
    pub fn is_export(&self) -> Result<bool, ImportError> {
        if !matches!(self.format, Format::Tar { .. }) {
            return Ok(false);
        }
        let mut roots = HashSet::new();
        let flow = self.read(&self.budget()?, &|_| {}, &mut |item| {
            let is_folder = matches!(item.kind, Kind::Folder);
            match split_export(&item.path) {
                Some((root, rest)) if is_folder || rest.file_name().is_some() => roots.insert(root),
                None if is_folder && item.path.file_name().is_none() => false,
                _ => return Ok(ControlFlow::Break(())),
            };
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(flow.is_continue() && roots.len() == Root::ALL.len())
    }

    /// Imports everything into `folder`, which must be empty. It is durable on return.
    pub fn import(
        &self,
        folder: &Folder,
        progress: impl Fn(Progress),
    ) -> Result<ImportReport, ImportError> {
        self.unpack(unpack::Destination::One(&folder.dir), &progress)
    }

    /// Imports an export (see [`Self::is_export`]) into three empty folders.
    pub fn import_export(
        &self,
        [project, home, data]: [&Folder; 3],
        progress: impl Fn(Progress),
    ) -> Result<ImportReport, ImportError> {
        self.unpack(unpack::Destination::Roots([&project.dir, &home.dir, &data.dir]), &progress)
    }

    fn unpack(
        &self,
        destination: unpack::Destination<'_>,
        progress: &dyn Fn(Progress),
    ) -> Result<ImportReport, ImportError> {
        let failed = |source| ImportError::Write { path: ".".into(), source };
        for dir in destination.dirs() {
            if !dir.names().map_err(failed)?.is_empty() {
                return Err(ImportError::NotEmpty);
            }
            if let Format::Folder(source) = &self.format
                && dir.is_within(source).map_err(failed)?
            {
                return Err(ImportError::HoldsDestination { path: self.path.clone() });
            }
        }
        let budget = self.budget()?;
        let mut unpacker = Unpacker::new(&self.path, destination, &budget);
        self.read(&budget, progress, &mut |item| unpacker.add(item).map(ControlFlow::Continue))
            .and_then(|_| unpacker.finish())
            .inspect_err(|_| destination.clear())
    }

    fn budget(&self) -> Result<Budget, ImportError> {
        match &self.format {
            Format::Folder(_) => Ok(Budget::for_folder()),
            Format::Tar { file, .. } | Format::Zip(file) => match file.metadata() {
                Ok(metadata) => Ok(Budget::for_archive(self.limits, metadata.len())),
                Err(source) => Err(ImportError::Read { path: self.path.clone(), source }),
            },
        }
    }

    fn read(
        &self,
        budget: &Budget,
        progress: &dyn Fn(Progress),
        visit: &mut Visit<'_>,
    ) -> Result<ControlFlow<()>, ImportError> {
        let context = ReadContext { path: &self.path, budget, progress };
        match &self.format {
            Format::Folder(dir) => from_folder::read(dir, context, visit),
            Format::Tar { file, gzip } => from_tar::read(file, *gzip, context, visit),
            Format::Zip(file) => from_zip::read(file, context, visit),
        }
    }
}

fn detect(path: &Path) -> io::Result<Option<Format>> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    let metadata = file.metadata()?;
    if metadata.is_dir() {
        return Ok(Some(Format::Folder(Dir::open_trusted(path)?)));
    }
    if metadata.is_file() { detect_archive(file) } else { Ok(None) }
}

fn detect_archive(file: File) -> io::Result<Option<Format>> {
    let mut magic = [0; 4];
    file.read_at(&mut magic, 0)?;
    Ok(match &magic {
        _ if from_tar::is_tar(&file, false)? => Some(Format::Tar { file, gzip: false }),
        [0x1f, 0x8b, ..] if from_tar::is_tar(&file, true)? => {
            Some(Format::Tar { file, gzip: true })
        }
        b"PK\x03\x04" | b"PK\x05\x06" => Some(Format::Zip(file)),
        _ => None,
    })
}
