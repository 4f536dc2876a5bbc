//! A sandbox from the outside: start it, ask things of it, end it.

mod handover;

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

use crate::channel::Channel;
use crate::container::Container;
use crate::error::{Error, Step, unexpected};
use crate::fence::{ProcessId, wait_for_exit};
use crate::gauge::Gauge;
use crate::lodging::Lodging;
use crate::process::{Command, Process};
use crate::protocol::{Errand, Reply, Request, Startup};
use crate::restriction::Restriction;
use crate::spec::{Bind, File, Spec};
use crate::subordinate::SubordinateIds;
use crate::switchboard::Switchboard;
use crate::tether;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
const DIAL_TIMEOUT: Duration = Duration::from_secs(10);

/// The first stage. It creates nothing until it gets a [`Spec`], so it can be started early.
#[derive(Debug)]
pub struct Launcher {
    child: Child,
    channel: Channel,
    container: Option<(Container, Option<Lodging>)>,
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

    /// Has it launch the guest that waits in `container`, and not one of its own. A guest with no
    /// namespaces needs a `lodging`.
    #[must_use]
    pub fn into_container(mut self, container: Container, lodging: Option<Lodging>) -> Self {
        self.container = Some((container, lodging));
        self
    }

    /// Says whether this process could make a sandbox's namespaces.
    pub fn can_make_namespaces(self) -> Result<bool, Error> {
        self.channel.send(&Errand::TryNamespaces).map_err(Error::Gone)?;
        match self.channel.receive().map_err(Error::Gone)? {
            Startup::Failed(failure) => Err(failure.into()),
            answer => Ok(matches!(answer, Startup::Done)),
        }
    }

    /// Makes the namespaces. The guest builds its root while the caller records its id.
    pub fn launch(mut self, spec: Spec) -> Result<Guest, Error> {
        if let Some((container, lodging)) = self.container.take() {
            return self.furnish(container, lodging, spec);
        }
        self.channel.send(&Errand::Launch(spec)).map_err(Error::Gone)?;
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
        Ok(Guest { id: Some(id), sandbox: Sandbox::new(channel, pidfd, Site::Child(pid)) })
    }

    fn furnish(
        &self,
        container: Container,
        lodging: Option<Lodging>,
        spec: Spec,
    ) -> Result<Guest, Error> {
        let [channel, namespace, pidfd] = container.descriptors();
        if let Some(lodging) = &lodging {
            lodging.furnish(&spec)?;
            container.channel.send(&spec.restraints).map_err(Error::Gone)?;
        } else {
            let errand = Errand::HandIn(spec);
            self.channel.send_with(&errand, &[channel, namespace]).map_err(Error::Gone)?;
            receive_startup(&self.channel)?;
        }
        let [channel, pidfd] =
            [channel, pidfd].map(|fd| fd.try_clone_to_owned().map_err(Error::Gone));
        let mut sandbox = Sandbox::new(channel?.into(), pidfd?, Site::Container(container, None));
        sandbox.lodging = lodging;
        Ok(Guest { id: None, sandbox })
    }

