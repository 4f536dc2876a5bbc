//! Imports the host's registry settings into a sandbox, with a placeholder for each credential.
//!
//! Invariant: a setting passes only if it is known by name, so a credential in a form that this
//! module does not know stays outside.

mod cargo;
mod host_files;
mod logins;
mod npm;
mod paths;
mod python;
#[cfg(test)]
mod tests;

use stowbox_model::error::Result;
use stowbox_model::request::RunRequest;
use stowbox_model::variables::Variables;

pub(crate) use logins::Registries;

use super::plan::Plan;
use super::tool::Ecosystem;

impl Registries {
    /// Reads the settings for the tools that `plan` may run.
    pub(crate) fn read(host: &Variables, request: &RunRequest, plan: &Plan) -> Result<Self> {
        let mut registries = Self::new(request);
        for ecosystem in Ecosystem::ALL.into_iter().filter(|ecosystem| plan.uses(*ecosystem)) {
            match ecosystem {
                Ecosystem::Node => npm::import(host, &plan.tools, &mut registries)?,
                Ecosystem::Python => python::import(host, &mut registries)?,
                Ecosystem::Rust => cargo::import(host, &mut registries)?,
            }
        }
        Ok(registries)
    }
}
