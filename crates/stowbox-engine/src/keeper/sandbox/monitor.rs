//! The resource monitor, which enforces the limits that the kernel does not.
//!
//! Two threads watch: one the processes, and one the disk, whose scans can be slow. Only a command
//! can start a process, so once nothing but the guest is left, both sleep until the next command.

use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use stowbox_model::error::{Error, ErrorKind, Result};
use stowbox_model::limits::effective::{EffectiveLimits, Enforcer};
use stowbox_model::limits::size::Size;
use stowbox_model::record::{Ending, Record};
use stowbox_sandbox::{ProcessStats, Spec, StatsReader};
use stowbox_util::lock;

use crate::keeper::sandbox_kind::SandboxCapabilities;
use crate::run::handle::Run;
use crate::run::limits::cgroup::Cgroups;
use crate::run::limits::disk::{DiskMeter, DiskStatus};
use crate::run::limits::enforcement;
use crate::state::trace::OrWarn;

pub(crate) const EXIT_KILLED: i32 = 137;
pub(crate) const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// How fast a sandbox is assumed to be able to fill memory or the disk.
const BYTES_PER_MILLISECOND: u64 = 2 << 20;
/// A server that only wakes for its timers stays within one tick in this time: 1% of a processor.
const TICK_ALLOWANCE: Duration = Duration::from_secs(1);

/// The state of both threads. It does not hold the sandbox, whose end must not wait for them.
pub(crate) struct ResourceMonitor {
    pub(crate) limits: EffectiveLimits,
    cgroups: Cgroups,
    disk: Mutex<DiskMeter>,
    activity: Mutex<Activity>,
    activity_changed: Condvar,
    /// Why the monitor ended the run.
    violation: OnceLock<Error>,
}

#[derive(Clone, Copy)]
struct Activity {
    /// The number of [`ActivityGuard`]s now, and since the start.
    commands: usize,
    commands_ever: u64,
    /// When a command last ended, or what one left running last used the processor.
    last_at: Instant,
    /// Nothing but the guest has run since the last poll.
    is_empty: bool,
    is_closed: bool,
}

/// A limit that the processes broke.
pub(crate) enum Violation {
    /// Memory or the process count, which would go on growing during a grace period.
    Growing(Error),
    Idle(Error),
}

/// Keeps the sandbox from counting as idle until it is dropped.
pub(crate) struct ActivityGuard(Arc<ResourceMonitor>);

impl Drop for ActivityGuard {
    fn drop(&mut self) {
        self.0.change(|now| (now.commands, now.last_at) = (now.commands - 1, Instant::now()));
    }
}

impl ResourceMonitor {
    /// Makes the cgroups of a sandbox that is about to be launched, and sets its limits.
    pub(crate) fn prepare(
        run: &Run,
        guest: &SandboxCapabilities,
        spec: &mut Spec,
    ) -> Result<Arc<Self>> {
        let asked = &run.request.sandbox.limits;
        let mut cgroups = Cgroups::plan(run.id.as_str());
        let folders = cgroups.folders();
        if !folders.is_empty() {
            run.update(|entry| entry.progress.limits.cgroups = folders)?;
        }
        let refusals = cgroups.make(&enforcement::effective(asked, &cgroups));
        let mut limits = enforcement::effective(asked, &cgroups);
        if !guest.has_own_process_count && limits.pids.by == Enforcer::Rlimit {
            // The kernel would count the user's processes in other sandboxes too.
            limits.pids.by = Enforcer::Watch;
        }
        run.amend(|entry| {
            entry.record.limits = Some(limits.clone());
            refusals.iter().for_each(|refusal| entry.record.warn(refusal));
        });
        spec.limits = enforcement::process_limits(&limits, &cgroups);

        let writable = spec.binds.iter().filter(|bind| bind.is_writable());
        let folders = writable.map(|bind| bind.source.clone()).collect();
        Ok(Arc::new(Self {
            disk: Mutex::new(DiskMeter::start(folders, limits.disk.limit, asked.min_free)),
            activity: Mutex::new(Activity {
                commands: 0,
                commands_ever: 0,
                last_at: Instant::now(),
                is_empty: false,
                is_closed: false,
            }),
            activity_changed: Condvar::new(),
            violation: OnceLock::new(),
            limits,
            cgroups,
        }))
    }

