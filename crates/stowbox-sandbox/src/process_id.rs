//! Kills the processes that a dead owner left behind, safely against PID reuse.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};
use std::{fs, io};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, PidfdFlags, Signal, getpid, pidfd_open, pidfd_send_signal};
use serde::{Deserialize, Serialize};

const KILL_TIMEOUT: Duration = Duration::from_secs(60);

/// Identifies a process even after its PID has been reused.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessId {
    /// The PID on the host.
    pub pid: i32,
    start_ticks: u64,
    boot_id: String,
}

impl ProcessId {
    /// Identifies this process.
    pub fn current() -> io::Result<Self> {
        Self::of(getpid())
    }

    pub(crate) fn of(pid: Pid) -> io::Result<Self> {
        let start_ticks = ProcStat::read(pid)?.start_ticks;
        Ok(Self { pid: pid.as_raw_pid(), start_ticks, boot_id: boot_id()? })
    }

    /// Returns whether the process exists, if only as a zombie.
    pub fn exists(&self) -> bool {
        self.stat().is_some()
    }

    /// Returns whether the process exists and is not exiting.
    pub fn is_alive(&self) -> bool {
        self.stat().is_some_and(|stat| !stat.is_dying)
    }

    /// Kills the process if it still exists, and waits for its exit. A guest exits last in its
    /// sandbox, so afterwards nothing inside can write.
    pub fn kill_and_wait(&self) -> io::Result<()> {
        Pid::from_raw(self.pid).map_or(Ok(()), |pid| kill_if(pid, || self.exists()))
    }

    /// Waits up to `limit` for the process to exit.
    pub fn wait(&self, limit: Duration) {
        let pidfd =
            Pid::from_raw(self.pid).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        if let Some(pidfd) = pidfd.filter(|_| self.exists()) {
            wait_for_exit(&pidfd, Some(limit));
        }
    }

    fn stat(&self) -> Option<ProcStat> {
        let stat = ProcStat::read(Pid::from_raw(self.pid)?).ok()?;
        (stat.start_ticks == self.start_ticks && boot_id().ok()? == self.boot_id).then_some(stat)
    }
}

/// Kills every other process whose environment holds `name=value`, and waits for them.
///
/// The environment is inherited, so this finds grandchildren too, with no record of each.
pub fn kill_marked(name: &str, value: &str) -> io::Result<()> {
    let mark = format!("{name}={value}");
    let is_marked = |pid: Pid| {
        let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        environment.split(|byte| *byte == 0).any(|entry| entry == mark.as_bytes())
    };
    loop {
        let marked: Vec<Pid> =
            all_pids()?.filter(|pid| *pid != getpid() && is_marked(*pid)).collect();
        if marked.is_empty() {
            return Ok(());
        }
        marked.into_iter().try_for_each(|pid| kill_if(pid, || is_marked(pid)))?;
    }
}

/// Kills `pid` if `is_the_one` holds. That is checked after `pidfd_open`, to rule out PID reuse.
fn kill_if(pid: Pid, is_the_one: impl Fn() -> bool) -> io::Result<()> {
    let pidfd = match pidfd_open(pid, PidfdFlags::empty()) {
        // `EINVAL` and `ENOENT` mean that the id now belongs to a thread.
        Err(Errno::SRCH | Errno::INVAL | Errno::NOENT) => return Ok(()),
        other => other?,
    };
    if !is_the_one() {
        return Ok(());
    }
    match pidfd_send_signal(&pidfd, Signal::KILL) {
        Ok(()) | Err(Errno::SRCH) if wait_for_exit(&pidfd, Some(KILL_TIMEOUT)) => Ok(()),
        Ok(()) => {
            Err(io::Error::new(io::ErrorKind::TimedOut, format!("process {pid} outlives KILL")))
        }
        Err(errno) => Err(errno.into()),
    }
}

