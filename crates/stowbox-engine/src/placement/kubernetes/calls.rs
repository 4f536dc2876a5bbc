//! A pod's calls to the servers. Each call is a connection of its own, to any of them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use stowbox_model::error::{Cannot, Error, ErrorKind, Result};
use stowbox_model::learning::Learning;
use stowbox_model::project::Project;
use stowbox_model::protocol::Attachment;
use stowbox_model::request::RunRequest;
use stowbox_model::secret::SecretValue;
use stowbox_model::variables::Variables;
use stowbox_util::lock;

use super::wire::{Side, Wire, own_key};
use crate::config::credentials::Credentials;
use crate::state::database::{Entry, PodPurpose, WorkspaceRow};
use crate::state::home::{Capabilities, Home, SecretSource};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);
/// A secret is looked up for every request that carries it.
const SECRET_LIFETIME: Duration = Duration::from_secs(5);
pub(super) const LOG_TAG: u8 = 1;

/// Each call is followed by a frame of log bytes, which is empty unless the call is a report.
#[derive(Serialize, Deserialize)]
pub(super) enum ServerCall {
    /// Answered with the server's [`ProbeTargets`].
    #[serde(rename = "Landmark")]
    ProbeTargets,
    /// Answered with the [`Enrolment`].
    Enrol(SocketAddr),
    Report(PodReport),
    /// Answered with the [`SecretValue`] that the run's project has under this name.
    Secret(String),
}

/// Two ports of one server, with which a pod tests its NetworkPolicy.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct ProbeTargets {
    /// The one for pods, which the NetworkPolicy opens to them.
    pub(super) open: SocketAddr,
    /// The API's, which it does not.
    pub(super) closed: SocketAddr,
}

/// Everything that a pod needs in order to start.
#[derive(Serialize, Deserialize)]
pub(super) struct Enrolment {
    #[serde(rename = "duty")]
    pub(super) purpose: PodPurpose,
    #[serde(rename = "errand")]
    pub(super) assignment: PodAssignment,
    pub(super) entry: Entry,
    pub(super) workspace: Option<WorkspaceRow>,
    pub(super) project: Option<Project>,
    pub(super) learnings: Vec<Learning>,
    pub(super) heartbeat: Duration,
}

/// A run's request, with its caller's credentials.
#[derive(Serialize, Deserialize)]
pub(crate) struct PodAssignment {
    pub(crate) request: RunRequest,
    pub(crate) credentials: Credentials,
    pub(crate) attachment: Attachment,
}

/// A heartbeat, with any changes. It is safe to repeat.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct PodReport {
    #[serde(rename = "news")]
    pub(super) state: Option<Box<RunState>>,
    /// Where in the log the bytes that follow belong.
    pub(super) log_start: u64,
}

/// The run as the pod's own database has it.
#[derive(Serialize, Deserialize)]
pub(super) struct RunState {
    pub(super) entry: Entry,
    pub(super) workspace: Option<WorkspaceRow>,
    pub(super) proposals: Vec<Learning>,
    /// The pod has done all that it can.
    pub(super) is_last: bool,
}

/// A pod's client for the servers.
pub(crate) struct ServerClient {
    pub(super) pod: String,
    address: String,
    secrets: Mutex<BTreeMap<String, (SecretValue, Instant)>>,
}

impl ServerClient {
    /// Returns a client if `variables` are a pod's.
    pub(crate) fn named_by(variables: &Variables) -> Option<Arc<Self>> {
        let (pod, servers) = variables.get("STOWBOX_POD").zip(variables.get("STOWBOX_SERVERS"))?;
        Some(Self { pod: pod.into(), address: servers.into(), secrets: Mutex::default() }.into())
    }

    pub(super) fn required(variables: &Variables) -> Result<Arc<Self>> {
        Self::named_by(variables)
            .ok_or_else(|| Error::invalid("STOWBOX_POD or STOWBOX_SERVERS is not set"))
    }

    /// Returns the capabilities of the pod's state directory.
    pub(crate) fn capabilities(self: Arc<Self>) -> Capabilities {
        Capabilities {
            is_durable: false,
            shares_database: false,
            can_mount_proc: false,
            requires_namespaces: false,
            secrets: Some(self),
        }
    }

    /// An error of the kind `Conflict` means that this pod has been replaced.
    pub(super) fn call<T: DeserializeOwned>(
        &self,
        home: &Home,
        call: &ServerCall,
        log: &[u8],
    ) -> Result<T> {
        let key = own_key(home)?;
        let exchange = || -> std::io::Result<Result<T>> {
            let mut wire = Wire::dial(&self.address, Side::Server, &self.pod, &key)?;
            wire.set_timeout(Some(ANSWER_TIMEOUT))?;
            wire.outgoing.send(call)?;
            wire.outgoing.send_bytes(LOG_TAG, log)?;
            wire.incoming.receive()
        };
        let answer = exchange().cannot(format_args!("reach the servers at {}", self.address));
        answer.map_err(Error::into_temporary)?
    }
}

impl SecretSource for ServerClient {
    /// Returns a secret as it is now or, while no server answers, as it last was.
    fn secret(&self, home: &Home, name: &str) -> Result<SecretValue> {
        let known = lock(&self.secrets).get(name).cloned();
        if let Some((value, _)) = known.clone().filter(|(_, at)| at.elapsed() < SECRET_LIFETIME) {
            return Ok(value);
        }
        let value: SecretValue =
            match (self.call(home, &ServerCall::Secret(name.into()), &[]), known) {
                (Err(Error { kind: ErrorKind::Temporary, .. }), Some((earlier, _))) => earlier,
                (answer, _) => answer?,
            };
        lock(&self.secrets).insert(name.into(), (value.clone(), Instant::now()));
        Ok(value)
    }
}
