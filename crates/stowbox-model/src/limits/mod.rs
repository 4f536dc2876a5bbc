//! How much of the machine a sandbox may take.

pub mod effective;
pub mod size;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use effective::{EffectiveLimits, Enforcer, Limit};
pub use size::Size;

use super::error::{Error, Result};

/// Below this, hardly a program starts.
const LEAST_MEMORY: Size = Size(8 << 20);

const LEAST_DISK: Size = Size(1 << 20);

/// The kernel's own ceiling.
pub const MOST_PIDS: u64 = 1 << 22;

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
    pub fn check(&self) -> Result<()> {
        let message = if self.memory.is_some_and(|memory| memory < LEAST_MEMORY) {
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
        Err(Error::invalid(message))
    }
}

/// Output and events each get this much, so that a flood of one cannot push out the other.
pub const DEFAULT_LIMIT_BYTES: u64 = 64 << 20;
