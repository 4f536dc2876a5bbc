//! Where a lease may connect to: everywhere that is public, less what is denied, plus what is allowed.

use super::Leases;
use crate::model::e2b::egress::{Egress, HostHeaders};
use crate::model::e2b::sandbox::Sealed;
use crate::model::error::Result;
use crate::model::sandbox_api::SandboxOp;

impl Leases<'_> {
    /// Replaces a lease's network. Connections that are open stay so.
    pub fn set_egress(&self, id: &str, egress: Egress, headers: &HostHeaders) -> Result<()> {
        let (_turn, mut lease) = self.hold(id)?;
        let rules = egress
            .rules(self.usual_request(lease.record.project.clone())?.sandbox.allow, headers)?;
        rules.allow.iter().try_for_each(|rule| self.engine.authorizer().check_host_rule(rule))?;
        if lease.has_processes() {
            self.living(&lease).ask::<()>(SandboxOp::ReplaceNetwork(rules))?;
        }
        lease.stored.terms.egress = egress;
        lease.stored.headers = Sealed::new(self.engine, headers)?;
        self.save(lease.stored).map(drop)
    }
}
