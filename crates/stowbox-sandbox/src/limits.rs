//! The resource limits of a sandbox's commands: cgroups, rlimits, CPU affinity and niceness.
//!
//! Each command applies them between `fork` and `exec`. The guest and the reapers stay outside
//! them, so a sandbox that is out of memory or processes still answers, and the OOM killer never
//! picks the guest.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use rustix::process::{Resource, Rlimit, getrlimit, nice, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde::{Deserialize, Serialize};

use crate::error::{StepContext, StepFailure};

/// The guest and a command's reaper count towards `RLIMIT_NPROC`.
const OWN_PROCESSES: u64 = 2;

/// The limits that every command starts under.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ProcessLimits {
    /// The host's files through which a command joins cgroups: `tasks` or `cgroup.procs`.
    pub cgroup_entries: Vec<PathBuf>,
    /// The most processes and threads, as an rlimit. See [`ProcessLimits::can_count_processes`].
    pub processes: Option<u64>,
    /// The number of CPUs in the affinity mask.
    pub processors: Option<usize>,
    /// The increment to the nice value.
    pub niceness: i32,
}

impl ProcessLimits {
    /// Returns whether the kernel counts a sandbox's processes apart from its host user's others.
    pub fn can_count_processes() -> bool {
        let system = rustix::system::uname();
        let release = system.release().to_string_lossy();
        let mut numbers = release.split(['.', '-']).flat_map(str::parse::<u32>);
        numbers.next().zip(numbers.next()) >= Some((5, 14))
    }

    /// Opens the cgroup files, which needs the host's file system and the keeper's permissions.
    pub(crate) fn open(&self) -> Result<PreparedLimits, StepFailure> {
        let open = |path: &PathBuf| {
            File::options().write(true).open(path).step(format_args!("open {}", path.display()))
        };
        let ceiling = getrlimit(Resource::Nproc).maximum.unwrap_or(u64::MAX);
        let processors = self.processors.map(pick_processors).transpose();
        Ok(PreparedLimits {
            cgroup_entries: self.cgroup_entries.iter().map(open).collect::<Result<_, _>>()?,
            processes: self.processes.map(|max| max.saturating_add(OWN_PROCESSES).min(ceiling)),
            processors: processors.step("choose processors")?,
            niceness: self.niceness,
        })
    }
}

/// [`ProcessLimits`] with the cgroup files open, ready to apply after `fork`.
pub(crate) struct PreparedLimits {
    cgroup_entries: Vec<File>,
    processes: Option<u64>,
    processors: Option<CpuSet>,
    niceness: i32,
}

impl PreparedLimits {
    /// Applies the limits to this process. It neither allocates nor takes a lock.
    pub(crate) fn apply(&self) -> io::Result<()> {
        for entry in &self.cgroup_entries {
            rustix::io::write(entry, b"0")?;
        }
        if let max @ Some(_) = self.processes {
            setrlimit(Resource::Nproc, Rlimit { current: max, maximum: max })?;
        }
        if let Some(processors) = &self.processors {
            sched_setaffinity(None, processors)?;
        }
        if self.niceness != 0 {
            nice(self.niceness)?;
        }
        Ok(())
    }
}

/// Picks `count` CPUs. Each sandbox starts at another offset, so that they do not all share the
/// first few.
fn pick_processors(count: usize) -> io::Result<CpuSet> {
    let allowed = sched_getaffinity(None)?;
    let allowed: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu)).collect();
    let first = std::process::id() as usize % allowed.len().max(1);
    let mut picked = CpuSet::new();
    let in_turn = allowed.iter().cycle().skip(first);
    in_turn.take(count.min(allowed.len())).for_each(|cpu| picked.set(*cpu));
    Ok(picked)
}
