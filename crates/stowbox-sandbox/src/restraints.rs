//! What holds a sandbox's commands back.
//!
//! Each command takes these on between `fork` and `exec`. The guest and the shepherds stay free of
//! them, so a sandbox that is out of memory or processes still answers, and the kernel never picks
//! the guest to kill.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use rustix::process::{Resource, Rlimit, getrlimit, nice, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde::{Deserialize, Serialize};

use crate::error::{Failure, Step};

/// The guest and a command's shepherd count towards `RLIMIT_NPROC`.
const OWN_PROCESSES: u64 = 2;

/// What every command is started under.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Restraints {
    /// The host's files through which it joins cgroups: `tasks` or `cgroup.procs`.
    pub cgroup_entries: Vec<PathBuf>,
    /// The most processes and threads, as an rlimit. See [`Restraints::can_count_processes`].
    pub processes: Option<u64>,
    /// How many processors it is scheduled on.
    pub processors: Option<usize>,
    /// What is added to its nice value.
    pub niceness: i32,
}

impl Restraints {
    /// Says whether the kernel counts a sandbox's processes apart from its host user's others.
    pub fn can_count_processes() -> bool {
        let system = rustix::system::uname();
        let release = system.release().to_string_lossy();
        let mut numbers = release.split(['.', '-']).flat_map(str::parse::<u32>);
        numbers.next().zip(numbers.next()) >= Some((5, 14))
    }

    /// Opens the cgroups, which takes the host's file system and the keeper's rights.
    pub(crate) fn open(&self) -> Result<Harness, Failure> {
        let open = |path: &PathBuf| {
            File::options().write(true).open(path).step(format_args!("open {}", path.display()))
        };
        let ceiling = getrlimit(Resource::Nproc).maximum.unwrap_or(u64::MAX);
        let processors = self.processors.map(pick_processors).transpose();
        Ok(Harness {
            cgroup_entries: self.cgroup_entries.iter().map(open).collect::<Result<_, _>>()?,
            processes: self.processes.map(|most| most.saturating_add(OWN_PROCESSES).min(ceiling)),
            processors: processors.step("choose processors")?,
            niceness: self.niceness,
        })
    }
}

/// [`Restraints`], ready to be put on.
pub(crate) struct Harness {
    cgroup_entries: Vec<File>,
    processes: Option<u64>,
    processors: Option<CpuSet>,
    niceness: i32,
}

impl Harness {
    /// Restrains this process. It neither allocates nor takes a lock.
    pub(crate) fn put_on(&self) -> io::Result<()> {
        for entry in &self.cgroup_entries {
            rustix::io::write(entry, b"0")?;
        }
        if let most @ Some(_) = self.processes {
            setrlimit(Resource::Nproc, Rlimit { current: most, maximum: most })?;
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

/// Each sandbox starts at another place in the list, so that they do not all share the first few.
fn pick_processors(count: usize) -> io::Result<CpuSet> {
    let allowed = sched_getaffinity(None)?;
    let allowed: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu)).collect();
    let first = std::process::id() as usize % allowed.len().max(1);
    let mut picked = CpuSet::new();
    let in_turn = allowed.iter().cycle().skip(first);
    in_turn.take(count.min(allowed.len())).for_each(|cpu| picked.set(*cpu));
    Ok(picked)
}
