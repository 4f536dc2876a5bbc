//! Keeps the job's secrets from setup, and setup's from the job.
//!
//! A brokered secret works only for whoever holds its placeholder, so withholding the variable is enough.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use stowbox_egress::{HostRule, RequestGuard, SecretScope};
use stowbox_git::secrets::secrets_in_variable;
use stowbox_model::error::{Error, Result};
use stowbox_model::request::SandboxSpec;

use super::builder::SandboxBuilder;

const PACKAGE_MANAGER_PREFIXES: [&str; 5] = ["NPM_CONFIG_", "YARN_", "PIP_", "UV_", "CARGO_"];
const SETUP_IS_OVER: &str = "it is in `setup_secrets` alone, and setup is over";

/// How setup's variables differ from the job's.
#[derive(Default)]
pub(crate) struct SetupSecrets {
    /// The job's variables that setup does not get.
    pub(crate) withheld: BTreeSet<String>,
    /// The variables that the job does not get.
    own: BTreeMap<String, String>,
    /// The hosts of the brokered ones among those.
    pub(crate) hosts: Vec<HostRule>,
    is_over: Arc<AtomicBool>,
}

impl SetupSecrets {
    /// Takes setup's own secrets out of `project_env`. A script that a job may have written gets only
    /// the brokered ones, since it could hand a value on to the job.
    pub(crate) fn split(
        sandbox: &SandboxSpec,
        is_trusted: bool,
        builder: &mut SandboxBuilder,
        project_env: &mut BTreeMap<String, String>,
    ) -> Self {
        let mut split = Self::default();
        for name in &sandbox.setup_secrets {
            if sandbox.secrets.contains(name) || sandbox.env.contains_key(name) {
                continue;
            }
            let Some(value) = project_env.remove(name) else { continue };
            match builder.secrets.iter_mut().find(|secret| secret.placeholder == value) {
                Some(secret) => {
                    secret.scope = split.until_setup_is_over(secret.scope.clone());
                    split.hosts.extend(secret.hosts.clone());
                }
                None if !is_trusted => {
                    split.withheld.insert(name.clone());
                    continue;
                }
                None => {}
            }
            split.own.insert(name.clone(), value);
        }
        let is_secret = |(name, value): &(&String, &String)| {
            sandbox.secrets.contains(name)
                || (sandbox.env.contains_key(*name) && looks_secret(name, value))
                || builder.secrets.iter().any(|secret| secret.placeholder == **value)
        };
        let names = builder.env.iter().chain(&*project_env).filter(is_secret).map(|it| it.0);
        split.withheld.extend(names.filter(|name| !sandbox.setup_secrets.contains(name)).cloned());
        split
    }

    /// Turns the job's variables into setup's.
    pub(crate) fn apply(&self, env: &mut BTreeMap<String, String>) {
        env.retain(|name, _| !self.withheld.contains(name));
        env.extend(self.own.clone());
    }

    /// Setup may have left a placeholder in a file, so the proxy stops honouring those.
    pub(crate) fn revoke(&self) {
        self.is_over.store(true, Ordering::SeqCst);
    }

    fn until_setup_is_over(&self, scope: SecretScope) -> SecretScope {
        let is_over = Arc::clone(&self.is_over);
        let guard = RequestGuard::new(move |request| match &scope {
            _ if is_over.load(Ordering::SeqCst) => Err(SETUP_IS_OVER.into()),
            SecretScope::Guarded(guard) => guard.evaluate(request),
            _ => Ok(()),
        });
        SecretScope::Guarded(guard.keeping_hosts_closed())
    }
}

/// Refuses to give a registry's login by default to a setup that a job may have written through `place`.
pub(crate) fn check_registry_logins(sandbox: &SandboxSpec, place: &str) -> Result<()> {
    let passes_with_login = |(name, value): &(&String, &String)| {
        !sandbox.setup_secrets.contains(name)
            && !looks_secret(name, value)
            && !secrets_in_variable(name, value).is_empty()
    };
    let Some((name, _)) = sandbox.env.iter().find(passes_with_login) else { return Ok(()) };
    Err(Error::forbidden(format_args!(
        "{name} holds a login, and setup may run what a job wrote in {place}"
    ))
    .with_hint(format_args!(
        "Set {name} in your own environment and not with --env, so that its login stays outside. \
         Or name it in `setup_secrets`."
    )))
}

/// A registry's URL passes even with a login in it: without it, a tool would take packages of the
/// same names from the public registry.
fn looks_secret(name: &str, value: &str) -> bool {
    let is_for = |prefix: &&str| name.to_ascii_uppercase().starts_with(prefix);
    let is_registry = value.contains("://") && PACKAGE_MANAGER_PREFIXES.iter().any(is_for);
    !is_registry && !secrets_in_variable(name, value).is_empty()
}
