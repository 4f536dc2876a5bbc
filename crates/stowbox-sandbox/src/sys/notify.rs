//! Seccomp user notifications: a filter blocks a system call until another process answers it.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::io::Errno;
use seccompiler::sock_filter;

use super::check;

/// A blocked system call.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Notification {
    pub(crate) id: u64,
    pub(crate) thread: i32,
    pub(crate) call: libc::c_long,
    pub(crate) arguments: [u64; 6],
}

/// The response to a blocked system call.
#[derive(Clone, Copy)]
pub(crate) enum SyscallResponse {
    /// The kernel runs the call, with whatever the caller's memory holds by then.
    Proceed,
    /// The call returns this result without running.
    Return(Result<(), Errno>),
    /// The call returns this descriptor, which [`add_fd`] has installed in the caller.
    Descriptor(i32),
}

/// Installs a filter, and returns its listener. A process can be under only one such filter.
pub(crate) fn install(program: &[sock_filter]) -> io::Result<OwnedFd> {
    let len = program.len().try_into().map_err(io::Error::other)?;
    let program = libc::sock_fprog { len, filter: program.as_ptr().cast_mut().cast() };
    let install = |flags: libc::c_ulong| {
        let flags = flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        // SAFETY: The kernel only reads `program` and its `len` steps, which have the C layout.
        check(unsafe {
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
        })
    };
    // From Linux 5.19, a signal need not interrupt a call that is being answered.
    let fd = install(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_| install(0))?;
    let fd = fd.try_into().map_err(io::Error::other)?;
    // SAFETY: The descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Receives the notification that `poll` announced, unless its call has been interrupted since.
pub(crate) fn receive(listener: impl AsFd) -> Option<Notification> {
    let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
    let mut notification = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
    let fd = listener.as_fd().as_raw_fd();
    // SAFETY: This request writes one `seccomp_notif`, and `notice` is one.
    check(unsafe { libc::ioctl(fd, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notification) }).ok()?;
    let libc::seccomp_notif { id, pid, data, .. } = notification;
    Some(Notification { id, thread: pid.cast_signed(), call: data.nr.into(), arguments: data.args })
}

pub(crate) fn answer(listener: BorrowedFd, id: u64, answer: SyscallResponse) {
    const CONTINUE: u32 = 1;
    let (val, error, flags) = match answer {
        SyscallResponse::Proceed => (0, 0, CONTINUE),
        SyscallResponse::Return(result) => {
            (0, result.err().map_or(0, |errno| -errno.raw_os_error()), 0)
        }
        SyscallResponse::Descriptor(number) => (number.into(), 0, 0),
    };
    let mut response = libc::seccomp_notif_resp { id, val, error, flags };
    // SAFETY: This request reads one `seccomp_notif_resp`, and `response` is one. It fails only if
    // the call waits no longer.
    unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) };
}

/// Copies `fd` into the blocked process, and returns its number there.
pub(crate) fn add_fd(
    listener: BorrowedFd,
    id: u64,
    fd: BorrowedFd,
    closes_on_exec: bool,
) -> io::Result<i32> {
    let srcfd = fd.as_raw_fd().cast_unsigned();
    let newfd_flags = if closes_on_exec { libc::O_CLOEXEC.cast_unsigned() } else { 0 };
    let request = libc::seccomp_notif_addfd { id, flags: 0, srcfd, newfd: 0, newfd_flags };
    // SAFETY: This request reads one `seccomp_notif_addfd`, and `request` is one.
    check(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &request) })
}

impl Notification {
    /// Returns an `int` argument, ignoring the register's upper half.
    pub(crate) fn int(&self, index: usize) -> i32 {
        let [a, b, c, d, ..] = self.arguments[index].to_le_bytes();
        i32::from_le_bytes([a, b, c, d])
    }

    /// Reads the memory that an argument points to, as far as it is mapped.
    pub(crate) fn read<'a>(&self, index: usize, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
        let address = usize::try_from(self.arguments[index]).map_err(io::Error::other)?;
        let ours = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        let theirs = libc::iovec { iov_base: std::ptr::without_provenance_mut(address), ..ours };
        // SAFETY: The kernel writes no more than `ours` describes, which is `buffer`. `theirs` is in
        // another process, and the kernel checks it.
        let count = unsafe { libc::process_vm_readv(self.thread, &ours, 1, &theirs, 1, 0) };
        Ok(&buffer[..usize::try_from(count).map_err(|_| io::Error::last_os_error())?])
    }
}
