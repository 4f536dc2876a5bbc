//! The reaper: the parent process of one command.
//!
//! As a subreaper, it keeps whatever the command starts below it, even after `setsid` or a double
//! fork. So one command's descendants can be killed while the sandbox keeps running.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::process::{self, exit};
use std::time::{Duration, Instant};
use std::{fs, io};

use rustix::io::Errno;
use rustix::process::{
    Pid, Signal, WaitOptions, WaitStatus, chdir, getpid, pidfd_send_signal, set_child_subreaper,
    wait,
};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

use super::credentials::ProcessCredentials;
use crate::channel::Channel;
use crate::command::{Command, Exit, Stdio};
use crate::error::StepContext;
use crate::process_id::{ProcStat, all_pids, wait_for_any};
use crate::protocol::{GuestReply, ReaperRequest};
use crate::sys::{self, SingleThreaded};

/// A process can fork between the scan of `/proc` and the kill, so the kill is repeated.
const KILL_INTERVAL: Duration = Duration::from_millis(10);
/// The kernel limits arguments and variables to a quarter of the stack, commonly 2 MiB.
const MAX_SUDO_REQUEST_BYTES: usize = 4 << 20;
const MAX_REQUEST_BYTES: usize = 1 << 10;

pub(super) struct Reaper<'a> {
    pub(super) single_threaded: SingleThreaded,
    /// The keeper, or `sudo`.
    pub(super) client: &'a Channel,
    pub(super) signals: &'a OwnedFd,
    pub(super) credentials: ProcessCredentials,
}

impl Reaper<'_> {
    pub(super) fn serve_keeper(&self, command: &Command) -> ! {
        self.run(command, None);
        exit(0)
    }

    /// Reads a command from `sudo` and runs it. If `sudo` is killed, so is the command.
    pub(super) fn serve_sudo(&self) -> ! {
        let Ok(frame) = self.client.receive_at_most(MAX_SUDO_REQUEST_BYTES) else { exit(1) };
        let Ok(command) = frame.message() else { exit(1) };
        if self.run(&command, frame.descriptors.try_into().ok()).is_none() {
            while reap(|_, _| {}) {
                signal_descendants(&[Signal::KILL]);
                std::thread::sleep(KILL_INTERVAL);
            }
        }
        exit(0)
    }

    /// Runs the command. Returns `None` if the client disconnected before it ended.
    fn run(&self, command: &Command, stdio: Option<[OwnedFd; 3]>) -> Option<()> {
        let reply = match self.start(command, stdio) {
            Ok(child) => {
                GuestReply::Exited(watch(child, command.stdio, self.client, self.signals)?)
            }
            Err(reply) => reply,
        };
        // If the send fails, the client sees the socket close instead.
        let _ = self.client.send(&reply);
        Some(())
    }

    fn start(&self, command: &Command, stdio: Option<[OwnedFd; 3]>) -> Result<Pid, GuestReply> {
        set_child_subreaper(Some(getpid()))
            .step("watch the command")
            .map_err(GuestReply::Failed)?;
        chdir(&command.cwd)
            .step(format_args!("enter {}", command.cwd.display()))
            .map_err(GuestReply::Failed)?;
        let is_on_terminal = stdio.is_none() && matches!(command.stdio, Stdio::Terminal(_));
        let ends = stdio.map_or_else(|| connect(command.stdio), |given| Ok((given, Vec::new())));
        let ([stdin, stdout, stderr], ours) =
            ends.step("connect the command").map_err(GuestReply::Failed)?;
        let (program, arguments) =
            command.argv.split_first().ok_or(GuestReply::CannotExecute { errno: libc::ENOENT })?;

        let mut child = process::Command::new(program);
        child.args(arguments).envs(&command.env).stdin(stdin).stdout(stdout).stderr(stderr);
        let credentials = self.credentials.clone();
        sys::start_in_new_session(self.single_threaded, &mut child, is_on_terminal, move || {
            credentials.apply()
        });
        let child = child.spawn().map_err(|error| GuestReply::CannotExecute {
            errno: error.raw_os_error().unwrap_or(libc::EINVAL),
        })?;
        let ours: Vec<_> = ours.iter().map(AsFd::as_fd).collect();
        let pid = Pid::from_child(&child);
        // `watch` notices a client that has gone.
        let _ = self.client.send_with(&GuestReply::Started { pid: pid.as_raw_pid() }, &ours);
        Ok(pid)
    }
}

