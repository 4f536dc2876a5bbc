//! Queries on learnings.

use stowbox_model::error::Result;
use stowbox_model::learning::Learning;
use stowbox_model::names::RunId;

use super::Database;
use crate::state::database::to_json;
use crate::state::value::params;

impl Database {
    pub(crate) fn save_learning(&self, learning: &Learning) -> Result<()> {
        let query = "INSERT INTO learnings (id, project, run, created_at, row)
                     VALUES ($1, $2, $3, $4, $5) ON CONFLICT (id) DO UPDATE SET row = $5";
        let Learning { id, run, created_at, .. } = learning;
        let project = learning.project.as_deref().unwrap_or_default();
        self.execute(query, params![id, project, run, created_at, to_json(learning)?]).map(drop)
    }

    /// Returns the first few learnings whose ids start with `prefix`.
    pub(crate) fn learnings_by_id(&self, prefix: &str) -> Result<Vec<Learning>> {
        let query = "SELECT row FROM learnings WHERE id >= $1 AND id < $1 || 'g' AND $1 <> ''
                     ORDER BY id LIMIT 5";
        self.select(query, params![prefix])
    }

    /// Returns a project's learnings, oldest first.
    pub(crate) fn learnings_of(&self, project: Option<&str>) -> Result<Vec<Learning>> {
        let query = "SELECT row FROM learnings WHERE project = $1 ORDER BY created_at, id";
        self.select(query, params![project.unwrap_or_default()])
    }

    pub(crate) fn all_learnings(&self) -> Result<Vec<Learning>> {
        self.select("SELECT row FROM learnings ORDER BY project, created_at, id", params![])
    }

    pub(crate) fn count_proposals(&self, run: &RunId) -> Result<u32> {
        let query = "SELECT count(*) FROM learnings WHERE run = $1";
        self.scalar(query, params![run])
    }
}
