//! The system calls that have no safe wrapper. All of the project's `unsafe` is in this module.

pub(crate) mod notify;

use std::io;
use std::mem::{MaybeUninit, size_of};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Pid, ioctl_tiocsctty, setsid};

fn check<T: Copy + Into<i64>>(result: T) -> io::Result<T> {
    if result.into() < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Proof that this process has one thread, which makes forking safe.
///
/// The guest gets it at its start, and starts no thread.
#[derive(Clone, Copy)]
pub(crate) struct SingleThreaded(());

impl SingleThreaded {
    pub(crate) fn check() -> io::Result<Self> {
        // The folder has a link for each thread, beside `.` and `..`.
        match rustix::fs::stat("/proc/self/task")?.st_nlink {
            3 => Ok(Self(())),
            _ => Err(io::Error::other("the process has several threads")),
        }
    }

    pub(crate) fn copy_mount_namespace(self) -> io::Result<()> {
        self.unshare(libc::CLONE_NEWNS)
    }

    pub(crate) fn unshare(self, namespaces: libc::c_int) -> io::Result<()> {
        // SAFETY: The hazard of `unshare` is splitting the descriptor table under other threads,
        // and `self` shows that there is no other thread.
        check(unsafe { libc::unshare(namespaces) }).map(drop)
    }

    /// Forks with extra `clone` flags. Returns the child's id in the parent, and `None` in the child.
    pub(crate) fn fork(self, flags: libc::c_int) -> io::Result<Option<Pid>> {
        let flags = libc::c_long::from(flags | libc::SIGCHLD);
        // SAFETY: With no new stack and no sharing flag, `clone` acts as `fork`. Its hazard is a
        // lock that another thread holds, and `self` shows that there is no other thread.
        let pid = check(unsafe {
            libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize)
        })?;
        Ok(Pid::from_raw(pid.try_into().map_err(io::Error::other)?))
    }
}

/// Ends a forked child with `work`, having closed every descriptor but `kept`.
///
/// `work` captures nothing, and `argument` must hold no descriptor.
pub(crate) fn finish_with_only<T>(kept: BorrowedFd, argument: T, work: fn(BorrowedFd, T)) -> ! {
    if rustix::stdio::dup2_stdin(kept).is_ok() {
        // SAFETY: Closing a descriptor is unsound if its owner then uses or drops it. The owners are
        // further up the stack of the one thread, to which this function does not return.
        unsafe { libc::syscall(libc::SYS_close_range, 3u32, u32::MAX, 0u32) };
        work(rustix::stdio::stdin(), argument);
    }
    std::process::exit(0)
}

/// Starts a new session, and closes the descriptors that the parent leaked.
///
/// Call it first thing in `main`, before anything has opened a file.
pub fn detach_from_caller() {
    // `setsid` fails only for a process group leader, which a shell made so on purpose.
    let _ = setsid();
    // SAFETY: Closing a descriptor is unsound if an `OwnedFd` holds it. This early, none exists.
    unsafe { libc::syscall(libc::SYS_close_range, 3u32, u32::MAX, 0u32) };
}

/// Returns freed heap memory to the kernel. Call it after a burst of work, before a long idle time.
pub fn release_free_memory() {
    // SAFETY: `malloc_trim` has no precondition, and takes the allocator's own locks.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
}

/// Fixes glibc's `mmap` threshold, so that large buffers return to the kernel when freed. By
/// default each thread's arena keeps them, and a long-lived process grows with each burst of work.
pub fn keep_no_large_buffers() {
    // SAFETY: `mallopt` sets a number under the allocator's own lock, and either value of it is valid.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10)
    };
}

/// Sets attributes on a mount, and cuts it off from the host's mount events.
pub(crate) fn set_mount_attributes(
    mount: BorrowedFd,
    attributes: u64,
    id_map: Option<BorrowedFd>,
    recursive: bool,
) -> io::Result<()> {
    let request = libc::mount_attr {
        attr_set: attributes | id_map.map_or(0, |_| libc::MOUNT_ATTR_IDMAP),
        attr_clr: 0,
        propagation: libc::MS_PRIVATE,
        userns_fd: id_map.map_or(0, |fd| fd.as_raw_fd().unsigned_abs().into()),
    };
    let flags = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    let (fd, size) = (mount.as_raw_fd(), size_of::<libc::mount_attr>());
    // SAFETY: The kernel reads a C string and `size` bytes of `request`; both outlive the call.
    check(unsafe {
        libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), flags, &request, size)
    })?;
    Ok(())
}

