//! The keeper's handle on a sandbox: start it, send it requests, stop it.

mod between_commands;

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{self, Child};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use rustix::process::{
    Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, pidfd_open, pidfd_send_signal, waitid,
};
use stowbox_util::lock;

use crate::channel::Channel;
use crate::command::Command;
use crate::container::Container;
use crate::error::{Error, StepContext, unexpected};
use crate::loopback_socket;
use crate::process::Process;
use crate::process_id::{ProcessId, wait_for_exit};
use crate::protocol::{GuestReply, GuestRequest, LauncherRequest, Startup};
use crate::restriction::Restriction;
use crate::spec::{Bind, GeneratedFile, Spec};
use crate::stats_reader::StatsReader;
use crate::subordinate::SubordinateIds;
use crate::transparent_proxy::TransparentProxy;
use crate::volume::SharedVolume;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
const DIAL_TIMEOUT: Duration = Duration::from_secs(10);

/// The first start-up stage. It creates nothing until it gets a [`Spec`], so it can be spawned
/// early.
#[derive(Debug)]
pub struct Launcher {
    child: Child,
    channel: Channel,
    container: Option<(Container, Option<SharedVolume>)>,
}

impl Launcher {
    /// Runs this program again with `argument`, on which it must call [`crate::guest_main`].
    pub fn spawn(argument: &str) -> Result<Self, Error> {
        let (channel, theirs) = Channel::pair().step("make a socket")?;
        channel.set_timeout(Some(ANSWER_TIMEOUT)).step("make a socket")?;
        // This path still works after an upgrade has replaced the file.
        let child = process::Command::new("/proc/self/exe")
            .arg0("stowbox")
            .arg(argument)
            .env_clear()
            .stdin(OwnedFd::from(theirs))
            .stdout(process::Stdio::null())
            .stderr(process::Stdio::null())
            .spawn()
            .step("start the guest")?;
        Ok(Self { child, channel, container: None })
    }

    /// Makes the launcher use the guest that waits in `container` instead of forking one. A plain
    /// container needs a `volume`.
    #[must_use]
    pub fn into_container(mut self, container: Container, volume: Option<SharedVolume>) -> Self {
        self.container = Some((container, volume));
        self
    }

    /// Returns whether this process could make a sandbox's namespaces.
    pub fn can_make_namespaces(self) -> Result<bool, Error> {
        self.channel.send(&LauncherRequest::TryNamespaces).map_err(Error::Gone)?;
        match self.channel.receive().map_err(Error::Gone)? {
            Startup::Failed(failure) => Err(failure.into()),
            answer => Ok(matches!(answer, Startup::Done)),
        }
    }

    /// Makes the namespaces. The guest builds its root while the caller records its id.
    pub fn launch(mut self, spec: Spec) -> Result<Guest, Error> {
        if let Some((container, volume)) = self.container.take() {
            return self.launch_in_container(container, volume, spec);
        }
        self.channel.send(&LauncherRequest::Launch(spec)).map_err(Error::Gone)?;
        let pid = match receive_startup(&self.channel)? {
            Startup::Launched { pid } => Pid::from_raw(pid).ok_or_else(unexpected)?,
            _ => return Err(unexpected()),
        };
        // The guest is our child and has not been reaped, so its id cannot have been reused.
        let pidfd = pidfd_open(pid, PidfdFlags::empty()).step("watch the guest")?;
        let id = ProcessId::of(pid).step("identify the guest")?;
        let channel =
            Channel::from(self.channel.as_fd().try_clone_to_owned().map_err(Error::Gone)?);
        self.child.wait().step("wait for the launcher")?;
        Ok(Guest { id: Some(id), sandbox: Sandbox::new(channel, pidfd, GuestLocation::Child(pid)) })
    }

    fn launch_in_container(
        &self,
        container: Container,
        volume: Option<SharedVolume>,
        spec: Spec,
    ) -> Result<Guest, Error> {
        let [channel, namespace, pidfd] = container.descriptors();
        if let Some(volume) = &volume {
            volume.populate(&spec)?;
            container.channel.send(&spec.limits).map_err(Error::Gone)?;
        } else {
            let request = LauncherRequest::SendMounts(spec);
            self.channel.send_with(&request, &[channel, namespace]).map_err(Error::Gone)?;
            receive_startup(&self.channel)?;
        }
        let [channel, pidfd] =
            [channel, pidfd].map(|fd| fd.try_clone_to_owned().map_err(Error::Gone));
        let mut sandbox =
            Sandbox::new(channel?.into(), pidfd?, GuestLocation::Container(container, None));
        sandbox.volume = volume;
        Ok(Guest { id: None, sandbox })
    }

