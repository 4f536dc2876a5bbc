//! Changes the owner of files that a sandbox's subordinate ids own back to the host user.

use std::ffi::CString;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::exit;

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, chownat, fstat, open, openat, statat};
use rustix::io::Errno;
use rustix::process::{WaitOptions, getegid, geteuid, waitpid};

use super::identity::HostUser;
use crate::error::{StepContext, StepFailure};
use crate::subordinate::{COUNT, FIRST_INSIDE, SubordinateIds};
use crate::sys::SingleThreaded;

const STEP: &str = "take back the files of the sandbox's other users";
const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

pub(super) fn run(
    single_threaded: SingleThreaded,
    host_user: HostUser,
    ids: SubordinateIds,
    folders: &[PathBuf],
) -> Result<(), StepFailure> {
    let reclaim_all = |ids| folders.iter().try_for_each(|folder| reclaim(folder, ids));
    if host_user.replaces_root {
        return reclaim_all(ids).step(STEP);
    }
    // An unprivileged user can `chown` those files only in a namespace that maps their owners.
    let (mut sync_reader, mut sync_writer) = io::pipe().step(STEP)?;
    let Some(child) = single_threaded.fork(libc::CLONE_NEWUSER).step(STEP)? else {
        drop(sync_writer);
        let inside = SubordinateIds { uid: FIRST_INSIDE, gid: FIRST_INSIDE };
        let outcome = sync_reader.read_exact(&mut [0]).and_then(|()| reclaim_all(inside));
        exit(outcome.map_or_else(|error| error.raw_os_error().unwrap_or(libc::EIO), |()| 0))
    };
    // If the subordinate ids cannot be mapped, the walk fails at the first folder that they own.
    host_user.with(Some(ids)).map_into(child)?;
    sync_writer.write_all(b"1").step(STEP)?;
    let status = waitpid(Some(child), WaitOptions::empty()).step(STEP)?;
    match status.and_then(|(_, status)| status.exit_status()).unwrap_or(libc::EINTR) {
        0 => Ok(()),
        errno => Err(io::Error::from_raw_os_error(errno)).step(STEP),
    }
}

/// Reclaims a whole tree. It follows no link, and holds one descriptor at any depth.
fn reclaim(top: &Path, ids: SubordinateIds) -> io::Result<()> {
    let identity = |folder: &OwnedFd| fstat(folder).map(|stat| (stat.st_dev, stat.st_ino));
    let mut folder = match open(top, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()) {
        Err(Errno::NOENT) => return Ok(()),
        other => other?,
    };
    let mut levels = vec![(identity(&folder)?, reclaim_entries(&folder, ids)?)];
    while let Some((_, pending)) = levels.last_mut() {
        if let Some(name) = pending.pop() {
            folder = match openat(&folder, name, FOLDER, Mode::empty()) {
                Err(Errno::NOENT) => continue,
                other => other?,
            };
            levels.push((identity(&folder)?, reclaim_entries(&folder, ids)?));
            continue;
        }
        levels.pop();
        let Some((parent, _)) = levels.last() else { break };
        folder = openat(&folder, "..", FOLDER, Mode::empty())?;
        // Another sandbox may have moved the folder, in a shared cache.
        if identity(&folder)? != *parent {
            return Err(Errno::AGAIN.into());
        }
    }
    Ok(())
}

/// Reclaims a folder and its direct entries, and returns the names of its subfolders.
fn reclaim_entries(folder: &OwnedFd, ids: SubordinateIds) -> io::Result<Vec<CString>> {
    let (own_uid, own_gid) = (geteuid(), getegid());
    let mut subfolders = Vec::new();
    for entry in Dir::read_from(folder)? {
        let name = entry?.file_name().to_owned();
        let stat = match statat(folder, &name, AtFlags::SYMLINK_NOFOLLOW) {
            _ if name.as_bytes() == b".." => continue,
            Err(Errno::NOENT) => continue,
            other => other?,
        };
        let uid = (stat.st_uid.wrapping_sub(ids.uid) < COUNT).then_some(own_uid);
        let gid = (stat.st_gid.wrapping_sub(ids.gid) < COUNT).then_some(own_gid);
        if uid.is_some() || gid.is_some() {
            chownat(folder, &name, uid, gid, AtFlags::SYMLINK_NOFOLLOW)?;
        }
        if FileType::from_raw_mode(stat.st_mode).is_dir() && name.as_bytes() != b"." {
            subfolders.push(name);
        }
    }
    Ok(subfolders)
}
