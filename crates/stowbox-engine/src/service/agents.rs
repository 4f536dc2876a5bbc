//! The agents that are installed on this machine.

use stowbox_agents::{AgentKind, AgentListing, Installed, Installs};
use stowbox_model::error::Result;
use stowbox_model::notes::Notes;

use super::engine::handle;
use crate::run::agents::install;

handle! {
    /// The operations on agents.
    pub fn agents() -> Agents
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
        self.engine.principal.check_is_admin()?;
        let defaults = self.engine.defaults()?;
        let version = version.or(defaults.job.agent_settings.version_of(kind).map(str::to_owned));
        install(&self.engine.home, kind, version.as_deref(), &self.engine.variables, notes)
    }
}
