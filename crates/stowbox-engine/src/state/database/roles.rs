//! Queries on the workspaces that are E2B sandboxes, snapshots or volumes.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Database;
use crate::model::e2b::sandbox::{Lease, Stored};
use crate::model::error::Result;
use crate::model::names::{RunId, WorkspaceName};
use crate::state::database::to_json;
use crate::state::value::{Params, Row, params};

/// What a workspace is in E2B's API.
pub(crate) trait Role: Serialize + DeserializeOwned {
    const NAME: &str;

    fn workspace(&self) -> &WorkspaceName;

    fn run(&self) -> Option<&RunId> {
        None
    }
}

impl Database {
    pub(crate) fn save_role<R: Role>(&self, role: &R) -> Result<()> {
        let query =
            "INSERT INTO workspace_roles (workspace, role, run, row) VALUES ($1, $2, $3, $4)
                     ON CONFLICT (workspace) DO UPDATE SET run = $3, row = $4";
        self.execute(query, params![role.workspace(), R::NAME, role.run(), to_json(role)?])
            .map(drop)
    }

    pub(crate) fn delete_role(&self, workspace: &WorkspaceName) -> Result<()> {
        self.execute("DELETE FROM workspace_roles WHERE workspace = $1", params![workspace])?;
        Ok(())
    }

    pub(crate) fn role<R: Role>(&self, workspace: &str) -> Result<Option<R>> {
        let query = "SELECT row FROM workspace_roles WHERE workspace = $1 AND role = $2";
        Ok(self.select(query, params![workspace, R::NAME])?.pop())
    }

    pub(crate) fn roles<R: Role>(&self) -> Result<Vec<R>> {
        let query = "SELECT row FROM workspace_roles WHERE role = $1 ORDER BY workspace";
        self.select(query, params![R::NAME])
    }

    pub(crate) fn lease(&self, workspace: &str) -> Result<Option<Lease>> {
        Ok(self.leases_where("WHERE workspace_roles.workspace = $1", params![workspace])?.pop())
    }

    pub(crate) fn leases(&self) -> Result<Vec<Lease>> {
        self.leases_where("", params![])
    }

    fn leases_where(&self, condition: &str, params: Params) -> Result<Vec<Lease>> {
        let query =
            format!("SELECT row, record FROM workspace_roles JOIN runs ON id = run {condition}");
        let read = |row: &Row| Ok(Lease { stored: row.json(0)?, record: row.record(1)? });
        self.query(&query, params)?.iter().map(read).collect()
    }
}

impl Role for Stored {
    const NAME: &str = "lease";

    fn workspace(&self) -> &WorkspaceName {
        &self.id
    }

    fn run(&self) -> Option<&RunId> {
        Some(&self.run)
    }
}
