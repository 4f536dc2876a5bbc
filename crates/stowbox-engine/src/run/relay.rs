//! Copies a command's output to a sink until the command ends.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use stowbox_egress::Masker;
use stowbox_sandbox::{Exit, Process, Signaller};

use crate::state::log::Stream;

const BUFFER_BYTES: usize = 64 << 10;
/// The most that a pipe can hold, and so the most that an ended command can have left in one.
const PIPE_LIMIT_BYTES: usize = 1 << 20;

struct OutputPipe {
    stream: Stream,
    file: File,
    masker: Masker,
    is_open: bool,
}

/// Runs `relay`, and ends the command if it still runs after `timeout`. Also says whether it timed out.
pub(crate) fn with_timeout(
    timeout: Option<Duration>,
    grace: Duration,
    command: &Signaller,
    relay: impl FnOnce() -> Exit,
) -> (Exit, bool) {
    let Some(timeout) = timeout else { return (relay(), false) };
    let (relaying, relayed) = mpsc::channel::<()>();
    thread::scope(|scope| {
        let timer = scope.spawn(move || {
            // A slow reader can hold up the output of a command that ended in time.
            let is_late = relayed.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout)
                && !command.has_ended();
            if is_late {
                command.end_with_descendants(grace);
            }
            is_late
        });
        let exit = relay();
        drop(relaying);
        (exit, timer.join().unwrap_or(false))
    })
}

/// Returns as soon as the command has ended and what it wrote has been passed on, with `masker`'s
/// secrets hidden. What its descendants write later is thrown away, so that they never block.
pub(crate) fn relay(
    mut process: Process,
    masker: &Masker,
    mut sink: impl FnMut(Stream, &[u8]),
) -> Exit {
    let outputs =
        [(Stream::Stdout, process.stdout.take()), (Stream::Stderr, process.stderr.take())];
    let pipe = |(stream, file): (Stream, Option<File>)| {
        let (file, masker) = (file?, masker.clone());
        let masker = if file.is_terminal() { masker.echoing() } else { masker };
        Some(OutputPipe { stream, file, masker, is_open: true })
    };
    let mut pipes: Vec<OutputPipe> = outputs.into_iter().filter_map(pipe).collect();
    let mut buffer = vec![0; BUFFER_BYTES];

    loop {
        let mut open: Vec<&mut OutputPipe> = pipes.iter_mut().filter(|pipe| pipe.is_open).collect();
        let files = open.iter().map(|pipe| pipe.file.as_fd());
        let ready = readable(files.chain([process.as_fd()]), None);
        if ready[open.len()] {
            break;
        }
        for (pipe, _) in open.iter_mut().zip(ready).filter(|(_, is_ready)| *is_ready) {
            pipe.forward(&mut buffer, &mut sink);
        }
    }

    let exit = process.wait();
    for mut pipe in pipes {
        let mut forwarded = 0;
        while pipe.is_open && forwarded < PIPE_LIMIT_BYTES && pipe.has_more() {
            forwarded += pipe.forward(&mut buffer, &mut sink);
        }
        let tail = pipe.masker.finish();
        if !tail.is_empty() {
            sink(pipe.stream, &tail);
        }
        if pipe.is_open {
            thread::spawn(move || io::copy(&mut pipe.file, &mut io::sink()));
        }
    }
    exit
}

/// Keeps the end of a stream.
pub(crate) struct Tail {
    bytes: Vec<u8>,
    limit: usize,
    left_out: usize,
}

impl Tail {
    pub(crate) fn new(limit: usize) -> Self {
        Self { bytes: Vec::new(), limit, left_out: 0 }
    }

    pub(crate) fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend(bytes);
        self.left_out += self.bytes.drain(..self.bytes.len().saturating_sub(self.limit)).len();
    }

    pub(crate) fn into_text(self) -> String {
        let text = String::from_utf8_lossy(&self.bytes);
        match self.left_out {
            0 => text.into_owned(),
            count => format!("[{count} earlier bytes are left out]\n{text}"),
        }
    }
}

impl OutputPipe {
    fn has_more(&self) -> bool {
        readable([self.file.as_fd()].into_iter(), Some(Timespec::default()))[0]
    }

    fn forward(&mut self, buffer: &mut [u8], sink: &mut impl FnMut(Stream, &[u8])) -> usize {
        // A terminal reports its end as an error.
        let count = self.file.read(buffer).unwrap_or(0);
        self.is_open = count > 0;
        let masked = self.masker.push(&buffer[..count]);
        if !masked.is_empty() {
            sink(self.stream, &masked);
        }
        count
    }
}

fn readable<'a>(
    files: impl Iterator<Item = BorrowedFd<'a>>,
    timeout: Option<Timespec>,
) -> Vec<bool> {
    let mut watched: Vec<_> =
        files.map(|file| PollFd::from_borrowed_fd(file, PollFlags::IN)).collect();
    // If `poll` itself fails, blocking reads still make progress.
    let has_failed = retry_on_intr(|| poll(&mut watched, timeout.as_ref())).is_err();
    watched.iter().map(|file| has_failed || !file.revents().is_empty()).collect()
}
