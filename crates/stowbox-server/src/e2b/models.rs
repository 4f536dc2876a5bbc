//! The control plane's JSON bodies, and their conversion to and from the engine's types.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use stowbox_engine::Engine;
use stowbox_engine::e2b::{
    AtDeadline, E2bConfig, E2bRequest, E2bSandbox, Egress, HostHeaders, Ingress, VolumeMount,
};
use stowbox_engine::limits::Size;
use stowbox_engine::sandbox::UsageSample;

use super::access::TicketScope;
use super::{E2bError, E2bResult};
use crate::extract::read_json;

/// The SDKs decide by this number which of the daemon's features they may use.
const DAEMON_VERSION: &str = "0.6.4";
const MEBIBYTE: u64 = 1 << 20;

pub(super) fn read<T: DeserializeOwned>(body: &[u8]) -> E2bResult<T> {
    read_json(body).map_err(E2bError::from)
}

pub(super) fn seconds(count: u32) -> Duration {
    Duration::from_secs(count.into())
}

pub(super) fn mebibytes(count: u32) -> Size {
    Size(u64::from(count) * MEBIBYTE)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct NewSandbox {
    #[serde(rename = "templateID")]
    template: String,
    timeout: Option<u32>,
    metadata: Option<BTreeMap<String, String>>,
    env_vars: Option<BTreeMap<String, String>>,
    #[serde(rename = "allow_internet_access")]
    has_internet: Option<bool>,
    network: Option<Network>,
    auto_pause: Option<bool>,
    auto_pause_memory: Option<bool>,
    auto_resume: Option<Toggle>,
    volume_mounts: Option<Vec<VolumeMount>>,
    cpu_count: Option<u32>,
    #[serde(rename = "memoryMB")]
    memory: Option<u32>,
    paused_retention_seconds: Option<u32>,
    mcp: Option<Value>,
    iam: Option<Value>,
}

#[derive(Deserialize)]
struct Toggle {
    enabled: bool,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Network {
    allow_out: Option<Vec<String>>,
    deny_out: Option<Vec<String>>,
    #[serde(rename = "allow_internet_access")]
    has_internet: Option<bool>,
    allow_public_traffic: Option<bool>,
    mask_request_host: Option<String>,
    expose_localhost_ports: Option<bool>,
    rules: Option<BTreeMap<String, Vec<Rule>>>,
    egress_proxy: Option<Value>,
    dns_servers: Option<Value>,
    https_ports: Option<Value>,
}

#[derive(Deserialize)]
struct Rule {
    transform: Option<Transform>,
}

#[derive(Deserialize)]
struct Transform {
    headers: Option<BTreeMap<String, String>>,
}

impl NewSandbox {
    pub(super) fn into_request(self, usual_timeout: u32) -> E2bResult<E2bRequest> {
        reject_unless_empty("E2B's MCP gateway (`mcp`)", "", &self.mcp)?;
        reject_unless_empty("workload identity (`iam`)", "", &self.iam)?;
        let network = self.network.unwrap_or_default();
        let needs_token = network.allow_public_traffic == Some(false);
        let ingress = Ingress { needs_token, host: network.mask_request_host.clone() };
        let (egress, headers) = network.into_egress()?;
        let config = E2bConfig {
            template: self.template,
            image: None,
            cpus: self.cpu_count,
            memory: self.memory.map(mebibytes),
            ingress,
            egress: Egress { has_internet: self.has_internet, ..egress },
            at_deadline: match (self.auto_pause, self.auto_pause_memory) {
                (Some(true), Some(false)) => AtDeadline::KeepFiles,
                (Some(true), _) => AtDeadline::Freeze,
                _ => AtDeadline::End,
            },
            auto_resume: self.auto_resume.is_some_and(|toggle| toggle.enabled),
            retention: self.paused_retention_seconds.map(seconds),
            volumes: self.volume_mounts.unwrap_or_default(),
        };
        Ok(E2bRequest {
            config,
            metadata: self.metadata.unwrap_or_default(),
            env: self.env_vars.unwrap_or_default(),
            headers,
            timeout: seconds(self.timeout.unwrap_or(usual_timeout)),
        })
    }
}

impl Network {
    pub(super) fn into_egress(self) -> E2bResult<(Egress, HostHeaders)> {
        let proxy = "Sandboxes use the server's HTTPS_PROXY.";
        reject_unless_empty("`network.egressProxy`", proxy, &self.egress_proxy)?;
        reject_unless_empty(
            "`network.dnsServers`",
            "The server resolves names.",
            &self.dns_servers,
        )?;
        reject_unless_empty("`network.httpsPorts`", "Serve plain HTTP inside.", &self.https_ports)?;
        if self.expose_localhost_ports == Some(false) {
            let why = "A sandbox has no address but its loopback.";
            return Err(E2bError::unsupported("`network.exposeLocalhostPorts: false`", why));
        }
        let egress = Egress {
            allow: self.allow_out.unwrap_or_default(),
            deny: self.deny_out.unwrap_or_default(),
            has_internet: self.has_internet,
        };
        let headers = self.rules.into_iter().flatten().map(|(host, rules)| {
            (host, rules.into_iter().filter_map(|rule| rule.transform?.headers).flatten().collect())
        });
        Ok((egress, headers.collect()))
    }
}

/// Rejects an unsupported option unless it is empty, as the SDKs send some by default.
fn reject_unless_empty(what: &str, instead: &str, option: &Option<Value>) -> E2bResult<()> {
    match option {
        Some(value) if *value != json!({}) && *value != json!([]) => {
            Err(E2bError::unsupported(what, instead))
        }
        _ => Ok(()),
    }
}

/// Returns the sandbox with the access tokens that a client needs to connect.
pub(super) fn connection(engine: &Engine, sandbox: &E2bSandbox, domain: &str) -> E2bResult<Value> {
    let id = sandbox.id().as_str();
    let mut body = sandbox_json(sandbox, domain);
    body["envdAccessToken"] = TicketScope::Daemon.ticket(engine, id)?.into();
    if sandbox.config().ingress.needs_token {
        body["trafficAccessToken"] = TicketScope::Ports.ticket(engine, id)?.into();
    }
    Ok(body)
}

/// Returns the sandbox as the list and get routes show it.
pub(super) fn sandbox_json(sandbox: &E2bSandbox, domain: &str) -> Value {
    let (config, Capacity { cpus, memory, disk }) = (sandbox.config(), Capacity::of(sandbox));
    let mut network = json!({"allowPublicTraffic": !config.ingress.needs_token});
    for (name, list) in [("allowOut", &config.egress.allow), ("denyOut", &config.egress.deny)] {
        if !list.is_empty() {
            network[name] = json!(list);
        }
    }
    if let Some(host) = &config.ingress.host {
        network["maskRequestHost"] = json!(host);
    }
    json!({
        "sandboxID": sandbox.id(),
        "templateID": config.template,
        "alias": config.template,
        "clientID": "stowbox",
        "envdVersion": DAEMON_VERSION,
        "domain": domain,
        "state": if sandbox.paused_at().is_some() { "paused" } else { "running" },
        "startedAt": sandbox.started_at(),
        "endAt": sandbox.paused_at().unwrap_or(sandbox.record.deadline),
        "expiresAt": sandbox.expires_at(),
        "pausedRetentionSeconds": config.retention.map(|time| time.as_secs()),
        "cpuCount": cpus,
        "memoryMB": memory / MEBIBYTE,
        "diskSizeMB": disk / MEBIBYTE,
        "metadata": sandbox.record.labels,
        "volumeMounts": config.volumes,
        "allowInternetAccess": config.egress.has_internet,
        "network": network,
        "lifecycle": {
            "onTimeout": if config.at_deadline == AtDeadline::End { "kill" } else { "pause" },
            "autoResume": config.auto_resume,
        },
    })
}

/// A sandbox's resource limits.
pub(super) struct Capacity {
    cpus: u32,
    memory: u64,
    disk: u64,
}

impl Capacity {
    pub(super) fn of(sandbox: &E2bSandbox) -> Self {
        let limits = sandbox.record.limits.as_ref();
        let machine = || std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it is small")]
        let cpus = limits.and_then(|it| it.cpus.limit).map(|cpus| cpus.ceil() as u32);
        Self {
            cpus: cpus.unwrap_or_else(|| machine().try_into().unwrap_or(1)),
            memory: limits.map_or(0, |it| it.memory.limit.0),
            disk: limits.map_or(0, |it| it.disk.limit.0),
        }
    }

    pub(super) fn metric(&self, sample: &UsageSample) -> Value {
        json!({
            "timestamp": sample.time,
            "timestampUnix": sample.time.as_second(),
            "cpuCount": self.cpus,
            "cpuUsedPct": (100.0 * sample.processors / f64::from(self.cpus)).min(100.0),
            "memUsed": sample.memory,
            "memTotal": self.memory,
            "memCache": 0,
            "diskUsed": sample.disk,
            "diskTotal": self.disk,
        })
    }
}
