//! Queries on workspaces.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stowbox_git::Remote;
use stowbox_model::error::Result;
use stowbox_model::names::{RunId, WorkspaceName};
use stowbox_model::progress::{RunProgress, Touched};

use super::Database;
use crate::state::database::to_json;
use crate::state::value::params;

/// What is known of a workspace besides its files.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct WorkspaceRow {
    pub(crate) name: WorkspaceName,
    /// The project that it belongs to.
    pub(crate) project: Option<String>,
    /// One that the user named is deleted only by the user.
    pub(crate) is_named: bool,
    pub(crate) created_at: Timestamp,
    pub(crate) expires_at: Option<Timestamp>,
    /// The latest run that was admitted to it.
    pub(crate) last_run: Option<RunId>,
    /// The repository that it was last run on.
    pub(crate) repo: Option<Remote>,
    /// The host folder that replaced its project in its latest run.
    pub(crate) dir: Option<PathBuf>,
    /// The bucket or folder that it last uploaded to.
    pub(crate) store: Option<String>,
    /// It holds work that the repository lacks, so it never expires.
    pub(crate) has_unpushed_work: bool,
    /// The exposed secrets that its files may hold, sealed, so that no later run pushes one.
    pub(crate) exposed: Option<Vec<u8>>,
    /// The workspace that it was forked from, with which its files may share blocks.
    pub(crate) forked_from: Option<WorkspaceName>,
}

impl WorkspaceRow {
    /// Says whether it has work that its repository lacks, once its last run has got this far.
    pub(crate) fn is_unpushed_after(&self, progress: &RunProgress) -> bool {
        match &progress.rescue {
            Some(rescue) => {
                rescue.work_remains || (rescue.has_commits() && progress.delivery.is_none())
            }
            None => {
                self.has_unpushed_work
                    || progress.withheld_commits.is_some()
                    || (self.repo.is_some() && progress.touched == Touched::Project)
            }
        }
    }

    pub(crate) fn new(name: WorkspaceName, is_named: bool) -> Self {
        let created_at = Timestamp::now();
        Self {
            name,
            project: None,
            is_named,
            created_at,
            expires_at: None,
            last_run: None,
            exposed: None,
            repo: None,
            dir: None,
            store: None,
            has_unpushed_work: false,
            forked_from: None,
        }
    }
}

/// Holds for a workspace whose time was up by `$1`, and that no unfinished run needs.
pub(super) const HAS_EXPIRED: &str = "expires_at <= $1
    AND (SELECT count(*) FROM runs WHERE workspace = name AND state <> 'done') = 0";

impl Database {
    pub(crate) fn workspace(&self, name: &WorkspaceName) -> Result<Option<WorkspaceRow>> {
        Ok(self.select("SELECT row FROM workspaces WHERE name = $1", params![name])?.pop())
    }

    pub(crate) fn workspaces(&self) -> Result<Vec<WorkspaceRow>> {
        self.select("SELECT row FROM workspaces ORDER BY name", params![])
    }

    pub(crate) fn save_workspace(&self, row: &WorkspaceRow) -> Result<()> {
        let query = "INSERT INTO workspaces (name, expires_at, row) VALUES ($1, $2, $3)
                     ON CONFLICT (name) DO UPDATE SET expires_at = $2, row = $3";
        self.execute(query, params![row.name, row.expires_at, to_json(row)?]).map(drop)
    }

    pub(crate) fn delete_workspace(&self, name: &WorkspaceName) -> Result<()> {
        self.delete_role(name)?;
        self.execute("DELETE FROM workspaces WHERE name = $1", params![name]).map(drop)
    }

    /// Returns the workspaces whose time is up, and that no unfinished run needs.
    pub(crate) fn expired_workspaces(&self) -> Result<Vec<WorkspaceName>> {
        let query = format!("SELECT row FROM workspaces WHERE {HAS_EXPIRED}");
        let rows: Vec<WorkspaceRow> = self.select(&query, params![Timestamp::now()])?;
        Ok(rows.into_iter().map(|row| row.name).collect())
    }
}
