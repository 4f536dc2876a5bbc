//! Holds a running sandbox to its limits.
//!
//! Two threads watch: one the processes, and one the disk, whose scans can be slow. Only a command
//! can start a process, so once nothing but the guest is left, both sleep until the next command.

use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use stowbox_sandbox::{ProcessStats, Spec, StatsReader};
use stowbox_util::lock;

use super::{Happening, Keeper};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::limits::effective::{Enforcer, InForce};
use crate::model::limits::size::Size;
use crate::model::record::{Ending, Record};
use crate::run::handle::Run;
use crate::run::limits::cgroup::Cgroups;
use crate::run::limits::disk::{Finding, Meter};

const EXIT_KILLED: i32 = 137;
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// How fast a sandbox is assumed to be able to fill memory or the disk.
const BYTES_PER_MILLISECOND: u64 = 2 << 20;
/// A server that only wakes for its timers stays within one tick in this time: 1% of a processor.
const TICK_ALLOWANCE: Duration = Duration::from_secs(1);

pub(super) struct Warden(Arc<Watch>);

/// What the threads share. It does not hold the sandbox, whose end must not wait for them.
struct Watch {
    limits: InForce,
    cgroups: Cgroups,
    disk: Mutex<Meter>,
    activity: Mutex<Activity>,
    activity_changed: Condvar,
    /// Why the watch ended the run.
    verdict: OnceLock<Error>,
}

#[derive(Clone, Copy)]
struct Activity {
    /// How many [`Busy`] there are, and how many there have been.
    commands: usize,
    commands_ever: u64,
    /// When a command last ended, or what one left running last used the processor.
    last_at: Instant,
    /// Nothing but the guest has run since the watch last looked.
    is_empty: bool,
    is_closed: bool,
}

/// The sandbox is in use for as long as this lives.
pub(super) struct Busy(Arc<Watch>);

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.change(|now| (now.commands, now.last_at) = (now.commands - 1, Instant::now()));
    }
}

impl Warden {
    /// Makes the cgroups of a sandbox that is about to be launched, and adds its restraints.
    pub(super) fn prepare(keeper: &Keeper, spec: &mut Spec) -> Result<Self> {
        let (run, asked) = (&keeper.run, &keeper.run.request.sandbox.limits);
        let mut cgroups = Cgroups::plan(run.id.as_str());
        let folders = cgroups.folders();
        if !folders.is_empty() {
            run.update(|entry| entry.progress.limits.cgroups = folders)?;
        }
        let refusals = cgroups.make(&InForce::new(asked, &cgroups));
        let mut limits = InForce::new(asked, &cgroups);
        if !keeper.guest.capabilities().has_own_process_count && limits.pids.by == Enforcer::Rlimit
        {
            // The kernel would count the user's processes in other sandboxes too.
            limits.pids.by = Enforcer::Watch;
        }
        run.amend(|entry| {
            entry.record.limits = Some(limits.clone());
            refusals.iter().for_each(|refusal| entry.record.warn(refusal));
        });
        spec.limits = limits.restraints(&cgroups);

        let writable = spec.binds.iter().filter(|bind| bind.is_writable());
        let folders = writable.map(|bind| bind.source.clone()).collect();
        Ok(Self(Arc::new(Watch {
            disk: Mutex::new(Meter::start(folders, limits.disk.limit, asked.min_free)),
            activity: Mutex::new(Activity {
                commands: 0,
                commands_ever: 0,
                last_at: Instant::now(),
                is_empty: false,
                is_closed: false,
            }),
            activity_changed: Condvar::new(),
            verdict: OnceLock::new(),
            limits,
            cgroups,
        })))
    }

    pub(super) fn count_from_now(&self) {
        lock(&self.0.disk).count_from_now();
    }

    /// Held during setup, a job, a task and each `exec`.
    pub(super) fn busy(&self) -> Busy {
        self.0.change(|now| {
            now.commands += 1;
            now.commands_ever += 1;
            now.is_empty = false;
        });
        Busy(Arc::clone(&self.0))
    }

    /// Returns the bytes that the run has written: now, or when they were last counted.
    pub(super) fn written(&self, is_counted_now: bool) -> u64 {
        lock(&self.0.disk).written(is_counted_now)
    }

