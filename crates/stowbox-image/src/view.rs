//! Reads a stack of layers as overlayfs would show it, without mounting it.
//!
//! Links are resolved here and never by the kernel, so none leads out of the stack.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use rustix::fs::lgetxattr;
use rustix::io::Errno;
use stowbox_util::if_reachable;
use stowbox_util::text::decode_lossy;

pub(crate) const MAX_LINKS: u32 = 40;
const MAX_TEXT: u64 = 1 << 20;

/// The files of an image.
#[derive(Debug, Clone)]
pub struct LayerView {
    /// Uppermost first.
    layers: Vec<PathBuf>,
}

/// A file, a link or a folder in a [`LayerView`].
#[derive(Clone)]
pub(crate) struct LayerEntry {
    /// The entry's paths on the host. A folder can be in several layers, uppermost first.
    pub(crate) host_paths: Vec<PathBuf>,
    pub(crate) metadata: Metadata,
}

impl LayerView {
    pub(crate) fn new(lowest_first: impl DoubleEndedIterator<Item = PathBuf>) -> Self {
        Self { layers: lowest_first.rev().collect() }
    }

    /// Returns whether `path` exists.
    pub fn has(&self, path: impl AsRef<Path>) -> bool {
        matches!(self.resolve(path.as_ref()), Ok((_, Some(_))))
    }

    pub(crate) fn has_folder(&self, path: &Path) -> bool {
        matches!(self.resolve(path), Ok((_, Some(node))) if node.metadata.is_dir())
    }

    /// Returns the text of a regular file of under 1 MiB, if there is one.
    pub fn read(&self, path: &str) -> Option<String> {
        let node = self.resolve(Path::new(path)).ok()?.1.filter(|node| node.metadata.is_file())?;
        let mut bytes = Vec::new();
        File::open(node.host_path()).ok()?.take(MAX_TEXT).read_to_end(&mut bytes).ok()?;
        ((bytes.len() as u64) < MAX_TEXT).then(|| decode_lossy(&bytes).into_owned())
    }

    /// Resolves the links in `path`. Returns the real path from the root, and its entry if it
    /// exists.
    pub(crate) fn resolve(&self, path: &Path) -> io::Result<(PathBuf, Option<LayerEntry>)> {
        let root = self.layers.first().map(fs::metadata).transpose()?;
        let root = root.map(|metadata| LayerEntry { host_paths: self.layers.clone(), metadata });
        let mut trail: Vec<(OsString, Option<LayerEntry>)> = Vec::new();
        let mut pending: Vec<OsString> = path.iter().rev().map(OsString::from).collect();
        let mut links = 0;
        while let Some(name) = pending.pop() {
            match name.as_encoded_bytes() {
                b"." => {}
                b"/" => trail.clear(),
                b".." => drop(trail.pop()),
                _ => {
                    let folder = trail.last().map_or(&root, |(_, node)| node).as_ref();
                    match folder.map(|folder| folder.child(&name)).transpose()?.flatten() {
                        Some(link) if link.metadata.is_symlink() => {
                            links += 1;
                            if links > MAX_LINKS {
                                return Err(Errno::LOOP.into());
                            }
                            let target = fs::read_link(link.host_path())?;
                            pending.extend(target.iter().rev().map(OsString::from));
                        }
                        node => trail.push((name, node)),
                    }
                }
            }
        }
        let resolved = trail.iter().map(|(name, _)| name).collect();
        Ok((resolved, trail.pop().map_or(root, |(_, node)| node)))
    }
}

impl LayerEntry {
    pub(crate) fn host_path(&self) -> &Path {
        &self.host_paths[0]
    }

    /// Returns what a folder holds, in order.
    pub(crate) fn children(&self) -> io::Result<Vec<(OsString, Self)>> {
        let mut names = BTreeSet::new();
        for host_path in &self.host_paths {
            for entry in fs::read_dir(host_path)? {
                names.insert(entry?.file_name());
            }
        }
        let child = |name: OsString| Some(self.child(&name).transpose()?.map(|node| (name, node)));
        names.into_iter().filter_map(child).collect()
    }

    fn child(&self, name: &OsStr) -> io::Result<Option<Self>> {
        let mut found: Option<Self> = None;
        for host_path in self.host_paths.iter().map(|folder| folder.join(name)) {
            let Some(metadata) = if_reachable(fs::symlink_metadata(&host_path))? else { continue };
            if !metadata.is_dir() {
                let is_whiteout = metadata.file_type().is_char_device();
                return Ok(found
                    .or((!is_whiteout).then(|| Self { host_paths: vec![host_path], metadata })));
            }
            let mut mark = [0];
            let is_opaque =
                lgetxattr(&host_path, "user.overlay.opaque", &mut mark).is_ok() && mark == *b"y";
            found
                .get_or_insert(Self { host_paths: Vec::new(), metadata })
                .host_paths
                .push(host_path);
            if is_opaque {
                break;
            }
        }
        Ok(found)
    }
}
