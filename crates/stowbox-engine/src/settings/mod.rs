//! Settings: variables, the project's file and the user's, in that order of precedence.

use crate::Engine;
use crate::error::Result;
use crate::request::RunRequest;

impl Engine {
    /// Returns what the settings ask of every run. A front end lays its own options over it.
    pub fn defaults(&self) -> Result<RunRequest> {
        let store = self.variables.get("STOWBOX_STORE").map(str::to_owned);
        Ok(RunRequest { store, ..RunRequest::default() })
    }
}