    pub(crate) fn count_from_now(&self) {
        lock(&self.disk).count_from_now();
    }

    /// The guard is held during setup, a job, a task and each `exec`.
    pub(crate) fn mark_active(self: &Arc<Self>) -> ActivityGuard {
        self.change(|now| {
            now.commands += 1;
            now.commands_ever += 1;
            now.is_empty = false;
        });
        ActivityGuard(Arc::clone(self))
    }

    /// Returns the bytes that the run has written: now, or when they were last counted.
    pub(crate) fn written(&self, is_counted_now: bool) -> u64 {
        lock(&self.disk).written(is_counted_now)
    }

    /// Stops the monitor and records the limits that were hit. The record has its ending by now.
    pub(crate) fn close(&self, run: &Run) {
        self.change(|now| now.is_closed = true);
        let mut warnings = self.warnings();
        // A job can exceed the limit and end between two scans.
        let status = self.disk.try_lock().ok().map(|mut disk| disk.check(true));
        if let Some(DiskStatus::OverLimit(written)) = status {
            warnings.push(format!("{} (--disk)", self.over_disk_limit(written)));
        }
        run.amend(|entry| {
            self.explain_ending(&mut entry.record);
            if entry.record.ending != Some(Ending::Limit) {
                warnings.iter().for_each(|warning| entry.record.warn(warning));
            }
        });
    }

    /// Returns the first limit that the processes break, or `None` once the monitor is closed.
    pub(crate) fn watch_processes(&self, run: &Run, reader: StatsReader) -> Option<Violation> {
        let (mut ticks, mut ticks_at) = (0, Instant::now());
        let mut warnings = Vec::new();
        while let Some(before) = self.wait_for_activity(self.idle_time_left()) {
            let stats = reader.process_stats();
            let room = match self.memory_left(&reader, stats, before.commands) {
                Ok(room) => room,
                Err(error) => return Some(Violation::Growing(error)),
            };
            let is_working = stats.ticks.abs_diff(ticks) > 1;
            if is_working || ticks_at.elapsed() >= TICK_ALLOWANCE {
                (ticks, ticks_at) = (stats.ticks, Instant::now());
            }
            let is_empty = stats.threads == 0 && before.commands == 0;
            self.change(|now| {
                now.is_empty = is_empty && now.commands_ever == before.commands_ever;
                if is_working {
                    now.last_at = Instant::now();
                }
            });

            let latest = self.warnings();
            if latest != warnings {
                warnings = latest;
                // `close` records them again.
                run.update(|entry| warnings.iter().for_each(|it| entry.record.warn(it)))
                    .or_warn("record a warning");
            }
            let idle_time_left = self.idle_time_left();
            if let Some(time) = self.limits.idle_time().filter(|_| idle_time_left.is_zero()) {
                let error = limit_error(format!("it was idle for {time}"), "--idle-timeout");
                return Some(Violation::Idle(error));
            }
            self.pause(time_to_fill(room).min(idle_time_left));
        }
        None
    }

    /// Returns the error for a broken disk limit, or `None` once the monitor is closed.
    pub(crate) fn watch_disk(&self) -> Option<Error> {
        loop {
            let now = *lock(&self.activity);
            let finding = lock(&self.disk).check(now.is_empty);
            match finding {
                DiskStatus::Room(_) if now.is_empty => {
                    // A whole command may have run during the scan.
                    let is_asleep = |later: &mut Activity| {
                        later.commands_ever == now.commands_ever && !later.is_closed
                    };
                    drop(self.activity_changed.wait_while(lock(&self.activity), is_asleep));
                }
                DiskStatus::Room(room) => _ = self.pause(time_to_fill(room)),
                DiskStatus::OverLimit(written) => {
                    return Some(limit_error(self.over_disk_limit(written), "--disk"));
                }
                DiskStatus::NearlyFull(free) => {
                    let fault = format!("it was filling the disk, which has only {free} left");
                    let hint = "Make room on the disk, or lower `min_free`.";
                    return Some(Error::new(ErrorKind::Failed, fault).with_hint(hint));
                }
            }
            if lock(&self.activity).is_closed {
                return None;
            }
        }
    }

