//! The limits of one run with their defaults filled in, each beside what enforces it.

use std::fmt::{self, Display};
use std::time::Duration;

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};
use stowbox_sandbox::ProcessLimits;

use super::cgroup::Cgroups;
use super::hierarchy::Controller;
use super::{Limits, Size};
use crate::log::DEFAULT_LIMIT_BYTES;

const DEFAULT_PIDS: u64 = 4096;
pub(crate) const DEFAULT_DISK: Size = Size(20 << 30);
/// With no cgroup to share the processors fairly, commands give way to the host's programs.
const NICENESS: i32 = 5;

/// The limits that hold for a run, and what enforces them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct InForce {
    /// Its memory, in bytes.
    pub memory: Limit<Size>,
    /// Its processors. With no limit, it shares them all with the host.
    pub cpus: Limit<Option<f64>>,
    /// Its processes and threads.
    pub pids: Limit<u64>,
    /// The bytes of the files that it makes or changes.
    pub disk: Limit<Size>,
    /// How many seconds it may be idle, as text.
    #[serde(with = "crate::duration::optional")]
    pub idle_timeout: Option<Duration>,
    /// The bytes of output that its log keeps.
    pub max_log: Size,
}

/// One limit.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Limit<T> {
    /// The most that is allowed.
    pub limit: T,
    /// What holds the sandbox to it.
    pub by: Enforcer,
}

/// What holds a sandbox to a limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Enforcer {
    /// The kernel, through a cgroup of version 2.
    CgroupV2,
    /// The kernel, through a cgroup of version 1.
    CgroupV1,
    /// The kernel, through a resource limit.
    Rlimit,
    /// A nice value and a set of processors. A program can widen the set.
    Scheduler,
    /// The keeper, which measures at intervals and ends the run.
    Watch,
}

impl InForce {
    /// Fills in the defaults, and gives each limit to its cgroup if there is one.
    pub(crate) fn new(asked: &Limits, cgroups: &Cgroups) -> Self {
        let by = |controller, otherwise| cgroups.enforcer(controller).unwrap_or(otherwise);
        let counter =
            if ProcessLimits::can_count_processes() { Enforcer::Rlimit } else { Enforcer::Watch };
        Self {
            memory: Limit {
                limit: asked.memory.unwrap_or_else(|| default_memory(machine_memory())),
                by: by(Controller::Memory, Enforcer::Watch),
            },
            cpus: Limit { limit: asked.cpus, by: by(Controller::Cpu, Enforcer::Scheduler) },
            pids: Limit {
                limit: asked.pids.unwrap_or(DEFAULT_PIDS),
                by: by(Controller::Pids, counter),
            },
            disk: Limit { limit: asked.disk.unwrap_or(DEFAULT_DISK), by: Enforcer::Watch },
            idle_timeout: asked.idle_timeout,
            max_log: asked.max_log.unwrap_or(Size(DEFAULT_LIMIT_BYTES)),
        }
    }

    /// Returns what each command must take on for these to hold.
    pub(crate) fn restraints(&self, cgroups: &Cgroups) -> ProcessLimits {
        let is_scheduled = self.cpus.by == Enforcer::Scheduler;
        let round_up = |cpus| (1..u16::MAX).find(|whole| f64::from(*whole) >= cpus);
        ProcessLimits {
            cgroup_entries: cgroups.entries(),
            processes: (self.pids.by == Enforcer::Rlimit).then_some(self.pids.limit),
            processors: self
                .cpus
                .limit
                .filter(|_| is_scheduled)
                .and_then(round_up)
                .map(usize::from),
            niceness: if is_scheduled { NICENESS } else { 0 },
        }
    }

    /// Returns the idle timeout as people write it.
    pub(crate) fn idle_time(&self) -> Option<String> {
        Some(format!("{:#}", SignedDuration::try_from(self.idle_timeout?).ok()?))
    }
}

impl Display for InForce {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { memory, cpus, pids, disk, .. } = self;
        let limit = cpus.limit.map_or("shared".into(), |count| count.to_string());
        let cpus = Limit { limit, by: cpus.by };
        write!(formatter, "memory {memory}, cpus {cpus}, pids {pids}, disk {disk}")?;
        self.idle_time().map_or(Ok(()), |time| write!(formatter, ", idle {time}"))
    }
}

impl<T: Display> Display for Limit<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let by = match self.by {
            Enforcer::CgroupV2 => "cgroup v2",
            Enforcer::CgroupV1 => "cgroup v1",
            Enforcer::Rlimit => "rlimit",
            Enforcer::Scheduler => "scheduler",
            Enforcer::Watch => "watch",
        };
        write!(formatter, "{} ({by})", self.limit)
    }
}

fn machine_memory() -> u64 {
    let system = rustix::system::sysinfo();
    system.totalram * u64::from(system.mem_unit)
}

/// Half of the machine's. On a small one that would not run an agent, so it gets up to three quarters.
fn default_memory(machine: u64) -> Size {
    Size((machine / 2).max((machine / 4 * 3).min(2 << 30)) >> 20 << 20)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_leaves_the_host_a_quarter_of_its_memory_or_more() {
        let defaults =
            [1, 2, 3, 4, 64].map(|gigabytes| default_memory(gigabytes << 30).to_string());
        assert_eq!(defaults, ["768M", "1.5G", "2G", "2G", "32G"]);
    }
}
