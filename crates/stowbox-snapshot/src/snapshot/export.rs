//! Writes a checkpoint as a GNU tar stream.

use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

use tar::{Builder, EntryType, Header};

use super::Snapshot;
use crate::error::{Error, Result};
use crate::folders::as_path;
use crate::format::tree::{MAX_DEPTH, Tree, TreeEntry, TreeNode};
use crate::packs::content::ContentReader;
use crate::progress::ProgressCounter;

impl Snapshot {
    /// Writes everything as a plain tar, with a top folder for each root.
    ///
    /// Modification times are cut to whole seconds. After an error the output is incomplete.
    pub fn export(&self, out: &mut dyn Write) -> Result<()> {
        self.write_tar(&self.tree, out, |tar, counter| {
            self.export_folder(tar, Path::new(""), &self.tree, 0, counter)
        })
    }

    /// Writes the folder at `path` as a plain tar whose one top folder is called `top`.
    pub fn export_part(&self, path: &Path, top: &Path, out: &mut dyn Write) -> Result<()> {
        let mut entry = self.resolve(path)?;
        let tree = *entry.tree().ok_or_else(|| Error::NotFound { path: path.into() })?;
        if path.components().count() == 1 {
            entry.modified.seconds = self.time.as_second();
        }
        self.write_tar(&tree, out, |tar, counter| {
            append(tar, top, &entry, io::empty()).map_err(ContentReader::cause)?;
            self.export_folder(tar, top, &tree, 1, counter)
        })
    }

    fn write_tar<W: Write>(
        &self,
        tree: &Tree,
        out: W,
        fill: impl FnOnce(&mut Builder<BufWriter<W>>, &ProgressCounter) -> Result<()>,
    ) -> Result<()> {
        self.reader.download_tree(tree, &self.progress)?;
        let counter = ProgressCounter::bytes(&self.progress, "exporting", Some(tree.bytes));
        let mut tar = Builder::new(BufWriter::with_capacity(256 << 10, out));
        fill(&mut tar, &counter)?;
        tar.into_inner().and_then(|mut out| out.flush()).map_err(ContentReader::cause)
    }

    fn export_folder(
        &self,
        tar: &mut Builder<impl Write>,
        folder: &Path,
        tree: &Tree,
        depth: usize,
        counter: &ProgressCounter,
    ) -> Result<()> {
        if depth > MAX_DEPTH + 1 {
            return Err(tree.blob.pack.damaged());
        }
        for mut entry in self.reader.entries(tree)? {
            if depth == 0 {
                entry.modified.seconds = self.time.as_second();
            }
            let path = folder.join(as_path(&entry.name));
            let pieces = entry.content().map(|content| self.reader.pieces(content)).transpose()?;
            let data = ContentReader::new(&self.reader, pieces.unwrap_or_default(), Some(counter));
            if let TreeNode::Link(target) = &mut entry.node {
                *target = self.shown_link(target);
            }
            let (shown, data) = ((self.name_filter)(&path), (self.filter)(Box::new(data)));
            append(tar, &shown, &entry, data).map_err(ContentReader::cause)?;
            if let Some(tree) = entry.tree() {
                self.export_folder(tar, &path, tree, depth + 1, counter)?;
            }
        }
        Ok(())
    }
}

fn append(
    tar: &mut Builder<impl Write>,
    path: &Path,
    entry: &TreeEntry,
    data: impl Read,
) -> io::Result<()> {
    let mut header = match &entry.node {
        TreeNode::File(content) => header(EntryType::Regular, content.size()),
        TreeNode::Folder(_) => header(EntryType::Directory, 0),
        TreeNode::Link(target) => link_header(tar, target)?,
    };
    // Root's `tar -x` would make a set-id program of root's for whoever can write to the bucket.
    header.set_mode(entry.mode & 0o1777);
    header.set_mtime(entry.modified.seconds.try_into().unwrap_or(0));
    tar.append_data(&mut header, path, data)
}

/// Builds a symlink's header with its target byte for byte, which the `tar` crate would normalise.
fn link_header(tar: &mut Builder<impl Write>, target: &[u8]) -> io::Result<Header> {
    const LONG_LINK_NAME: &[u8] = b"././@LongLink";
    let mut link = header(EntryType::Symlink, 0);
    let room = link.as_old().linkname.len();
    if target.len() > room {
        let mut long = header(EntryType::GNULongLink, target.len() as u64 + 1);
        long.as_old_mut().name[..LONG_LINK_NAME.len()].copy_from_slice(LONG_LINK_NAME);
        long.set_cksum();
        tar.append(&long, target.chain(&[0][..]))?;
    }
    link.set_link_name_literal(&target[..target.len().min(room)])?;
    Ok(link)
}

fn header(kind: EntryType, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    header
}