/// Creates the pipes or the pty, and returns the command's ends and the keeper's. Created inside,
/// they belong to the sandbox's user, who can therefore reopen `/dev/stdout`.
fn connect(stdio: Stdio) -> io::Result<([OwnedFd; 3], Vec<OwnedFd>)> {
    match stdio {
        Stdio::Pipes => {
            let (stdin, stdout, stderr) = (io::pipe()?, io::pipe()?, io::pipe()?);
            let theirs = [stdin.0.into(), stdout.1.into(), stderr.1.into()];
            Ok((theirs, vec![stdin.1.into(), stdout.0.into(), stderr.0.into()]))
        }
        Stdio::Terminal(size) => {
            let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
            let master = openpt(flags)?;
            unlockpt(&master)?;
            size.apply(&master)?;
            let peer = ioctl_tiocgptpeer(&master, flags)?;
            Ok(([peer.try_clone()?, peer.try_clone()?, peer], vec![master.try_clone()?, master]))
        }
    }
}

fn watch(child: Pid, stdio: Stdio, client: &Channel, signals: &OwnedFd) -> Option<Exit> {
    let group = -child.as_raw_pid();
    let mut ended = None;
    let mut kill_at: Option<Instant> = None;
    loop {
        let has_children = reap(|pid, status| {
            if pid == child {
                ended = Some(exit_of(status));
            }
        });
        if let Some(exit) = ended.filter(|_| kill_at.is_none() || !has_children) {
            return Some(exit);
        }
        if kill_at.is_some_and(|time| time <= Instant::now()) {
            signal_descendants(&[Signal::KILL]);
            kill_at = Some(Instant::now() + KILL_INTERVAL);
        }
        if wait_for_any([Some(client.as_fd()), Some(signals.as_fd())], kill_at)[0] {
            match client.receive_at_most(MAX_REQUEST_BYTES).ok()?.message().ok()? {
                ReaperRequest::Signal(signal) => sys::kill(group, signal),
                ReaperRequest::EndDescendants { grace } => {
                    signal_descendants(&[Signal::TERM, Signal::CONT]);
                    kill_at = Instant::now().checked_add(grace);
                }
            }
        }
        while let Some(signal) = sys::next_signal(signals.as_fd()) {
            // The guest is ending the sandbox, and an interactive shell ignores its TERM.
            if signal == (libc::SIGTERM, 1) && matches!(stdio, Stdio::Terminal(_)) {
                sys::kill(group, libc::SIGHUP);
            }
        }
    }
}

fn exit_of(status: WaitStatus) -> Exit {
    status.terminating_signal().map_or(Exit::Code(status.exit_status().unwrap_or(1)), Exit::Signal)
}

fn signal_descendants(signals: &[Signal]) {
    let mut children: HashMap<i32, Vec<i32>> = HashMap::new();
    for pid in all_pids().into_iter().flatten() {
        if let Ok(stat) = ProcStat::read(pid) {
            children.entry(stat.parent).or_default().push(pid.as_raw_pid());
        }
    }
    // A container's `/proc` may belong to another PID namespace, so PIDs are taken from it alone.
    let own = fs::read_link("/proc/self").ok().and_then(|link| link.to_str()?.parse().ok());
    let mut pending = own.and_then(|own| children.remove(&own)).unwrap_or_default();
    while let Some(pid) = pending.pop() {
        if let Ok(process) = fs::File::open(format!("/proc/{pid}")) {
            signals.iter().for_each(|signal| _ = pidfd_send_signal(&process, *signal));
        }
        pending.extend(children.remove(&pid).unwrap_or_default());
    }
}

/// Reaps the children that have exited, and returns whether any is left.
pub(super) fn reap(mut on_exit: impl FnMut(Pid, WaitStatus)) -> bool {
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) => on_exit(pid, status),
            Ok(None) | Err(Errno::INTR) => return true,
            Err(_) => return false,
        }
    }
}
