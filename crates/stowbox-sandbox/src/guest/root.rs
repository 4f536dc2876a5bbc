//! Builds the sandbox's root and moves into it.

use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode};
use rustix::mount::{
    MountFlags, MountPropagationFlags, OpenTreeFlags, UnmountFlags, mount, mount_change, open_tree,
    unmount,
};
use rustix::process::{chdir, pivot_root, umask};

use super::binds::DetachedMount;
use super::overlay;
use super::tree::{self, MountRoot, NEW_ROOT};
use crate::error::{StepContext, StepFailure};
use crate::spec::{Bind, GeneratedFile, Spec};
use crate::sys::set_mount_attributes;

/// The folders where generated files can be placed while the sandbox runs.
pub(super) const GENERATED_FOLDERS: [&str; 3] = ["/etc", "/opt", "/inbox"];

const DEVICE_LINKS: &[(&str, &str)] = &[
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];

pub(super) fn leave_host_mounts() -> Result<(), StepFailure> {
    let flags = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    mount_change("/", flags).step("make the mounts private")
}

/// Builds the root and pivots into it. Returns its only writable view, which the guest keeps.
pub(super) fn build(
    spec: &Spec,
    mut sources: Vec<DetachedMount>,
) -> Result<WritableRoot, StepFailure> {
    umask(Mode::from_raw_mode(0o022));
    let inert = MountFlags::NOSUID | MountFlags::NODEV;
    mount("tmpfs", NEW_ROOT, "tmpfs", inert, c"mode=755").step("mount the root")?;
    chdir(NEW_ROOT).step("mount the root")?;
    let root = MountRoot::current().step("mount the root")?;
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let tree = MountRoot(open_tree(CWD, ".", flags).step("mount the root")?);
    let mut generated = WritableRoot { tree, only_in: None };

    let folders = spec.folders.iter().map(|path| path.as_path());
    for path in folders.chain(GENERATED_FOLDERS.map(Path::new)) {
        root.folder(path).step(format_args!("make {}", path.display()))?;
    }
    let device_links = DEVICE_LINKS.iter().map(|(path, to)| (Path::new(path), Path::new(to)));
    for (path, target) in device_links.chain(spec.links.iter().map(|(path, to)| (&**path, &**to))) {
        root.link(path, target).step(format_args!("link {}", path.display()))?;
    }
    generated.place(&spec.files)?;
    let (root, read_only) = match &spec.overlay {
        Some(stack) => {
            generated.only_in = Some(spec.folders.clone());
            overlay::enter(&root, stack, spec, &mut sources)?
        }
        None => (MountRoot::current().step("mount the root")?, vec![root.0]),
    };

    if !spec.borrows_proc {
        root.mount_new("proc", "proc", inert | MountFlags::NOEXEC, c"")?;
    }
    if spec.overlay.as_ref().is_none_or(|stack| !stack.includes_tmp) {
        root.mount_new("tmpfs", "tmp", inert, c"mode=1777")?;
    }
    root.mount_new("tmpfs", "dev/shm", inert, c"mode=1777")?;
    root.mount_new("devpts", "dev/pts", MountFlags::NOSUID, c"ptmxmode=666,mode=620")?;

    // From here to the pivot, nothing may be named by a plain path. A link in a workspace can put
    // a bind anywhere in the new root, and a link in that bind would then lead into the host's.
    for source in sources {
        root.attach(&source).step(format_args!("mount on {}", source.target.display()))?;
        for path in &source.to_hide {
            tree::hide(&source.tree, path)
                .step(format_args!("hide {}", source.target.join(path).display()))?;
        }
    }

    for mount in read_only {
        set_mount_attributes(mount.as_fd(), libc::MOUNT_ATTR_RDONLY, None, false)
            .step("make the root read-only")?;
    }
    pivot_root(".", ".").step("enter the root")?;
    unmount(".", UnmountFlags::DETACH).step("let go of the host's root")?;
    chdir("/").step("enter the root")?;
    Ok(generated)
}

/// The writable view of the root, for adding generated files.
pub(super) struct WritableRoot {
    tree: MountRoot,
    /// Under an overlay the tree is a layer, in which only these folders may still change.
    only_in: Option<Vec<PathBuf>>,
}

impl WritableRoot {
    pub(super) fn reserve(&self, points: &[(Bind, bool)]) -> Result<(), StepFailure> {
        points.iter().try_for_each(|(Bind { target, .. }, is_folder)| {
            (self.tree_for(target).and_then(|tree| Ok(tree.mount_point(target, *is_folder)?)))
                .map(drop)
                .step(format_args!("make {}", target.display()))
        })
    }

    pub(super) fn place(&self, files: &[GeneratedFile]) -> Result<(), StepFailure> {
        files.iter().try_for_each(|file| {
            (self.tree_for(&file.path).and_then(|tree| tree.write(file)))
                .step(format_args!("write {}", file.path.display()))
        })
    }

    fn tree_for(&self, path: &Path) -> io::Result<&MountRoot> {
        match &self.only_in {
            Some(folders) if !folders.iter().any(|folder| path.starts_with(folder)) => {
                Err(io::Error::other("that folder is the image's"))
            }
            _ => Ok(&self.tree),
        }
    }
}
