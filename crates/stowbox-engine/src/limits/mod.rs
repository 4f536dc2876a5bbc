//! How much of the machine a sandbox may take, and what holds it to that.
//!
//! Memory, processors and processes are the kernel's to enforce wherever a cgroup can be made. For
//! the rest there are rlimits, and the keeper's watch.

pub(crate) mod cgroup;
pub(crate) mod disk;
mod hierarchy;
mod in_force;
mod size;
pub(crate) mod timer;

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::{Attempt, Error, ErrorKind, Result};
use crate::home::Home;
use crate::run::Run;
pub(crate) use in_force::DEFAULT_DISK;
pub use in_force::{Enforcer, InForce, Limit};
pub use size::Size;

/// Below this, hardly a program starts.
const LEAST_MEMORY: Size = Size(8 << 20);
const LEAST_DISK: Size = Size(1 << 20);
/// The kernel's own ceiling.
pub(crate) const MOST_PIDS: u64 = 1 << 22;

/// The limits that a run asks for. One that is not given has a default.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    /// The memory of all its processes, with `/dev/shm`.
    pub memory: Option<Size>,
    /// How many processors' worth of time it gets.
    pub cpus: Option<f64>,
    /// How many processes and threads it may have at once.
    pub pids: Option<u64>,
    /// The room that the files which it makes or changes may take.
    pub disk: Option<Size>,
    /// How long it may be idle.
    pub idle_timeout: Option<Duration>,
    /// How much output its log keeps.
    pub max_log: Option<Size>,
    /// The free space below which it does not start.
    pub min_free: Option<Size>,
}

impl Limits {
    /// Refuses a limit under which nothing could run.
    pub(crate) fn check(&self) -> Result<()> {
        let fault = if self.memory.is_some_and(|memory| memory < LEAST_MEMORY) {
            format!("the memory limit must be at least {LEAST_MEMORY}, with a unit as in 4G")
        } else if self.disk.is_some_and(|disk| disk < LEAST_DISK) {
            format!("the disk limit must be at least {LEAST_DISK}, with a unit as in 20G")
        } else if self.cpus.is_some_and(|cpus| !(0.01..=4096.0).contains(&cpus)) {
            "the number of processors must be from 0.01 to 4096".into()
        } else if self.pids.is_some_and(|pids| !(1..=MOST_PIDS).contains(&pids)) {
            format!("the number of processes must be from 1 to {MOST_PIDS}")
        } else if self.idle_timeout.is_some_and(|timeout| timeout < Duration::from_secs(1)) {
            "the idle timeout must be at least 1s".into()
        } else {
            return Ok(());
        };
        Err(Error::invalid(fault))
    }
}

/// What was made on the host in order to enforce them, for a finisher to remove.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Made {
    pub(crate) cgroups: Vec<PathBuf>,
}

/// Refuses a new run that this machine has no room for.
pub(crate) fn admit(home: &Home, limits: &Limits) -> Result<()> {
    limits.check()?;
    check_room(home, limits, "a new run")
}

/// Refuses `what` below the floor of free space.
pub(crate) fn check_room(home: &Home, limits: &Limits, what: &str) -> Result<()> {
    let path = home.path();
    let space = disk::Space::of(path).cannot(format_args!("measure {}", path.display()))?;
    let (free, floor) = (Size(space.free), Size(space.floor(limits.min_free)));
    if free >= floor {
        return Ok(());
    }
    let fault = format!("only {free} is free in {}, and {what} needs {floor}", path.display());
    Err(Error::new(ErrorKind::Temporary, fault).with_hint(
        "Make room with `stowbox workspace rm` and `stowbox workspace prune`, or lower `min_free`.",
    ))
}

/// Removes what was made for a run, none of whose processes is left. Safe to repeat.
pub(crate) fn release(run: &Run) -> Result<()> {
    run.read(|entry| entry.progress.limits.cgroups.clone()).iter().try_for_each(|folder| {
        cgroup::remove(folder).cannot(format_args!("remove the cgroup {}", folder.display()))
    })
}
