//! Mounts an image's layers as the root.
//!
//! The tmpfs that would be the root of the `host` image is the uppermost layer here. So generated
//! files win over the image's, and no mount point of ours is a link of the image's choosing.

use std::ffi::CString;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{AtFlags, Mode, chmodat};
use rustix::mount::{MountFlags, OpenTreeFlags, mount, open_tree};
use rustix::process::chdir;

use super::binds::Source;
use super::root::STAGE;
use super::tree::Tree;
use crate::error::{Failure, Step};
use crate::image::{BACKSTAGE, CHANGES};
use crate::spec::{Spec, Stack, USER_HOME};

/// Makes the overlay the working directory, and takes its parts out of `sources`. Returns it, and
/// the mounts through which `/dev` and the generated folders stay the tmpfs's own.
pub(super) fn enter(
    stage: &Tree,
    stack: &Stack,
    spec: &Spec,
    sources: &mut Vec<Source>,
) -> Result<(Tree, Vec<OwnedFd>), Failure> {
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
        stage.folder(&Path::new(BACKSTAGE).join(name)).step(PREPARE)?;
    }
    for part in sources.extract_if(.., |source| source.target.starts_with(BACKSTAGE)) {
        stage.attach(&part).step(PREPARE)?;
    }
    mount_layers(stack).step("mount the image")?;

    let root = Tree::current().step("mount the image")?;
    let keep = |target: PathBuf| -> rustix::io::Result<_> {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE
            | OpenTreeFlags::OPEN_TREE_CLOEXEC
            | OpenTreeFlags::AT_EMPTY_PATH;
        let tree = open_tree(stage.folder(&target)?, "", flags)?;
        let source =
            Source { tree, target, is_folder: true, to_hide: Vec::new(), sockets: Vec::new() };
        root.attach(&source).map(|()| source.tree)
    };
    let kept = spec.folders.iter().cloned().chain(["/dev".into()]).map(keep);
    let kept = kept.collect::<Result<_, _>>().step("mount the generated folders")?;
    Ok((root, kept))
}

fn mount_layers(stack: &Stack) -> io::Result<()> {
    // Short, relative names let the options fit in the one page that they may take.
    chdir(format!("{STAGE}{BACKSTAGE}/layers"))?;
    let (upper, work) = (format!("../scratch/{CHANGES}"), "../scratch/work");
    fs::create_dir(&upper).and_then(|()| fs::create_dir(work))?;
    let lower: String = stack.layers.iter().rev().flat_map(|layer| [":", layer]).collect();
    // Without `xino`, files and folders would be on other devices, and `find -xdev` would miss them.
    // Without `volatile`, the end of each sandbox would wait for a sync of the whole disk.
    let options = format!(
        "lowerdir={STAGE}{lower},upperdir={upper},workdir={work},userxattr,xino=on,volatile"
    );
    let flags = MountFlags::NOSUID | MountFlags::NODEV;
    mount("overlay", "../root", "overlay", flags, &*CString::new(options)?).map_err(|error| {
        io::Error::other(format!(
            "{error}; images need overlayfs, and STOWBOX_HOME on ext4, XFS or Btrfs"
        ))
    })?;
    Ok(chdir("../root")?)
}
