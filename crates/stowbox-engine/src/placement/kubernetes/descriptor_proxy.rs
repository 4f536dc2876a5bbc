//! A descriptor on a server that acts as one in a pod: a pipe, a socket or a terminal.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::thread;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{Shutdown, shutdown};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{OptionalActions, tcgetattr, tcsetattr};
use stowbox_sandbox::WindowSize;

use super::wire::{MESSAGE_TAG, Wire, WireReader, WireWriter};

const BYTES_TAG: u8 = 1;
const BUFFER_BYTES: usize = 64 << 10;
/// Nothing but a signal tells of a terminal's new size, so it is looked at this often.
const SIZE_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

/// Returns a proxy for the descriptor at the other end of `wire`.
pub(super) fn make(wire: Wire, terminal: Option<WindowSize>) -> io::Result<OwnedFd> {
    let Some(size) = terminal else {
        let (ours, theirs) = UnixStream::pair()?;
        thread::Builder::new().spawn(move || join(wire, OwnedFd::from(ours).into(), false))?;
        return Ok(theirs.into());
    };
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = openpt(flags)?;
    unlockpt(&master)?;
    size.apply(&master)?;
    let keys = File::from(ioctl_tiocgptpeer(&master, flags)?);
    let mut modes = tcgetattr(&keys)?;
    modes.make_raw();
    tcsetattr(&keys, OptionalActions::Now, &modes)?;
    thread::Builder::new().spawn(move || send_keys(&keys, size, wire.outgoing))?;
    Ok(master)
}

/// Copies between `wire` and `file` in both directions, each until its end.
///
/// What a terminal shows is the keeper's to read, so one is only written.
pub(super) fn join(Wire { incoming, outgoing }: Wire, file: File, is_terminal: bool) {
    thread::scope(|scope| {
        if !is_terminal {
            scope.spawn(|| send_all(&file, outgoing));
        }
        let how = if write_all(incoming, &file).is_ok() { Shutdown::Write } else { Shutdown::Both };
        // Anything but a socket ends by being closed.
        let _ = shutdown(&file, how);
    });
}

fn send_all(mut file: &File, mut to: WireWriter) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER_BYTES];
    while let count @ 1.. = file.read(&mut buffer)? {
        to.send_bytes(BYTES_TAG, &buffer[..count])?;
    }
    Ok(())
}

fn write_all(mut from: WireReader, mut file: &File) -> io::Result<()> {
    loop {
        match from.receive_bytes() {
            Ok((MESSAGE_TAG, size)) => serde_json::from_slice::<WindowSize>(&size)?.apply(file)?,
            Ok((_, bytes)) => file.write_all(&bytes)?,
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
            Err(error) => return Err(error),
        }
    }
}

fn send_keys(mut keys: &File, mut size: WindowSize, mut to: WireWriter) -> io::Result<()> {
    let mut buffer = [0; 4096];
    loop {
        let has_keys =
            poll(&mut [PollFd::new(&keys, PollFlags::IN)], Some(&SIZE_INTERVAL)) == Ok(1);
        let now = WindowSize::of(keys).unwrap_or(size);
        if (now.rows, now.columns) != (size.rows, size.columns) {
            size = now;
            to.send(&size)?;
        }
        if has_keys {
            let count @ 1.. = keys.read(&mut buffer)? else { return Ok(()) };
            to.send_bytes(BYTES_TAG, &buffer[..count])?;
        }
    }
}
