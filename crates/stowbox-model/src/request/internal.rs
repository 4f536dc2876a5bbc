//! The part of a request that the engine sets, and no user.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use stowbox_egress::{AddressFilter, FixedHeader, HostRule};

use crate::names::RunId;
use crate::server::policy::CallerPolicy;
use crate::trigger::Trigger;

/// Where a run comes from, and what restricts its caller.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Internal {
    /// How the run relates to other runs.
    pub lineage: Lineage,
    /// The message that the job answers. Its content is not stored.
    #[serde(rename = "mail")]
    pub trigger: Option<Trigger>,
    /// The settings of the E2B sandbox that the run serves.
    #[serde(rename = "lease")]
    pub e2b: Option<E2bSettings>,
    /// Path and network limits for the API caller.
    #[serde(rename = "confinement")]
    pub policy: Option<CallerPolicy>,
}

impl Internal {
    /// Returns `rule` as the caller's policy restricts it.
    pub fn narrow(&self, rule: HostRule) -> HostRule {
        self.policy.iter().fold(rule, |rule, policy| policy.narrow(rule))
    }
}

/// How a run relates to other runs.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Lineage {
    /// The run that this one continues.
    pub continues: Option<RunId>,
    /// The pull request that it takes up, if no earlier run had that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<String>,
    /// It is one of several attempts, and is delivered only if it is chosen.
    pub is_attempt: bool,
    /// Its workspace has a name that the user did not choose, and so may expire.
    pub is_workspace_unnamed: bool,
    /// Its unnamed workspace outlives it even if nothing there has changed.
    pub keeps_empty_workspace: bool,
}

impl Lineage {
    /// Says whether the run takes up earlier work, whose review comments can stand for a task.
    pub fn is_follow_up(&self) -> bool {
        self.continues.is_some() || self.pull_request.is_some()
    }
}

/// E2B settings for one run.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct E2bSettings {
    /// Each volume's folder on the host, and where it is mounted.
    pub volumes: Vec<(PathBuf, PathBuf)>,
    /// The addresses that the sandbox may reach.
    pub addresses: AddressFilter,
    /// Headers that the proxy adds. They are not stored with the run.
    pub headers: Vec<FixedHeader>,
    /// At its deadline the sandbox is frozen for this long, and not ended.
    pub frozen_at_deadline: Option<Duration>,
}
