//! Streams a local folder as a tar archive, for upload.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, PipeReader, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::Sender;
use std::thread::{self, JoinHandle};

use stowbox_engine::workspaces::IGNORED_LIST;
use tar::{Builder, Header};

/// A reader of the archive. It ends with an error if packing failed, so no partial tar passes.
pub(super) struct FolderTar {
    tar: PipeReader,
    packer: Option<JoinHandle<io::Result<()>>>,
}

impl FolderTar {
    /// `skipped` gets each path that is neither a file, a folder nor a link. Of `left_out`, only
    /// the names are sent.
    pub(super) fn start(
        top: PathBuf,
        left_out: BTreeSet<PathBuf>,
        skipped: Sender<PathBuf>,
    ) -> io::Result<Self> {
        let (tar, out) = io::pipe()?;
        let packer = thread::spawn(move || {
            let mut builder = Builder::new(out);
            builder.follow_symlinks(false);
            pack(&mut builder, &top, Path::new(""), &left_out, &skipped)?;
            if !left_out.is_empty() {
                append_names(&mut builder, &left_out)?;
            }
            // The root is always added, since an empty tar is only zeros and its format cannot be
            // detected.
            builder.append_dir(".", &top)?;
            builder.finish()
        });
        Ok(Self { tar, packer: Some(packer) })
    }
}

impl Read for FolderTar {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.tar.read(buffer)?;
        if let Some(packer) = self.packer.take_if(|_| count == 0 && !buffer.is_empty()) {
            packer.join().map_err(|_| io::Error::other("packing it failed"))??;
        }
        Ok(count)
    }
}

fn append_names(tar: &mut Builder<impl Write>, paths: &BTreeSet<PathBuf>) -> io::Result<()> {
    let names = paths.iter().flat_map(|path| [path.as_os_str().as_encoded_bytes(), b"\0"]);
    let (list, mut header) = (Vec::from_iter(names).concat(), Header::new_gnu());
    header.set_size(list.len() as u64);
    header.set_mode(0o600);
    tar.append_data(&mut header, IGNORED_LIST, &list[..])
}

fn pack(
    tar: &mut Builder<impl Write>,
    top: &Path,
    folder: &Path,
    left_out: &BTreeSet<PathBuf>,
    skipped: &Sender<PathBuf>,
) -> io::Result<()> {
    let about =
        |path: &Path, error: io::Error| io::Error::other(format!("{}: {error}", path.display()));
    for entry in fs::read_dir(top.join(folder)).map_err(|error| about(folder, error))? {
        let entry = entry?;
        let (name, kind) = (folder.join(entry.file_name()), entry.file_type()?);
        if left_out.contains(&name) {
            continue;
        }
        if !(kind.is_file() || kind.is_dir() || kind.is_symlink()) {
            drop(skipped.send(name));
            continue;
        }
        tar.append_path_with_name(entry.path(), &name).map_err(|error| about(&name, error))?;
        if kind.is_dir() {
            pack(tar, top, &name, left_out, skipped)?;
        }
    }
    Ok(())
}
