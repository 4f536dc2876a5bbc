//! The queries on E2B sandboxes that expiry needs. The others are in `features/e2b`.

use stowbox_model::e2b::sandbox::E2bSandbox;
use stowbox_model::error::Result;
use stowbox_model::names::WorkspaceName;

use super::Database;
use crate::state::value::{Params, Row, params};

impl Database {
    pub(crate) fn delete_role(&self, workspace: &WorkspaceName) -> Result<()> {
        self.execute("DELETE FROM workspace_roles WHERE workspace = $1", params![workspace])?;
        Ok(())
    }

    pub(crate) fn e2b_sandbox(&self, workspace: &str) -> Result<Option<E2bSandbox>> {
        Ok(self
            .e2b_sandboxes_where("WHERE workspace_roles.workspace = $1", params![workspace])?
            .pop())
    }

    pub(crate) fn e2b_sandboxes(&self) -> Result<Vec<E2bSandbox>> {
        self.e2b_sandboxes_where("", params![])
    }

    fn e2b_sandboxes_where(&self, condition: &str, params: Params) -> Result<Vec<E2bSandbox>> {
        let query = format!(
            "SELECT record, thread, row FROM workspace_roles JOIN runs ON id = run {condition}"
        );
        let read =
            |row: &Row| Ok(E2bSandbox { stored: row.json(2)?, record: self.record_in(row)? });
        self.query(&query, params)?.iter().map(read).collect()
    }
}
