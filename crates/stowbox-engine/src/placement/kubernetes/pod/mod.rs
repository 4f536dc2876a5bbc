//! The first process of a pod's keeper container.
//!
//! It fetches the run from a server into a database of its own, starts the ordinary keeper on it, and
//! relays between it and the servers. If the keeper dies, it finishes the run as a sweeper would,
//! so work is lost only with the pod itself.

pub(crate) mod keeper_process;
mod listener;
mod policy;
mod program;
mod recovery;
mod reporter;
mod shared;
pub(super) mod volumes;

use std::ffi::OsStr;
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use signal_hook::consts::SIGTERM;
use stowbox_model::error::{Cannot, Error, ErrorKind, Result};
use stowbox_model::process_kind::POD_KEEPER_ARGUMENT;
use stowbox_model::protocol::{Attachment, Request};
use stowbox_model::record::State;
use stowbox_model::variables::Variables;
use stowbox_sandbox::{Channel, Container, Handshake};

use super::calls::{Enrolment, PodAssignment, ServerCall, ServerClient};
use crate::keeper::SandboxKind;
use crate::placement::Placement;
use crate::placement::local::Local;
use crate::placement::process::own_program;
use crate::run::finisher;
use crate::run::history::History;
use crate::state::database::Database;
use crate::state::home::Home;
use crate::state::trace::{self, Console};
use keeper_process::KeeperStart;
use listener::PodListener;
use reporter::Reporter;
use shared::{FileHandler, POLL_INTERVAL, Pod, RETRY};
use volumes::{SHARED, shared_volume};

const PORT: u16 = 7702;
/// Where an image may bring agents that are installed already.
const INSTALLED_AGENTS: &str = "/opt/stowbox-agents";
const TIME_TO_ENROL: Duration = Duration::from_secs(120);

/// Runs one of a pod's processes, if `argument` names one.
pub(crate) fn run_process(
    argument: &OsStr,
    variables: impl FnOnce() -> Variables,
    serve_files: FileHandler,
    console: Console,
) -> Option<Result<()>> {
    let socket = Path::new(SHARED).join("guest");
    match argument.to_str()? {
        "__pod-program" => Some(
            program::install(Path::new(SHARED))
                .and_then(|()| shared_volume().make().cannot("make the guest's folders")),
        ),
        "__pod-guest" => stowbox_sandbox::container_main(&socket, variables().0),
        "__pod" => Some(supervise(variables(), &socket, serve_files, console)),
        _ => None,
    }
}

fn supervise(
    variables: Variables,
    socket: &Path,
    serve_files: FileHandler,
    console: Console,
) -> Result<()> {
    trace::init("pod", &variables, Some(console))?;
    let is_evicted = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(SIGTERM, Arc::clone(&is_evicted)).cannot("take over signals")?;
    let ip = variables.get("STOWBOX_POD_IP").and_then(|ip| ip.parse::<IpAddr>().ok());
    let address =
        SocketAddr::new(ip.ok_or_else(|| Error::invalid("STOWBOX_POD_IP is no address"))?, PORT);
    let socket_for_servers =
        TcpListener::bind(address).cannot(format_args!("listen on {address}"))?;
    let has_guest = program::is_installed(Path::new(SHARED));
    let servers = ServerClient::required(&variables)?;
    let home = Home::open(&variables, Arc::clone(&servers).capabilities())?;

    // Nothing is fetched until the sandbox is known to be possible.
    let connect = || Ok(Container::connect(socket)?);
    let guest = has_guest
        .then(|| poll_until(&is_evicted, Duration::MAX, POLL_INTERVAL / 5, connect))
        .transpose()?;
    let refusal = guest.as_ref().and_then(|guest| guest.refusal.as_ref());
    if let Some(refusal) = refusal {
        let targets = || servers.call(&home, &ServerCall::ProbeTargets, &[]);
        retry_call(&is_evicted, || policy::require(refusal, &targets()?))?;
    }
    let mut enrolment: Enrolment =
        retry_call(&is_evicted, || servers.call(&home, &ServerCall::Enrol(address), &[]))?;
    if refusal.is_some() {
        enrolment.entry.record.warn(policy::WARNING);
    }

    let (purpose, heartbeat, id) =
        (enrolment.purpose, enrolment.heartbeat, enrolment.entry.record.id.clone());
    let assignment = store_run(&home, &variables, enrolment)?;
    let variables = assignment.credentials.variables.clone();
    let is_replaced = AtomicBool::new(false);
    let pod = Arc::new(Pod { home, variables, servers, serve_files, id, is_evicted, is_replaced });
    let reporter = Reporter::start(&pod, heartbeat);
    let listener = PodListener::open(&pod, &reporter, socket_for_servers);
    let outcome = match guest {
        Some(Handshake { container, variables, refusal }) => {
            let guest = match refusal {
                None => SandboxKind::Container { variables },
                Some(_) => {
                    SandboxKind::PlainContainer { variables, program: program::command_in_guest() }
                }
            };
            pod.keep(&KeeperStart { id: pod.id.clone(), assignment, guest }, &container, &listener)
        }
        None => recovery::finish(&pod, purpose),
    };
    listener.drain();
    reporter.send_last(outcome.and_then(|()| pod.save_all()).err())
}

