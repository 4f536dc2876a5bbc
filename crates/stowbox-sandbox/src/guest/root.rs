//! Builds the sandbox's root and moves into it.

use std::ffi::CStr;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{
    CWD, Mode, OFlags, ResolveFlags, mkdirat, open, openat, openat2, renameat, symlinkat,
};
use rustix::io::Errno;
use rustix::mount::{
    MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags, mount,
    mount_bind, mount_change, move_mount, open_tree, unmount,
};
use rustix::process::{chdir, pivot_root, umask};

use super::binds::Source;
use crate::error::{Failure, Step};
use crate::spec::{File, Spec};
use crate::sys::set_mount_attributes;

/// Any folder that every host has will do: the mount on it is seen in this namespace alone.
const STAGE: &str = "/dev";
/// The folders where generated files can be placed while the sandbox runs.
pub(super) const GENERATED_FOLDERS: [&str; 2] = ["/etc", "/opt"];

const DEVICE_LINKS: &[(&str, &str)] = &[
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];

pub(super) fn leave_host_mounts() -> Result<(), Failure> {
    let flags = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    mount_change("/", flags).step("make the mounts private")
}

/// Returns the only writable view of the root, which the guest keeps to itself.
pub(super) fn build(spec: &Spec, sources: Vec<Source>) -> Result<Generated, Failure> {
    umask(Mode::from_raw_mode(0o022));
    let inert = MountFlags::NOSUID | MountFlags::NODEV;
    mount("tmpfs", STAGE, "tmpfs", inert, c"mode=755").step("mount the root")?;
    chdir(STAGE).step("mount the root")?;
    let root =
        Tree(open(".", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).step("mount the root")?);
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let generated = Generated(Tree(open_tree(CWD, ".", flags).step("mount the root")?));

    root.mount_new("proc", "proc", inert | MountFlags::NOEXEC, c"")?;
    root.mount_new("tmpfs", "tmp", inert, c"mode=1777")?;
    root.mount_new("tmpfs", "dev/shm", inert, c"mode=1777")?;
    root.mount_new("devpts", "dev/pts", MountFlags::NOSUID, c"ptmxmode=666,mode=620")?;

    let folders = spec.folders.iter().map(|path| path.as_path());
    for path in folders.chain(GENERATED_FOLDERS.map(Path::new)) {
        root.folder(path).step(format_args!("make {}", path.display()))?;
    }
    let device_links = DEVICE_LINKS.iter().map(|(path, to)| (Path::new(path), Path::new(to)));
    for (path, target) in device_links.chain(spec.links.iter().map(|(path, to)| (&**path, &**to))) {
        root.link(path, target).step(format_args!("link {}", path.display()))?;
    }
    generated.place(&spec.files)?;
    for source in sources {
        root.attach(&source).step(format_args!("mount on {}", source.target.display()))?;
        for path in &source.to_hide {
            root.hide(path).step(format_args!("hide {}", path.display()))?;
        }
    }
    // It lists the host user's keys. A kernel without keyrings has no such file.
    match mount_bind("dev/null", "proc/keys") {
        Ok(()) | Err(Errno::NOENT) => {}
        Err(errno) => return Err(errno).step("hide /proc/keys"),
    }

    set_mount_attributes(root.0.as_fd(), libc::MOUNT_ATTR_RDONLY, None, false)
        .step("make the root read-only")?;
    pivot_root(".", ".").step("enter the root")?;
    unmount(".", UnmountFlags::DETACH).step("let go of the host's root")?;
    chdir("/").step("enter the root")?;
    Ok(generated)
}

/// Where generated files are written.
pub(super) struct Generated(Tree);

impl Generated {
    pub(super) fn place(&self, files: &[File]) -> Result<(), Failure> {
        let place =
            |file: &File| self.0.write(file).step(format_args!("write {}", file.path.display()));
        files.iter().try_for_each(place)
    }
}

/// A root in which paths are resolved, so that no link in a workspace leads to the host.
struct Tree(OwnedFd);

impl Tree {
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

    fn folder(&self, path: &Path) -> rustix::io::Result<OwnedFd> {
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

    fn link(&self, path: &Path, target: &Path) -> rustix::io::Result<()> {
        let (parent, name) = self.parent(path)?;
        symlinkat(target, parent, name)
    }

    fn write(&self, file: &File) -> io::Result<()> {
        let (parent, name) = self.parent(&file.path)?;
        let mode = Mode::from_raw_mode(if file.executable { 0o755 } else { 0o644 });
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC | OFlags::CLOEXEC;
        std::fs::File::from(openat(&parent, ".new", flags, mode)?).write_all(&file.content)?;
        Ok(renameat(&parent, ".new", &parent, name)?)
    }

    fn mount_new(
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

    fn attach(&self, source: &Source) -> rustix::io::Result<()> {
        let target = if source.is_folder {
            self.folder(&source.target)?
        } else {
            let flags = OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            self.open_or(&source.target, |parent, name| {
                openat(parent, name, flags, Mode::RUSR).map(drop)
            })?
        };
        let flags =
            MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
        move_mount(&source.tree, "", target, "", flags)
    }

    fn hide(&self, path: &Path) -> rustix::io::Result<()> {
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
