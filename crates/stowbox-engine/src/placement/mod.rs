//! Where keepers run: on this machine, or each in a Kubernetes pod.
//!
//! Invariant: no code outside this layer asks which of the two is in use. Layers above call
//! [`Placement`], and layers below read the capabilities that it gave the state directory.

pub(crate) mod kubernetes;
pub(crate) mod local;
mod process;
pub(crate) mod select;
pub(crate) mod sweep;

use std::io;
use std::net::SocketAddr;
use std::process::Child;
use std::time::Duration;

use stowbox_model::error::Result;
use stowbox_model::names::{RunId, WorkspaceName};
use stowbox_model::notes::Notes;
use stowbox_model::protocol::{Reply, Request, Start};
use stowbox_model::record::Record;
use stowbox_sandbox::Channel;

use crate::config::credentials::Credentials;
use crate::config::settings::Settings;
use crate::run::admission::Admission;
use crate::state::database::{Entry, WorkspaceRow};
use crate::state::home::Home;
use crate::state::log::LogEntry;
use sweep::Sweep;

/// A keeper that says nothing for this long is stopped or stuck.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

/// Starts, reaches and recovers the keepers of one installation.
pub(crate) trait Placement: Send + Sync {
    /// Returns the state directory.
    fn home(&self) -> &Home;

    /// Refuses a feature that this placement lacks.
    fn require(&self, feature: Feature) -> Result<()>;

    /// Has a run admitted and its keeper started.
    fn start(&self, start: Start) -> Result<Started>;

    /// Opens a connection to a run's keeper.
    fn connect(&self, id: &RunId) -> io::Result<Channel>;

    /// Checks and adapts a request before it is sent to the keeper of a workspace.
    fn prepare_request(
        &self,
        _request: &mut Request,
        _workspace: &dyn Fn() -> Result<WorkspaceName>,
    ) -> Result<()> {
        Ok(())
    }

    /// Says whether a keeper or a finisher has the run.
    fn is_held(&self, id: &RunId) -> Result<bool>;

    /// Says whether the run has not ended, and its keeper is alive.
    fn is_alive(&self, entry: &Entry) -> bool;

    /// Returns when `run`, which is not alive, has released its workspace.
    fn free_workspace(&self, run: &Record, notes: Notes) -> Result<()>;

    /// Ends a run, and returns when its finisher has.
    fn stop(&self, id: &RunId, notes: Notes) -> Result<Record>;

    /// Runs an undelivered run's finisher again, and returns when it has ended.
    fn deliver(&self, id: &RunId, retry: Redelivery, notes: Notes) -> Result<Record>;

    /// Finishes what dead keepers left, retries deliveries, and deletes what has expired.
    fn sweep(&self, mode: SweepMode, settings: Settings, notes: Notes) -> Result<Sweep>;

    /// Finishes one run, if its keeper is dead or stuck.
    fn sweep_run(&self, id: &RunId, notes: Notes) -> Result<()>;

    /// Opens a run's log at its start.
    fn open_log(&self, id: &RunId) -> Result<Box<dyn LogSource>>;

    /// Returns the way to workspaces whose folders are on other machines, if they are.
    fn remote_workspaces(&self) -> Option<&dyn RemoteWorkspaces> {
        None
    }

    /// Starts to answer keepers that run on other machines, if any do, beside the server's API.
    fn serve_keepers(&self, _api: SocketAddr) -> Result<()> {
        Ok(())
    }

    /// Sends the first message on a new connection to a run's keeper.
    fn send(&self, id: &RunId, request: &Request) -> io::Result<Channel> {
        let channel = self.connect(id)?;
        channel.send(request).map(|()| channel)
    }

    /// Asks a keeper to end its run, and waits only for the acknowledgement.
    fn request_stop(&self, id: &RunId) -> io::Result<()> {
        let channel = self.send(id, &Request::Stop)?;
        channel.set_timeout(Some(ANSWER_TIMEOUT))?;
        channel.receive::<Reply>().map(drop)
    }

    /// Checks a request, and saves the work of a dead run that holds its workspace.
    fn begin_admission(&self, start: Start, notes: Notes) -> Result<Admission> {
        let admission = Admission::check(self.home(), start)?;
        if let Some(holder) = admission.workspace_holder()?.filter(|run| !self.is_alive(run)) {
            self.free_workspace(&holder.record, notes)?;
        }
        Ok(admission)
    }
}

/// What only some placements offer.
#[derive(Clone, Copy)]
pub(crate) enum Feature {
    /// Sandboxes run on the machine that is asked, so `doctor` can try one.
    LocalSandboxes,
    /// stowbox pulls, builds and stores images itself.
    ImageStore,
    /// Folders that several sandboxes mount at once.
    Volumes,
    /// Only the operator reads the server's output, so a token may be printed there.
    PrivateOutput,
    /// Each run's trace is a file in the state directory.
    Traces,
}

/// The connection to a keeper that has been started.
pub(crate) struct Started {
    pub(crate) channel: Channel,
    /// The keeper, if it is a child of this process.
    pub(crate) keeper: Option<Child>,
}

/// How an undelivered run is to be finished.
pub(crate) struct Redelivery<'a> {
    /// False for a losing attempt, which is finished without a push.
    pub(crate) is_chosen: bool,
    /// Gives a finisher in this process the caller's credentials.
    pub(crate) update_credentials: &'a dyn Fn(&mut Credentials),
}

/// How much a sweep does.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SweepMode {
    /// Looks cheaply for anything that is due, and so can run every second.
    Quick,
    /// Also does the clean-up that has no due time.
    Thorough,
    /// A user is waiting: retries at once, and waits for finishers that are running.
    Requested,
}

/// A run's log, read in order.
pub(crate) trait LogSource: Send {
    /// Returns the next entry, or `None` if there is no more yet.
    fn next_entry(&mut self) -> Result<Option<LogEntry>>;

    /// Returns how long to wait before asking again.
    fn poll_interval(&self) -> Duration;
}

/// Workspaces that live in a bucket, and while they run on their keeper's machine. The state
/// directory holds only cached copies.
pub(crate) trait RemoteWorkspaces {
    /// Opens a connection on which to ask about the files of a running workspace.
    fn connect_to_files(&self, id: &RunId) -> io::Result<Channel>;

    /// Returns when the bucket has every checkpoint that a run has taken.
    fn upload_checkpoints(&self, id: &RunId) -> Result<()>;

    /// Drops the cached copy if it is of an earlier workspace of that name. The caller holds its lock.
    fn discard_if_stale(&self, row: &WorkspaceRow) -> Result<()>;

    /// Drops the cached copy. The caller holds its lock.
    fn discard_copy(&self, name: &WorkspaceName) -> Result<()>;
}
