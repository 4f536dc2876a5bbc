//! The limits of one run with their defaults filled in, each beside what enforces it.

use std::fmt::{self, Display};
use std::time::Duration;

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use super::size::Size;

/// The disk limit of a run that sets none.
pub const DEFAULT_DISK: Size = Size(20 << 30);

/// The limits that apply to a run, and what enforces them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct EffectiveLimits {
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
    /// What enforces it.
    pub by: Enforcer,
}

/// What enforces a limit.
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

impl EffectiveLimits {
    /// Returns the idle timeout as people write it.
    pub fn idle_time(&self) -> Option<String> {
        Some(format!("{:#}", SignedDuration::try_from(self.idle_timeout?).ok()?))
    }
}

impl Display for EffectiveLimits {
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
