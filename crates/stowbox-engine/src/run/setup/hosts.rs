//! The hosts that count as a project's registries.

use std::collections::BTreeSet;
use std::path::Path;

use stowbox_egress::HostRule;
use stowbox_model::error::Result;

use super::plan::Plan;
use super::tool::Ecosystem;
use crate::state::home::{Home, Lock};
use crate::state::versioned_file::VersionedFile;

/// The hosts that a project's setup has reached, by setup's own rules and not by `--allow`. The
/// list only grows, because a setup that finds its packages in the cache reaches nothing.
pub(crate) struct ReachedHosts(VersionedFile);

impl ReachedHosts {
    /// No sandbox may be able to see `folder`.
    pub(crate) fn in_folder(folder: &Path) -> Result<Self> {
        VersionedFile::new(folder, "registries.json").map(Self)
    }

    /// Says whether setup has ever run on this machine.
    pub(crate) fn exists(&self) -> Result<bool> {
        Ok(self.read()?.is_some())
    }

    /// Returns a rule for each. A private address is open only while the host's settings name it.
    pub(crate) fn rules(&self, named: &BTreeSet<HostRule>) -> Result<Vec<HostRule>> {
        let mut rules = BTreeSet::new();
        for host in self.read()?.unwrap_or_default() {
            let own: Vec<_> = named.iter().filter(|it| host.includes(it)).cloned().collect();
            if own.is_empty() && !host.names_private_address() {
                rules.insert(host.public_only());
            }
            rules.extend(own);
        }
        Ok(Vec::from_iter(rules))
    }

    pub(crate) fn add(&self, home: &Home, hosts: Vec<HostRule>) -> Result<()> {
        let _lock = home.lock(Lock::Caches)?;
        let mut all = self.read()?.unwrap_or_default();
        all.extend(hosts);
        self.0.write(&all)
    }

    fn read(&self) -> Result<Option<BTreeSet<HostRule>>> {
        self.0.read()
    }
}

/// Returns the registries that the tools of `plan` use when nothing names another.
pub(crate) fn default_registries(plan: &Plan) -> impl Iterator<Item = HostRule> {
    let used = Ecosystem::ALL.into_iter().filter(|ecosystem| plan.uses(*ecosystem));
    let hosts = used.flat_map(|ecosystem| match ecosystem {
        Ecosystem::Node => ["registry.npmjs.org", "registry.yarnpkg.com"],
        Ecosystem::Python => ["pypi.org", "files.pythonhosted.org"],
        Ecosystem::Rust => ["index.crates.io", "static.crates.io"],
    });
    hosts.filter_map(|host| host.parse().ok()).map(HostRule::public_only)
}
