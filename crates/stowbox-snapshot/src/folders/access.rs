//! Opens entries beneath a folder, even those whose mode locks their owner out.
//!
//! An owner may always change a mode. So a missing permission is added for as short a time as the
//! work needs, and then removed.

use std::fs::File;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{self, Access, AtFlags, FileType, Mode, OFlags, RawDir, Stat};
use rustix::io::{Errno, Result};

use crate::format::tree::Time;

const BENEATH: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC);

/// The fields of a `stat`, with the same types on every architecture.
#[derive(Clone, Copy, Debug)]
pub(super) struct FileStat {
    pub(super) kind: FileType,
    pub(super) mode: u32,
    pub(super) size: u64,
    pub(super) allocated: u64,
    pub(super) modified: Time,
    pub(super) changed: Time,
    pub(super) has_other_names: bool,
    pub(super) inode: (u64, u64),
    pub(super) owner: (u32, u32),
}

impl From<Stat> for FileStat {
    fn from(stat: Stat) -> Self {
        fn number<T: Default>(field: impl TryInto<T>) -> T {
            field.try_into().unwrap_or_default()
        }
        let time = |seconds, nanoseconds| Time { seconds, nanoseconds };
        Self {
            kind: FileType::from_raw_mode(stat.st_mode),
            mode: stat.st_mode & 0o7777,
            size: number(stat.st_size),
            allocated: number::<u64>(stat.st_blocks).saturating_mul(512),
            modified: time(stat.st_mtime, number(stat.st_mtime_nsec)),
            changed: time(stat.st_ctime, number(stat.st_ctime_nsec)),
            has_other_names: stat.st_nlink > 1,
            inode: (stat.st_dev, stat.st_ino),
            owner: (stat.st_uid, stat.st_gid),
        }
    }
}

/// The permissions that a walk needs on a folder.
#[derive(Clone, Copy)]
pub(super) enum DirAccess {
    Read = 0o500,
    Write = 0o700,
}

/// An open folder.
pub(super) struct OpenDir {
    fd: OwnedFd,
    /// The folder's status before any permission was added.
    pub(super) status: FileStat,
    has_temporary_mode: bool,
}

impl OpenDir {
    /// Opens a root. Its path is the caller's, so links in it are followed.
    pub(super) fn open_root(path: &Path, need: DirAccess) -> Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Self::open_handle(&fs::open(path, flags, Mode::empty())?, need)
    }

    pub(super) fn open_dir(&self, name: &[u8], need: DirAccess) -> Result<Self> {
        let flags = OFlags::DIRECTORY | BENEATH;
        if let Ok(fd) = open_noatime(self.as_fd(), name, flags) {
            let status = FileStat::from(fs::fstat(&fd)?);
            if status.mode & need as u32 == need as u32 {
                return Ok(Self { fd, status, has_temporary_mode: false });
            }
        }
        Self::open_handle(&fs::openat(self, name, flags | OFlags::PATH, Mode::empty())?, need)
    }

    fn open_handle(handle: &OwnedFd, need: DirAccess) -> Result<Self> {
        let status = FileStat::from(fs::fstat(handle)?);
        let access = Access::from_bits_retain(need as u32 >> 6);
        let has_temporary_mode = status.mode & need as u32 != need as u32
            && fs::accessat(handle, ".", access, AtFlags::EACCESS).is_err()
            && set_mode(handle, status.mode | need as u32).is_ok();
        let fd = open_noatime(handle.as_fd(), b".", OFlags::DIRECTORY | OFlags::CLOEXEC)?;
        Ok(Self { fd, status, has_temporary_mode })
    }

    /// Opens a regular file for reading. `ELOOP` means that it is no longer a regular file.
    pub(super) fn open_file(&self, name: &[u8]) -> Result<(File, FileStat)> {
        let flags = OFlags::NONBLOCK | OFlags::NOCTTY;
        let fd = match open_noatime(self.as_fd(), name, flags | BENEATH) {
            Err(Errno::ACCESS) => {
                let handle = fs::openat(self, name, OFlags::PATH | BENEATH, Mode::empty())?;
                let mode = regular(&handle)?.mode;
                set_mode(&handle, mode | 0o400).map_err(|_| Errno::ACCESS)?;
                let opened = fs::open(proc_path(&handle), flags | OFlags::CLOEXEC, Mode::empty());
                set_mode(&handle, mode)?;
                opened?
            }
            Err(Errno::NXIO) => return Err(Errno::LOOP),
            other => other?,
        };
        let status = regular(&fd)?;
        Ok((fd.into(), status))
    }

    pub(super) fn status_of(&self, name: &[u8]) -> Result<FileStat> {
        fs::statat(self, name, AtFlags::SYMLINK_NOFOLLOW).map(FileStat::from)
    }

    /// Returns the entries, sorted by name. A kind is a hint, and may be unknown.
    pub(super) fn list(&self) -> Result<Vec<(Vec<u8>, FileType)>> {
        let mut buffer = Box::<[u8]>::new_uninit_slice(32 << 10);
        let mut reader = RawDir::new(self, &mut buffer as &mut [MaybeUninit<u8>]);
        let mut entries = Vec::new();
        while let Some(entry) = reader.next().transpose()? {
            let name = entry.file_name().to_bytes();
            if !matches!(name, b"." | b"..") {
                entries.push((name.to_vec(), entry.file_type()));
            }
        }
        entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        // A listing that races with a rename can give a name twice.
        entries.dedup_by(|a, b| a.0 == b.0);
        Ok(entries)
    }

    /// Sets the folder's final mode.
    pub(super) fn set_final_mode(&mut self, mode: u32) -> Result<()> {
        if std::mem::take(&mut self.has_temporary_mode) || mode != self.status.mode {
            fs::fchmod(&self.fd, Mode::from_raw_mode(mode))?;
        }
        Ok(())
    }
}

impl AsFd for OpenDir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Drop for OpenDir {
    fn drop(&mut self) {
        if self.has_temporary_mode {
            // `chmod` worked a moment ago, and a failure would leave only extra permissions for the
            // owner.
            let _ = self.set_final_mode(self.status.mode);
        }
    }
}

/// Opens for reading without touching the access time, which would dirty every inode read.
fn open_noatime(folder: BorrowedFd, name: &[u8], flags: OFlags) -> Result<OwnedFd> {
    match fs::openat(folder, name, flags | OFlags::NOATIME, Mode::empty()) {
        Err(Errno::PERM) => fs::openat(folder, name, flags, Mode::empty()),
        other => other,
    }
}

fn regular(fd: &OwnedFd) -> Result<FileStat> {
    let status = FileStat::from(fs::fstat(fd)?);
    if status.kind == FileType::RegularFile { Ok(status) } else { Err(Errno::LOOP) }
}

/// Names an open inode, for calls that take only a path.
pub(super) fn proc_path(fd: &impl AsFd) -> String {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd())
}

fn set_mode(handle: &OwnedFd, mode: u32) -> Result<()> {
    fs::chmod(proc_path(handle), Mode::from_raw_mode(mode))
}
