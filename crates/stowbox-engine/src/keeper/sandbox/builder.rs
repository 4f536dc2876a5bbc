//! The configuration of a sandbox that is about to start.

use std::collections::BTreeMap;

use stowbox_egress::Secret;
use stowbox_sandbox::Spec;

/// Each part of the sandbox adds its mounts, files, variables and secrets to this.
pub(crate) struct SandboxBuilder {
    pub(crate) spec: Spec,
    /// Variables for every process. The user's own override these.
    pub(crate) env: BTreeMap<String, String>,
    /// What the proxy adds to requests.
    pub(crate) secrets: Vec<Secret>,
}
