//! The files of one `COPY`, gathered in a tar.
//!
//! The tar's digest tells whether the step has been done before, so it holds no times and no owners.
//! It is unpacked as any layer is, which keeps every write inside.

use std::cell::Cell;
use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tar::{Builder, EntryType, Header};

use super::context::{Context, Found};
use crate::archive::{is_tar, tidy};
use crate::digest::Digest;
use crate::error::{Attempt, Result};
use crate::unpack::{LARGEST_HEADER, Rationed, Tally, Unpacker, decompress};
use crate::view::{Node, View};

/// The first of January 2000. Some tools refuse files from before 1980.
const FIXED_TIME: u64 = 946_684_800;

pub(super) struct Parcel {
    tar: Builder<BufWriter<File>>,
    /// What the new layer will lie on.
    below: View,
    folders: HashSet<PathBuf>,
    tally: Tally,
    /// The mode of all that is copied, in place of its own.
    pub(super) mode: Option<u32>,
}

pub(super) struct Sealed {
    file: File,
    pub(super) digest: Digest,
}

impl Parcel {
    pub(super) fn new(path: &Path, below: View) -> Result<Self> {
        let file = File::create_new(path).cannot("make room for a layer")?;
        Ok(Self {
            tar: Builder::new(BufWriter::new(file)),
            below,
            folders: HashSet::new(),
            tally: Tally::default(),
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
    pub(super) fn node(&mut self, target: &Path, node: &Node) -> Result<()> {
        let (place, metadata) = (node.place(), &node.metadata);
        let mut add = || match metadata.file_type() {
            kind if kind.is_file() => {
                self.add_file(target, metadata.mode(), metadata.len(), File::open(place)?)
            }
            kind if kind.is_symlink() => {
                self.add_link(target, EntryType::Symlink, &fs::read_link(place)?)
            }
            _ => Ok(()),
        };
        add().cannot(format_args!("copy {}", place.display()))
    }

    /// Adds all that a folder holds.
    pub(super) fn contents(&mut self, target: &Path, context: &Context, top: Found) -> Result<()> {
        self.folder(target, None)?;
        let mut pending = vec![(target.to_owned(), top)];
        while let Some((target, folder)) = pending.pop() {
            let children = context.children(&folder);
            for (path, node) in
                children.cannot(format_args!("list {}", folder.1.place().display()))?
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
    pub(super) fn archive(&mut self, target: &Path, node: &Node) -> Result<bool> {
        let open = || decompress(File::open(node.place())?);
        let mut add = || -> io::Result<bool> {
            if !node.metadata.is_file() || !is_tar(open()?) {
                return Ok(false);
            }
            let allowance = Cell::new(LARGEST_HEADER);
            for entry in tar::Archive::new(Rationed(open()?, &allowance)).entries()? {
                let entry = entry?;
                allowance.set(LARGEST_HEADER.saturating_add(entry.size()));
                let (path, header) = (target.join(tidy(&entry.path()?)), entry.header());
                match (header.entry_type(), entry.link_name()?.map(PathBuf::from)) {
                    (EntryType::Directory, _) => drop(self.add_folder(&path, header.mode().ok())?),
                    (EntryType::Regular, _) => {
                        self.add_file(&path, header.mode()?, entry.size(), entry)?
                    }
                    (EntryType::Symlink, Some(to)) => {
                        self.add_link(&path, EntryType::Symlink, &to)?
                    }
                    (EntryType::Link, Some(to)) => {
                        let to = self.place(&target.join(tidy(&to)))?;
                        self.add_link(&path, EntryType::Link, &to)?;
                    }
                    _ => self.tally.count(entry.size())?,
                }
            }
            Ok(true)
        };
        add().cannot(format_args!("unpack {}", node.place().display()))
    }

    pub(super) fn seal(self) -> Result<Sealed> {
        let seal = || -> io::Result<_> {
            let mut file = self.tar.into_inner()?.into_inner()?;
            file.rewind()?;
            let digest = Digest::of(BufReader::new(&file))?;
            file.rewind().map(|()| Sealed { file, digest })
        };
        seal().cannot("gather the files to copy")
    }

    /// Returns the folder's path with no link in it: a layer's folder would hide a link below.
    fn add_folder(&mut self, target: &Path, mode: Option<u32>) -> io::Result<PathBuf> {
        let (path, present) = self.below.resolve(target)?;
        let Some(parent) = path.parent() else { return Ok(path) };
        if self.folders.insert(path.clone()) || mode.is_some() {
            self.add_folder(parent, None)?;
            let present = present.filter(|node| node.metadata.is_dir());
            let mode = mode.or(present.map(|node| node.metadata.mode())).unwrap_or(0o755);
            self.tally.count(0)?;
            self.tar.append_data(&mut header(EntryType::Directory, mode, 0), &path, io::empty())?;
        }
        Ok(path)
    }

    /// Adds the folders above `target`, and returns its path in the tar.
    fn place(&mut self, target: &Path) -> io::Result<PathBuf> {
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
        self.tally.count(size)?;
        let (path, mut content) = (self.place(target)?, content.take(size));
        let mut header = header(EntryType::Regular, self.mode.unwrap_or(mode), size);
        self.tar.append_data(&mut header, path, &mut content)?;
        if content.limit() == 0 { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }

    fn add_link(&mut self, target: &Path, kind: EntryType, to: &Path) -> io::Result<()> {
        self.tally.count(0)?;
        let path = self.place(target)?;
        self.tar.append_link(&mut header(kind, 0o777, 0), path, to)
    }
}

impl Sealed {
    pub(super) fn unpack(&self, tree: &Path) -> Result<()> {
        Unpacker::new(tree)?.apply(BufReader::new(&self.file))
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
        let view = View::new([folder.path().to_owned()].into_iter());
        let node = view.resolve(Path::new("a.tar")).unwrap().1.unwrap();

        let mut parcel = Parcel::new(&folder.path().join("parcel"), view).unwrap();
        let error = parcel.archive(Path::new("/"), &node).unwrap_err();
        assert!(format!("{error:?}").contains("over 64 GiB"), "{error:?}");
    }
}
