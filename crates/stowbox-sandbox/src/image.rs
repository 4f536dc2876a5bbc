//! A root that is an image's layers, under a writable one.

use std::path::{Path, PathBuf};

use crate::host_image::generated_etc;
use crate::spec::{Bind, GeneratedFile, LayerStack, Spec, USER_HOME, USER_ID, USER_NAME};

/// Where the layers and the scratch folder are mounted while the root is built. `/proc` then
/// covers the mount points.
pub(crate) const IMAGE_STAGING: &str = "/proc/image";
pub(crate) const CHANGES: &str = "changes";
const ACCOUNTS: [&str; 2] = ["/etc/passwd", "/etc/group"];

/// The host folders that an image's root is made of.
#[derive(Debug, Clone, Copy)]
pub struct Overlay<'a> {
    /// The folder that holds the layers.
    pub store: &'a Path,
    /// The layers' folder names, lowest first. Each is a plain word.
    pub layers: &'a [String],
    /// An empty folder that receives all writes. The caller deletes it.
    pub scratch: &'a Path,
    /// `/tmp` is the image's own, and not an empty one.
    pub includes_tmp: bool,
}

impl Overlay<'_> {
    /// Returns the upper folder, which can serve as a layer of another overlay.
    pub fn changes(&self) -> PathBuf {
        Self::changes_in(self.scratch)
    }

    /// Returns the upper folder of the overlay that has this `scratch`.
    pub fn changes_in(scratch: &Path) -> PathBuf {
        scratch.join(CHANGES)
    }
}

impl Spec {
    /// Returns the spec for an image, which keeps its own accounts. Generated files and links lie
    /// over the image's, and reach the upper folder only if a command writes to them.
    pub fn image(Overlay { store, layers, scratch, includes_tmp }: Overlay) -> Self {
        let mut files = generated_etc();
        files.retain(|file| ACCOUNTS.iter().all(|path| file.path != Path::new(path)));
        let staging = Path::new(IMAGE_STAGING);
        let store = (!layers.is_empty()).then(|| Bind::new(store, staging.join("layers"), false));
        let binds = [Bind::new(scratch, staging.join("scratch"), true)].into_iter().chain(store);
        let overlay = Some(LayerStack { layers: layers.to_vec(), includes_tmp });
        Self { binds: binds.collect(), files, overlay, ..Self::default() }
    }

    /// Adds the sandbox's user to an image's accounts, ahead of any that has the same id.
    /// `read` returns a file of the image.
    pub fn add_user(&mut self, shell: &str, read: impl Fn(&str) -> Option<String>) {
        let own = [
            ("root:x:0:0::/root:/bin/sh", format!("{USER_ID}:{USER_ID}::{USER_HOME}:{shell}")),
            ("root:x:0:", format!("{USER_ID}:")),
        ];
        for (path, (root, user)) in ACCOUNTS.into_iter().zip(own) {
            let (theirs, name) = (read(path).unwrap_or(root.into()), format!("{USER_NAME}:"));
            let others = theirs.lines().filter(|line| !line.starts_with(&name));
            let others: String = others.flat_map(|line| [line, "\n"]).collect();
            self.files.push(GeneratedFile::new(path, format!("{name}x:{user}\n{others}")));
        }
    }
}
