//! The workspaces of this machine and of its bucket.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;
use stowbox_files::Root;

use super::Workspaces;
use crate::error::{Error, Result};
use crate::history::open_store;
use crate::names::{RunId, WorkspaceName};
use crate::workspace::Workspace;

/// A workspace in a listing.
#[derive(Debug, Clone, Serialize)]
pub struct Summary {
    /// Its name.
    pub name: WorkspaceName,
    /// Where it is.
    pub state: Place,
    /// The sandbox on it.
    pub sandbox: Option<RunId>,
    /// How many files its newest checkpoint holds or, before the first, its folders.
    pub files: u64,
    /// Their size.
    pub bytes: u64,
    /// Its newest checkpoint.
    pub checkpoint: Option<String>,
    /// When that was taken.
    pub saved_at: Option<Timestamp>,
    /// When it is deleted, if it has no name of the user's.
    pub expires_at: Option<Timestamp>,
    /// Whether it holds work that its repository lacks.
    pub has_unpushed_work: bool,
    /// Whether it has checkpoints that the configured store lacks.
    pub is_upload_pending: bool,
}

/// Where a workspace is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    /// On this machine, with a sandbox.
    Running,
    /// On this machine.
    Stopped,
    /// Only in the bucket.
    Remote,
}

impl Summary {
    fn new(name: WorkspaceName, state: Place) -> Self {
        Self {
            name,
            state,
            sandbox: None,
            files: 0,
            bytes: 0,
            checkpoint: None,
            saved_at: None,
            expires_at: None,
            has_unpushed_work: false,
            is_upload_pending: false,
        }
    }
}

impl Workspaces<'_> {
    /// Lists the workspaces by name.
    pub fn list(&self) -> Result<Vec<Summary>> {
        let (home, database) = (&self.engine.home, self.engine.database()?);
        let store = open_store(home, self.configured_store()?.as_deref(), &self.engine.variables)?;
        let stored = store.workspaces().or_else(|error| {
            let here = store.local().workspaces()?;
            (self.warnings)(&format!("only this machine's are listed: {}", Error::from(error)));
            Ok::<_, Error>(here)
        })?;

        let mut all = BTreeMap::new();
        for found in stored {
            let Ok(name) = found.name.parse::<WorkspaceName>() else { continue };
            let state = if found.is_local { Place::Stopped } else { Place::Remote };
            let summary = Summary {
                files: found.newest.files,
                bytes: found.newest.bytes,
                checkpoint: Some(found.newest.id),
                saved_at: Some(found.newest.time),
                is_upload_pending: store.is_upload_pending(&found.name)?,
                ..Summary::new(name.clone(), state)
            };
            all.insert(name, summary);
        }
        for row in database.workspaces()? {
            let sandbox = database.occupant(&row.name)?.map(|record| record.id);
            let summary = all.entry(row.name.clone()).or_insert_with(|| self.measure(&row.name));
            summary.state = if sandbox.is_some() { Place::Running } else { Place::Stopped };
            summary.sandbox = sandbox;
            (summary.expires_at, summary.has_unpushed_work) =
                (row.expires_at, row.has_unpushed_work);
        }
        Ok(all.into_values().collect())
    }

    /// Describes a workspace that has no checkpoint. Its folders may come and go meanwhile.
    fn measure(&self, name: &WorkspaceName) -> Summary {
        let workspace = Workspace::new(&self.engine.home, name.clone());
        let mut summary = Summary::new(name.clone(), Place::Stopped);
        for size in Root::ALL.iter().filter_map(|root| workspace.open(*root).ok()?.size("").ok()) {
            summary.files += size.files;
            summary.bytes += size.bytes;
        }
        summary
    }
}
