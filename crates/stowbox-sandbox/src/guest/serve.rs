//! The guest at work: PID 1, which reaps orphans and answers its keeper.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use rustix::process::{Pid, WaitOptions, WaitStatus, wait};

use super::intercept::Interceptor;
use super::persona::Personas;
use super::root::Generated;
use super::shepherd::Shepherd;
use crate::account::Account;
use crate::channel::Channel;
use crate::error::{Failure, Step};
use crate::fence::wait_for_any;
use crate::gauge::MEASURED_FOLDERS;
use crate::process::Command;
use crate::protocol::{Reply, Request};
use crate::sudo;
use crate::sys::{self, SingleThreaded};

const EVERYONE: i32 = -1;
/// Shepherds are outside the sandbox's limits, so commands may ask for only this many at once.
const MOST_SUDOS: usize = 64;
const SUDO_PATIENCE: Duration = Duration::from_secs(5);

/// What a guest can do only with namespaces of its own.
#[derive(Default)]
pub(super) struct Powers {
    pub(super) generated: Option<Generated>,
    pub(super) interceptor: Option<Interceptor>,
}

struct Server<'a> {
    alone: SingleThreaded,
    signals: &'a OwnedFd,
    generated: Option<Generated>,
    personas: Personas,
    interceptor: Option<Interceptor>,
    /// The shepherds that `sudo` has asked for.
    sudos: HashSet<Pid>,
    is_ending: bool,
}

/// Returns when the keeper is gone, or has asked for the end and no process is left.
pub(super) fn run(
    alone: SingleThreaded,
    keeper: &Channel,
    signals: &OwnedFd,
    mut personas: Personas,
    Powers { generated, interceptor }: Powers,
) {
    personas.are_modes_mended = interceptor.is_some();
    let sudos = HashSet::new();
    let mut server =
        Server { alone, signals, generated, personas, interceptor, sudos, is_ending: false };
    // Without it, `sudo` says that it cannot reach the guest.
    let door = sudo::address().and_then(|address| UnixListener::bind_addr(&address)).ok();
    while reap(|pid, _| _ = server.sudos.remove(&pid)) || !server.is_ending {
        let sources = [
            Some(keeper.as_fd()),
            door.as_ref().map(AsFd::as_fd),
            server.interceptor.as_ref().map(AsFd::as_fd),
            Some(signals.as_fd()),
        ];
        let [has_request, has_sudo, has_call, has_signal] = wait_for_any(sources, None);
        while has_signal && sys::next_signal(signals.as_fd()).is_some() {}
        if let Some(interceptor) = server.interceptor.as_ref().filter(|_| has_call) {
            interceptor.serve(alone);
        }
        if let Some(door) = door.as_ref().filter(|_| has_sudo) {
            // A `sudo` that has gone needs no answer.
            let _ = server.answer_sudo(door);
        }
        if has_request && server.answer_keeper(keeper).is_none() {
            return;
        }
    }
}

impl Server<'_> {
    /// Returns nothing if the keeper has gone.
    fn answer_keeper(&mut self, keeper: &Channel) -> Option<()> {
        let mut frame = keeper.receive_frame().ok()?;
        match frame.message().ok()? {
            Request::Terminate => {
                self.is_ending = true;
                sys::kill(EVERYONE, libc::SIGTERM);
                sys::kill(EVERYONE, libc::SIGCONT);
            }
            // An asker that has gone needs no answer.
            request => _ = self.answer(request, frame.descriptors.pop()?.into()),
        }
        Some(())
    }

    fn answer(&mut self, request: Request, asker: Channel) -> io::Result<()> {
        let opened: Result<Vec<OwnedFd>, Failure> = match request {
            Request::Terminate => return Ok(()),
            Request::Spawn(command) => match self.start(command.account, Some(&command), &asker) {
                Ok(_) => return Ok(()),
                Err(failure) => Err(failure),
            },
            Request::Listen(address) => TcpListener::bind(address)
                .map(|listener| vec![listener.into()])
                .step(format_args!("listen on {address} in the sandbox")),
            Request::Socket { is_ipv6 } => {
                let family = if is_ipv6 { AddressFamily::INET6 } else { AddressFamily::INET };
                socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)
                    .map(|socket| vec![socket])
                    .step("make a socket in the sandbox")
            }
            Request::Intercept => match &mut self.interceptor {
                Some(interceptor) => return interceptor.open_switchboard(asker),
                None => Err(Errno::BUSY).step("hear of connections"),
            },
            Request::Reserve(points) => (self.generated().and_then(|it| it.reserve(&points)))
                .and_then(|()| open_all(["/proc/self/ns/user", "/proc/self/ns/mnt"])),
            Request::Freeze(is_frozen) => {
                sys::kill(EVERYONE, if is_frozen { libc::SIGSTOP } else { libc::SIGCONT });
                Ok(Vec::new())
            }
            Request::KillCommands => {
                sys::kill(EVERYONE, libc::SIGKILL);
                Ok(Vec::new())
            }
            Request::Measure => open_all(MEASURED_FOLDERS),
            Request::Place(files) => {
                self.generated().and_then(|it| it.place(&files)).map(|()| Vec::new())
            }
        };
        match opened {
            Ok(fds) => asker.send_with(&Reply::Done, &Vec::from_iter(fds.iter().map(AsFd::as_fd))),
            Err(failure) => asker.send(&Reply::Failed(failure)),
        }
    }

    fn generated(&self) -> Result<&Generated, Failure> {
        self.generated.as_ref().ok_or(Errno::ROFS).step("change the sandbox's root")
    }

    fn answer_sudo(&mut self, door: &UnixListener) -> io::Result<()> {
        let (mut socket, mut account) = (door.accept()?.0, [0; 8]);
        socket.set_read_timeout(Some(SUDO_PATIENCE))?;
        socket.read_exact(&mut account)?;
        let asker = Channel::from(OwnedFd::from(socket));
        let started = match self.sudos.len() {
            ..MOST_SUDOS => self.start(Account::from_bytes(account), None, &asker),
            _ => Err(Errno::AGAIN).step(format_args!("run more than {MOST_SUDOS} of sudo at once")),
        };
        match started {
            Ok(shepherd) => _ = self.sudos.insert(shepherd),
            Err(failure) => asker.send(&Reply::Failed(failure))?,
        }
        Ok(())
    }

    /// Starts a shepherd. Without a command, it reads one from `asker`.
    fn start(
        &mut self,
        account: Account,
        command: Option<&Command>,
        asker: &Channel,
    ) -> Result<Pid, Failure> {
        let (alone, signals) = (self.alone, self.signals);
        let persona = self.personas.of(alone, account)?;
        let shepherd = Shepherd { alone, asker, signals, persona };
        match (alone.fork(0).step("start a process")?, command) {
            (Some(pid), _) => Ok(pid),
            (None, Some(command)) => shepherd.serve_keeper(command),
            (None, None) => shepherd.serve_sudo(),
        }
    }
}

fn open_all<const N: usize>(paths: [&str; N]) -> Result<Vec<OwnedFd>, Failure> {
    let open = |path| File::open(path).map(OwnedFd::from).step(format_args!("open {path}"));
    paths.into_iter().map(open).collect()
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
