//! The files of one `COPY`, gathered in a tar.
//!
//! The tar's digest is the step's cache key, so the tar holds no times and no owners. It is
//! unpacked like any layer, which keeps every write inside.

use std::cell::Cell;
use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tar::{Builder, EntryType, Header};

use super::context::{BuildContext, ContextEntry};
use crate::archive::is_tar;
use crate::digest::Digest;
use crate::error::{IoContext, Result};
use crate::unpack::{LayerSize, LayerUnpacker, LimitedReader, MAX_HEADER, decompress, normalize};
use crate::view::{LayerEntry, LayerView};

/// The first of January 2000. Some tools refuse files from before 1980.
const FIXED_TIME: u64 = 946_684_800;

pub(super) struct LayerTar {
    tar: Builder<BufWriter<File>>,
    /// The layers below the new one.
    below: LayerView,
    folders: HashSet<PathBuf>,
    size_so_far: LayerSize,
    /// The `--chmod` mode, which replaces that of every copied file.
    pub(super) mode: Option<u32>,
}

pub(super) struct FinishedTar {
    file: File,
    pub(super) digest: Digest,
}

impl LayerTar {
    pub(super) fn new(path: &Path, below: LayerView) -> Result<Self> {
        let file = File::create_new(path).cannot("make room for a layer")?;
        Ok(Self {
            tar: Builder::new(BufWriter::new(file)),
            below,
            folders: HashSet::new(),
            size_so_far: LayerSize::default(),
            mode: None,
        })
    }

    /// Adds a folder. With no mode, it keeps the one that it has below.
    pub(super) fn folder(&mut self, target: &Path, mode: Option<u32>) -> Result<()> {
        self.add_folder(target, mode).map(drop).cannot(format_args!("make {}", target.display()))
    }

    pub(super) fn text(&mut self, target: &Path, text: &str) -> Result<()> {
        (self.add_file(target, 0o644, text.len() as u64, text.as_bytes()))
            .cannot(format_args!("write {}", target.display()))
    }

    /// Adds a file or a link. Sockets, pipes and devices are left out.
    pub(super) fn node(&mut self, target: &Path, node: &LayerEntry) -> Result<()> {
        let (host_path, metadata) = (node.host_path(), &node.metadata);
        let mut add = || match metadata.file_type() {
            kind if kind.is_file() => {
                self.add_file(target, metadata.mode(), metadata.len(), File::open(host_path)?)
            }
            kind if kind.is_symlink() => {
                self.add_link(target, EntryType::Symlink, &fs::read_link(host_path)?)
            }
            _ => Ok(()),
        };
        add().cannot(format_args!("copy {}", host_path.display()))
    }

    /// Adds all that a folder holds.
    pub(super) fn contents(
        &mut self,
        target: &Path,
        context: &BuildContext,
        top: ContextEntry,
    ) -> Result<()> {
        self.folder(target, None)?;
        let mut pending = vec![(target.to_owned(), top)];
        while let Some((target, folder)) = pending.pop() {
            let children = context.children(&folder);
            for (path, node) in
                children.cannot(format_args!("list {}", folder.1.host_path().display()))?
            {
                let target = target.join(path.file_name().unwrap_or_default());
                if !node.metadata.is_dir() {
                    self.node(&target, &node)?;
                    continue;
                } else if !context.ignores(&path) {
                    self.folder(&target, self.mode.or(Some(node.metadata.mode())))?;
                }
                pending.push((target, (path, node)));
            }
        }
        Ok(())
    }