    /// Makes this user the owner of all that `ids` own in `folders`, so that it can read and delete
    /// them.
    pub fn reclaim(self, ids: SubordinateIds, folders: Vec<PathBuf>) -> Result<(), Error> {
        self.channel.set_timeout(None).map_err(Error::Gone)?;
        self.channel.send(&LauncherRequest::Reclaim(ids, folders)).map_err(Error::Gone)?;
        receive_startup(&self.channel).map(drop)
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        // Both calls do nothing if the child has already been reaped.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A sandbox that exists but can run nothing yet.
#[derive(Debug)]
pub struct Guest {
    id: Option<ProcessId>,
    sandbox: Sandbox,
}

impl Guest {
    /// Returns the id with which another process can kill this sandbox. A [`Container`] has none.
    pub fn id(&self) -> Option<&ProcessId> {
        self.id.as_ref()
    }

    /// Waits until the guest has built the root and dropped its privileges.
    pub fn ready(self) -> Result<Sandbox, Error> {
        let mut sandbox = self.sandbox;
        let channel = sandbox.channel.get_mut().unwrap_or_else(PoisonError::into_inner);
        let mut frame = channel.receive_frame().map_err(Error::Gone)?;
        let Startup::Ready { landlock } = check_startup(frame.message().map_err(Error::Gone)?)?
        else {
            return Err(unexpected());
        };
        sandbox.landlock = landlock;
        if sandbox.volume.is_some() {
            let notify_fd = frame.descriptors.pop().ok_or_else(unexpected)?;
            thread::Builder::new()
                .spawn(move || loopback_socket::serve(&notify_fd))
                .step("make sockets")?;
        }
        let is_in_container = matches!(sandbox.location, GuestLocation::Container(..));
        let measured = is_in_container.then(|| sandbox.ask(&GuestRequest::Measure)).transpose()?;
        if let (GuestLocation::Container(_, proc), Some((.., folders))) =
            (&mut sandbox.location, measured)
        {
            *proc = folders.into_iter().next();
        }
        Ok(sandbox)
    }
}

/// A running sandbox. Dropping it kills every process inside, and waits for them.
#[derive(Debug)]
pub struct Sandbox {
    channel: Mutex<Channel>,
    pidfd: OwnedFd,
    location: GuestLocation,
    volume: Option<SharedVolume>,
    landlock: bool,
}

/// Where the guest process runs.
#[derive(Debug)]
enum GuestLocation {
    Child(Pid),
    /// In another container, with that container's `/proc` once the guest is ready.
    Container(Container, Option<OwnedFd>),
}

impl Sandbox {
    fn new(channel: Channel, pidfd: OwnedFd, location: GuestLocation) -> Self {
        Self { channel: Mutex::new(channel), pidfd, location, volume: None, landlock: false }
    }

    /// Starts a command.
    pub fn spawn(&self, command: Command) -> Result<Process, Error> {
        let program = command.argv.first().cloned().unwrap_or_default();
        Process::started(program, self.ask(&GuestRequest::Spawn(command))?)
    }

    /// Listens on the sandbox's loopback.
    pub fn listen(&self, address: SocketAddr) -> Result<TcpListener, Error> {
        let (_, _, mut descriptors) = self.ask(&GuestRequest::Listen(address))?;
        descriptors.pop().map(TcpListener::from).ok_or_else(unexpected)
    }

    /// Connects to a port on the sandbox's loopback. Returns `None` if no server answers there.
    pub fn dial(&self, port: u16) -> Result<Option<TcpStream>, Error> {
        for address in [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()] {
            let socket = match self.ask(&GuestRequest::Socket { is_ipv6: address.is_ipv6() }) {
                // A kernel may lack IPv6.
                Err(Error::Step { .. }) if address.is_ipv6() => break,
                answer => TcpStream::from(answer?.2.pop().ok_or_else(unexpected)?),
            };
            // The write timeout also bounds `connect`, which waits while a server's backlog is
            // full.
            socket.set_write_timeout(Some(DIAL_TIMEOUT)).map_err(Error::Gone)?;
            if rustix::net::connect(&socket, &SocketAddr::new(address, port)).is_ok() {
                let ready = socket.set_write_timeout(None).and_then(|()| socket.set_nodelay(true));
                return ready.map(|()| Some(socket)).map_err(Error::Gone);
            }
        }
        Ok(None)
    }

    /// Starts redirecting outbound connections. Also returns the socket that receives DNS queries.
    pub fn intercept(&self) -> Result<(TransparentProxy, UdpSocket), Error> {
        let (guest, _, parts) = self.ask(&GuestRequest::Intercept)?;
        let [notify_fd, tcp_listener, dns_socket]: [OwnedFd; 3] =
            parts.try_into().map_err(|_| unexpected())?;
        Ok((
            TransparentProxy { guest, notify_fd, tcp_listener: tcp_listener.into() },
            dns_socket.into(),
        ))
    }

    /// Adds or replaces generated files.
    pub fn place(&self, files: Vec<GeneratedFile>) -> Result<(), Error> {
        match &self.volume {
            Some(volume) => Ok(volume.place(&files)?),
            None => self.ask(&GuestRequest::Place(files)).map(drop),
        }
    }

    /// Adds read-only binds under `/etc`, `/opt` or `/inbox`. The guest can no longer mount, so
    /// `launcher` enters its namespaces to do it. A bind that would show a `hidden` folder is
    /// refused.
    pub fn mount(
        &self,
        launcher: Launcher,
        binds: Vec<Bind>,
        hidden: Vec<PathBuf>,
    ) -> Result<(), Error> {
        if let Some(volume) = &self.volume {
            return Ok(volume.mount(&binds)?);
        }
        let points = binds.iter().map(|bind| (bind.clone(), bind.source.is_dir())).collect();
        self.run_in_namespaces(
            &launcher,
            points,
            &LauncherRequest::Mount(Spec { binds, hidden, ..Spec::default() }),
        )
    }

    /// Covers a folder under `/usr` with a writable copy, which keeps its changes in memory.
    pub fn make_writable(
        &self,
        launcher: Launcher,
        folder: PathBuf,
        max_bytes: Option<u64>,
    ) -> Result<(), Error> {
        self.run_in_namespaces(
            &launcher,
            Vec::new(),
            &LauncherRequest::MakeWritable { folder, max_bytes },
        )
    }

    fn run_in_namespaces(
        &self,
        launcher: &Launcher,
        mount_points: Vec<(Bind, bool)>,
        request: &LauncherRequest,
    ) -> Result<(), Error> {
        let (_, _, namespaces) = self.ask(&GuestRequest::Reserve(mount_points))?;
        let namespaces: Vec<_> = namespaces.iter().map(AsFd::as_fd).collect();
        launcher.channel.send_with(request, &namespaces).map_err(Error::Gone)?;
        receive_startup(&launcher.channel).map(drop)
    }

    /// Returns a reader of resource usage. It keeps the content of `/dev/shm` alive until dropped.
    pub fn stats_reader(&self) -> Result<StatsReader, Error> {
        let (_, _, folders) = self.ask(&GuestRequest::Measure)?;
        Ok(StatsReader::new(folders.try_into().map_err(|_| unexpected())?))
    }

    /// Sends every process `SIGSTOP`, or with `false` `SIGCONT`.
    pub fn freeze(&self, is_frozen: bool) -> Result<(), Error> {
        self.ask(&GuestRequest::Freeze(is_frozen)).map(drop)
    }

    /// Returns a path to the sandbox's own `/proc`, valid as long as the sandbox.
    pub fn proc_folder(&self) -> PathBuf {
        match &self.location {
            GuestLocation::Child(pid) => format!("/proc/{pid}/root/proc").into(),
            GuestLocation::Container(_, proc) => {
                format!("/proc/self/fd/{}", proc.as_ref().map_or(-1, AsRawFd::as_raw_fd)).into()
            }
        }
    }

    /// Returns whether the kernel enforces Landlock here.
    pub fn has_landlock(&self) -> bool {
        self.landlock
    }

    /// Sends TERM to every process. The sandbox ends when the last one has.
    pub fn terminate(&self) {
        // The send fails only if the guest has already exited.
        let _ = lock(&self.channel).send(&GuestRequest::Terminate);
    }

    /// Kills every process.
    pub fn kill(&self) {
        match &self.location {
            GuestLocation::Child(_) => _ = pidfd_send_signal(&self.pidfd, Signal::KILL),
            GuestLocation::Container(container, _) => container.end(),
        }
    }

    /// Waits up to `limit` until no process is left inside, and returns whether none is.
    pub fn wait(&self, limit: Option<Duration>) -> bool {
        wait_for_exit(&self.pidfd, limit)
    }

    fn ask(&self, request: &GuestRequest) -> Result<(Channel, GuestReply, Vec<OwnedFd>), Error> {
        let exchange = || -> io::Result<_> {
            let (ours, theirs) = Channel::pair()?;
            ours.set_timeout(Some(ANSWER_TIMEOUT))?;
            let channel = lock(&self.channel);
            channel.send_with(request, &[theirs.as_fd()])?;
            drop((channel, theirs));
            let frame = ours.receive_frame()?;
            Ok((ours, frame.message()?, frame.descriptors))
        };
        match exchange().map_err(Error::Gone)? {
            (_, GuestReply::Failed(failure), _) => Err(failure.into()),
            answer => Ok(answer),
        }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.kill();
        if self.wait(Some(ANSWER_TIMEOUT)) {
            let _ = waitid(WaitId::PidFd(self.pidfd.as_fd()), WaitIdOptions::EXITED);
        }
    }
}

fn receive_startup(channel: &Channel) -> Result<Startup, Error> {
    check_startup(channel.receive().map_err(Error::Gone)?)
}

fn check_startup(message: Startup) -> Result<Startup, Error> {
    match message {
        Startup::Denied(failure) => Err(match failure.errno.and_then(Restriction::behind) {
            Some(restriction) => Error::Restricted(restriction),
            None => failure.into(),
        }),
        Startup::Failed(failure) => Err(failure.into()),
        check_startup => Ok(check_startup),
    }
}
