//! Queries on runs.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use stowbox_model::error::{Cannot, Error, ErrorKind, Result};
use stowbox_model::names::{RunId, WorkspaceName};
use stowbox_model::page::RunFilter;
use stowbox_model::progress::RunProgress;
use stowbox_model::protocol::VERSION;
use stowbox_model::record::{Record, State};
use stowbox_model::request::RunRequest;
use stowbox_model::stored_record;

use super::Database;
use super::workspaces::HAS_EXPIRED;
use crate::state::database::to_json;
use crate::state::value::{Params, Row, ToValue, params};

/// The part of a run that changes.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Entry {
    #[serde(with = "stored_record")]
    pub(crate) record: Record,
    pub(crate) progress: RunProgress,
}

impl Database {
    pub(crate) fn insert_run(
        &self,
        entry: &Entry,
        request: &RunRequest,
        sealed: Option<&[u8]>,
    ) -> Result<()> {
        let Entry { record, progress } = entry;
        self.execute(
            "INSERT INTO runs (id, workspace, state, created_at, request, record, progress, sealed, project, thread)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)",
            params![
                record.id,
                record.workspace,
                record.state,
                record.created_at,
                to_json(&(VERSION, request))?,
                stored_record::to_json(record)?,
                to_json(progress)?,
                sealed,
                record.project,
                record.thread,
            ],
        )?;
        Ok(())
    }

    pub(crate) fn update_run(&self, Entry { record, progress }: &Entry) -> Result<()> {
        let query = "UPDATE runs SET state = $1, due_at = $2, record = $3, progress = $4,
                     sealed = CASE WHEN $1 = 'done' THEN NULL ELSE sealed END WHERE id = $5";
        let stored = stored_record::to_json(record)?;
        let values = params![record.state, progress.due_at, stored, to_json(progress)?, record.id];
        self.execute(query, values).map(drop)
    }

    pub(crate) fn update_request(&self, id: &RunId, request: &RunRequest) -> Result<()> {
        let query = "UPDATE runs SET request = $1 WHERE id = $2";
        self.execute(query, params![to_json(&(VERSION, request))?, id]).map(drop)
    }

    pub(crate) fn delete_run(&self, id: &RunId) -> Result<()> {
        self.execute("DELETE FROM runs WHERE id = $1", params![id]).map(drop)
    }

    pub(crate) fn entry(&self, id: &RunId) -> Result<Entry> {
        let query = "SELECT record, thread, progress FROM runs WHERE id = $1";
        self.entries(query, params![id])?.pop().ok_or_else(|| no_such_run(id.as_str()))
    }

    /// Returns what a run was asked to do, and its sealed credentials.
    pub(crate) fn request(&self, id: &RunId) -> Result<(RunRequest, Option<Vec<u8>>)> {
        let (version, request, sealed) = self.stored_request(id)?;
        if version > VERSION {
            let message = format!("{id} was started by a newer stowbox");
            return Err(Error::new(ErrorKind::Conflict, message).with_hint("Upgrade stowbox."));
        }
        Ok((serde_json::from_value(request).cannot("read a record")?, sealed))
    }

    /// Returns the protocol version of the program that admitted a run, which is its keeper's.
    pub(crate) fn protocol_version(&self, id: &RunId) -> Result<u32> {
        Ok(self.stored_request(id)?.0)
    }

    /// A request is stored as `[version, request]`, and by version 1 bare. Version 1 cannot read the
    /// pair, so it never finishes a run whose options it does not know.
    fn stored_request(&self, id: &RunId) -> Result<(u32, Value, Option<Vec<u8>>)> {
        let query = "SELECT request, sealed FROM runs WHERE id = $1";
        let row = self.query(query, params![id])?.pop().ok_or_else(|| no_such_run(id.as_str()))?;
        let (version, request) = row.json(0).or_else(|_| row.json(0).map(|bare| (1, bare)))?;
        Ok((version, request, row.get(1)?))
    }

    /// Finds the run whose id starts with `name`, or the latest on the workspace of that name.
    /// With a `project`, no other project's runs are seen.
    pub(crate) fn find_run(&self, name: &str, project: Option<&str>) -> Result<Record> {
        let query = "SELECT record, thread FROM runs WHERE id >= $1 AND id < $1 || 'g' AND $1 <> ''
                         AND ($2 = '' OR project = $2) LIMIT 5";
        let mut matches: Vec<Record> =
            self.records(query, params![name, project.unwrap_or_default()])?;
        let is_whole_id = matches.iter().any(|record| record.id.as_str() == name);
        if let (false, Ok(workspace)) = (is_whole_id, name.parse()) {
            let found = match self.active_run(&workspace)? {
                None if matches.is_empty() => {
                    let filter = RunFilter { workspace: Some(workspace), ..RunFilter::default() };
                    self.runs_before(&filter, None, 1)?.pop()
                }
                active => active,
            };
            matches
                .extend(found.filter(|it| project.is_none() || it.project.as_deref() == project));
        }
        match <[Record; 1]>::try_from(matches) {
            Ok([record]) => Ok(record),
            Err(none) if none.is_empty() => Err(no_such_run(name)),
            Err(several) => {
                let ids: Vec<_> = several.iter().map(|record| record.id.as_str()).collect();
                let message = format!("{name:?} could mean {}", ids.join(" or "));
                Err(Error::new(ErrorKind::Conflict, message).with_hint("Give more of the id."))
            }
        }
    }

    /// Returns the run whose sandbox is on `workspace`.
    pub(crate) fn active_run(&self, workspace: &WorkspaceName) -> Result<Option<Record>> {
        let query = "SELECT record, thread FROM runs
                     WHERE workspace = $1 AND state IN ('starting', 'running', 'finishing')";
        Ok(self.records(query, params![workspace])?.pop())
    }