    /// Adds what `node` holds if it is a tar, and says whether it is.
    pub(super) fn archive(&mut self, target: &Path, node: &LayerEntry) -> Result<bool> {
        let open = || decompress(File::open(node.host_path())?);
        let mut add = || -> io::Result<bool> {
            if !node.metadata.is_file() || !is_tar(open()?) {
                return Ok(false);
            }
            let remaining = Cell::new(MAX_HEADER);
            for entry in tar::Archive::new(LimitedReader(open()?, &remaining)).entries()? {
                let entry = entry?;
                remaining.set(MAX_HEADER.saturating_add(entry.size()));
                let (path, header) = (target.join(normalize(&entry.path()?)), entry.header());
                match (header.entry_type(), entry.link_name()?.map(PathBuf::from)) {
                    (EntryType::Directory, _) => drop(self.add_folder(&path, header.mode().ok())?),
                    (EntryType::Regular, _) => {
                        self.add_file(&path, header.mode()?, entry.size(), entry)?
                    }
                    (EntryType::Symlink, Some(to)) => {
                        self.add_link(&path, EntryType::Symlink, &to)?
                    }
                    (EntryType::Link, Some(to)) => {
                        let to = self.add_parents(&target.join(normalize(&to)))?;
                        self.add_link(&path, EntryType::Link, &to)?;
                    }
                    _ => self.size_so_far.count(entry.size())?,
                }
            }
            Ok(true)
        };
        add().cannot(format_args!("unpack {}", node.host_path().display()))
    }

    pub(super) fn finish(self) -> Result<FinishedTar> {
        let finish = || -> io::Result<_> {
            let mut file = self.tar.into_inner()?.into_inner()?;
            file.rewind()?;
            let digest = Digest::of(BufReader::new(&file))?;
            file.rewind().map(|()| FinishedTar { file, digest })
        };
        finish().cannot("gather the files to copy")
    }

    /// Adds a folder, and returns its path with links resolved: a folder in this layer would hide a
    /// link below.
    fn add_folder(&mut self, target: &Path, mode: Option<u32>) -> io::Result<PathBuf> {
        let (path, present) = self.below.resolve(target)?;
        let Some(parent) = path.parent() else { return Ok(path) };
        if self.folders.insert(path.clone()) || mode.is_some() {
            self.add_folder(parent, None)?;
            let present = present.filter(|node| node.metadata.is_dir());
            let mode = mode.or(present.map(|node| node.metadata.mode())).unwrap_or(0o755);
            self.size_so_far.count(0)?;
            self.tar.append_data(&mut header(EntryType::Directory, mode, 0), &path, io::empty())?;
        }
        Ok(path)
    }

    /// Adds the folders above `target`, and returns its path in the tar.
    fn add_parents(&mut self, target: &Path) -> io::Result<PathBuf> {
        let (parent, name) =
            target.parent().zip(target.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
        Ok(self.add_folder(parent, None)?.join(name))
    }

    fn add_file(
        &mut self,
        target: &Path,
        mode: u32,
        size: u64,
        content: impl Read,
    ) -> io::Result<()> {
        self.size_so_far.count(size)?;
        let (path, mut content) = (self.add_parents(target)?, content.take(size));
        let mut header = header(EntryType::Regular, self.mode.unwrap_or(mode), size);
        self.tar.append_data(&mut header, path, &mut content)?;
        if content.limit() == 0 { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }

    fn add_link(&mut self, target: &Path, kind: EntryType, to: &Path) -> io::Result<()> {
        self.size_so_far.count(0)?;
        let path = self.add_parents(target)?;
        self.tar.append_link(&mut header(kind, 0o777, 0), path, to)
    }
}

impl FinishedTar {
    pub(super) fn unpack(&self, tree: &Path) -> Result<()> {
        LayerUnpacker::new(tree)?.apply(BufReader::new(&self.file))
    }
}

fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode & 0o1777);
    header.set_size(size);
    header.set_mtime(FIXED_TIME);
    header
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_archive_that_is_too_large_is_refused_before_it_is_expanded() {
        let folder = tempfile::tempdir().unwrap();
        let mut huge = header(EntryType::Regular, 0o644, 65 << 30);
        huge.set_path("huge").unwrap();
        huge.set_cksum();
        fs::write(folder.path().join("a.tar"), huge.as_bytes()).unwrap();
        let view = LayerView::new([folder.path().to_owned()].into_iter());
        let node = view.resolve(Path::new("a.tar")).unwrap().1.unwrap();

        let mut layer_tar = LayerTar::new(&folder.path().join("layer.tar"), view).unwrap();
        let error = layer_tar.archive(Path::new("/"), &node).unwrap_err();
        assert!(format!("{error:?}").contains("over 64 GiB"), "{error:?}");
    }
}
