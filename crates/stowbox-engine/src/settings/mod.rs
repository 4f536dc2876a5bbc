//! Settings: variables, the project's file and the user's, in that order of precedence.

mod env_file;
mod text;

pub use env_file::read_env_file;

use crate::Engine;
use crate::error::{Error, Result};
use crate::names::WorkspaceName;
use crate::request::RunRequest;

impl Engine {
    /// Returns what the settings ask of every run. A front end lays its own options over it.
    pub fn defaults(&self) -> Result<RunRequest> {
        let store = self.variables.get("STOWBOX_STORE").map(str::to_owned);
        Ok(RunRequest { store, ..RunRequest::default() })
    }
}

/// A project's name follows a workspace's rules, so it too is safe as a file name.
pub(crate) fn check_project_name(name: &str) -> Result<()> {
    name.parse::<WorkspaceName>().map(drop).map_err(|_| {
        Error::invalid(format_args!(
            "{name:?} cannot name a project: use up to 100 letters, digits, `.`, `_` and `-`, \
             starting with a letter or digit"
        ))
    })
}