    /// Stops the watch and names the limits that were met. The record has its ending by now.
    pub(super) fn close(&self, run: &Run) {
        let watch = &self.0;
        watch.change(|now| now.is_closed = true);
        let mut warnings = watch.warnings();
        // A job can pass the limit and end between two looks.
        if let Ok(Finding::OverLimit(written)) = watch.disk.try_lock().map(|mut it| it.look(true)) {
            warnings.push(format!("{} (--disk)", watch.over_disk_limit(written)));
        }
        run.amend(|entry| {
            watch.explain_ending(&mut entry.record);
            if entry.record.ending != Some(Ending::Limit) {
                warnings.iter().for_each(|warning| entry.record.warn(warning));
            }
        });
    }
}

impl Watch {
    fn explain_ending(&self, record: &mut Record) {
        let was_killed =
            record.ending == Some(Ending::Exited) && record.exit_code == Some(EXIT_KILLED);
        if was_killed && self.cgroups.ran_out_of_memory() {
            let limit = self.limits.memory.limit;
            let fault = format!("it was killed (SIGKILL) at its memory limit of {limit}");
            (record.ending, record.error) = (Some(Ending::Limit), Some(passed(fault, "--memory")));
            // A shell gives its killed child's code as its own.
            record.signal.get_or_insert("SIGKILL".into());
        } else if record.ending == Some(Ending::Limit) {
            // The end of a task may have written over it.
            record.error = self.verdict.get().cloned().or(record.error.take());
        }
    }

