//! The parent of one command.
//!
//! It is a subreaper, so whatever the command starts stays below it, even after `setsid` or a double
//! fork. That is how one command's descendants can be ended while the sandbox lives on.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::process::{self, exit};
use std::time::{Duration, Instant};
use std::{fs, io};

use rustix::process::{
    Pid, Signal, WaitStatus, chdir, getpid, pidfd_send_signal, set_child_subreaper,
};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

use super::persona::Persona;
use super::serve::reap;
use crate::channel::Channel;
use crate::error::Step;
use crate::fence::{Stat, all_pids, wait_for_any};
use crate::process::{Command, Exit, Stdio};
use crate::protocol::{Order, Reply};
use crate::sys::{self, SingleThreaded};

/// A process can fork between a look at the tree and the kill, so the kill is repeated.
const KILL_INTERVAL: Duration = Duration::from_millis(10);
/// The kernel takes a quarter of the stack, commonly 2 MiB, of arguments and variables.
const LONGEST_SUDO_REQUEST: usize = 4 << 20;
const LONGEST_ORDER: usize = 1 << 10;

pub(super) struct Shepherd<'a> {
    pub(super) alone: SingleThreaded,
    /// The keeper, or `sudo`.
    pub(super) asker: &'a Channel,
    pub(super) signals: &'a OwnedFd,
    pub(super) persona: Persona,
}

impl Shepherd<'_> {
    pub(super) fn serve_keeper(&self, command: &Command) -> ! {
        self.run(command, None);
        exit(0)
    }

    /// Reads a command, which may come with its own stdio. It ends with a `sudo` that is killed.
    pub(super) fn serve_sudo(&self) -> ! {
        let Ok(frame) = self.asker.receive_at_most(LONGEST_SUDO_REQUEST) else { exit(1) };
        let Ok(command) = frame.message() else { exit(1) };
        if self.run(&command, frame.descriptors.try_into().ok()).is_none() {
            while reap(|_, _| {}) {
                signal_descendants(&[Signal::KILL]);
                std::thread::sleep(KILL_INTERVAL);
            }
        }
        exit(0)
    }

    /// Returns nothing if the asker went away before the command ended.
    fn run(&self, command: &Command, stdio: Option<[OwnedFd; 3]>) -> Option<()> {
        let reply = match self.start(command, stdio) {
            Ok(child) => Reply::Exited(watch(child, command.stdio, self.asker, self.signals)?),
            Err(reply) => reply,
        };
        // Whatever the asker cannot be told, it learns from the socket closing.
        let _ = self.asker.send(&reply);
        Some(())
    }

    fn start(&self, command: &Command, stdio: Option<[OwnedFd; 3]>) -> Result<Pid, Reply> {
        set_child_subreaper(Some(getpid())).step("watch the command").map_err(Reply::Failed)?;
        chdir(&command.cwd)
            .step(format_args!("enter {}", command.cwd.display()))
            .map_err(Reply::Failed)?;
        let is_on_terminal = stdio.is_none() && matches!(command.stdio, Stdio::Terminal(_));
        let ends = stdio.map_or_else(|| connect(command.stdio), |given| Ok((given, Vec::new())));
        let ([stdin, stdout, stderr], ours) =
            ends.step("connect the command").map_err(Reply::Failed)?;
        let (program, arguments) =
            command.argv.split_first().ok_or(Reply::CannotExecute { errno: libc::ENOENT })?;

        let mut child = process::Command::new(program);
        child.args(arguments).envs(&command.env).stdin(stdin).stdout(stdout).stderr(stderr);
        let persona = self.persona.clone();
        sys::start_in_new_session(self.alone, &mut child, is_on_terminal, move || persona.put_on());
        let child = child.spawn().map_err(|error| Reply::CannotExecute {
            errno: error.raw_os_error().unwrap_or(libc::EINVAL),
        })?;
        let ours: Vec<_> = ours.iter().map(AsFd::as_fd).collect();
        let pid = Pid::from_child(&child);
        // An asker that has gone is noticed by `watch`.
        let _ = self.asker.send_with(&Reply::Started { pid: pid.as_raw_pid() }, &ours);
        Ok(pid)
    }
}

/// Returns the command's ends and the keeper's. Made here, they belong to the sandbox's user, who
/// can therefore reopen `/dev/stdout`.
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

fn watch(child: Pid, stdio: Stdio, asker: &Channel, signals: &OwnedFd) -> Option<Exit> {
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
        if wait_for_any([Some(asker.as_fd()), Some(signals.as_fd())], kill_at)[0] {
            match asker.receive_at_most(LONGEST_ORDER).ok()?.message().ok()? {
                Order::Signal(signal) => sys::kill(group, signal),
                Order::EndDescendants { grace } => {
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
        if let Ok(stat) = Stat::read(pid) {
            children.entry(stat.parent).or_default().push(pid.as_raw_pid());
        }
    }
    // A borrowed `/proc` may number processes otherwise, so its own folders name them.
    let own = fs::read_link("/proc/self").ok().and_then(|link| link.to_str()?.parse().ok());
    let mut pending = own.and_then(|own| children.remove(&own)).unwrap_or_default();
    while let Some(pid) = pending.pop() {
        if let Ok(process) = fs::File::open(format!("/proc/{pid}")) {
            signals.iter().for_each(|signal| _ = pidfd_send_signal(&process, *signal));
        }
        pending.extend(children.remove(&pid).unwrap_or_default());
    }
}
