//! Collects the rules that a run's commits must pass before they reach its remote.

use stowbox_git::Policy;
use stowbox_model::error::Result;

use super::handle::Run;
use super::{injection, withheld};

impl Run {
    /// The rules for this run's commits.
    pub(crate) fn policy(&self) -> Result<Policy> {
        // Without the run's secrets, a commit that holds one would pass.
        self.unseal_error.clone().map_or(Ok(()), Err)?;
        let secrets = self.scanner()?;
        Ok(Policy {
            only: self.request.git.only.clone(),
            allow_secrets_in: self.request.git.allow_secrets_in.clone(),
            unverifiable: withheld::cover_unknown_secrets(self, &secrets)?,
            secrets,
            injected: injection::all(self)?.project_files(),
            no_push: self.request.git.no_push || self.request.internal.lineage.is_attempt,
            read_only: self.request.git.read_only,
            allow_ci_changes: self.request.git.allow_ci_changes,
            ..Policy::default()
        })
    }
}
