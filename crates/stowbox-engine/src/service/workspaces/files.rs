//! Reading a workspace's files, as they are or as they were.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use stowbox_files::{Entry, Folder, Root, WorkspacePath};
use stowbox_model::error::{Cannot, Error, ErrorKind, Result};
use stowbox_model::names::WorkspaceName;
use stowbox_snapshot::{Progress, Snapshot, Unit};

use super::locked::{Intent, LockedWorkspace};
use super::masking::{Masking, ReadKind};
use super::remote::{RemoteFiles, RemoteOp};
use super::unmaskable::{HEAD_BYTES, is_unmaskable};
use super::{WorkspaceRef, Workspaces, checkpoint_paths};
use crate::run::{git_credentials, secret_tags};

/// A file up to this size is read at once, and its tag is a hash of its bytes.
const HASHED_SIZE: u64 = 1 << 20;

/// Where a workspace's files are read from.
pub(super) enum View {
    /// With its path, if it is a `--dir`.
    Folder(Folder, Option<PathBuf>),
    Checkpoint(Box<Snapshot>),
}

/// A file or an archive that has been found, and is ready to be streamed.
pub struct Content<'a>(Box<Streamer<'a>>);

type Streamer<'a> = dyn FnOnce(&mut dyn Write) -> Result<()> + 'a;

impl<'a> Content<'a> {
    /// Wraps the function that streams it.
    pub fn new(stream: impl FnOnce(&mut dyn Write) -> Result<()> + 'a) -> Self {
        Self(Box::new(stream))
    }

    /// Streams it to `out`. After an error, what `out` got is incomplete.
    pub fn write_to(self, out: &mut dyn Write) -> Result<()> {
        self.0(out)
    }
}

/// A checkpoint, or one folder of it, that is ready to be streamed as a plain tar.
pub struct Archive {
    pub(super) snapshot: Snapshot,
    /// The folder's path in the checkpoint, and its name in the tar.
    pub(super) part: Option<(PathBuf, PathBuf)>,
}

impl Archive {
    /// Streams it to `out`. After an error, what `out` got is incomplete.
    pub fn write_to(self, out: &mut dyn Write) -> Result<()> {
        Ok(match &self.part {
            Some((folder, name)) => self.snapshot.export_part(folder, name, out),
            None => self.snapshot.export(out),
        }?)
    }
}

/// A regular file that is open for reading. It keeps no workspace locked.
pub struct OpenFile {
    /// Its length.
    pub size: u64,
    /// Changes whenever its bytes do. It stands in double quotes, as HTTP writes it.
    pub etag: String,
    path: WorkspacePath,
    source: FileSource,
}

enum FileSource {
    Memory(Vec<u8>),
    Live(File),
    Remote(RemoteFiles),
    Stored(Box<Snapshot>, PathBuf),
    Masked(Box<OpenFile>, Masking),
}

impl OpenFile {
    /// Streams a part of it, which must lie within its size.
    pub fn write_range(self, range: Range<u64>, out: &mut dyn Write) -> Result<()> {
        let copied = match self.source {
            FileSource::Memory(bytes) => copy_range(io::Cursor::new(bytes), range, out),
            FileSource::Live(file) => copy_range(file, range, out),
            FileSource::Remote(remote) => remote.read(range, out),
            FileSource::Masked(file, masking) => {
                let read = |range, out: &mut dyn Write| file.write_range(range, out);
                return masking.write_range(range, self.size, out, read);
            }
            FileSource::Stored(snapshot, path) => {
                return Ok(snapshot.read_range(&path, range, out).map(drop)?);
            }
        };
        copied.cannot(format_args!("copy {}", self.path))
    }

    /// Returns its first `most` bytes.
    fn head(self, most: u64) -> Result<Vec<u8>> {
        let (range, mut bytes) = (0..self.size.min(most), Vec::new());
        self.write_range(range, &mut bytes).map(|()| bytes)
    }

    pub(super) fn in_folder(folder: &Folder, path: &WorkspacePath) -> Result<Self> {
        let (mut file, action) = (folder.read(path)?, format!("read {path}"));
        let metadata = file.metadata().cannot(&action)?;
        if metadata.len() > HASHED_SIZE {
            let source = FileSource::Live(file);
            return Ok(Self::new(path, metadata.len(), identity(&metadata).as_bytes(), source));
        }
        let mut bytes = Vec::new();
        Read::by_ref(&mut file).take(metadata.len()).read_to_end(&mut bytes).cannot(&action)?;
        Ok(Self::in_memory(path, bytes))
    }

