//! Queries on threads, and the threads of runs that were recorded without one.
//!
//! A run's thread is a column, since an older keeper drops it from the record that it rewrites.

use std::collections::HashMap;

use serde::Deserialize;
use stowbox_model::error::Result;
use stowbox_model::names::RunId;

use super::{Database, Entry, params};

/// What decides a run's thread. The rest of an old record need not be readable.
#[derive(Default, Deserialize)]
struct Links {
    continues: Option<RunId>,
    repo: Option<String>,
    branch: Option<String>,
}

impl Database {
    /// Returns the runs of `thread` that have left the queue, newest first.
    pub(crate) fn runs_of_thread(&self, thread: &RunId) -> Result<Vec<Entry>> {
        self.join_threads()?;
        let query = "SELECT record, thread, progress FROM runs
                     WHERE thread = $1 AND state <> 'queued' ORDER BY created_at DESC, id DESC";
        self.entries(query, params![thread])
    }

    /// Gives a thread to each run that has none: that of the run which it continues, or else of the
    /// last one on its workspace and branch. It can be interrupted and repeated.
    pub(super) fn join_threads(&self) -> Result<()> {
        let query = "SELECT id, thread, workspace, record FROM runs
                     WHERE workspace IN (SELECT workspace FROM runs WHERE thread IS NULL)
                     ORDER BY created_at, id";
        let mut by_branch = HashMap::new();
        for row in self.query(query, params![])? {
            let (id, known): (RunId, Option<RunId>) = (row.get(0)?, row.get(1)?);
            let Links { continues, repo, branch } = row.json(3).unwrap_or_default();
            let workspace: String = row.get(2)?;
            let place = branch.map(|branch| (workspace, repo, branch));
            let thread = match known {
                Some(thread) => thread,
                None => {
                    let continued = continues.map(|id| self.thread_of(&id)).transpose()?.flatten();
                    let on_branch = || by_branch.get(place.as_ref()?).cloned();
                    let thread = continued.or_else(on_branch).unwrap_or_else(|| id.clone());
                    self.execute("UPDATE runs SET thread = $1 WHERE id = $2", params![thread, id])?;
                    thread
                }
            };
            by_branch.extend(place.map(|place| (place, thread)));
        }
        Ok(())
    }

    pub(super) fn thread_of(&self, run: &RunId) -> Result<Option<RunId>> {
        let found: Vec<Option<RunId>> =
            self.column("SELECT thread FROM runs WHERE id = $1", params![run])?;
        Ok(found.into_iter().flatten().next())
    }
}
