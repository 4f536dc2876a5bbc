//! The agents that are installed on this machine.

use stowbox_agents::{AgentKind, Installed, Installs, Listing};

use crate::Engine;
use crate::error::Result;
use crate::finisher::Notes;
use crate::home::Home;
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
        let defaults = self.defaults()?;
        let version = version.or(defaults.agent_settings.version_of(kind).map(str::to_owned));
        install(&self.home, kind, version.as_deref(), &self.variables, notes)
    }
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