    fn in_checkpoint(snapshot: Box<Snapshot>, path: &WorkspacePath) -> Result<Self> {
        let (stored, size) = checkpoint_paths::find_file(&snapshot, path)?;
        if size > HASHED_SIZE {
            let fingerprint = snapshot.fingerprint(&stored)?;
            let source = FileSource::Stored(snapshot, stored);
            return Ok(Self::new(path, size, fingerprint.as_bytes(), source));
        }
        let mut bytes = Vec::new();
        snapshot.read(&stored, &mut bytes)?;
        Ok(Self::in_memory(path, bytes))
    }

    /// Its tag differs from the file's, so `If-Match` keeps masked bytes from being written back.
    fn masked(self, masking: Masking) -> Self {
        let identity = [&masking.salt, self.etag.as_bytes()].concat();
        let (path, size) = (self.path.clone(), self.size);
        Self::new(&path, size, &identity, FileSource::Masked(self.into(), masking))
    }

    fn in_memory(path: &WorkspacePath, bytes: Vec<u8>) -> Self {
        let (size, etag) = (bytes.len() as u64, tag(&bytes));
        Self { size, etag, path: path.clone(), source: FileSource::Memory(bytes) }
    }

    fn new(path: &WorkspacePath, size: u64, identity: &[u8], source: FileSource) -> Self {
        Self { size, etag: format!("\"v{}", &tag(identity)[1..]), path: path.clone(), source }
    }
}

fn tag(bytes: &[u8]) -> String {
    format!("\"{}\"", &blake3::hash(bytes).to_hex()[..32])
}

/// No program can set the change time, so a write that hides behind `touch` still shows.
fn identity(file: &Metadata) -> String {
    format!("{} {} {}.{}", file.ino(), file.len(), file.ctime(), file.ctime_nsec())
}

fn copy_range(mut from: impl Read + Seek, range: Range<u64>, to: &mut dyn Write) -> io::Result<()> {
    let length = range.end - range.start;
    from.seek(SeekFrom::Start(range.start))?;
    match io::copy(&mut io::BufReader::with_capacity(256 << 10, from.take(length)), to)? {
        copied if copied == length => Ok(()),
        _ => Err(io::Error::other("it was cut short meanwhile")),
    }
}

impl View {
    pub(super) fn open_file(self, path: &WorkspacePath) -> Result<OpenFile> {
        match self {
            Self::Folder(folder, _) => OpenFile::in_folder(&folder, path),
            Self::Checkpoint(snapshot) => OpenFile::in_checkpoint(snapshot, path),
        }
    }
}

