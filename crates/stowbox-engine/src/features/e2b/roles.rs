//! Queries on the workspaces that are E2B sandboxes, snapshots or volumes.

use serde::Serialize;
use serde::de::DeserializeOwned;
use stowbox_model::e2b::sandbox::StoredSandbox;
use stowbox_model::error::Result;
use stowbox_model::names::{RunId, WorkspaceName};

use crate::state::database::{Database, params, to_json};

/// What a workspace is in E2B's API.
pub(super) trait Role: Serialize + DeserializeOwned {
    const NAME: &str;

    fn workspace(&self) -> &WorkspaceName;

    fn run(&self) -> Option<&RunId> {
        None
    }
}

impl Role for StoredSandbox {
    const NAME: &str = "lease";

    fn workspace(&self) -> &WorkspaceName {
        &self.id
    }

    fn run(&self) -> Option<&RunId> {
        Some(&self.run)
    }
}

impl Database {
    pub(super) fn save_role<R: Role>(&self, role: &R) -> Result<()> {
        self.execute(
            "INSERT INTO workspace_roles (workspace, role, run, row) VALUES ($1, $2, $3, $4)
             ON CONFLICT (workspace) DO UPDATE SET run = $3, row = $4",
            params![role.workspace(), R::NAME, role.run(), to_json(role)?],
        )?;
        Ok(())
    }

    pub(super) fn role<R: Role>(&self, workspace: &str) -> Result<Option<R>> {
        let query = "SELECT row FROM workspace_roles WHERE workspace = $1 AND role = $2";
        Ok(self.select(query, params![workspace, R::NAME])?.pop())
    }

    pub(super) fn roles<R: Role>(&self) -> Result<Vec<R>> {
        let query = "SELECT row FROM workspace_roles WHERE role = $1 ORDER BY workspace";
        self.select(query, params![R::NAME])
    }
}
