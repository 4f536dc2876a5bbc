//! The workspaces of this machine and of its bucket.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stowbox_files::Root;
use stowbox_model::error::{Error, Result};
use stowbox_model::names::{RunId, WorkspaceName};
use stowbox_snapshot::{Checkpoint, Store};
use utoipa::ToSchema;

use super::Workspaces;
use super::locked::{Intent, LockedWorkspace};
use crate::run::history::open_store;
use crate::run::workspace::Workspace;
use crate::state::database::{Database, WorkspaceRow};

/// A workspace in a listing.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = Workspace)]
pub struct Summary {
    /// Its name.
    #[schema(value_type = String)]
    pub name: WorkspaceName,
    /// The project that it belongs to.
    pub project: Option<String>,
    /// Where it is.
    pub state: WorkspaceState,
    /// The sandbox on it.
    #[schema(value_type = Option<String>)]
    pub sandbox: Option<RunId>,
    /// How many files its newest checkpoint holds or, before the first, its folders.
    pub files: u64,
    /// Their size.
    pub bytes: u64,
    /// Its newest checkpoint.
    pub checkpoint: Option<String>,
    /// When that was taken.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub saved_at: Option<Timestamp>,
    /// When it is deleted, if it has no name of the user's.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Timestamp>,
    /// Whether it holds work that its repository lacks.
    #[serde(rename = "unpushed_work")]
    pub has_unpushed_work: bool,
    /// Whether it has checkpoints that the configured store lacks.
    #[serde(rename = "upload_pending")]
    pub is_upload_pending: bool,
}

/// Where a workspace is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum WorkspaceState {
    /// On this machine, with a sandbox.
    Running,
    /// On this machine.
    Stopped,
    /// Only in the bucket.
    Remote,
}

impl Summary {
    fn new(name: WorkspaceName) -> Self {
        Self {
            name,
            project: None,
            state: WorkspaceState::Stopped,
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

    fn stored(name: WorkspaceName, newest: Checkpoint, store: &Store) -> Result<Self> {
        Ok(Self {
            files: newest.files,
            bytes: newest.bytes,
            checkpoint: Some(newest.id),
            saved_at: Some(newest.time),
            is_upload_pending: store.is_upload_pending(name.as_str())?,
            ..Self::new(name)
        })
    }

    fn add_row(&mut self, row: WorkspaceRow, database: &Database) -> Result<()> {
        self.sandbox = database.active_run(&row.name)?.map(|record| record.id);
        self.state =
            if self.sandbox.is_some() { WorkspaceState::Running } else { WorkspaceState::Stopped };
        (self.project, self.expires_at) = (row.project, row.expires_at);
        self.has_unpushed_work = row.has_unpushed_work;
        Ok(())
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
            let state =
                if found.is_local { WorkspaceState::Stopped } else { WorkspaceState::Remote };
            let summary = Summary::stored(name.clone(), found.newest, &store)?;
            all.insert(name, Summary { state, ..summary });
        }
        for row in database.workspaces()? {
            let summary = all.entry(row.name.clone()).or_insert_with(|| self.measure(&row.name));
            summary.add_row(row, &database)?;
        }
        all.retain(|_, summary| self.engine.principal.sees(summary.project.as_deref()));
        Ok(all.into_values().collect())
    }

    /// Describes one workspace.
    pub fn summary(&self, name: &WorkspaceName) -> Result<Summary> {
        self.describe(&self.open(name, Intent::Read)?)
    }

    pub(super) fn describe(&self, locked: &LockedWorkspace) -> Result<Summary> {
        let (name, store) = (&locked.row.name, &locked.history.store);
        let mut summary = match locked.history.has_checkpoints()? {
            true => Summary::stored(name.clone(), store.find(name.as_str(), None)?, store)?,
            false => self.measure(name),
        };
        summary.add_row(locked.row.clone(), &locked.database).map(|()| summary)
    }

    /// Describes a workspace that has no checkpoint. Its folders may come and go meanwhile.
    fn measure(&self, name: &WorkspaceName) -> Summary {
        let workspace = Workspace::new(&self.engine.home, name.clone());
        let mut summary = Summary::new(name.clone());
        for size in Root::ALL.iter().filter_map(|root| workspace.open(*root).ok()?.size("").ok()) {
            summary.files += size.files;
            summary.bytes += size.bytes;
        }
        summary
    }
}