    /// Makes this user the owner of all that `ids` own in `folders`, so that it can be read and deleted.
    pub fn reclaim(self, ids: SubordinateIds, folders: Vec<PathBuf>) -> Result<(), Error> {
        self.channel.set_timeout(None).map_err(Error::Gone)?;
        self.channel.send(&Errand::Reclaim(ids, folders)).map_err(Error::Gone)?;
        receive_startup(&self.channel).map(drop)
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        // Both do nothing once it has been waited for.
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
    /// Returns what another process needs in order to end this sandbox, unless it is a [`Container`].
    pub fn id(&self) -> Option<&ProcessId> {
        self.id.as_ref()
    }

    /// Waits until the root is built and every privilege is given up.
    pub fn ready(self) -> Result<Sandbox, Error> {
        let mut sandbox = self.sandbox;
        let channel = sandbox.channel.get_mut().unwrap_or_else(PoisonError::into_inner);
        let mut frame = channel.receive_frame().map_err(Error::Gone)?;
        let Startup::Ready { landlock } = progress(frame.message().map_err(Error::Gone)?)? else {
            return Err(unexpected());
        };
        sandbox.landlock = landlock;
        if sandbox.lodging.is_some() {
            let notices = frame.descriptors.pop().ok_or_else(unexpected)?;
            thread::Builder::new().spawn(move || tether::serve(&notices)).step("make sockets")?;
        }
        let is_in_container = matches!(sandbox.site, Site::Container(..));
        let measured = is_in_container.then(|| sandbox.ask(&Request::Measure)).transpose()?;
        if let (Site::Container(_, proc), Some((.., folders))) = (&mut sandbox.site, measured) {
            *proc = folders.into_iter().next();
        }
        Ok(sandbox)
    }
}

/// A running sandbox. Dropping it kills all that is inside, and waits for that.
#[derive(Debug)]
pub struct Sandbox {
    channel: Mutex<Channel>,
    pidfd: OwnedFd,
    site: Site,
    lodging: Option<Lodging>,
    landlock: bool,
}

/// Where the guest is.
#[derive(Debug)]
enum Site {
    Child(Pid),
    /// With its `/proc`, once it is ready.
    Container(Container, Option<OwnedFd>),
}

impl Sandbox {
    fn new(channel: Channel, pidfd: OwnedFd, site: Site) -> Self {
        Self { channel: Mutex::new(channel), pidfd, site, lodging: None, landlock: false }
    }

    /// Starts a command.
    pub fn spawn(&self, command: Command) -> Result<Process, Error> {
        let program = command.argv.first().cloned().unwrap_or_default();
        Process::started(program, self.ask(&Request::Spawn(command))?)
    }

    /// Listens on the sandbox's loopback.
    pub fn listen(&self, address: SocketAddr) -> Result<TcpListener, Error> {
        let (_, _, mut descriptors) = self.ask(&Request::Listen(address))?;
        descriptors.pop().map(TcpListener::from).ok_or_else(unexpected)
    }

    /// Connects to a port on the sandbox's loopback. Returns nothing if no server answers there.
    pub fn dial(&self, port: u16) -> Result<Option<TcpStream>, Error> {
        for address in [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()] {
            let socket = match self.ask(&Request::Socket { is_ipv6: address.is_ipv6() }) {
                // A kernel may lack IPv6.
                Err(Error::Step { .. }) if address.is_ipv6() => break,
                answer => TcpStream::from(answer?.2.pop().ok_or_else(unexpected)?),
            };
            // This bounds `connect` too, which waits while a server's backlog is full.
            socket.set_write_timeout(Some(DIAL_TIMEOUT)).map_err(Error::Gone)?;
            if rustix::net::connect(&socket, &SocketAddr::new(address, port)).is_ok() {
                let ready = socket.set_write_timeout(None).and_then(|()| socket.set_nodelay(true));
                return ready.map(|()| Some(socket)).map_err(Error::Gone);
            }
        }
        Ok(None)
    }

    /// Starts to redirect connections to the outside. Also returns the socket that DNS queries come to.
    pub fn intercept(&self) -> Result<(Switchboard, UdpSocket), Error> {
        let (guest, _, parts) = self.ask(&Request::Intercept)?;
        let [notices, junction, names]: [OwnedFd; 3] =
            parts.try_into().map_err(|_| unexpected())?;
        Ok((Switchboard { guest, notices, junction: junction.into() }, names.into()))
    }

    /// Adds or replaces generated files.
    pub fn place(&self, files: Vec<File>) -> Result<(), Error> {
        match &self.lodging {
            Some(lodging) => Ok(lodging.place(&files)?),
            None => self.ask(&Request::Place(files)).map(drop),
        }
    }

    /// Adds read-only binds under `/etc`, `/opt` or `/inbox`. The guest has given up that right, so
    /// `launcher` enters its namespaces to do it. A bind that would show a `hidden` folder is refused.
    pub fn mount(
        &self,
        launcher: Launcher,
        binds: Vec<Bind>,
        hidden: Vec<PathBuf>,
    ) -> Result<(), Error> {
        if let Some(lodging) = &self.lodging {
            return Ok(lodging.mount(&binds)?);
        }
        let points = binds.iter().map(|bind| (bind.clone(), bind.source.is_dir())).collect();
        self.send_in(&launcher, points, &Errand::Mount(Spec { binds, hidden, ..Spec::default() }))
    }

