//! The sandbox's `sudo`: asks the guest to start a command as another account, and relays its stdio
//! and signals.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::thread;
use std::time::Instant;

use rustix::process::getpgrp;
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{OptionalActions, Termios, isatty, tcgetattr, tcgetpgrp, tcsetattr};

use crate::channel::Channel;
use crate::command::{Command, Exit, Stdio, WindowSize};
use crate::error::{Error, StepContext};
use crate::process::Process;
use crate::process_id::wait_for_any;
use crate::sys;

const PASSED_ON: [i32; 7] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGTERM,
    libc::SIGALRM,
    libc::SIGUSR1,
    libc::SIGUSR2,
];

/// Where the guest listens, in the sandbox's own network namespace.
pub(crate) fn address() -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name("stowbox-sudo")
}

/// Runs `command` on this process's stdio, and passes signals on to it until it ends.
///
/// A terminal can control only one session, so in the foreground of one the command gets its own.
pub fn sudo(mut command: Command) -> Result<Exit, Error> {
    let stdio = [stdin(), stdout(), stderr()];
    let is_interactive = stdio.iter().all(isatty) && tcgetpgrp(stdin()) == Ok(getpgrp());
    let window = WindowSize::of(stdin()).filter(|_| is_interactive);
    command.stdio = window.map_or(Stdio::Pipes, Stdio::Terminal);
    let signals = sys::redirect_signals().step("take over signals")?;

    let mut socket = address().and_then(|it| UnixStream::connect_addr(&it)).map_err(Error::Gone)?;
    socket.write_all(&command.account.to_bytes()).map_err(Error::Gone)?;
    let reaper = Channel::from(OwnedFd::from(socket));
    // If the guest has refused and hung up, its answer says more than this failure would.
    let _ = reaper.send_with(&command, if window.is_some() { &[] } else { &stdio });
    let frame = reaper.receive_frame().map_err(Error::Gone)?;
    let reply = frame.message().map_err(Error::Gone)?;
    let program = command.argv.into_iter().next().unwrap_or_default();
    let mut process = Process::started(program, (reaper, reply, frame.descriptors))?;

    let _raw = window.and_then(|_| RawMode::enter());
    if let Some(mut terminal) = process.stdin.take() {
        thread::spawn(move || while copy_some(&mut io::stdin(), &mut terminal) {});
    }
    Ok(relay(process, &signals))
}

fn relay(mut process: Process, signals: &OwnedFd) -> Exit {
    let (signaller, mut terminal) = (process.signaller(), process.stdout.take());
    loop {
        let sources =
            [terminal.as_ref().map(AsFd::as_fd), Some(process.as_fd()), Some(signals.as_fd())];
        let [has_output, has_ended, _] = wait_for_any(sources, None);
        if has_ended {
            terminal.into_iter().for_each(drain);
            return process.wait();
        }
        terminal.take_if(|terminal| has_output && !copy_some(terminal, &mut io::stdout()));
        while let Some((signal, _)) = sys::next_signal(signals.as_fd()) {
            match (signal, &terminal, WindowSize::of(stdin())) {
                (libc::SIGWINCH, Some(terminal), Some(size)) => _ = size.apply(terminal),
                _ if PASSED_ON.contains(&signal) => signaller.signal(signal),
                _ => {}
            }
        }
    }
}

/// Copies the command's last output, without waiting for processes that it left in the background.
fn drain(mut terminal: File) {
    const MAX_READS: usize = 64;
    for _ in 0..MAX_READS {
        let [has_output] = wait_for_any([Some(terminal.as_fd())], Some(Instant::now()));
        if !has_output || !copy_some(&mut terminal, &mut io::stdout()) {
            break;
        }
    }
}

/// Copies one read's worth of bytes. Returns `false` at the end of input or on an error.
fn copy_some(from: &mut impl Read, to: &mut impl Write) -> bool {
    let mut buffer = [0; 8192];
    let Ok(count @ 1..) = from.read(&mut buffer) else { return false };
    to.write_all(&buffer[..count]).and_then(|()| to.flush()).is_ok()
}

/// Keeps the terminal in raw mode until dropped, so that keys reach the command unchanged.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> Option<Self> {
        let before = tcgetattr(stdin()).ok()?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(stdin(), OptionalActions::Drain, &raw).ok().map(|()| Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // This fails only if the terminal has gone.
        let _ = tcsetattr(stdin(), OptionalActions::Drain, &self.0);
    }
}
