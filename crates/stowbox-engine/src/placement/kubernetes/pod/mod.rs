//! The first process of a pod's keeper container.
//!
//! It fetches the run from a server into a database of its own, starts the ordinary keeper on it, and
//! stands between that and the servers. If the keeper dies, it finishes the run as a sweeper would,
//! so work is lost only with the pod itself.

pub(crate) mod adopter;
mod listener;
mod policy;
mod program;
mod recovery;
mod reporter;

use std::ffi::OsStr;
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{io, thread};

use signal_hook::consts::SIGTERM;
use stowbox_agents::AgentKind;
use stowbox_sandbox::{Channel, Container, Handshake, SharedVolume};

use super::calls::{Call, Errand, Seed, Uplink};
use crate::keeper::guest::Guest;
use crate::model::error::{Attempt, Error, ErrorKind, Result};
use crate::model::names::RunId;
use crate::model::process_kind::ADOPTER_ARGUMENT;
use crate::model::protocol::{Attachment, Request};
use crate::model::record::State;
use crate::model::variables::Variables;
use crate::placement::Placement;
use crate::placement::local::Local;
use crate::placement::process::own_program;
use crate::run::finisher;
use crate::run::handle::Run;
use crate::run::history::History;
use crate::state::database::Database;
use crate::state::home::{Home, Lock};
use adopter::Adoption;
use listener::Door;
use reporter::Reporter;

const PORT: u16 = 7702;
/// The volume that the pod's containers share.
const SHARED: &str = "/run/stowbox";
/// Where the keeper's container has its own volume, and the folder in it for a guest's [`SharedVolume`].
const STATE: &str = "/var/lib/stowbox";
pub(super) const LODGING: &str = "lodging";
/// Where an image may bring agents that are installed already.
const INSTALLED_AGENTS: &str = "/opt/stowbox-agents";
const STEP: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(1);
const TIME_TO_ENROL: Duration = Duration::from_secs(120);

/// Answers a server's question about the files of a run's workspace.
pub(crate) type FileServer = fn(Variables, &RunId, &Channel) -> io::Result<()>;

/// Runs one of a pod's processes, if `argument` names one.
pub(crate) fn run_process(
    argument: &OsStr,
    variables: impl FnOnce() -> Variables,
    serve_files: FileServer,
) -> Option<Result<()>> {
    let socket = Path::new(SHARED).join("guest");
    match argument.to_str()? {
        "__pod-program" => Some(
            program::install(Path::new(SHARED))
                .and_then(|()| lodging().make().cannot("make the guest's folders")),
        ),
        "__pod-guest" => stowbox_sandbox::container_main(&socket, variables().0),
        "__pod" => Some(supervise(variables(), &socket, serve_files)),
        _ => None,
    }
}

/// Returns what the guest's container has mounted, in case it may make no namespaces.
pub(crate) fn lodging() -> SharedVolume {
    SharedVolume::new(Path::new(STATE).join(LODGING), AgentKind::managed_folders())
}

/// What the threads of a pod's first process share.
struct Pod {
    home: Home,
    /// The run's variables, with the pod's own.
    variables: Variables,
    uplink: Arc<Uplink>,
    serve_files: FileServer,
    id: RunId,
    /// Kubernetes has asked it to end.
    is_evicted: Arc<AtomicBool>,
    /// The servers have given its run to another pod.
    is_dismissed: AtomicBool,
}

fn supervise(variables: Variables, socket: &Path, serve_files: FileServer) -> Result<()> {
    let is_evicted = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(SIGTERM, Arc::clone(&is_evicted)).cannot("take over signals")?;
    let ip = variables.get("STOWBOX_POD_IP").and_then(|ip| ip.parse::<IpAddr>().ok());
    let address =
        SocketAddr::new(ip.ok_or_else(|| Error::invalid("STOWBOX_POD_IP is no address"))?, PORT);
    let listener = TcpListener::bind(address).cannot(format_args!("listen on {address}"))?;
    let has_guest = program::is_installed(Path::new(SHARED));
    let uplink = Uplink::required(&variables)?;
    let home = Home::open(&variables, Arc::clone(&uplink).capabilities())?;

    // Nothing is fetched until the sandbox is known to be possible.
    let meet = || Ok(Container::connect(socket)?);
    let guest =
        has_guest.then(|| persist(&is_evicted, Duration::MAX, STEP / 5, meet)).transpose()?;
    let refusal = guest.as_ref().and_then(|guest| guest.refusal.as_ref());
    if let Some(refusal) = refusal {
        let landmark = || uplink.call(&home, &Call::Landmark, &[]);
        insist(&is_evicted, || policy::require(refusal, &landmark()?))?;
    }
    let mut seed: Seed = insist(&is_evicted, || uplink.call(&home, &Call::Enrol(address), &[]))?;
    if refusal.is_some() {
        seed.entry.record.warn(policy::WARNING);
    }

    let (duty, heartbeat, id) = (seed.duty, seed.heartbeat, seed.entry.record.id.clone());
    let errand = plant(&home, &variables, seed)?;
    let variables = errand.credentials.variables.clone();
    let pod = Arc::new(Pod {
        home,
        variables,
        uplink,
        serve_files,
        id,
        is_evicted,
        is_dismissed: AtomicBool::new(false),
    });
    let reporter = Reporter::start(&pod, heartbeat);
    let door = Door::open(&pod, &reporter, listener);
    let outcome = match guest {
        Some(Handshake { container, variables, refusal }) => {
            let guest = match refusal {
                None => Guest::Container { variables },
                Some(_) => {
                    Guest::PlainContainer { variables, program: program::command_in_guest() }
                }
            };
            pod.keep(&Adoption { id: pod.id.clone(), errand, guest }, &container, &door)
        }
        None => recovery::finish(&pod, duty),
    };
    door.drain();
    reporter.send_last(outcome.and_then(|()| pod.save_all()).err())
}

