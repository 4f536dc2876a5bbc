//! The agents that are installed on this machine.

use stowbox_agents::{AgentKind, AgentListing, Installed, Installs};

use super::engine::Engine;
use crate::model::error::Result;
use crate::model::notes::Notes;
use crate::run::agents::install;

impl Engine {
    /// Lists every agent, installed or not.
    pub fn agents(&self) -> Result<Vec<AgentListing>> {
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
