//! Covers a read-only folder of a running sandbox with a writable copy, which lives in memory.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, openat};
use rustix::mount::{MountFlags, MoveMountFlags, mount, move_mount, open_tree};
use rustix::process::umask;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::binds::CLONE_WHOLE;
use super::identity::HostUser;
use crate::sys::SingleThreaded;

/// Bounds the time of the copy. Folders past this count, the deepest ones, stay read-only.
const MAX_FOLDERS: usize = 20_000;

pub(super) fn run(
    single_threaded: SingleThreaded,
    host_user: HostUser,
    (folder, max_bytes): (&Path, Option<u64>),
    namespaces: &[OwnedFd],
) -> io::Result<()> {
    let [user, mounts] = namespaces else { return Err(io::ErrorKind::InvalidInput.into()) };
    // The sandbox's own /proc does not show this process.
    let own = File::open("/proc/self")?;
    let enter =
        |namespace: &OwnedFd, kind| move_into_link_name_space(namespace.as_fd(), Some(kind));
    enter(user, LinkNameSpaceType::User)?;
    enter(mounts, LinkNameSpaceType::Mount)?;
    let mut table = String::new();
    File::from(openat(own, "mounts", OFlags::CLOEXEC, Mode::empty())?)
        .read_to_string(&mut table)?;
    let inner = mounts_beneath(&table, folder);
    if inner.iter().any(|path| path == folder) {
        return Ok(());
    }
    // An overlay reads and writes with the rights of whoever mounted it.
    host_user.take_user_ids()?;

    // The overlay is assembled in a copy of the mount namespace, where no command can interfere.
    single_threaded.copy_mount_namespace()?;
    let inert = MountFlags::NOSUID | MountFlags::NODEV;
    let size = CString::new(max_bytes.map(|bytes| format!("size={bytes}")).unwrap_or_default())?;
    mount("tmpfs", "/tmp", "tmpfs", inert, &*size)?;
    umask(Mode::from_raw_mode(0o022));
    ["/tmp/work", "/tmp/merged"].into_iter().try_for_each(fs::create_dir)?;
    copy_folders(folder, Path::new("/tmp/upper"), &inner)?;
    let layers = format!("lowerdir={},upperdir=/tmp/upper,workdir=/tmp/work", folder.display());
    mount("overlay", "/tmp/merged", "overlay", inert, &*CString::new(layers + ",userxattr")?)?;
    let attach = |tree: OwnedFd, place: &Path| {
        move_mount(tree, "", CWD, place, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)
    };
    // An overlay ignores mounts inside its lower layer, and some of those hide files, so they are
    // attached again.
    for path in &inner {
        let place = Path::new("/tmp/merged").join(path.strip_prefix(folder).unwrap_or(path));
        attach(open_tree(CWD, path, CLONE_WHOLE)?, &place)?;
    }
    let merged = open_tree(CWD, "/tmp/merged", CLONE_WHOLE)?;
    enter(mounts, LinkNameSpaceType::Mount)?;
    Ok(attach(merged, folder)?)
}

/// Recreates the folder tree in the upper layer. The host's folders belong to its root, so
/// overlayfs could not copy them up.
fn copy_folders(from: &Path, to: &Path, skipped: &[PathBuf]) -> io::Result<()> {
    let mut pending = VecDeque::from([(from.to_owned(), to.to_owned())]);
    for _ in 0..MAX_FOLDERS {
        let Some((from, to)) = pending.pop_front() else { break };
        let Ok(entries) = fs::read_dir(&from) else { continue };
        fs::create_dir(&to)?;
        let folders = entries.flatten().filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()));
        let folders = folders.filter(|entry| !skipped.contains(&entry.path()));
        pending.extend(folders.map(|entry| (entry.path(), to.join(entry.file_name()))));
    }
    Ok(())
}

/// Returns the outermost mount points at or under `folder`, from the text of `/proc/PID/mounts`.
fn mounts_beneath(table: &str, folder: &Path) -> Vec<PathBuf> {
    let escapes = [(r"\040", " "), (r"\011", "\t"), (r"\012", "\n"), (r"\134", r"\")];
    let unescape = |text: &str| {
        escapes.iter().fold(text.to_owned(), |text, (code, plain)| text.replace(code, plain))
    };
    let points = table.lines().filter_map(|line| line.split(' ').nth(1)).map(unescape);
    let points: BTreeSet<_> =
        points.map(PathBuf::from).filter(|it| it.starts_with(folder)).collect();
    let mut points = Vec::from_iter(points);
    points.dedup_by(|inner, outer| inner.starts_with(outer));
    points
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_inside_another_comes_with_it() {
        let table = "a /usr x\nb /usr/local/a\\040b x\nc /usr/local/v/w x\nd /usr/local/v x\ne /usr/localx x";
        let expected = ["/usr/local/a b", "/usr/local/v"].map(PathBuf::from);
        assert_eq!(mounts_beneath(table, Path::new("/usr/local")), expected);
    }
}