    fn explain_ending(&self, record: &mut Record) {
        let was_killed =
            record.ending == Some(Ending::Exited) && record.exit_code == Some(EXIT_KILLED);
        if was_killed && self.cgroups.ran_out_of_memory() {
            let limit = self.limits.memory.limit;
            let fault = format!("it was killed (SIGKILL) at its memory limit of {limit}");
            (record.ending, record.error) =
                (Some(Ending::Limit), Some(limit_error(fault, "--memory")));
            // A shell gives its killed child's code as its own.
            record.signal.get_or_insert("SIGKILL".into());
        } else if record.ending == Some(Ending::Limit) {
            // The end of a task may have written over it.
            record.error = self.violation.get().cloned().or(record.error.take());
        }
    }

    /// Returns a warning for each limit that the kernel enforced without ending the run.
    fn warnings(&self) -> Vec<String> {
        let EffectiveLimits { memory, pids, .. } = self.limits;
        let killed = self.cgroups.ran_out_of_memory().then(|| {
            format!("a process was killed at the memory limit of {} (--memory)", memory.limit)
        });
        let refused = (self.cgroups.ran_out_of_pids())
            .then(|| format!("a new process was refused at the limit of {} (--pids)", pids.limit));
        killed.into_iter().chain(refused).collect()
    }

    fn over_disk_limit(&self, written: Size) -> String {
        format!("it wrote {written}, over its disk limit of {}", self.limits.disk.limit)
    }

    fn change(&self, change: impl FnOnce(&mut Activity)) {
        change(&mut lock(&self.activity));
        self.activity_changed.notify_all();
    }

    /// Sleeps while the sandbox is empty, for `timeout` at most. Returns `None` once it is closed.
    fn wait_for_activity(&self, timeout: Duration) -> Option<Activity> {
        let is_asleep = |now: &mut Activity| now.is_empty && !now.is_closed;
        let woken =
            self.activity_changed.wait_timeout_while(lock(&self.activity), timeout, is_asleep);
        Some(*woken.unwrap_or_else(PoisonError::into_inner).0).filter(|now| !now.is_closed)
    }

    /// Sleeps for `length` unless the sandbox is closed first, and says whether it is still open.
    pub(crate) fn pause(&self, length: Duration) -> bool {
        let is_open = |now: &mut Activity| !now.is_closed;
        let woken = self.activity_changed.wait_timeout_while(lock(&self.activity), length, is_open);
        woken.is_ok_and(|(now, _)| !now.is_closed)
    }

    fn idle_time_left(&self) -> Duration {
        let now = *lock(&self.activity);
        let timeout = self.limits.idle_timeout.filter(|_| now.commands == 0);
        timeout.map_or(Duration::MAX, |timeout| timeout.saturating_sub(now.last_at.elapsed()))
    }

    /// Checks the limits that the kernel does not enforce, and returns how much more memory the sandbox may take.
    fn memory_left(
        &self,
        reader: &StatsReader,
        stats: ProcessStats,
        commands: usize,
    ) -> Result<u64> {
        let EffectiveLimits { memory, pids, .. } = self.limits;
        // Each command has a reaper.
        if pids.by == Enforcer::Watch && stats.threads > pids.limit + commands as u64 {
            let fault = format!("it was killed (SIGKILL) with over {} processes", pids.limit);
            return Err(limit_error(fault, "--pids"));
        }
        if memory.by != Enforcer::Watch {
            return Ok(u64::MAX);
        }
        let (used, limit) = (Size(reader.memory(memory.limit.0)), memory.limit);
        limit.0.checked_sub(used.0).ok_or_else(|| {
            let fault =
                format!("it was killed (SIGKILL) at {used}, over its memory limit of {limit}");
            limit_error(fault, "--memory")
        })
    }

    /// Records the limit as the cause, before the killed job can be recorded as one.
    pub(crate) fn note_ending(&self, run: &Run, violation: Error) {
        let violation = self.violation.get_or_init(|| violation);
        run.amend(|entry| {
            if entry.record.ending.is_none() {
                entry.record.end(Ending::Limit, Some(EXIT_KILLED));
                entry.record.error = Some(violation.clone());
            }
        });
    }
}

/// The closer a sandbox is to a limit, the more often it is polled.
fn time_to_fill(room: u64) -> Duration {
    Duration::from_millis(room / BYTES_PER_MILLISECOND).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
}

fn limit_error(fault: String, option: &str) -> Error {
    Error::new(ErrorKind::Failed, fault).with_hint(format_args!("Allow more with {option}."))
}
