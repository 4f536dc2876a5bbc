//! Implements [`Placement`] with pods.

use std::io;
use std::net::SocketAddr;

use stowbox_model::error::{Error, Result};
use stowbox_model::names::{RunId, WorkspaceName};
use stowbox_model::notes::Notes;
use stowbox_model::protocol::{Request, Start};
use stowbox_model::record::Record;
use stowbox_model::sandbox_api::SandboxOp;
use stowbox_sandbox::Channel;

use super::copies::{self, LogCopy};
use super::tunnel::{self, PodRequest};
use super::{Kubernetes, assignment, for_pod, operations, sweep};
use crate::config::exposed::{DetectedSecret, ExposedSecrets};
use crate::config::settings::Settings;
use crate::placement::sweep::Sweep;
use crate::placement::{
    Feature, LogSource, Placement, Redelivery, RemoteWorkspaces, Started, SweepMode,
};
use crate::state::database::{Entry, PodStage, WorkspaceRow};
use crate::state::home::Home;

impl Placement for Kubernetes {
    fn home(&self) -> &Home {
        &self.home
    }

    fn require(&self, feature: Feature) -> Result<()> {
        Err(match feature {
            Feature::LocalSandboxes => Error::invalid("in a cluster, sandboxes run in pods"),
            Feature::ImageStore => {
                Error::invalid("in a cluster, Kubernetes pulls and keeps the images")
                    .with_hint("Push the image to a registry, and name it with --image.")
            }
            Feature::Volumes => {
                Error::invalid("a cluster has no volumes: they are folders on one machine")
            }
            Feature::Traces => Error::invalid("in a cluster, a run's trace is its pod's stderr")
                .with_hint("Read it with `kubectl logs POD -c keeper`, or in your log collector."),
            Feature::PrivateOutput => {
                Error::invalid("in a cluster, many can read a server's output")
            }
        })
    }

    fn start(&self, start: Start) -> Result<Started> {
        Ok(Started { channel: operations::start(self, start)?, keeper: None })
    }

    fn connect(&self, id: &RunId) -> io::Result<Channel> {
        tunnel::connect(&self.home, id, &PodRequest::Keeper)
    }

    fn prepare_request(
        &self,
        request: &mut Request,
        workspace: &dyn Fn() -> Result<WorkspaceName>,
    ) -> Result<()> {
        let given = match request {
            Request::Exec(exec) => DetectedSecret::in_variables(&exec.env),
            Request::SandboxApi(SandboxOp::Start(process)) => {
                DetectedSecret::in_variables(&process.env)
            }
            Request::Task(start) => {
                assignment::check(&start.request)?;
                start.variables = for_pod(std::mem::take(&mut start.variables));
                DetectedSecret::in_attachments(&self.home, &start.request)
            }
            _ => Vec::new(),
        };
        if given.is_empty() {
            return Ok(());
        }
        // A pod's own database goes with it, so the server records the secrets that it passes on.
        let workspace = workspace()?;
        self.database()?
            .atomically(|database| ExposedSecrets::record(&self.home, database, &workspace, &given))
    }

    fn is_held(&self, id: &RunId) -> Result<bool> {
        Ok(self.database()?.pod_of(id)?.is_some_and(|pod| pod.stage != PodStage::Over))
    }

    // A run whose pod has vanished gets its ending from a sweep.
    fn is_alive(&self, entry: &Entry) -> bool {
        entry.record.ending.is_none()
    }

    fn free_workspace(&self, run: &Record, _: Notes) -> Result<()> {
        operations::wait_for_finisher(&self.home, run)
    }

    fn stop(&self, id: &RunId, _: Notes) -> Result<Record> {
        operations::stop(self, id)
    }

    // The finisher's pod gets the credentials of the server that it calls.
    fn deliver(&self, id: &RunId, retry: Redelivery, _: Notes) -> Result<Record> {
        operations::deliver(self, id, retry.is_chosen)
    }

    fn sweep(&self, mode: SweepMode, settings: Settings, _: Notes) -> Result<Sweep> {
        sweep::sweep(self, settings, mode != SweepMode::Quick)
    }

    fn sweep_run(&self, id: &RunId, _: Notes) -> Result<()> {
        operations::refresh(self, id).map(drop)
    }

    fn open_log(&self, id: &RunId) -> Result<Box<dyn LogSource>> {
        Ok(Box::new(LogCopy::new(&self.home, id)?))
    }

    fn remote_workspaces(&self) -> Option<&dyn RemoteWorkspaces> {
        Some(self)
    }

    fn serve_keepers(&self, api: SocketAddr) -> Result<()> {
        self.serve_pods(api)
    }
}

impl RemoteWorkspaces for Kubernetes {
    fn connect_to_files(&self, id: &RunId) -> io::Result<Channel> {
        tunnel::connect(&self.home, id, &PodRequest::Files)
    }

    fn upload_checkpoints(&self, id: &RunId) -> Result<()> {
        tunnel::request_upload(&self.home, id)
    }

    fn discard_if_stale(&self, row: &WorkspaceRow) -> Result<()> {
        copies::discard_if_stale(&self.home, row)
    }

    fn discard_copy(&self, name: &WorkspaceName) -> Result<()> {
        copies::discard_copy(&self.home, name)
    }
}