/// Repeats a call to the servers while its failure may pass.
fn insist<T>(is_evicted: &AtomicBool, call: impl Fn() -> Result<T>) -> Result<T> {
    let mut last_failure = None;
    let answer = persist(is_evicted, TIME_TO_ENROL, RETRY / 4, || match call() {
        Err(error) if error.kind == ErrorKind::Temporary => {
            last_failure = Some(error);
            Ok(None)
        }
        answer => Ok(Some(answer)),
    });
    answer.map_err(|error| last_failure.unwrap_or(error))?
}

/// Repeats `attempt` until it has a value, and gives up when the pod is evicted or `patience` ends.
fn persist<T>(
    is_evicted: &AtomicBool,
    patience: Duration,
    pause: Duration,
    mut attempt: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    let start = Instant::now();
    while !is_evicted.load(Ordering::SeqCst) && start.elapsed() < patience {
        match attempt()? {
            Some(value) => return Ok(value),
            None => thread::sleep(pause),
        }
    }
    Err(Error::new(ErrorKind::Failed, "it was ended before it had begun"))
}

/// Puts the run into the pod's own database.
fn plant(home: &Home, variables: &Variables, seed: Seed) -> Result<Errand> {
    let Seed { mut errand, entry, workspace, project, learnings, .. } = seed;
    if Path::new(INSTALLED_AGENTS).is_dir() {
        symlink(INSTALLED_AGENTS, home.agents()).cannot("use the image's agents")?;
    }
    // The image is the guest container's affair.
    errand.request.image = None;
    let own = variables.0.iter().filter(|(name, _)| name.starts_with("STOWBOX_"));
    errand.credentials.variables.0.extend(own.map(|(name, value)| (name.clone(), value.clone())));
    let sealed = errand.credentials.seal(home, &entry.record.id)?;
    Database::open(home)?.atomically(|database| {
        workspace.iter().try_for_each(|row| database.save_workspace(row))?;
        project.iter().try_for_each(|project| database.save_project(project, None).map(drop))?;
        learnings.iter().try_for_each(|learning| database.save_learning(learning))?;
        database.insert_run(&entry, &errand.request.without_variables(), Some(&sealed))
    })?;
    Ok(errand)
}

impl Pod {
    /// Runs the keeper to its end, and the finisher if it did not get that far.
    fn keep(&self, adoption: &Adoption, guest: &Container, door: &Door) -> Result<()> {
        let (starter, theirs) = Channel::pair().cannot("make a socket")?;
        let mut keeper =
            own_program(ADOPTER_ARGUMENT, theirs).spawn().cannot("start the keeper")?;
        let is_attached = !matches!(adoption.errand.attachment, Attachment::Detached);
        starter.send_with(adoption, &guest.descriptors()).cannot("reach the keeper")?;
        door.expect_starter(is_attached.then_some(starter));

        let (local, mut is_told) = (Local::new(self.home.clone(), self.variables.clone()), false);
        while keeper.try_wait().cannot("wait for the keeper")?.is_none() {
            if self.is_dismissed.load(Ordering::SeqCst) {
                keeper.kill().cannot("end the keeper")?;
            } else if self.is_evicted.load(Ordering::SeqCst) && !is_told {
                is_told = local.send(&self.id, &Request::Evict).is_ok();
            }
            thread::sleep(STEP);
        }
        guest.end();
        self.check_is_wanted()?;
        local.stop(&self.id, &|_| {}).map(drop)
    }

    /// Stays for as long as the pod has the only copy of some work, and can.
    fn save_all(&self) -> Result<()> {
        loop {
            let run = self.load()?;
            let is_owed = run.read(|entry| entry.record.state == State::Undelivered);
            let history = History::of(&run)?;
            if !is_owed
                || !history.store.is_upload_pending(history.name())?
                || self.is_evicted.load(Ordering::SeqCst)
            {
                return Ok(());
            }
            thread::sleep(5 * RETRY);
            self.check_is_wanted()?;
            finisher::take_over(&run, &|_| {})?;
        }
    }

    fn load(&self) -> Result<Run> {
        let home = &self.home;
        Run::load(home, &self.id, home.lock(Lock::Run(&self.id))?)
    }

    fn check_is_wanted(&self) -> Result<()> {
        match self.is_dismissed.load(Ordering::SeqCst) {
            true => Err(Error::new(ErrorKind::Conflict, "this pod has been replaced")),
            false => Ok(()),
        }
    }
}