/// Repeats a call to the servers while its failure is temporary.
fn retry_call<T>(is_evicted: &AtomicBool, call: impl Fn() -> Result<T>) -> Result<T> {
    let mut last_failure = None;
    let answer = poll_until(is_evicted, TIME_TO_ENROL, RETRY / 4, || match call() {
        Err(error) if error.kind == ErrorKind::Temporary => {
            last_failure = Some(error);
            Ok(None)
        }
        answer => Ok(Some(answer)),
    });
    answer.map_err(|error| last_failure.unwrap_or(error))?
}

/// Repeats `attempt` until it has a value, and gives up when the pod is evicted or `timeout` ends.
fn poll_until<T>(
    is_evicted: &AtomicBool,
    timeout: Duration,
    pause: Duration,
    mut attempt: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    let start = Instant::now();
    while !is_evicted.load(Ordering::SeqCst) && start.elapsed() < timeout {
        match attempt()? {
            Some(value) => return Ok(value),
            None => thread::sleep(pause),
        }
    }
    Err(Error::new(ErrorKind::Failed, "it was ended before it had begun"))
}

/// Puts the run into the pod's own database.
fn store_run(home: &Home, variables: &Variables, enrolment: Enrolment) -> Result<PodAssignment> {
    let Enrolment { mut assignment, entry, workspace, project, learnings, .. } = enrolment;
    if Path::new(INSTALLED_AGENTS).is_dir() {
        symlink(INSTALLED_AGENTS, home.agents()).cannot("use the image's agents")?;
    }
    // The image is the guest container's, which Kubernetes has pulled.
    assignment.request.sandbox.image = None;
    let own = variables.0.clone().into_iter().filter(|(name, _)| name.starts_with("STOWBOX_"));
    assignment.credentials.variables.0.extend(own);
    let sealed = assignment.credentials.seal(home, &entry.record.id)?;
    Database::open(home)?.atomically(|database| {
        workspace.iter().try_for_each(|row| database.save_workspace(row))?;
        project.iter().try_for_each(|project| database.save_project(project, None).map(drop))?;
        learnings.iter().try_for_each(|learning| database.save_learning(learning))?;
        database.insert_run(&entry, &assignment.request.without_variables(), Some(&sealed))
    })?;
    Ok(assignment)
}

impl Pod {
    /// Runs the keeper to its end, and the finisher if it did not get that far.
    fn keep(&self, start: &KeeperStart, guest: &Container, listener: &PodListener) -> Result<()> {
        let (starter, theirs) = Channel::pair().cannot("make a socket")?;
        let mut keeper = own_program(POD_KEEPER_ARGUMENT, theirs)
            .stderr(Stdio::inherit())
            .spawn()
            .cannot("start the keeper")?;
        let is_attached = !matches!(start.assignment.attachment, Attachment::Detached);
        starter.send_with(start, &guest.descriptors()).cannot("reach the keeper")?;
        listener.expect_starter(is_attached.then_some(starter));

        let (local, mut is_sent) = (Local::new(self.home.clone(), self.variables.clone()), false);
        while keeper.try_wait().cannot("wait for the keeper")?.is_none() {
            if self.is_replaced.load(Ordering::SeqCst) {
                keeper.kill().cannot("end the keeper")?;
            } else if self.is_evicted.load(Ordering::SeqCst) && !is_sent {
                let evict = Request::Evict("its pod was evicted or deleted".into());
                is_sent = local.send(&self.id, &evict).is_ok();
            }
            thread::sleep(POLL_INTERVAL);
        }
        guest.end();
        self.check_not_replaced()?;
        local.stop(&self.id, &|_| {}).map(drop)
    }

    /// Stays for as long as the pod has the only copy of some work, and can.
    fn save_all(&self) -> Result<()> {
        loop {
            let run = self.load()?;
            let is_undelivered = run.read(|entry| entry.record.state == State::Undelivered);
            let history = History::of(&run)?;
            if !is_undelivered
                || !history.store.is_upload_pending(history.name())?
                || self.is_evicted.load(Ordering::SeqCst)
            {
                return Ok(());
            }
            thread::sleep(5 * RETRY);
            self.check_not_replaced()?;
            finisher::take_over(&run, &|_| {})?;
        }
    }
}
