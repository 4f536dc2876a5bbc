//! The agents that are installed on this machine.

use stowbox_agents::{AgentKind, Credential, Installed, Installs, Listing};

use crate::Engine;
use crate::credentials::StoredKeys;
use crate::error::Result;
use crate::finisher::Notes;
use crate::home::Home;
use crate::request::RunRequest;
use crate::variables::Variables;

impl Engine {
    /// Lists every agent, installed or not.
    pub fn agents(&self) -> Result<Vec<Listing>> {
        Ok(Installs::new(self.home.agents()).list()?)
    }

    /// Installs an agent, unless it is there. The default version is the one that a run would use.
    pub fn install_agent(
        &self,
        kind: AgentKind,
        version: Option<String>,
        notes: Notes,
    ) -> Result<Installed> {
        self.check_may_write()?;
        self.check_project(None)?;
        let defaults = self.defaults()?;
        let version = version.or(defaults.agent_settings.version_of(kind).map(str::to_owned));
        install(&self.home, kind, version.as_deref(), &self.variables, notes)
    }
}

/// Finds the credential for a request's agent, if it has one.
pub(crate) fn credential_for(
    home: &Home,
    request: &RunRequest,
    variables: &Variables,
) -> Result<Option<Credential>> {
    let find = |kind| {
        let model = request.model.as_deref().or(request.agent_settings.model_of(kind));
        find_credential(kind, model, variables, StoredKeys::new(home, request))
    };
    request.agent.map(find).transpose()
}

pub(crate) fn find_credential(
    kind: AgentKind,
    model: Option<&str>,
    variables: &Variables,
    stored: StoredKeys,
) -> Result<Credential> {
    Ok(Credential::find(kind, model, &variables.0, move |name| stored.get(name))?)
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
