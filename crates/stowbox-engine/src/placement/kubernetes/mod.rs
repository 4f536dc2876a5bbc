//! The Kubernetes back end: one pod a sandbox, and servers that hold no state.
//!
//! A server admits a run, and assigns it a pod in the same commit. The pod is a small machine of
//! its own, with the ordinary keeper and a database that holds that one run. It calls any server for
//! its run and reports what becomes of it, and any server calls it in order to reach the keeper.
//!
//! Invariant: one pod owns a run, the one in its row of `pods`. Any other is refused.
//!
//! Invariant: nothing that opens the shared database or the Kubernetes API goes to a pod.

mod api;
mod assignment;
mod calls;
mod copies;
mod descriptor_proxy;
mod handler;
mod manifest;
mod operations;
mod placement;
pub(crate) mod pod;
mod pod_status;
mod sweep;
#[cfg(test)]
mod tests;
mod tunnel;
mod wire;

use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use stowbox_model::duration::{after, parse_duration};
use stowbox_model::error::{Error, Result};
use stowbox_model::variables::Variables;

pub(crate) use calls::ServerClient;

use crate::state::database::Database;
use crate::state::home::{Capabilities, Home};

const DEFAULT_HEARTBEAT: Duration = Duration::from_secs(10);
const DEFAULT_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
/// The prefixes of the variables that stay with the servers.
const SERVERS_OWN: &[&str] = &["KUBERNETES_", "PG", "POSTGRES", "STOWBOX_"];

/// What a server knows of the cluster that its sandboxes run in.
#[derive(Clone)]
pub(crate) struct Kubernetes {
    home: Home,
    /// The server's variables.
    variables: Variables,
    /// The file with the pod that every sandbox's is made from.
    template: PathBuf,
    /// The API's address.
    api: String,
    /// The folder with the service account's `token` and `ca.crt`.
    account: PathBuf,
    /// How often a pod sends a heartbeat.
    heartbeat: Duration,
}

impl Kubernetes {
    /// Returns the cluster that `variables` name, if any.
    pub(crate) fn named_by(variables: &Variables) -> Result<Option<Self>> {
        let Some(template) = variables.path("STOWBOX_POD_TEMPLATE") else { return Ok(None) };
        let needed = |name: &str| {
            variables.get(name).ok_or_else(|| {
                Error::invalid(format_args!("STOWBOX_POD_TEMPLATE is set, and {name} is not"))
                    .with_hint("The Helm chart sets all that a server in a cluster needs.")
            })
        };
        needed("STOWBOX_DATABASE").and(needed("STOWBOX_KEY_FILE"))?;
        let (host, port) = (needed("KUBERNETES_SERVICE_HOST")?, needed("KUBERNETES_SERVICE_PORT")?);
        let host = if host.contains(':') { format!("[{host}]") } else { host.to_owned() };
        let heartbeat = variables.get("STOWBOX_HEARTBEAT").map(parse_duration).transpose()?;
        let capabilities =
            Capabilities { is_durable: false, shares_database: true, ..Capabilities::MACHINE };
        Ok(Some(Self {
            home: Home::open(variables, capabilities)?,
            variables: variables.clone(),
            template,
            api: format!("https://{host}:{port}"),
            account: DEFAULT_ACCOUNT.into(),
            heartbeat: heartbeat.unwrap_or(DEFAULT_HEARTBEAT),
        }))
    }

    fn database(&self) -> Result<Database> {
        Database::open(&self.home)
    }

    /// A pod that sends no heartbeat for this long is checked.
    fn heartbeat_timeout(&self) -> Duration {
        self.heartbeat * 3
    }

    /// Returns when to check a pod that has just been heard from.
    fn next_check(&self) -> Timestamp {
        after(Timestamp::now(), self.heartbeat_timeout())
    }
}

/// Returns those of a server's variables that a pod may have.
pub(crate) fn for_pod(mut variables: Variables) -> Variables {
    let database = variables.get("STOWBOX_DATABASE").map(|url| url.trim().to_owned());
    variables.0.retain(|name, value| {
        !SERVERS_OWN.iter().any(|start| name.starts_with(start))
            && database.as_ref().is_none_or(|url| !value.contains(url))
    });
    variables
}
