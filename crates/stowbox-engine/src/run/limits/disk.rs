//! Measures the disk space that a run's files take, and the space that is left.
//!
//! A run is charged for the files that it made or changed, which their change time shows. So nothing is
//! measured at its start, and a workspace that is over the limit can be opened to be cleaned.

use std::collections::HashSet;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, Stat, openat, statat, statvfs};
use rustix::time::{ClockId, Timespec, clock_gettime};
use stowbox_model::limits::size::Size;

const HIGHEST_DEFAULT_FLOOR: u64 = 1 << 30;
/// Each level holds a descriptor.
const MAX_DEPTH: usize = 200;
/// Others can free space as fast as a run takes it, so free space alone does not prove it harmless.
const MAX_SCAN_INTERVAL: Duration = Duration::from_secs(30);
/// A scan is followed by a pause this many times as long.
const PAUSE_FACTOR: u32 = 10;

/// The bytes of one file system.
#[derive(Clone, Copy)]
pub(super) struct Space {
    pub(super) free: u64,
    total: u64,
}

impl Space {
    pub(super) fn of(path: &Path) -> io::Result<Self> {
        let found = statvfs(path)?;
        let bytes = |blocks: u64| blocks.saturating_mul(found.f_frsize);
        Ok(Self { free: bytes(found.f_bavail), total: bytes(found.f_blocks) })
    }

    /// Returns the free space that a new run needs.
    pub(super) fn floor(self, min_free: Option<Size>) -> u64 {
        min_free.map_or((self.total / 20).min(HIGHEST_DEFAULT_FLOOR), |size| size.0)
    }
}

/// The result of [`DiskMeter::check`].
pub(crate) enum DiskStatus {
    /// The run can write this many bytes more.
    Room(u64),
    /// Its files take this much, which is over its limit.
    OverLimit(Size),
    /// It is filling a disk on which only this much is left.
    NearlyFull(Size),
}

/// Follows one run's use of the disk. It scans only when free space has fallen enough to matter.
pub(crate) struct DiskMeter {
    folders: Vec<PathBuf>,
    since: Timespec,
    limit: u64,
    min_free: Option<Size>,
    /// The free space around each folder, at the last check.
    free: Vec<u64>,
    /// What the last scan found.
    written: u64,
    /// The free space that has gone since then, to anyone.
    taken: u64,
    scanned_at: Instant,
    pause: Duration,
}

impl DiskMeter {
    /// Starts to count what is written in `folders`.
    pub(crate) fn start(mut folders: Vec<PathBuf>, limit: Size, min_free: Option<Size>) -> Self {
        folders.sort();
        folders.dedup_by(|inner, outer| inner.starts_with(outer));
        Self {
            free: folders.iter().map(|path| Space::of(path).map_or(0, |it| it.free)).collect(),
            folders,
            // Files are stamped from this clock, which lags the exact one.
            since: clock_gettime(ClockId::RealtimeCoarse),
            limit: limit.0,
            min_free,
            written: 0,
            taken: 0,
            scanned_at: Instant::now(),
            pause: Duration::ZERO,
        }
    }

    /// Leaves out all that has changed so far, which takes a tick of the files' clock.
    pub(crate) fn count_from_now(&mut self) {
        let last = clock_gettime(ClockId::RealtimeCoarse);
        while clock_gettime(ClockId::RealtimeCoarse) == last {
            std::thread::sleep(Duration::from_millis(1));
        }
        self.since = clock_gettime(ClockId::RealtimeCoarse);
    }

    /// Checks the disk. `is_last` means that no other check follows soon.
    pub(crate) fn check(&mut self, is_last: bool) -> DiskStatus {
        let (mut fall, mut scarce) = (0, None);
        for (folder, free) in self.folders.iter().zip(&mut self.free) {
            let Ok(space) = Space::of(folder) else { continue };
            fall = fall.max(std::mem::replace(free, space.free).saturating_sub(space.free));
            // The other half of the floor is for saving the work.
            let reserve = space.floor(self.min_free) / 2;
            scarce = scarce.or((space.free < reserve).then_some((space.free, reserve)));
        }
        self.taken = self.taken.saturating_add(fall);

        let is_suspect = self.written.saturating_add(self.taken) > self.limit || scarce.is_some();
        let waited = self.scanned_at.elapsed();
        let is_due = match is_suspect {
            true => is_last || waited >= self.pause,
            false => waited >= MAX_SCAN_INTERVAL.max(self.pause * PAUSE_FACTOR),
        };
        let before = self.written;
        if is_due {
            self.scan();
        }
        match scarce {
            _ if self.written > self.limit => DiskStatus::OverLimit(Size(self.written)),
            // A run that writes little is not the cause, and ending it would not help.
            Some((free, reserve)) if self.written > before.max(reserve) => {
                DiskStatus::NearlyFull(Size(free))
            }
            _ => {
                let left = (self.limit - self.written).saturating_sub(self.taken);
                DiskStatus::Room(self.free.iter().copied().fold(left, u64::min))
            }
        }
    }

    /// Returns what the run's files took at the last scan. With `is_fresh`, it scans first.
    pub(crate) fn written(&mut self, is_fresh: bool) -> u64 {
        if is_fresh && self.scanned_at.elapsed() >= self.pause {
            self.scan();
        }
        self.written
    }

    fn scan(&mut self) {
        let start = Instant::now();
        let mut scan = UsageScan { since: self.since, linked: HashSet::new(), bytes: 0 };
        for folder in &self.folders {
            scan.add(CWD, folder.as_path(), 0);
        }
        (self.written, self.taken) = (scan.bytes, 0);
        (self.scanned_at, self.pause) = (Instant::now(), start.elapsed() * PAUSE_FACTOR);
        stowbox_sandbox::release_free_memory();
    }
}

struct UsageScan {
    since: Timespec,
    /// The files with several names that have been counted.
    linked: HashSet<(u64, u64)>,
    bytes: u64,
}

impl UsageScan {
    /// Follows no link that a sandbox could have made, and ignores files that vanish meanwhile.
    fn add(&mut self, parent: impl AsFd, name: impl rustix::path::Arg + Copy, depth: usize) {
        let (look, open) = match depth {
            0 => (AtFlags::empty(), OFlags::empty()),
            _ => (AtFlags::SYMLINK_NOFOLLOW, OFlags::NOFOLLOW),
        };
        let Ok(stat) = statat(&parent, name, look) else { return };
        self.count(&stat);
        if !FileType::from_raw_mode(stat.st_mode).is_dir() || depth == MAX_DEPTH {
            return;
        }
        let flags = open | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let Ok(folder) = openat(&parent, name, flags, Mode::empty()) else { return };
        for entry in Dir::read_from(&folder).into_iter().flatten().map_while(Result::ok) {
            if ![c".", c".."].contains(&entry.file_name()) {
                self.add(folder.as_fd(), entry.file_name(), depth + 1);
            }
        }
    }

    fn count(&mut self, stat: &Stat) {
        let changed = (stat.st_ctime, stat.st_ctime_nsec.cast_signed());
        if changed >= (self.since.tv_sec, self.since.tv_nsec)
            && (stat.st_nlink == 1 || self.linked.insert((stat.st_dev, stat.st_ino)))
        {
            self.bytes += stat.st_blocks.unsigned_abs() * 512;
        }
    }
}
