//! Measures a sandbox from outside, through its own `/proc` and `/dev/shm`.

use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;

use rustix::fs::{Dir, Mode, OFlags, fstatvfs, openat};

/// The folders that [`StatsReader::new`] takes, in order.
pub(crate) const MEASURED_FOLDERS: [&str; 2] = ["/proc", "/dev/shm"];

/// Reads one sandbox's resource usage. The cost does not depend on what else the host runs.
#[derive(Debug)]
pub struct StatsReader {
    processes: OwnedFd,
    shared: OwnedFd,
}

/// The thread count and CPU time of a sandbox at one instant.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ProcessStats {
    /// The threads of every process but the guest.
    pub threads: u64,
    /// The processor time used so far, by ended processes too, in hundredths of a second.
    pub ticks: u64,
}

impl StatsReader {
    pub(crate) fn new([processes, shared]: [OwnedFd; 2]) -> Self {
        Self { processes, shared }
    }

    /// Counts threads and processor time.
    pub fn process_stats(&self) -> ProcessStats {
        let all = self.pids().filter_map(|pid| parse_stat(&self.read(pid, "stat")?));
        let sum = all.fold(ProcessStats::default(), |sum, one| ProcessStats {
            threads: sum.threads + one.threads,
            ticks: sum.ticks + one.ticks,
        });
        ProcessStats { threads: sum.threads.saturating_sub(1), ..sum }
    }

    /// Returns the bytes that only swap could free: private and shared memory, and `/dev/shm`.
    ///
    /// Up to `exact_above` this sums RSS, which counts a shared page once for each process. Above
    /// it, this sums PSS, which makes the kernel walk every page table.
    pub fn memory(&self, exact_above: u64) -> u64 {
        let rough = |pid| self.sizes(pid, "status", ["RssAnon:", "VmSwap:", "RssShmem:"]);
        let exact = |pid| self.sizes(pid, "smaps_rollup", ["Pss_Anon:", "SwapPss:", "Pss_Shmem:"]);
        match self.total(rough) {
            bytes if bytes <= exact_above => bytes,
            _ => self.total(|pid| exact(pid).or_else(|| rough(pid))),
        }
    }

    fn total(&self, sizes: impl Fn(u32) -> Option<[u64; 3]>) -> u64 {
        let (mut private, mut shared) = (0, 0);
        for [anonymous, swapped, mapped] in self.pids().filter_map(sizes) {
            private += anonymous + swapped;
            shared += mapped;
        }
        let files = fstatvfs(&self.shared).map_or(0, |it| (it.f_blocks - it.f_bfree) * it.f_frsize);
        // A mapped file in `/dev/shm` shows in both counts.
        private + u64::max(shared, files)
    }

    fn sizes(&self, pid: u32, file: &str, names: [&str; 3]) -> Option<[u64; 3]> {
        let text = self.read(pid, file)?;
        let [first, second, third] = names.map(|name| {
            let value = text.lines().find_map(|line| line.strip_prefix(name))?;
            Some(value.trim().strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
        });
        Some([first?, second?, third?])
    }

    fn pids(&self) -> impl Iterator<Item = u32> {
        let entries = Dir::read_from(&self.processes).into_iter().flatten().map_while(Result::ok);
        entries.filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok())
    }

    fn read(&self, pid: u32, file: &str) -> Option<String> {
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOFOLLOW;
        let file = openat(&self.processes, format!("{pid}/{file}"), flags, Mode::empty()).ok()?;
        let mut bytes = Vec::with_capacity(2048);
        File::from(file).read_to_end(&mut bytes).ok()?;
        // A process chooses its own name, which need not be UTF-8.
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }
}

fn parse_stat(line: &str) -> Option<ProcessStats> {
    // Past the name, which may hold anything, the times start at the twelfth field.
    let mut fields = line.rsplit_once(") ")?.1.split(' ').skip(11).map(str::parse::<u64>);
    let ticks = fields.by_ref().take(4).flatten().sum();
    Some(ProcessStats { ticks, threads: fields.nth(2)?.ok()? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pass_for_other_fields() {
        let line = "7 (a) S 1 (b) R 1 7 7 0 -1 4194304 90 0 0 0 1 20 300 4000 20 0 5 0 8810 3";
        assert_eq!(parse_stat(line), Some(ProcessStats { threads: 5, ticks: 4321 }));
    }
}
