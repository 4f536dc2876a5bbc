//! What a sweep did.

use serde::{Deserialize, Serialize};
use stowbox_model::error::{Error, Result};
use stowbox_model::names::WorkspaceName;
use stowbox_model::record::Record;

/// What a sweep did.
#[derive(Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Sweep {
    /// The runs that it finished or tried to deliver, as they are now.
    pub runs: Vec<Record>,
    /// The workspaces that it deleted.
    pub expired_workspaces: Vec<WorkspaceName>,
    /// What it could not do. One failure does not stop the rest.
    pub errors: Vec<Error>,
}

impl Sweep {
    pub(crate) fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        let result =
            result.inspect_err(|error| tracing::warn!(%error, "the sweep left something undone"));
        result.map_err(|error| self.errors.push(error)).ok()
    }
}
