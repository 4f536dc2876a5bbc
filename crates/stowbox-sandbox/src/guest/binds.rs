//! Opens the host's files and folders as detached mounts, ready to be attached inside.

use std::collections::hash_map::{Entry, HashMap};
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::{fs, io};

use libc::{MOUNT_ATTR_NODEV, MOUNT_ATTR_NOEXEC, MOUNT_ATTR_NOSUID, MOUNT_ATTR_RDONLY};
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, fstat, openat2};
use rustix::io::Errno;
use rustix::mount::{OpenTreeFlags, open_tree};

use super::identity::HostUser;
use crate::error::{StepContext, StepFailure};
use crate::spec::{Bind, BindAccess, Spec};
use crate::sys::{SingleThreaded, set_mount_attributes};

/// Copies a mount with all that is mounted beneath it.
pub(super) const CLONE_WHOLE: OpenTreeFlags = OpenTreeFlags::OPEN_TREE_CLONE
    .union(OpenTreeFlags::OPEN_TREE_CLOEXEC)
    .union(OpenTreeFlags::AT_RECURSIVE);

const DEVICES: &[&str] = &["null", "zero", "full", "random", "urandom", "tty"];

pub(super) struct DetachedMount {
    pub(super) tree: OwnedFd,
    pub(super) target: PathBuf,
    pub(super) is_folder: bool,
    /// The hidden folders that this bind would show, relative to its top.
    pub(super) to_hide: Vec<PathBuf>,
    /// The host's sockets under this bind, relative to its top, each with a `/dev/null` to cover
    /// it.
    pub(super) sockets: Vec<(PathBuf, OwnedFd)>,
}

/// Returns the device nodes and `/proc` masks that every sandbox gets.
pub(super) fn devices(borrows_proc: bool) -> impl Iterator<Item = Bind> {
    let device = |name| Bind::same_path(format!("/dev/{name}"), BindAccess::Device);
    // These expose the host user's keys, and the kernel command line, which can hold a token.
    let masks = ["/proc/keys", "/proc/cmdline"].map(Bind::empty_file);
    // A container's `/proc` is partly masked with device nodes, so it needs device access.
    let proc = borrows_proc.then(|| Bind::same_path("/proc", BindAccess::Device));
    DEVICES
        .iter()
        .copied()
        .map(device)
        .chain(proc)
        .chain(masks.into_iter().filter(|bind| bind.target.exists()))
}

/// Opens every bind, parents first. With `root_substitute`, each is idmapped to that user.
pub(super) fn open(
    spec: &Spec,
    sockets: &[PathBuf],
    root_substitute: Option<(SingleThreaded, HostUser)>,
) -> Result<Vec<DetachedMount>, StepFailure> {
    let mut opener =
        BindOpener { hidden: &spec.hidden, sockets, root_substitute, id_maps: HashMap::new() };
    let mut sources = Vec::new();
    for bind in &spec.binds {
        sources.extend(opener.open(bind).step(format_args!("mount {}", bind.source.display()))?);
    }
    sources.sort_by_key(|source| source.target.components().count());
    Ok(sources)
}

fn clone_tree(bind: &Bind) -> rustix::io::Result<OwnedFd> {
    if !bind.is_canonical {
        return open_tree(CWD, &bind.source, CLONE_WHOLE);
    }
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let source = openat2(CWD, &bind.source, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
    open_tree(source, "", CLONE_WHOLE | OpenTreeFlags::AT_EMPTY_PATH)
}

struct BindOpener<'a> {
    hidden: &'a [PathBuf],
    sockets: &'a [PathBuf],
    root_substitute: Option<(SingleThreaded, HostUser)>,
    id_maps: HashMap<(u32, u32), OwnedFd>,
}

impl BindOpener<'_> {
    fn open(&mut self, bind: &Bind) -> io::Result<Option<DetachedMount>> {
        let tree = match clone_tree(bind) {
            Err(Errno::NOENT | Errno::ACCESS) if bind.access == BindAccess::System => {
                return Ok(None);
            }
            other => other?,
        };
        let attributes = match bind.access {
            BindAccess::Device => MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC,
            BindAccess::Writable => MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV,
            BindAccess::ReadOnly | BindAccess::System => {
                MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_RDONLY
            }
        };
        set_mount_attributes(tree.as_fd(), attributes, None, true)?;

        let stat = fstat(&tree)?;
        let mapped = match bind.access {
            BindAccess::System | BindAccess::Device => Ok(()),
            _ => self.map_owner(&tree, (stat.st_uid, stat.st_gid)),
        };
        // A read-only bind is still usable without the id map, as far as it is world-readable.
        if let (Err(error), BindAccess::Writable) = (mapped, bind.access) {
            return Err(io::Error::other(format!(
                "root needs a file system with idmapped mounts there, such as ext4, XFS or Btrfs ({error})"
            )));
        }

        let is_folder = FileType::from_raw_mode(stat.st_mode).is_dir();
        let (mut to_hide, mut sockets) = (Vec::new(), Vec::new());
        if is_folder {
            let source = fs::canonicalize(&bind.source)?;
            let beneath = self.hidden.iter().filter_map(|path| path.strip_prefix(&source).ok());
            to_hide.extend(beneath.map(PathBuf::from));
            for socket in self.sockets.iter().filter_map(|path| path.strip_prefix(&source).ok()) {
                sockets.push((socket.to_owned(), open_tree(CWD, "/dev/null", CLONE_WHOLE)?));
            }
        }
        Ok(Some(DetachedMount { tree, target: bind.target.clone(), is_folder, to_hide, sockets }))
    }

    fn map_owner(&mut self, tree: &OwnedFd, owner: (u32, u32)) -> io::Result<()> {
        let Some((single_threaded, user)) = self.root_substitute else { return Ok(()) };
        let id_map = match self.id_maps.entry(owner) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(user.id_map_for(single_threaded, owner)?),
        };
        set_mount_attributes(tree.as_fd(), 0, Some(OwnedFd::as_fd(id_map)), false)
    }
}