    /// Covers a folder under `/usr` with a writable copy, which keeps its changes in memory.
    pub fn unseal(
        &self,
        launcher: Launcher,
        folder: PathBuf,
        most_bytes: Option<u64>,
    ) -> Result<(), Error> {
        self.send_in(&launcher, Vec::new(), &Errand::Unseal { folder, most_bytes })
    }

    fn send_in(
        &self,
        launcher: &Launcher,
        mount_points: Vec<(Bind, bool)>,
        errand: &Errand,
    ) -> Result<(), Error> {
        let (_, _, namespaces) = self.ask(&Request::Reserve(mount_points))?;
        let namespaces: Vec<_> = namespaces.iter().map(AsFd::as_fd).collect();
        launcher.channel.send_with(errand, &namespaces).map_err(Error::Gone)?;
        receive_startup(&launcher.channel).map(drop)
    }

    /// Returns a view of what the sandbox uses. While that lives, so does what `/dev/shm` holds.
    pub fn gauge(&self) -> Result<Gauge, Error> {
        let (_, _, folders) = self.ask(&Request::Measure)?;
        Ok(Gauge::new(folders.try_into().map_err(|_| unexpected())?))
    }

    /// Stops every process where it is, or lets them all go on.
    pub fn freeze(&self, is_frozen: bool) -> Result<(), Error> {
        self.ask(&Request::Freeze(is_frozen)).map(drop)
    }

    /// Returns a path to the sandbox's own `/proc`, which holds while this lives.
    pub fn proc_folder(&self) -> PathBuf {
        match &self.site {
            Site::Child(pid) => format!("/proc/{pid}/root/proc").into(),
            Site::Container(_, proc) => {
                format!("/proc/self/fd/{}", proc.as_ref().map_or(-1, AsRawFd::as_raw_fd)).into()
            }
        }
    }

    /// Says whether the kernel enforces Landlock here.
    pub fn has_landlock(&self) -> bool {
        self.landlock
    }

    /// Sends TERM to every process. The sandbox ends when the last one has.
    pub fn terminate(&self) {
        // A guest that cannot be told has ended already.
        let _ =
            self.channel.lock().unwrap_or_else(PoisonError::into_inner).send(&Request::Terminate);
    }

    /// Kills every process.
    pub fn kill(&self) {
        match &self.site {
            Site::Child(_) => _ = pidfd_send_signal(&self.pidfd, Signal::KILL),
            Site::Container(container, _) => container.end(),
        }
    }

    /// Waits until no process is left inside, and says whether that came within `limit`.
    pub fn wait(&self, limit: Option<Duration>) -> bool {
        wait_for_exit(&self.pidfd, limit)
    }

    fn ask(&self, request: &Request) -> Result<(Channel, Reply, Vec<OwnedFd>), Error> {
        let exchange = || -> io::Result<_> {
            let (ours, theirs) = Channel::pair()?;
            ours.set_timeout(Some(ANSWER_TIMEOUT))?;
            let channel = self.channel.lock().unwrap_or_else(PoisonError::into_inner);
            channel.send_with(request, &[theirs.as_fd()])?;
            drop((channel, theirs));
            let frame = ours.receive_frame()?;
            Ok((ours, frame.message()?, frame.descriptors))
        };
        match exchange().map_err(Error::Gone)? {
            (_, Reply::Failed(failure), _) => Err(failure.into()),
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
    progress(channel.receive().map_err(Error::Gone)?)
}

fn progress(said: Startup) -> Result<Startup, Error> {
    match said {
        Startup::Denied(failure) => Err(match failure.errno.and_then(Restriction::behind) {
            Some(restriction) => Error::Restricted(restriction),
            None => failure.into(),
        }),
        Startup::Failed(failure) => Err(failure.into()),
        progress => Ok(progress),
    }
}
