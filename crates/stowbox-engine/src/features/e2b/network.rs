//! Where a sandbox may connect to: everywhere that is public, less what is denied, plus what is
//! allowed.

use stowbox_model::e2b::egress::{Egress, HostHeaders};
use stowbox_model::error::Result;
use stowbox_model::sandbox_api::SandboxOp;

use super::E2b;

impl E2b<'_> {
    /// Replaces a sandbox's network. Connections that are open stay so.
    pub fn set_egress(&self, id: &str, egress: Egress, headers: &HostHeaders) -> Result<()> {
        let (_lock, mut sandbox) = self.lock(id)?;
        let usual = self.default_request(sandbox.record.project.clone())?.sandbox.allow;
        let rules = egress.rules(usual, headers)?;
        self.engine.authorizer().admit_host_rules(&rules.allow)?;
        if sandbox.has_processes() {
            self.open(&sandbox).ask::<()>(SandboxOp::ReplaceNetwork(rules))?;
        }
        sandbox.stored.config.egress = egress;
        sandbox.stored.headers = super::seal(self.engine, headers)?;
        self.save(sandbox.stored).map(drop)
    }
}
