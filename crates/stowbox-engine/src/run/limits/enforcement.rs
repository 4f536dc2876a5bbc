//! Fills in a run's default limits, and chooses what enforces each.

use stowbox_model::limits::effective::{DEFAULT_DISK, EffectiveLimits, Enforcer, Limit};
use stowbox_model::limits::size::Size;
use stowbox_model::limits::{DEFAULT_LIMIT_BYTES, Limits};
use stowbox_sandbox::ProcessLimits;

use super::cgroup::Cgroups;
use super::hierarchy::Controller;

const DEFAULT_PIDS: u64 = 4096;

/// With no cgroup to share the processors fairly, commands run at a lower priority than the host's
/// programs.
const NICENESS: i32 = 5;

fn machine_memory() -> u64 {
    let system = rustix::system::sysinfo();
    system.totalram * u64::from(system.mem_unit)
}

/// Half of the machine's. On a small one that would not run an agent, so it gets up to three quarters.
fn default_memory(machine: u64) -> Size {
    Size((machine / 2).max((machine / 4 * 3).min(2 << 30)) >> 20 << 20)
}

/// Fills in the defaults, and gives each limit to its cgroup if there is one.
pub(crate) fn effective(asked: &Limits, cgroups: &Cgroups) -> EffectiveLimits {
    let by = |controller, otherwise| cgroups.enforcer(controller).unwrap_or(otherwise);
    let counter =
        if ProcessLimits::can_count_processes() { Enforcer::Rlimit } else { Enforcer::Watch };
    EffectiveLimits {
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

/// Returns the limits to apply to each command.
pub(crate) fn process_limits(limits: &EffectiveLimits, cgroups: &Cgroups) -> ProcessLimits {
    let is_scheduled = limits.cpus.by == Enforcer::Scheduler;
    let cpus = limits.cpus.limit.filter(|_| is_scheduled);
    let round_up = |cpus| (1..u16::MAX).find(|whole| f64::from(*whole) >= cpus);
    ProcessLimits {
        cgroup_entries: cgroups.entries(),
        processes: (limits.pids.by == Enforcer::Rlimit).then_some(limits.pids.limit),
        processors: cpus.and_then(round_up).map(usize::from),
        niceness: if is_scheduled { NICENESS } else { 0 },
    }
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
