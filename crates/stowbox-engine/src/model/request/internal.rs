//! The part of a request that the engine sets, and no user.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use stowbox_egress::{AddressFilter, FixedHeader, HostRule};

use crate::model::mail::turn::MailTurn;
use crate::model::names::RunId;
use crate::model::server::policy::CallerPolicy;

/// Where a run comes from, and what restricts its caller.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Internal {
    /// How the run relates to other runs.
    pub lineage: Lineage,
    /// The mail that the job answers. It is not stored.
    pub mail: Option<MailTurn>,
    /// The settings of the E2B sandbox that the run serves.
    #[serde(rename = "lease")]
    pub e2b: Option<E2bSettings>,
    /// Path and network limits for the API caller.
    #[serde(rename = "confinement")]
    pub policy: Option<CallerPolicy>,
}

impl Internal {
    /// Returns `rule` as the caller's policy restricts it.
    pub(crate) fn narrow(&self, rule: HostRule) -> HostRule {
        self.policy.iter().fold(rule, |rule, policy| policy.narrow(rule))
    }
}

/// How a run relates to other runs.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Lineage {
    /// The run that this one continues.
    pub(crate) continues: Option<RunId>,
    /// It is one of several attempts, and is delivered only if it is chosen.
    pub(crate) is_attempt: bool,
    /// Its workspace has a name that the user did not choose, and so may expire.
    pub(crate) is_workspace_unnamed: bool,
    /// Its unnamed workspace outlives it even if nothing there has changed.
    pub(crate) keeps_empty_workspace: bool,
}

/// E2B settings for one run.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct E2bSettings {
    /// Each volume's folder on the host, and where it is mounted.
    pub(crate) volumes: Vec<(PathBuf, PathBuf)>,
    pub(crate) addresses: AddressFilter,
    /// Headers that the proxy adds. They are not stored with the run.
    pub(crate) headers: Vec<FixedHeader>,
    /// At its deadline the sandbox is frozen for this long, and not ended.
    pub(crate) frozen_at_deadline: Option<Duration>,
}