    /// Returns every run that has been on `workspace`, newest first.
    pub(crate) fn runs_on(&self, workspace: &WorkspaceName) -> Result<Vec<Entry>> {
        let query =
            "SELECT record, thread, progress FROM runs WHERE workspace = $1 AND state <> 'queued'
                     ORDER BY created_at DESC";
        self.entries(query, params![workspace])
    }

    /// Returns, newest first, the runs whose pull request may have this number, in any repository.
    pub(crate) fn runs_with_pull_request(&self, number: u64) -> Result<Vec<Record>> {
        let query = "SELECT record, thread FROM runs WHERE record LIKE $1 ORDER BY created_at DESC";
        self.records(query, params![format!("%/{number}\"%")])
    }

    /// Returns the newest `count` runs that `filter` selects, from before a time and an id.
    pub(crate) fn runs_before(
        &self,
        filter: &RunFilter,
        before: Option<(i64, RunId)>,
        count: usize,
    ) -> Result<Vec<Record>> {
        let (time, id) = before.map_or((i64::MAX, String::new()), |(time, id)| (time, id.0));
        let mut query =
            "SELECT record, thread FROM runs WHERE (created_at, id) < ($1, $2)".to_owned();
        let mut values: Vec<&dyn ToValue> = vec![&time, &id, &count];
        if !filter.states.is_empty() {
            query += &format!(" AND state IN ({})", listed(&filter.states));
        }
        let workspace = filter.workspace.as_ref().map(ToString::to_string);
        for (column, value) in [("project", &filter.project), ("workspace", &workspace)] {
            if value.is_some() {
                values.push(value);
                query += &format!(" AND {column} = ${}", values.len());
            }
        }
        self.records(&(query + " ORDER BY created_at DESC, id DESC LIMIT $3"), &values)
    }

    pub(crate) fn count_runs(&self, states: &[State]) -> Result<u64> {
        let query = format!("SELECT COUNT(*) FROM runs WHERE state IN ({})", listed(states));
        self.scalar(&query, params![])
    }

    /// Returns the oldest `count` queued runs whose workspace is free.
    pub(crate) fn next_in_queue(&self, count: u64) -> Result<Vec<RunId>> {
        let query = "SELECT id FROM runs AS queued WHERE state = 'queued' AND NOT EXISTS (
                         SELECT 1 FROM runs WHERE workspace = queued.workspace
                             AND state IN ('starting', 'running', 'finishing'))
                     ORDER BY created_at, id LIMIT $1";
        self.column(query, params![count])
    }

    /// Returns the runs that are not done, oldest first.
    pub(crate) fn unfinished_runs(&self) -> Result<Vec<Entry>> {
        let query =
            "SELECT record, thread, progress FROM runs WHERE state <> 'done' ORDER BY created_at";
        self.entries(query, params![])
    }

    /// Returns the ids of the runs that have a sandbox, without reading their records.
    pub(crate) fn live_run_ids(&self) -> Result<Vec<RunId>> {
        let query = "SELECT id FROM runs WHERE state IN ('starting', 'running', 'finishing')";
        self.column(query, params![])
    }

    pub(crate) fn queued_run_ids(&self) -> Result<Vec<RunId>> {
        self.column("SELECT id FROM runs WHERE state = 'queued'", params![])
    }

    pub(crate) fn run_ids_since(&self, time: Timestamp) -> Result<Vec<RunId>> {
        self.column("SELECT id FROM runs WHERE created_at >= $1", params![time])
    }

    pub(crate) fn all_records(&self) -> Result<Vec<Record>> {
        self.records("SELECT record, thread FROM runs ORDER BY created_at", params![])
    }

    /// Returns the runs in `state` whose due time has come.
    pub(crate) fn due_run_ids(&self, state: State) -> Result<Vec<RunId>> {
        let query = "SELECT id FROM runs WHERE due_at <= $1 AND state = $2";
        self.column(query, params![Timestamp::now(), state])
    }

    /// Says whether a retry, a log's end or a workspace's is due.
    pub(crate) fn has_anything_due(&self) -> Result<bool> {
        let query = format!(
            "SELECT EXISTS (SELECT 1 FROM runs WHERE due_at <= $1)
                         OR EXISTS (SELECT 1 FROM workspaces WHERE {HAS_EXPIRED})"
        );
        self.scalar(&query, params![Timestamp::now()])
    }

    fn records(&self, query: &str, params: Params) -> Result<Vec<Record>> {
        self.query(query, params)?.iter().map(|row| self.record_in(row)).collect()
    }

    /// Reads a row that starts with the columns `record` and `thread`.
    pub(super) fn record_in(&self, row: &Row) -> Result<Record> {
        let mut record = row.record(0)?;
        let mut thread: Option<RunId> = row.get(1)?;
        if thread.is_none() {
            self.join_threads()?;
            thread = self.thread_of(&record.id)?;
        }
        record.thread = thread.unwrap_or(record.thread);
        Ok(record)
    }

    pub(super) fn entries(&self, query: &str, params: Params) -> Result<Vec<Entry>> {
        let read = |row: &Row| Ok(Entry { record: self.record_in(row)?, progress: row.json(2)? });
        self.query(query, params)?.iter().map(read).collect()
    }
}

fn listed(states: &[State]) -> String {
    states.iter().map(|state| format!("'{}'", state.as_str())).collect::<Vec<_>>().join(", ")
}

fn no_such_run(name: &str) -> Error {
    Error::new(ErrorKind::NotFound, format_args!("no sandbox or run has the id {name:?}"))
        .with_hint("List them with `stowbox ps --all`.")
}
