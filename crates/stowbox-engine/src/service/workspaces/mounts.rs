//! Workspaces that a sandbox mounts, with `@NAME:DST`.

use stowbox_model::error::{Error, Result};
use stowbox_model::request::SandboxSpec;

use super::Workspaces;
use super::locked::Intent;

impl Workspaces<'_> {
    /// Checks that the caller may see each of them, and that its files are on this machine.
    pub(crate) fn prepare_mounts(&self, sandbox: &SandboxSpec) -> Result<()> {
        for mount in &sandbox.mounts {
            let Some(name) = mount.workspace() else { continue };
            // Only a workspace's own sandbox takes its checkpoints.
            if mount.writable && sandbox.workspace.as_ref() != Some(&name) {
                return Err(Error::invalid(format_args!(
                    "--mount {mount}: another workspace can be mounted only to read"
                )));
            }
            self.open(&name, Intent::Read)?.fill()?;
        }
        Ok(())
    }
}
