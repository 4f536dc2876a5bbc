//! Installs an agent, and finds the credential that it runs with.

use secrecy::SecretString;
use stowbox_agents::{AgentKind, Installed, Installs, ModelCredential};
use stowbox_egress::HostRule;
use stowbox_model::error::{Cannot, Error, Result};
use stowbox_model::notes::Notes;
use stowbox_model::request::RunRequest;
use stowbox_model::variables::Variables;
use url::Url;

use crate::config::secrets;
use crate::state::home::Home;

/// Finds the credential for a request's agent, if it has one.
pub(crate) fn credential_for(
    home: &Home,
    request: &RunRequest,
    variables: &Variables,
) -> Result<Option<ModelCredential>> {
    let find = |kind| {
        let model = request.job.model.as_deref().or(request.job.agent_settings.model_of(kind));
        find_credential(home, request, kind, model, variables)
    };
    request.job.agent.map(find).transpose()
}

/// Finds the credential for an agent in the sandbox that `request` describes.
pub(crate) fn find_credential(
    home: &Home,
    request: &RunRequest,
    kind: AgentKind,
    model: Option<&str>,
    variables: &Variables,
) -> Result<ModelCredential> {
    let given = &request.job.agent_settings;
    let settings = if given.is_about(kind) { given.settings.clone() } else { Default::default() };
    stowbox_agents::check_provider(kind, model, &variables.0, &request.sandbox.env, &settings)?;
    let (home, project) = (home.clone(), request.sandbox.project.clone());
    let found = ModelCredential::find(kind, model, &variables.0, move |name, endpoint| {
        Ok(stored_key(&home, project.as_deref(), name, endpoint)?)
    });
    found.map_err(|error| match error {
        stowbox_agents::Error::Lookup(cause) => match cause.downcast::<Error>() {
            Ok(ours) => *ours,
            Err(other) => stowbox_agents::Error::Lookup(other).into(),
        },
        other => other.into(),
    })
}

/// Returns the stored secret `name`, and fails if its hosts leave out `endpoint`.
fn stored_key(
    home: &Home,
    project: Option<&str>,
    name: &str,
    endpoint: &Url,
) -> Result<Option<SecretString>> {
    let Some(secret) = secrets::find(home, project, name)? else { return Ok(None) };
    let host = HostRule::for_url(endpoint).cannot("use the model's base URL")?;
    if secret.is_exposed || secret.hosts.iter().any(|rule| rule.includes(&host)) {
        return Ok(Some(secret.value));
    }
    let hosts = secret.hosts.iter().map(HostRule::to_string).collect::<Vec<_>>().join(", ");
    let message = format!("the secret {name} is for {hosts}, but the model is at {host}");
    Err(Error::invalid(message).with_hint(format_args!(
        "Change the base URL, or store that host's key with `stowbox secret set {name} --host {host}`."
    )))
}

pub(crate) fn install(
    home: &Home,
    kind: AgentKind,
    version: Option<&str>,
    variables: &Variables,
    notes: Notes,
) -> Result<Installed> {
    let installs = Installs::new(home.agents());
    if !installs.has(kind, version) {
        notes(&format!("Installing {}, once", kind.title()));
    }
    Ok(installs.ensure(kind, version, &variables.0)?)
}
