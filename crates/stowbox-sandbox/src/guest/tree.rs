//! Makes files, folders and mounts below a root.

use std::ffi::CStr;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{Mode, OFlags, ResolveFlags, mkdirat, open, openat, openat2, renameat, symlinkat};
use rustix::io::Errno;
use rustix::mount::{MountFlags, MoveMountFlags, mount, move_mount};

use super::binds::Source;
use crate::error::{Failure, Step};
use crate::spec::File;

/// A root in which paths are resolved, so that no link in a workspace leads to the host.
pub(super) struct Tree(pub(super) OwnedFd);

impl Tree {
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
                // The guest's own filter lacks `openat2`. By then this tree has no mounts in it,
                // and only the guest has written there.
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

    pub(super) fn write(&self, file: &File) -> io::Result<()> {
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
    ) -> Result<(), Failure> {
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

    pub(super) fn attach(&self, source: &Source) -> rustix::io::Result<()> {
        let target = self.mount_point(&source.target, source.is_folder)?;
        let flags =
            MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
        move_mount(&source.tree, "", target, "", flags)
    }

    pub(super) fn hide(&self, path: &Path) -> rustix::io::Result<()> {
        match self.open(path) {
            // What the guest cannot reach with its capabilities, nothing inside can.
            Err(Errno::ACCESS) => Ok(()),
            folder => {
                let folder = folder?;
                let by_descriptor = format!("proc/self/fd/{}", folder.as_raw_fd());
                mount("tmpfs", by_descriptor, "tmpfs", MountFlags::RDONLY, c"mode=555")
            }
        }
    }
}
