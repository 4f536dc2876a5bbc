//! Queries on secrets. Their values come and go sealed.

use stowbox_model::error::Result;
use stowbox_model::secret::SecretSummary;

use super::Database;
use crate::state::database::to_json;
use crate::state::value::params;

impl Database {
    pub(crate) fn save_secret(&self, secret: &SecretSummary, sealed: &[u8]) -> Result<()> {
        let project = secret.project.as_deref().unwrap_or_default();
        let query = "INSERT INTO secrets (project, name, row, sealed) VALUES ($1, $2, $3, $4)
                     ON CONFLICT (project, name) DO UPDATE SET row = $3, sealed = $4";
        self.execute(query, params![project, secret.name, to_json(secret)?, sealed]).map(drop)
    }

    /// Returns the project's own secret of that name, or else the one of every project.
    pub(crate) fn secret(
        &self,
        project: Option<&str>,
        name: &str,
    ) -> Result<Option<(SecretSummary, Vec<u8>)>> {
        let query = "SELECT row, sealed FROM secrets WHERE project IN ($1, '') AND name = $2
                     ORDER BY project DESC LIMIT 1";
        let found = self.query(query, params![project.unwrap_or_default(), name])?.pop();
        found.map(|row| Ok((row.json(0)?, row.get(1)?))).transpose()
    }

    pub(crate) fn secrets(&self) -> Result<Vec<SecretSummary>> {
        self.select("SELECT row FROM secrets ORDER BY name, project", params![])
    }

    pub(crate) fn delete_secret(
        &self,
        project: Option<&str>,
        name: &str,
    ) -> Result<Option<SecretSummary>> {
        let query = "DELETE FROM secrets WHERE project = $1 AND name = $2 RETURNING row";
        Ok(self.select(query, params![project.unwrap_or_default(), name])?.pop())
    }
}
