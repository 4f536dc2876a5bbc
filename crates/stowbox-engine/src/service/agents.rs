//! The agents that are installed on this machine.

use stowbox_agents::{AgentKind, AgentListing, Installed, Installs};

use super::engine::Engine;
use crate::model::error::Result;
use crate::model::notes::Notes;
use crate::run::agents::install;

/// The operations on the agents.
pub struct Agents<'a> {
    pub(super) engine: &'a Engine,
}

impl Engine {
    /// Returns the operations on the agents.
    pub fn agents(&self) -> Agents<'_> {
        Agents { engine: self }
    }
}

impl Agents<'_> {
    /// Lists every agent, installed or not.
    pub fn list(&self) -> Result<Vec<AgentListing>> {
        Ok(Installs::new(self.engine.home.agents()).list()?)
    }

    /// Installs an agent, unless it is there. The default version is the one that a run would use.
    pub fn install(
        &self,
        kind: AgentKind,
        version: Option<String>,
        notes: Notes,
    ) -> Result<Installed> {
        self.engine.principal.check_may_write()?;
        self.engine.principal.check_project(None)?;
        let defaults = self.engine.defaults()?;
        let version = version.or(defaults.job.agent_settings.version_of(kind).map(str::to_owned));
        install(&self.engine.home, kind, version.as_deref(), &self.engine.variables, notes)
    }
}
