//! Mounts an image's layers as the root.
//!
//! The tmpfs that would be the root of the `host` image is the uppermost layer here. So generated
//! files win over the image's, and the image cannot replace a mount point with a symlink.

use std::ffi::CString;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{AtFlags, Mode, chmodat};
use rustix::mount::{MountFlags, OpenTreeFlags, mount, open_tree};
use rustix::process::chdir;

use super::binds::DetachedMount;
use super::tree::{MountRoot, NEW_ROOT};
use crate::error::{StepContext, StepFailure};
use crate::image::{CHANGES, IMAGE_STAGING};
use crate::spec::{LayerStack, Spec, USER_HOME};

/// Mounts the overlay, makes it the working directory, and removes its parts from `sources`.
/// Returns the new root, and the mounts that keep `/dev` and the generated folders on the tmpfs.
pub(super) fn enter(
    stage: &MountRoot,
    stack: &LayerStack,
    spec: &Spec,
    sources: &mut Vec<DetachedMount>,
) -> Result<(MountRoot, Vec<OwnedFd>), StepFailure> {
    const PREPARE: &str = "prepare the image";
    let tops = sources.iter().filter(|source| source.is_folder).map(|source| &*source.target);
    let fixed = ["/tmp", "/dev"].map(Path::new);
    // Deeper mount points may lie behind the image's links, as /lib/x does.
    for folder in
        tops.filter(|path| path.iter().count() == 2 || *path == Path::new(USER_HOME)).chain(fixed)
    {
        stage.folder(folder).step(PREPARE)?;
    }
    chmodat(&stage.0, "tmp", Mode::from_raw_mode(0o1777), AtFlags::empty()).step(PREPARE)?;
    for name in ["layers", "root"] {
        stage.folder(&Path::new(IMAGE_STAGING).join(name)).step(PREPARE)?;
    }
    for part in sources.extract_if(.., |source| source.target.starts_with(IMAGE_STAGING)) {
        stage.attach(&part).step(PREPARE)?;
    }
    mount_layers(stack).step("mount the image")?;

    let root = MountRoot::current().step("mount the image")?;
    let keep = |target: PathBuf| -> rustix::io::Result<_> {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE
            | OpenTreeFlags::OPEN_TREE_CLOEXEC
            | OpenTreeFlags::AT_EMPTY_PATH;
        let tree = open_tree(stage.folder(&target)?, "", flags)?;
        let source = DetachedMount {
            tree,
            target,
            is_folder: true,
            to_hide: Vec::new(),
            sockets: Vec::new(),
        };
        root.attach(&source).map(|()| source.tree)
    };
    let kept = spec.folders.iter().cloned().chain(["/dev".into()]).map(keep);
    let kept = kept.collect::<Result<_, _>>().step("mount the generated folders")?;
    Ok((root, kept))
}

fn mount_layers(stack: &LayerStack) -> io::Result<()> {
    // Mount options must fit in one page, so the layers get short, relative names.
    chdir(format!("{NEW_ROOT}{IMAGE_STAGING}/layers"))?;
    let (upper, work) = (format!("../scratch/{CHANGES}"), "../scratch/work");
    fs::create_dir(&upper).and_then(|()| fs::create_dir(work))?;
    let lower: String = stack.layers.iter().rev().flat_map(|layer| [":", layer]).collect();
    // Without `xino`, files and folders would be on other devices, and `find -xdev` would miss them.
    // Without `volatile`, the end of each sandbox would wait for a sync of the whole disk.
    let options = format!(
        "lowerdir={NEW_ROOT}{lower},upperdir={upper},workdir={work},userxattr,xino=on,volatile"
    );
    let flags = MountFlags::NOSUID | MountFlags::NODEV;
    mount("overlay", "../root", "overlay", flags, &*CString::new(options)?).map_err(|error| {
        io::Error::other(format!(
            "{error}; images need overlayfs, and STOWBOX_HOME on ext4, XFS or Btrfs"
        ))
    })?;
    Ok(chdir("../root")?)
}
