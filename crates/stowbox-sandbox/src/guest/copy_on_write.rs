//! Mounts an overlay on a folder of a running sandbox, so that writes no longer reach its source.

use std::ffi::CString;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::{fs, io};

use rustix::mount::{MountFlags, UnmountFlags, mount, mount_bind, unmount};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::identity::HostUser;

/// `layer` is a mount that holds the folders `files` and `work`. It is unmounted afterwards.
pub(super) fn run(
    host_user: HostUser,
    folder: &Path,
    layer: &Path,
    namespaces: &[OwnedFd],
) -> io::Result<()> {
    let [user, mounts] = namespaces else { return Err(io::ErrorKind::InvalidInput.into()) };
    move_into_link_name_space(user.as_fd(), Some(LinkNameSpaceType::User))?;
    move_into_link_name_space(mounts.as_fd(), Some(LinkNameSpaceType::Mount))?;
    // An overlay reads and writes with the rights of whoever mounted it.
    host_user.take_user_ids()?;

    let (files, work) = (layer.join("files"), layer.join("work"));
    if !files.symlink_metadata()?.is_dir() {
        return Err(io::ErrorKind::NotADirectory.into());
    }
    // Without `volatile`, the end of each sandbox would wait for a sync of the whole disk.
    let options = CString::new(format!(
        "lowerdir={},upperdir={},workdir={},userxattr,volatile",
        folder.display(),
        files.display(),
        work.display()
    ))?;
    let flags = MountFlags::NOSUID | MountFlags::NODEV;
    if mount("overlay", folder, "overlay", flags, &*options).is_err() {
        // NFS and overlayfs itself cannot hold an upper layer.
        copy_missing(folder, &files)?;
        mount_bind(&files, folder)?;
    }
    Ok(unmount(layer, UnmountFlags::DETACH)?)
}

/// Copies the files, links and folders that `to` lacks, and follows no link on either side.
fn copy_missing(from: &Path, to: &Path) -> io::Result<()> {
    let mut pending = vec![(from.to_owned(), to.to_owned())];
    while let Some((from, to)) = pending.pop() {
        // Another run's setup may be removing its temporary files.
        for entry in fs::read_dir(from).into_iter().flatten().flatten() {
            let (source, copy) = (entry.path(), to.join(entry.file_name()));
            let Ok(kind) = entry.file_type() else { continue };
            let copied = match copy.symlink_metadata() {
                Ok(_) => Ok(()),
                Err(_) if kind.is_dir() => fs::create_dir(&copy),
                Err(_) if kind.is_file() => fs::copy(&source, &copy).map(drop),
                Err(_) if kind.is_symlink() => {
                    fs::read_link(&source).and_then(|target| symlink(target, &copy))
                }
                Err(_) => Ok(()),
            };
            match copied {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                other => other?,
            }
            if kind.is_dir() && copy.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                pending.push((source, copy));
            }
        }
    }
    Ok(())
}
