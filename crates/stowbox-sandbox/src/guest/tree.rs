//! Makes files, folders and mounts below a root.

use std::ffi::CStr;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{Mode, OFlags, ResolveFlags, mkdirat, open, openat, openat2, renameat, symlinkat};
use rustix::io::Errno;
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MountFlags, MoveMountFlags, OpenTreeFlags,
    fsconfig_create, fsconfig_set_string, fsmount, fsopen, mount, move_mount, open_tree,
};

use super::binds::{CLONE_WHOLE, DetachedMount};
use crate::error::{StepContext, StepFailure};
use crate::spec::GeneratedFile;

/// Where the new root is assembled. Any folder will do, since the mount is private to this
/// namespace.
pub(super) const NEW_ROOT: &str = "/dev";

/// A root in which paths are resolved, so that no link in a workspace leads to the host.
pub(super) struct MountRoot(pub(super) OwnedFd);

impl MountRoot {
    /// Takes the working directory as the root.
    pub(super) fn current() -> rustix::io::Result<Self> {
        open(".", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).map(Self)
    }

    fn open(&self, path: &Path) -> rustix::io::Result<OwnedFd> {
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        loop {
            match openat2(&self.0, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), resolve) {
                // A rename or a mount anywhere on the host can interrupt the lookup.
                Err(Errno::AGAIN) => {}
                // The guest's own seccomp filter blocks `openat2`. By then this tree has no mounts
                // in it, and only the guest has written there.
                Err(Errno::NOSYS) => {
                    let relative = Path::new(".").join(path.strip_prefix("/").unwrap_or(path));
                    return openat(
                        &self.0,
                        relative,
                        OFlags::PATH | OFlags::CLOEXEC,
                        Mode::empty(),
                    );
                }
                other => return other,
            }
        }
    }

    /// Opens the folder that holds `path`, making it if need be, and returns the last component.
    fn parent<'a>(&self, path: &'a Path) -> rustix::io::Result<(OwnedFd, &'a Path)> {
        let name = path.file_name().ok_or(Errno::INVAL)?;
        let parent = path.parent().filter(|parent| *parent != Path::new(""));
        Ok((self.folder(parent.unwrap_or(Path::new("/")))?, Path::new(name)))
    }

    pub(super) fn folder(&self, path: &Path) -> rustix::io::Result<OwnedFd> {
        self.open_or(path, |parent, name| mkdirat(parent, name, Mode::from_raw_mode(0o755)))
    }

    fn open_or(
        &self,
        path: &Path,
        make: impl FnOnce(OwnedFd, &Path) -> rustix::io::Result<()>,
    ) -> rustix::io::Result<OwnedFd> {
        match self.open(path) {
            Err(Errno::NOENT) => {
                let (parent, name) = self.parent(path)?;
                make(parent, name)?;
                self.open(path)
            }
            other => other,
        }
    }

    pub(super) fn link(&self, path: &Path, target: &Path) -> rustix::io::Result<()> {
        let (parent, name) = self.parent(path)?;
        symlinkat(target, parent, name)
    }

    pub(super) fn write(&self, file: &GeneratedFile) -> io::Result<()> {
        let (parent, name) = self.parent(&file.path)?;
        let mode = Mode::from_raw_mode(if file.executable { 0o755 } else { 0o644 });
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC | OFlags::CLOEXEC;
        std::fs::File::from(openat(&parent, ".new", flags, mode)?).write_all(&file.content)?;
        Ok(renameat(&parent, ".new", &parent, name)?)
    }

    pub(super) fn mount_new(
        &self,
        kind: &str,
        path: &str,
        flags: MountFlags,
        options: &CStr,
    ) -> Result<(), StepFailure> {
        let mounted =
            self.folder(Path::new(path)).and_then(|_| mount(kind, path, kind, flags, options));
        mounted.step(format_args!("mount /{path}"))
    }

    /// Opens what stands at `path`, making an empty folder or file if nothing does.
    pub(super) fn mount_point(&self, path: &Path, is_folder: bool) -> rustix::io::Result<OwnedFd> {
        if is_folder {
            return self.folder(path);
        }
        let flags = OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        self.open_or(path, |parent, name| openat(parent, name, flags, Mode::RUSR).map(drop))
    }

    pub(super) fn attach(&self, source: &DetachedMount) -> rustix::io::Result<()> {
        cover(&self.mount_point(&source.target, source.is_folder)?, &source.tree)?;
        let (flags, beneath) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::NO_SYMLINKS);
        for (path, null) in &source.sockets {
            let socket = openat2(&source.tree, path, flags, Mode::empty(), beneath);
            match socket.and_then(|socket| cover(&socket, null)) {
                // The socket has been removed, or is unreachable from inside too.
                Err(Errno::NOENT | Errno::ACCESS) => {}
                covered => covered?,
            }
        }
        Ok(())
    }
}

/// Covers the folder at `path` in an attached mount with an empty one.
///
/// Each folder on the way becomes a mount point, which cannot be renamed. Otherwise a sandbox
/// could move the hidden folder to where the next one would not look for it.
pub(super) fn hide(mount: &OwnedFd, path: &Path) -> io::Result<()> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let mut folder = mount.try_clone()?;
    for name in path {
        let next = match openat(&folder, name, flags, Mode::empty()) {
            // A folder that the guest cannot open, with its capabilities, is closed to commands
            // too.
            Err(Errno::ACCESS) => return Ok(()),
            other => other?,
        };
        folder = open_tree(&next, "", CLONE_WHOLE | OpenTreeFlags::AT_EMPTY_PATH)?;
        cover(&next, &folder)?;
    }
    let tmpfs = fsopen("tmpfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_set_string(&tmpfs, "mode", "555")?;
    fsconfig_create(&tmpfs)?;
    let empty = fsmount(&tmpfs, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_RDONLY)?;
    Ok(cover(&folder, &empty)?)
}

fn cover(place: &OwnedFd, mount: &OwnedFd) -> rustix::io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    move_mount(mount, "", place, "", flags)
}