impl Workspaces<'_> {
    /// Maps `/home/user/project` to the project, unless the home has something else of that name.
    /// No checkpoint holds the link itself.
    pub(super) fn follow_project_link(
        &self,
        reference: &WorkspaceRef,
        path: &WorkspacePath,
    ) -> Result<WorkspacePath> {
        let Some(linked) = path.through_project_link() else { return Ok(path.clone()) };
        let home =
            match self.list_files(reference, &WorkspacePath::parse(Root::Home.mount_point())?) {
                Err(error) if error.kind == ErrorKind::NotFound => Vec::new(),
                listed => listed?,
            };
        let is_other = |entry: &Entry| {
            path.relative().starts_with(&entry.name)
                && entry.target.as_deref() != Some(Root::Project.mount_point())
        };
        Ok(if home.iter().any(is_other) { path.clone() } else { linked })
    }

    /// Lists a folder by name. Anything else lists as itself.
    pub fn list_files(&self, reference: &WorkspaceRef, path: &WorkspacePath) -> Result<Vec<Entry>> {
        let path = &self.follow_project_link(reference, path)?;
        self.check_can_mask(reference, ReadKind::Listing)?;
        let listed =
            self.if_remote(reference, |remote| remote.ask(&RemoteOp::List(path.to_string())))?;
        let entries: Vec<Entry> = match listed {
            Some(entries) => entries,
            None => match self.view(reference, path)? {
                View::Folder(folder, _) => folder.list(path)?,
                View::Checkpoint(snapshot) => checkpoint_paths::list(&snapshot, path)?,
            },
        };
        self.mask_entries(&reference.workspace, entries)
    }

    /// Masks a listing of the workspace `name`, if this caller's are masked.
    pub(crate) fn mask_entries(
        &self,
        name: &WorkspaceName,
        entries: Vec<Entry>,
    ) -> Result<Vec<Entry>> {
        Ok(match self.masking(name, ReadKind::Listing)? {
            Some(masking) => entries.into_iter().map(|entry| masking.entry(entry)).collect(),
            None => entries,
        })
    }

    /// Opens a regular file, so that any part of it can be read.
    pub fn open_file(&self, reference: &WorkspaceRef, path: &WorkspacePath) -> Result<OpenFile> {
        let path = &self.follow_project_link(reference, path)?;
        self.check_can_mask(reference, ReadKind::File(path))?;
        let file = self.open_exact(reference, path)?;
        let Some(masking) = self.masking(&reference.workspace, ReadKind::File(path))? else {
            return Ok(file);
        };
        if self.engine.principal.is_read_only()
            && is_unmaskable(&self.open_exact(reference, path)?.head(HEAD_BYTES)?)
        {
            return Err(Error::forbidden(format_args!("secrets cannot be masked in {path}"))
                .with_hint("Read git's objects, archives and compressed files with a token that is not read-only."));
        }
        Ok(file.masked(masking))
    }

    /// Finds a regular file, to be read whole.
    pub fn get_file(&self, reference: &WorkspaceRef, path: &WorkspacePath) -> Result<Content<'_>> {
        let file = self.open_file(reference, path)?;
        Ok(Content::new(move |out| {
            let size = file.size;
            if !matches!(file.source, FileSource::Live(_)) {
                // The store reports its own progress.
                return file.write_range(0..size, out);
            }
            file.write_range(0..size, &mut Metered { workspaces: self, done: 0, size, out })
        }))
    }

    /// Finds a folder as a plain tar, whose one top folder has its name. It holds what a
    /// checkpoint does, so it is of one instant.
    pub fn archive(&self, reference: &WorkspaceRef, path: &WorkspacePath) -> Result<Archive> {
        let path = &self.follow_project_link(reference, path)?;
        let snapshot =
            self.with_checkpoint(reference, "archive", |locked, id| locked.snapshot(id))?;
        let snapshot = self.masked(&reference.workspace, ReadKind::Archive, snapshot)?;
        let stored = checkpoint_paths::find_folder(&snapshot, path)?;
        let top = PathBuf::from(Path::file_name(path.as_ref()).unwrap_or_default());
        Ok(Archive { snapshot, part: Some((stored, top)) })
    }

    /// Says whether [`Self::open_file`] can mask all that it should in `path`.
    pub(crate) fn can_mask(&self, reference: &WorkspaceRef, path: &WorkspacePath) -> bool {
        self.check_can_mask(reference, ReadKind::File(path)).is_ok()
    }

    pub(super) fn check_can_mask(&self, reference: &WorkspaceRef, what: ReadKind) -> Result<()> {
        let open =
            |path: &WorkspacePath| self.open_exact(reference, path)?.head(secret_tags::MAX_BYTES);
        self.check_secrets_are_known(&reference.workspace, what, open)
    }

    /// Opens a file with nothing masked.
    pub(crate) fn open_exact(
        &self,
        reference: &WorkspaceRef,
        path: &WorkspacePath,
    ) -> Result<OpenFile> {
        let opened = self.if_remote(reference, |remote| {
            let (size, etag) = remote.ask(&RemoteOp::Open(path.to_string()))?;
            Ok(OpenFile { size, etag, path: path.clone(), source: FileSource::Remote(remote) })
        })?;
        opened.map_or_else(|| self.open_here(reference, path), Ok)
    }

    fn open_here(&self, reference: &WorkspaceRef, path: &WorkspacePath) -> Result<OpenFile> {
        let view = self.view(reference, path)?;
        if let View::Folder(folder, Some(dir)) = &view
            && let Some(bytes) = git_credentials::cleaned(dir, &folder.read(path)?)?
        {
            return Ok(OpenFile::in_memory(path, bytes));
        }
        view.open_file(path)
    }

    fn view(&self, reference: &WorkspaceRef, path: &WorkspacePath) -> Result<View> {
        let locked = self.open(&reference.workspace, Intent::Read)?;
        match &reference.checkpoint {
            Some(id) => Ok(View::Checkpoint(locked.snapshot(id)?.into())),
            None => locked.view(path),
        }
    }
}

impl LockedWorkspace<'_> {
    /// Opens the current files for reading `path`, and restores nothing.
    pub(super) fn view(&self, path: &WorkspacePath) -> Result<View> {
        let (history, root) = (&self.history, path.root());
        let is_gone = !history.workspace.folder(root).exists() && history.has_checkpoints()?;
        if is_gone || history.is_ahead_of_folders()? {
            return Ok(View::Checkpoint(history.store.snapshot(history.name(), None)?.into()));
        }
        history.workspace.make()?;
        let dir = self.host_folder(root)?.filter(|_| root == Root::Project);
        Ok(View::Folder(self.folder(root)?, dir.map(PathBuf::from)))
    }
}

/// Reports how much of a file has been written.
struct Metered<'a> {
    workspaces: &'a Workspaces<'a>,
    done: u64,
    size: u64,
    out: &'a mut dyn Write,
}

impl Write for Metered<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.out.write(bytes)?;
        self.done += count as u64;
        let (done, total) = (self.done, Some(self.size));
        (self.workspaces.progress)(Progress { stage: "reading", unit: Unit::Bytes, done, total });
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
