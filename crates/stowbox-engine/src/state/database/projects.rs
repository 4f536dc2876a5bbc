//! Queries on stored projects.

use jiff::Timestamp;
use stowbox_model::error::Result;
use stowbox_model::project::{Project, ProjectSummary};

use super::{Database, to_json};
use crate::state::value::params;

impl Database {
    pub(crate) fn project(&self, name: &str) -> Result<Option<Project>> {
        Ok(self.select("SELECT row FROM projects WHERE name = $1", params![name])?.pop())
    }

    pub(crate) fn project_summaries(&self) -> Result<Vec<ProjectSummary>> {
        self.select("SELECT summary FROM projects ORDER BY name", params![])
    }

    /// Saves a project if the stored one is still that of the time `replaced`, and says whether it did.
    pub(crate) fn save_project(
        &self,
        project: &Project,
        replaced: Option<Timestamp>,
    ) -> Result<bool> {
        let (summary, row) = (to_json(&project.summary())?, to_json(project)?);
        let changed = self.execute(
            "INSERT INTO projects (name, updated_at, summary, row) VALUES ($1, $2, $3, $4)
             ON CONFLICT (name) DO UPDATE SET updated_at = $2, summary = $3, row = $4
             WHERE projects.updated_at = $5",
            params![project.name, project.updated_at, summary, row, replaced],
        )?;
        Ok(changed == 1)
    }

    pub(crate) fn delete_project(&self, name: &str) -> Result<bool> {
        Ok(self.execute("DELETE FROM projects WHERE name = $1", params![name])? == 1)
    }
}
