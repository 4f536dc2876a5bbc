//! The parent of one command.
//!
//! It is a subreaper, so whatever the command starts stays below it, even after `setsid` or a double
//! fork. That is how one command's descendants can be ended while the sandbox lives on.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::process::{self, exit};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::{Pid, WaitStatus, chdir, getpid, set_child_subreaper};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

use super::serve::{reap, wait_for_message};
use crate::channel::Channel;
use crate::error::Step;
use crate::fence::{Stat, all_pids};
use crate::process::{Command, Exit, Stdio};
use crate::protocol::{Order, Reply};
use crate::restraints::Harness;
use crate::sys;

/// A process can fork between a look at the tree and the kill, so the kill is repeated.
const KILL_INTERVAL: Duration = Duration::from_millis(10);

pub(super) fn run(
    command: &Command,
    keeper: &Channel,
    signals: &OwnedFd,
    harness: &Arc<Harness>,
) -> ! {
    // Whatever the keeper cannot be told, it learns from the socket closing.
    let _ = match start(command, keeper, harness) {
        Ok(child) => keeper.send(&Reply::Exited(watch(child, command.stdio, keeper, signals))),
        Err(reply) => keeper.send(&reply),
    };
    exit(0)
}

fn start(command: &Command, keeper: &Channel, harness: &Arc<Harness>) -> Result<Pid, Reply> {
    set_child_subreaper(Some(getpid())).step("watch the command").map_err(Reply::Failed)?;
    chdir(&command.cwd)
        .step(format_args!("enter {}", command.cwd.display()))
        .map_err(Reply::Failed)?;
    let (theirs, ours) =
        connect(command.stdio).step("connect the command").map_err(Reply::Failed)?;
    let [stdin, stdout, stderr] = theirs;
    let (program, arguments) =
        command.argv.split_first().ok_or(Reply::CannotExecute { errno: libc::ENOENT })?;

    let mut child = process::Command::new(program);
    child.args(arguments).envs(&command.env).stdin(stdin).stdout(stdout).stderr(stderr);
    let is_on_terminal = matches!(command.stdio, Stdio::Terminal(_));
    sys::start_in_new_session(&mut child, is_on_terminal, Arc::clone(harness));
    let child = child.spawn().map_err(|error| Reply::CannotExecute {
        errno: error.raw_os_error().unwrap_or(libc::EINVAL),
    })?;
    let ours: Vec<_> = ours.iter().map(AsFd::as_fd).collect();
    let pid = Pid::from_child(&child);
    let started = Reply::Started { pid: pid.as_raw_pid() };
    keeper.send_with(&started, &ours).step("answer the keeper").map_err(Reply::Failed)?;
    Ok(pid)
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

fn watch(child: Pid, stdio: Stdio, keeper: &Channel, signals: &OwnedFd) -> Exit {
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
            return exit;
        }
        if kill_at.is_some_and(|time| time <= Instant::now()) {
            signal_descendants(&[libc::SIGKILL]);
            kill_at = Some(Instant::now() + KILL_INTERVAL);
        }
        if wait_for_message(keeper, signals, kill_at) {
            match keeper.receive() {
                Ok(Order::Signal(signal)) => sys::kill(group, signal),
                Ok(Order::EndDescendants { grace }) => {
                    signal_descendants(&[libc::SIGTERM, libc::SIGCONT]);
                    kill_at = Some(Instant::now() + grace);
                }
                Err(_) => exit(0),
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

fn signal_descendants(signals: &[i32]) {
    let mut children: HashMap<i32, Vec<i32>> = HashMap::new();
    for pid in all_pids().into_iter().flatten() {
        if let Ok(stat) = Stat::read(pid) {
            children.entry(stat.parent).or_default().push(pid.as_raw_pid());
        }
    }
    let mut pending = children.remove(&getpid().as_raw_pid()).unwrap_or_default();
    while let Some(pid) = pending.pop() {
        signals.iter().for_each(|signal| sys::kill(pid, *signal));
        pending.extend(children.remove(&pid).unwrap_or_default());
    }
}
