//! The guest's main loop: as PID 1, it reaps orphans and answers its keeper.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use rustix::process::Pid;

use super::credentials::AccountNamespaces;
use super::intercept::Interceptor;
use super::reaper::{Reaper, reap};
use super::root::WritableRoot;
use crate::account::Account;
use crate::channel::Channel;
use crate::command::Command;
use crate::error::{StepContext, StepFailure};
use crate::process_id::wait_for_any;
use crate::protocol::{GuestReply, GuestRequest};
use crate::stats_reader::MEASURED_FOLDERS;
use crate::sudo;
use crate::sys::{self, SingleThreaded};

const EVERYONE: i32 = -1;
/// Bounds concurrent `sudo` calls, since their reapers are outside the sandbox's limits.
const MAX_SUDOS: usize = 64;
const SUDO_TIMEOUT: Duration = Duration::from_secs(5);

/// The features that a guest has only with namespaces of its own.
#[derive(Default)]
pub(super) struct NamespaceFeatures {
    pub(super) generated: Option<WritableRoot>,
    pub(super) interceptor: Option<Interceptor>,
}

struct GuestServer<'a> {
    single_threaded: SingleThreaded,
    signals: &'a OwnedFd,
    generated: Option<WritableRoot>,
    accounts: AccountNamespaces,
    interceptor: Option<Interceptor>,
    /// The reapers of the running `sudo` commands.
    sudos: HashSet<Pid>,
    is_ending: bool,
}

/// Returns when the keeper is gone, or has asked for the end and no process is left.
pub(super) fn run(
    single_threaded: SingleThreaded,
    keeper: &Channel,
    signals: &OwnedFd,
    mut accounts: AccountNamespaces,
    NamespaceFeatures { generated, interceptor }: NamespaceFeatures,
) {
    accounts.strips_setid = interceptor.is_some();
    let sudos = HashSet::new();
    let mut server = GuestServer {
        single_threaded,
        signals,
        generated,
        accounts,
        interceptor,
        sudos,
        is_ending: false,
    };
    // If the bind fails, `sudo` reports that it cannot reach the guest.
    let sudo_listener = sudo::address().and_then(|address| UnixListener::bind_addr(&address)).ok();
    while reap(|pid, _| _ = server.sudos.remove(&pid)) || !server.is_ending {
        let sources = [
            Some(keeper.as_fd()),
            sudo_listener.as_ref().map(AsFd::as_fd),
            server.interceptor.as_ref().map(AsFd::as_fd),
            Some(signals.as_fd()),
        ];
        let [has_request, has_sudo, has_call, has_signal] = wait_for_any(sources, None);
        while has_signal && sys::next_signal(signals.as_fd()).is_some() {}
        if let Some(interceptor) = server.interceptor.as_ref().filter(|_| has_call) {
            interceptor.serve(single_threaded);
        }
        if let Some(sudo_listener) = sudo_listener.as_ref().filter(|_| has_sudo) {
            // A `sudo` that has gone needs no answer.
            let _ = server.answer_sudo(sudo_listener);
        }
        if has_request && server.answer_keeper(keeper).is_none() {
            return;
        }
    }
}