    /// Tells of the limits that the kernel enforced without ending the run.
    fn warnings(&self) -> Vec<String> {
        let InForce { memory, pids, .. } = self.limits;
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

    /// Sleeps while the sandbox is empty, for `patience` at most. Returns `None` once it is closed.
    fn wait_for_work(&self, patience: Duration) -> Option<Activity> {
        let is_asleep = |now: &mut Activity| now.is_empty && !now.is_closed;
        let woken =
            self.activity_changed.wait_timeout_while(lock(&self.activity), patience, is_asleep);
        Some(*woken.unwrap_or_else(PoisonError::into_inner).0).filter(|now| !now.is_closed)
    }

    /// Sleeps for `length` unless the sandbox is closed first, and says whether it is still open.
    fn pause(&self, length: Duration) -> bool {
        let is_open = |now: &mut Activity| !now.is_closed;
        let woken = self.activity_changed.wait_timeout_while(lock(&self.activity), length, is_open);
        woken.is_ok_and(|(now, _)| !now.is_closed)
    }

    fn idle_time_left(&self) -> Duration {
        let now = *lock(&self.activity);
        let timeout = self.limits.idle_timeout.filter(|_| now.commands == 0);
        timeout.map_or(Duration::MAX, |timeout| timeout.saturating_sub(now.last_at.elapsed()))
    }

    /// Checks what no kernel limit holds, and returns how much more memory the sandbox may take.
    fn room_in_memory(
        &self,
        gauge: &StatsReader,
        census: ProcessStats,
        commands: usize,
    ) -> Result<u64> {
        let InForce { memory, pids, .. } = self.limits;
        // Each command has a reaper.
        if pids.by == Enforcer::Watch && census.threads > pids.limit + commands as u64 {
            let fault = format!("it was killed (SIGKILL) with over {} processes", pids.limit);
            return Err(passed(fault, "--pids"));
        }
        if memory.by != Enforcer::Watch {
            return Ok(u64::MAX);
        }
        let (used, limit) = (Size(gauge.memory(memory.limit.0)), memory.limit);
        limit.0.checked_sub(used.0).ok_or_else(|| {
            let fault =
                format!("it was killed (SIGKILL) at {used}, over its memory limit of {limit}");
            passed(fault, "--memory")
        })
    }

    fn end_run(&self, keeper: &Keeper, verdict: Error) {
        self.note_ending(keeper, verdict);
        keeper.tell(Happening::End(Ending::Limit, Some(EXIT_KILLED)));
    }

    /// Puts the limit on record as the cause, ahead of whatever the end of the processes then looks like.
    fn note_ending(&self, keeper: &Keeper, verdict: Error) {
        let verdict = self.verdict.get_or_init(|| verdict);
        keeper.run.amend(|entry| {
            if entry.record.ending.is_none() {
                entry.record.end(Ending::Limit, Some(EXIT_KILLED));
                entry.record.error = Some(verdict.clone());
            }
        });
    }
}

/// Caps the log and starts the watch. Called once, when the sandbox has gone live.
pub(super) fn start_watch(keeper: &Arc<Keeper>) {
    let Ok(live) = keeper.live() else { return };
    let watch = Arc::clone(&live.warden.0);
    lock(&keeper.log).set_limit(watch.limits.max_log.0);
    keeper.spawn(move |keeper| {
        // A run that is over by then pays for no watch.
        if !watch.pause(SHORTEST_PAUSE) {
            return;
        }
        // Only a sandbox that has ended gives no gauge.
        let Ok(gauge) = keeper.live().and_then(|live| Ok(live.sandbox.stats_reader()?)) else {
            return;
        };
        thread::scope(|scope| {
            scope.spawn(|| watch_disk(&keeper, &watch));
            watch_processes(&keeper, &watch, gauge);
        });
    });
}

fn watch_processes(keeper: &Keeper, watch: &Watch, gauge: StatsReader) {
    let (mut ticks, mut ticks_at) = (0, Instant::now());
    let mut warnings = Vec::new();
    while let Some(before) = watch.wait_for_work(watch.idle_time_left()) {
        let census = gauge.process_stats();
        let room = match watch.room_in_memory(&gauge, census, before.commands) {
            Ok(room) => room,
            Err(verdict) => {
                let Ok(live) = keeper.live() else { return };
                watch.note_ending(keeper, verdict.clone());
                // In a grace, it would go on growing.
                live.sandbox.kill();
                return watch.end_run(keeper, verdict);
            }
        };
        let is_working = census.ticks.abs_diff(ticks) > 1;
        if is_working || ticks_at.elapsed() >= TICK_ALLOWANCE {
            (ticks, ticks_at) = (census.ticks, Instant::now());
        }
        let is_empty = census.threads == 0 && before.commands == 0;
        watch.change(|now| {
            now.is_empty = is_empty && now.commands_ever == before.commands_ever;
            if is_working {
                now.last_at = Instant::now();
            }
        });

        let latest = watch.warnings();
        if latest != warnings {
            warnings = latest;
            // `close` notes them again.
            let _ = keeper.run.update(|entry| warnings.iter().for_each(|it| entry.record.warn(it)));
        }
        let idle_time_left = watch.idle_time_left();
        if let Some(time) = watch.limits.idle_time().filter(|_| idle_time_left.is_zero()) {
            return watch
                .end_run(keeper, passed(format!("it was idle for {time}"), "--idle-timeout"));
        }
        watch.pause(time_to_fill(room).min(idle_time_left));
    }
}

fn watch_disk(keeper: &Keeper, watch: &Watch) {
    let verdict = loop {
        let now = *lock(&watch.activity);
        let finding = lock(&watch.disk).look(now.is_empty);
        match finding {
            Finding::Room(_) if now.is_empty => {
                // A whole command may have come and gone during the look.
                let is_asleep = |later: &mut Activity| {
                    later.commands_ever == now.commands_ever && !later.is_closed
                };
                drop(watch.activity_changed.wait_while(lock(&watch.activity), is_asleep));
            }
            Finding::Room(room) => _ = watch.pause(time_to_fill(room)),
            Finding::OverLimit(written) => break passed(watch.over_disk_limit(written), "--disk"),
            Finding::NearlyFull(free) => {
                let fault = format!("it was filling the disk, which has only {free} left");
                break Error::new(ErrorKind::Failed, fault)
                    .with_hint("Make room on the disk, or lower `min_free`.");
            }
        }
        if lock(&watch.activity).is_closed {
            return;
        }
    };
    watch.end_run(keeper, verdict);
}

/// The closer a sandbox is to a limit, the more often it is looked at.
fn time_to_fill(room: u64) -> Duration {
    Duration::from_millis(room / BYTES_PER_MILLISECOND).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
}

fn passed(fault: String, option: &str) -> Error {
    Error::new(ErrorKind::Failed, fault).with_hint(format_args!("Allow more with {option}."))
}
