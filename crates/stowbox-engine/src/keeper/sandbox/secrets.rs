//! A run's secrets: which ones it gets, and what the sandbox sees of each.

use std::collections::BTreeMap;
use std::sync::Arc;

use secrecy::ExposeSecret;
use stowbox_egress::{RequestGuard, Secret, SecretScope};
use stowbox_git::forge::ForgeKind;
use stowbox_model::error::Result;

use super::builder::SandboxBuilder;
use super::github;
use crate::config::credentials::SecretLookup;
use crate::run::handle::Run;
use crate::run::origin::Origin;
use crate::run::secret_tags;
use crate::run::secrets::stored_names;

/// A forge's own token must never be a way round the gateway.
const FORGE_ONLY_READS: &str = "inside a sandbox, the forge's token only reads; push to `origin`";

/// Gives the run's secrets to the proxy, and returns the variable for each.
pub(crate) fn configure(
    run: &Arc<Run>,
    builder: &mut SandboxBuilder,
) -> Result<BTreeMap<String, String>> {
    let exposed = run.exposed_values();
    secret_tags::add(&run.workspace, exposed.iter())?;
    run.expose_to_volumes(exposed.iter())?;
    let origin = run.origin()?;
    let forge = origin.as_ref().and_then(|origin| origin.repository.as_ref());
    let github = forge.filter(|forge| forge.kind() == ForgeKind::GitHub);
    let forge_tokens = origin.as_ref().map(Origin::known_tokens).transpose()?.unwrap_or_default();
    let stored = SecretLookup::new(&run.home, &run.request);
    let mut variables = BTreeMap::new();

    for name in stored_names(&run.request.sandbox) {
        let found = stored.require(name)?;
        if found.is_exposed {
            // The value that is on record is the one that masks and commits are checked for.
            let value = run.credentials.secrets.get(name);
            variables.extend(value.map(|value| (name.clone(), value.clone())));
            continue;
        }
        let is_forge_name =
            forge.is_some_and(|forge| forge.kind().token_variables().contains(&name.as_str()));
        if is_forge_name && github.is_some() {
            continue;
        }
        let value = found.value.expose_secret();
        let is_forge_token =
            is_forge_name || forge_tokens.iter().any(|token| token.expose_secret() == value);
        let (stored, wanted) = (stored.clone(), name.clone());
        let hosts = found.hosts.into_iter().map(|rule| run.request.internal.narrow(rule)).collect();
        let secret = Secret {
            value: Arc::new(move || Ok(stored.require(&wanted)?.value)),
            scope: if is_forge_token {
                SecretScope::Guarded(RequestGuard::reading(FORGE_ONLY_READS))
            } else {
                SecretScope::Any
            },
            ..Secret::new(found.name, hosts, found.value)?
        };
        variables.insert(name.clone(), secret.placeholder.clone());
        builder.secrets.push(secret);
    }

    let branch = run.read(|entry| entry.progress.thread.branch.clone());
    if let (Some(origin), Some(repository), Some(branch)) = (&origin, github, &branch)
        && origin.token()?.is_some()
    {
        github::broker_token(run, origin, repository, branch, builder)?;
    }
    Ok(variables)
}