impl GuestServer<'_> {
    /// Handles one request. Returns `None` if the keeper has gone.
    fn answer_keeper(&mut self, keeper: &Channel) -> Option<()> {
        let mut frame = keeper.receive_frame().ok()?;
        match frame.message().ok()? {
            GuestRequest::Terminate => {
                self.is_ending = true;
                sys::kill(EVERYONE, libc::SIGTERM);
                sys::kill(EVERYONE, libc::SIGCONT);
            }
            // A client that has gone needs no answer.
            request => _ = self.answer(request, frame.descriptors.pop()?.into()),
        }
        Some(())
    }

    fn answer(&mut self, request: GuestRequest, client: Channel) -> io::Result<()> {
        let opened: Result<Vec<OwnedFd>, StepFailure> = match request {
            GuestRequest::Terminate => return Ok(()),
            GuestRequest::Spawn(command) => {
                match self.start(command.account, Some(&command), &client) {
                    Ok(_) => return Ok(()),
                    Err(failure) => Err(failure),
                }
            }
            GuestRequest::Listen(address) => TcpListener::bind(address)
                .map(|listener| vec![listener.into()])
                .step(format_args!("listen on {address} in the sandbox")),
            GuestRequest::Socket { is_ipv6 } => {
                let family = if is_ipv6 { AddressFamily::INET6 } else { AddressFamily::INET };
                socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)
                    .map(|socket| vec![socket])
                    .step("make a socket in the sandbox")
            }
            GuestRequest::Intercept => match &mut self.interceptor {
                Some(interceptor) => return interceptor.start_transparent_proxy(client),
                None => Err(Errno::BUSY).step("intercept connections"),
            },
            GuestRequest::Reserve(points) => (self.generated().and_then(|it| it.reserve(&points)))
                .and_then(|()| open_all(["/proc/self/ns/user", "/proc/self/ns/mnt"])),
            GuestRequest::Freeze(is_frozen) => {
                sys::kill(EVERYONE, if is_frozen { libc::SIGSTOP } else { libc::SIGCONT });
                Ok(Vec::new())
            }
            GuestRequest::KillCommands => {
                sys::kill(EVERYONE, libc::SIGKILL);
                Ok(Vec::new())
            }
            GuestRequest::Measure => open_all(MEASURED_FOLDERS),
            GuestRequest::Place(files) => {
                self.generated().and_then(|it| it.place(&files)).map(|()| Vec::new())
            }
        };
        match opened {
            Ok(fds) => {
                client.send_with(&GuestReply::Done, &Vec::from_iter(fds.iter().map(AsFd::as_fd)))
            }
            Err(failure) => client.send(&GuestReply::Failed(failure)),
        }
    }

    fn generated(&self) -> Result<&WritableRoot, StepFailure> {
        self.generated.as_ref().ok_or(Errno::ROFS).step("change the sandbox's root")
    }

    fn answer_sudo(&mut self, sudo_listener: &UnixListener) -> io::Result<()> {
        let (mut socket, mut account) = (sudo_listener.accept()?.0, [0; 8]);
        socket.set_read_timeout(Some(SUDO_TIMEOUT))?;
        socket.read_exact(&mut account)?;
        let client = Channel::from(OwnedFd::from(socket));
        let started = match self.sudos.len() {
            ..MAX_SUDOS => self.start(Account::from_bytes(account), None, &client),
            _ => Err(Errno::AGAIN).step(format_args!("run more than {MAX_SUDOS} of sudo at once")),
        };
        match started {
            Ok(reaper) => _ = self.sudos.insert(reaper),
            Err(failure) => client.send(&GuestReply::Failed(failure))?,
        }
        Ok(())
    }

    /// Forks a reaper. Without `command`, the reaper reads one from `client`.
    fn start(
        &mut self,
        account: Account,
        command: Option<&Command>,
        client: &Channel,
    ) -> Result<Pid, StepFailure> {
        let (single_threaded, signals) = (self.single_threaded, self.signals);
        let credentials = self.accounts.of(single_threaded, account)?;
        let reaper = Reaper { single_threaded, client, signals, credentials };
        match (single_threaded.fork(0).step("start a process")?, command) {
            (Some(pid), _) => Ok(pid),
            (None, Some(command)) => reaper.serve_keeper(command),
            (None, None) => reaper.serve_sudo(),
        }
    }
}

fn open_all<const N: usize>(paths: [&str; N]) -> Result<Vec<OwnedFd>, StepFailure> {
    let open = |path| File::open(path).map(OwnedFd::from).step(format_args!("open {path}"));
    paths.into_iter().map(open).collect()
}