pub(crate) fn wait_for_exit(pidfd: &OwnedFd, limit: Option<Duration>) -> bool {
    let deadline = limit.map(|limit| Instant::now() + limit);
    retry_on_intr(|| poll(&mut [PollFd::new(pidfd, PollFlags::IN)], time_until(deadline).as_ref()))
        .is_ok_and(|ready| ready > 0)
}

pub(crate) fn time_until(deadline: Option<Instant>) -> Option<Timespec> {
    deadline?.saturating_duration_since(Instant::now()).try_into().ok()
}

pub(crate) fn all_pids() -> io::Result<impl Iterator<Item = Pid>> {
    let entries = fs::read_dir("/proc")?.flatten();
    Ok(entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)))
}

fn boot_id() -> io::Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().to_owned())
}

/// The fields of `/proc/PID/stat` that we use.
pub(crate) struct ProcStat {
    pub(crate) parent: i32,
    start_ticks: u64,
    is_dying: bool,
}

impl ProcStat {
    pub(crate) fn read(pid: Pid) -> io::Result<Self> {
        let bytes = fs::read(format!("/proc/{pid}/stat"))?;
        Self::parse(&String::from_utf8_lossy(&bytes))
            .ok_or_else(|| io::ErrorKind::InvalidData.into())
    }

    fn parse(line: &str) -> Option<Self> {
        const EXITING_FLAG: u64 = 0x4;
        const KILL_PENDING: u64 = 1 << (libc::SIGKILL - 1);
        // The second field is the process's name, which may hold spaces and parentheses.
        let fields: Vec<&str> = line.rsplit_once(") ")?.1.split(' ').collect();
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        Some(Self {
            parent: field(4)?.try_into().ok()?,
            start_ticks: field(22)?,
            is_dying: field(9)? & EXITING_FLAG != 0 || field(31)? & KILL_PENDING != 0,
        })
    }
}

/// Polls until one of `sources` is readable or the deadline passes. Returns which are readable.
pub(crate) fn wait_for_any<const N: usize>(
    sources: [Option<BorrowedFd>; N],
    deadline: Option<Instant>,
) -> [bool; N] {
    let mut watched =
        Vec::from_iter(sources.iter().flatten().map(|fd| PollFd::new(fd, PollFlags::IN)));
    // If `poll` fails, nothing is marked as ready, and the caller polls again.
    let _ = poll(&mut watched, time_until(deadline).as_ref());
    let mut readiness = watched.iter().map(|fd| !fd.revents().is_empty());
    sources.map(|source| source.is_some() && readiness.next() == Some(true))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_reused_id_or_an_earlier_boot_is_left_alone() {
        let mut child = Command::new("sleep").arg("60").spawn().unwrap();
        let id = ProcessId::of(Pid::from_child(&child)).unwrap();
        let earlier_holder = ProcessId { start_ticks: id.start_ticks - 1, ..id.clone() };
        let earlier_boot = ProcessId { boot_id: "another".into(), ..id.clone() };
        for stale in [earlier_holder, earlier_boot] {
            assert!(!stale.is_alive());
            stale.kill_and_wait().unwrap();
        }
        assert!(id.is_alive());

        id.kill_and_wait().unwrap();
        assert!(!id.is_alive());
        assert!(!child.wait().unwrap().success());
    }

    #[test]
    fn only_the_exact_mark_is_killed() {
        let mark = std::process::id().to_string();
        let start = |value: &str| {
            let child = Command::new("sleep").arg("60").env("FENCE_TEST", value).spawn().unwrap();
            // `spawn` returns a moment before the new environment can be read.
            while !fs::read(format!("/proc/{}/cmdline", child.id())).unwrap().starts_with(b"sleep")
            {
            }
            child
        };
        let (mut marked, mut other) = (start(&mark), start(&format!("{mark}0")));
        kill_marked("FENCE_TEST", &mark).unwrap();
        assert!(marked.try_wait().unwrap().is_some());
        assert!(other.try_wait().unwrap().is_none());
        other.kill().unwrap();
        other.wait().unwrap();
    }
}