pub(crate) fn bring_loopback_up(socket: BorrowedFd) -> io::Result<()> {
    let mut ifr_name = [0; libc::IFNAMSIZ];
    (ifr_name[0], ifr_name[1]) = (b'l'.try_into().unwrap_or(0), b'o'.try_into().unwrap_or(0));
    let ifru_flags = libc::IFF_UP.try_into().map_err(io::Error::other)?;
    let request = libc::ifreq { ifr_name, ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags } };
    // SAFETY: SIOCSIFFLAGS reads one `ifreq`, and `request` is one.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) }).map(drop)
}

pub(crate) fn bind_to_loopback(socket: BorrowedFd) -> io::Result<()> {
    let (fd, name) = (socket.as_raw_fd(), c"lo".as_ptr().cast());
    // SAFETY: The kernel reads three bytes, and the name has them with its NUL.
    check(unsafe { libc::setsockopt(fd, libc::SOL_SOCKET, libc::SO_BINDTODEVICE, name, 3) })
        .map(drop)
}

fn signal_set(fill: unsafe extern "C" fn(*mut libc::sigset_t) -> libc::c_int) -> libc::sigset_t {
    let mut set = MaybeUninit::zeroed();
    // SAFETY: `fill` is `sigfillset` or `sigemptyset`, which write to the set that they are given.
    unsafe { fill(set.as_mut_ptr()) };
    // SAFETY: Any bytes are a valid set, and these were zeroed.
    unsafe { set.assume_init() }
}

fn set_signal_mask(mask: &libc::sigset_t) -> io::Result<()> {
    // SAFETY: `mask` is a valid set, and the old one is not asked for.
    check(unsafe { libc::sigprocmask(libc::SIG_SETMASK, mask, std::ptr::null_mut()) }).map(drop)
}

/// Blocks every signal, and returns a signalfd, which works in a forked child too. Signals that the
/// caller's shell ignored get their default action back.
pub(crate) fn redirect_signals() -> io::Result<OwnedFd> {
    let all = signal_set(libc::sigfillset);
    set_signal_mask(&all)?;
    for signal in 1..libc::SIGRTMAX() {
        // SAFETY: The default action runs none of our code. A number that cannot be set just fails.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    // SAFETY: `all` is a valid set.
    let fd = check(unsafe { libc::signalfd(-1, &all, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) })?;
    // SAFETY: The descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Takes one waiting signal, and returns its number and its sender.
pub(crate) fn next_signal(signals: BorrowedFd) -> Option<(i32, i32)> {
    let mut info = [0; size_of::<libc::signalfd_siginfo>()];
    rustix::io::read(signals, &mut info).ok()?;
    let field = |offset| info[offset..].first_chunk().copied().map(i32::from_ne_bytes);
    field(0).zip(field(std::mem::offset_of!(libc::signalfd_siginfo, ssi_pid)))
}

/// Sends any signal, the real-time ones too, with `kill`'s meaning of `target`.
pub(crate) fn kill(target: i32, signal: i32) {
    // SAFETY: `kill` touches no memory. It fails only if there is nobody left to signal.
    unsafe { libc::kill(target, signal) };
}

/// Makes `command` start in a session of its own, after `confine`, with no signal blocked.
pub(crate) fn start_in_new_session(
    _: SingleThreaded,
    command: &mut Command,
    stdin_is_terminal: bool,
    confine: impl Fn() -> io::Result<()> + Send + Sync + 'static,
) {
    let prepare = move || {
        confine()?;
        setsid()?;
        if stdin_is_terminal {
            ioctl_tiocsctty(rustix::stdio::stdin())?;
        }
        set_signal_mask(&signal_set(libc::sigemptyset))
    };
    // SAFETY: The closure runs between `fork` and `exec`, where its hazard is a lock that another
    // thread held. The first argument shows that there is no other thread.
    unsafe { command.pre_exec(prepare) };
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LockCall {
    Try,
    Wait,
    Probe,
}

/// Asks for an open-file-description lock on one byte, and says whether it was free.
pub(crate) fn lock_byte(file: BorrowedFd, slot: u64, call: LockCall) -> io::Result<bool> {
    let mut lock = libc::flock {
        l_type: libc::F_WRLCK.try_into().map_err(io::Error::other)?,
        l_whence: 0,
        l_start: (slot % (1 << 62)).cast_signed(),
        l_len: 1,
        l_pid: 0,
    };
    let command = match call {
        LockCall::Try => libc::F_OFD_SETLK,
        LockCall::Wait => libc::F_OFD_SETLKW,
        LockCall::Probe => libc::F_OFD_GETLK,
    };
    loop {
        // SAFETY: These commands read, and may write, one `flock`; `lock` is one.
        return match check(unsafe { libc::fcntl(file.as_raw_fd(), command, &mut lock) }) {
            Ok(_) => Ok(call != LockCall::Probe || i32::from(lock.l_type) == libc::F_UNLCK),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
            Err(error) => Err(error),
        };
    }
}
