//! The guest at work: PID 1, which reaps orphans and answers its keeper.

use std::fs::File;
use std::io;
use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::process::{Pid, WaitOptions, WaitStatus, wait};

use super::root::Generated;
use super::shepherd;
use crate::channel::Channel;
use crate::error::{Failure, Step};
use crate::fence::time_until;
use crate::gauge::MEASURED_FOLDERS;
use crate::protocol::{Reply, Request};
use crate::restraints::Harness;
use crate::sys::{self, SingleThreaded};

const EVERYONE: i32 = -1;

/// Returns when the keeper is gone, or has asked for the end and no process is left.
pub(super) fn run(
    alone: SingleThreaded,
    keeper: &Channel,
    signals: &OwnedFd,
    generated: &Generated,
    harness: &Arc<Harness>,
) {
    let mut is_ending = false;
    while reap(|_, _| {}) || !is_ending {
        let has_request = wait_for_message(keeper, signals, None);
        while sys::next_signal(signals.as_fd()).is_some() {}
        if !has_request {
            continue;
        }
        let Ok(mut frame) = keeper.receive_frame() else { return };
        let Ok(request) = frame.message() else { return };
        let asker = frame.descriptors.pop().map(Channel::from);
        // An asker that has gone needs no answer.
        let _ = match (request, &asker) {
            (Request::Terminate, _) => {
                is_ending = true;
                sys::kill(EVERYONE, libc::SIGTERM);
                sys::kill(EVERYONE, libc::SIGCONT);
                Ok(())
            }
            (_, None) => return,
            (Request::Spawn(command), Some(asker)) => match alone.fork(0).step("start a process") {
                Ok(None) => shepherd::run(&command, asker, signals, harness),
                Ok(Some(_)) => Ok(()),
                Err(failure) => asker.send(&Reply::Failed(failure)),
            },
            (Request::Listen(address), Some(asker)) => {
                let bound = TcpListener::bind(address);
                match bound.step(format_args!("listen on {address} in the sandbox")) {
                    Ok(listener) => asker.send_with(&Reply::Done, &[listener.as_fd()]),
                    Err(failure) => asker.send(&Reply::Failed(failure)),
                }
            }
            (Request::Reserve(points), Some(asker)) => {
                let open =
                    |kind| File::open(format!("/proc/self/ns/{kind}")).step("open a namespace");
                let reserved = generated.reserve(&points);
                hand_over(
                    asker,
                    reserved.and_then(|()| ["user", "mnt"].into_iter().map(open).collect()),
                )
            }
            (Request::Measure, Some(asker)) => {
                let open = |path| File::open(path).step(format_args!("open {path}"));
                hand_over(asker, MEASURED_FOLDERS.into_iter().map(open).collect())
            }
            (Request::Freeze(is_frozen), Some(asker)) => {
                sys::kill(EVERYONE, if is_frozen { libc::SIGSTOP } else { libc::SIGCONT });
                asker.send(&Reply::Done)
            }
            (Request::Place(files), Some(asker)) => {
                asker.send(&generated.place(&files).map_or_else(Reply::Failed, |()| Reply::Done))
            }
        };
    }
}

fn hand_over(asker: &Channel, files: Result<Vec<File>, Failure>) -> io::Result<()> {
    match files {
        Ok(files) => asker.send_with(&Reply::Done, &Vec::from_iter(files.iter().map(AsFd::as_fd))),
        Err(failure) => asker.send(&Reply::Failed(failure)),
    }
}

/// Collects the children that have ended, and says whether any is left.
pub(super) fn reap(mut on_exit: impl FnMut(Pid, WaitStatus)) -> bool {
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) => on_exit(pid, status),
            Ok(None) | Err(Errno::INTR) => return true,
            Err(_) => return false,
        }
    }
}

/// Sleeps until a message, a signal or the deadline, and says whether there is a message.
pub(super) fn wait_for_message(
    channel: &Channel,
    signals: &OwnedFd,
    deadline: Option<Instant>,
) -> bool {
    let mut watched = [PollFd::new(channel, PollFlags::IN), PollFd::new(signals, PollFlags::IN)];
    poll(&mut watched, time_until(deadline).as_ref()).is_ok() && !watched[0].revents().is_empty()
}
