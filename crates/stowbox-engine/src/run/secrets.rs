//! Looks up the stored secrets that a run names.

use std::collections::BTreeSet;

use secrecy::ExposeSecret;
use stowbox_model::error::Result;
use stowbox_model::request::setup::Setup;
use stowbox_model::request::{RunRequest, SandboxSpec};

use crate::config::credentials::{Credentials, SecretLookup};
use crate::state::home::Home;

/// Adds the secrets that `request` names to `credentials`, and fails if one is missing. Those that its
/// MCP servers refer to count as named.
pub(crate) fn resolve(
    home: &Home,
    request: &mut RunRequest,
    credentials: &mut Credentials,
) -> Result<()> {
    let referred = request.job.agent_settings.mcp_references().into_iter();
    let referred: Vec<_> =
        referred.filter(|name| !request.sandbox.env.contains_key(name)).collect();
    request.sandbox.secrets.extend(referred);
    request.sandbox.secrets.sort();
    request.sandbox.secrets.dedup();
    let stored = SecretLookup::new(home, request);
    for name in stored_names(&request.sandbox) {
        let found = stored.require(name)?;
        let value = found.value.expose_secret().to_owned();
        credentials.exposed.extend(found.is_exposed.then(|| value.clone()));
        credentials.secrets.insert(name.clone(), value);
    }
    Ok(())
}

/// Returns the names of the job's stored secrets, and of setup's.
pub(crate) fn stored_names(sandbox: &SandboxSpec) -> BTreeSet<&String> {
    let SandboxSpec { setup, env, secrets, setup_secrets, .. } = sandbox;
    let is_stored = |name: &&String| *setup != Setup::None && !env.contains_key(*name);
    secrets.iter().chain(setup_secrets.iter().filter(is_stored)).collect()
}
