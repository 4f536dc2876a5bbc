//! Queries on a cluster's pods, and on the logs that they send.

use std::net::SocketAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stowbox_model::error::Result;
use stowbox_model::names::RunId;
use stowbox_model::record::Record;
use stowbox_model::stored_record;

use super::runs::Entry;
use super::{Database, to_json};
use crate::state::value::{Params, Row, params};

const PODS_AT_ONCE: u32 = 256;

/// The pod that owns a run. Any other of that run has been replaced.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct PodRow {
    pub(crate) run: RunId,
    pub(crate) name: String,
    #[serde(rename = "duty")]
    pub(crate) purpose: PodPurpose,
    pub(crate) stage: PodStage,
    /// When Kubernetes ends it.
    pub(crate) ends_at: Timestamp,
}

/// What a pod is for.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PodPurpose {
    /// The run, from its start to its end.
    Keep,
    /// The finisher of a run whose pod has vanished.
    Finish,
    /// Another try at delivery. The workspace may be another run's by now, so it is only read.
    Redeliver,
}

/// How far a pod has come.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PodStage {
    /// Kubernetes may not know of it yet.
    #[serde(rename = "ordered")]
    Pending,
    Created,
    /// It has been given its run, and listens at this address.
    Enrolled(SocketAddr),
    /// It is only waiting to be deleted.
    Over,
}

impl Database {
    /// Puts `pod` in place of any earlier one of its run.
    pub(crate) fn insert_pod(
        &self,
        pod: &PodRow,
        due: Timestamp,
        sealed: Option<&[u8]>,
    ) -> Result<()> {
        self.execute(
            "INSERT INTO pods (run, name, due_at, heard_at, row, sealed) VALUES ($1, $2, $3, $4, $5, $6)
             ON CONFLICT (run) DO UPDATE SET name = $2, due_at = $3, heard_at = $4, row = $5, sealed = $6",
            params![pod.run, pod.name, due, Timestamp::now(), to_json(pod)?, sealed],
        )?;
        Ok(())
    }

    /// Moves a pod on to `stage`, and says whether it was still as `pod` has it.
    pub(crate) fn advance_pod(
        &self,
        pod: &PodRow,
        stage: PodStage,
        due: Timestamp,
    ) -> Result<bool> {
        let next = to_json(&PodRow { stage, ..pod.clone() })?;
        let query = "UPDATE pods SET row = $1, due_at = $2 WHERE run = $3 AND row = $4";
        Ok(self.execute(query, params![next, due, pod.run, to_json(pod)?])? == 1)
    }

    /// Records a heartbeat, and says whether the pod still owns its run.
    pub(crate) fn record_heartbeat(&self, name: &str, due: Timestamp) -> Result<bool> {
        let query = "UPDATE pods SET heard_at = $1, due_at = $2, sealed = NULL WHERE name = $3";
        Ok(self.execute(query, params![Timestamp::now(), due, name])? == 1)
    }

    pub(crate) fn pod_of(&self, run: &RunId) -> Result<Option<PodRow>> {
        Ok(self.select("SELECT row FROM pods WHERE run = $1", params![run])?.pop())
    }

    pub(crate) fn pod_named(&self, name: &str) -> Result<Option<PodRow>> {
        Ok(self.select("SELECT row FROM pods WHERE name = $1", params![name])?.pop())
    }

    pub(crate) fn sealed_for_pod(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let found = self.column("SELECT sealed FROM pods WHERE name = $1", params![name])?.pop();
        Ok(found.flatten())
    }

    /// Returns some of the pods that are due for a check, each with the time of its last heartbeat.
    pub(crate) fn due_pods(&self) -> Result<Vec<(PodRow, Timestamp)>> {
        let query = "SELECT row, heard_at FROM pods WHERE due_at <= $1 ORDER BY due_at LIMIT $2";
        self.pods_with_heartbeat(query, params![Timestamp::now(), PODS_AT_ONCE])
    }

    /// The same, for one run.
    pub(crate) fn due_pod_of(&self, run: &RunId) -> Result<Option<(PodRow, Timestamp)>> {
        let query = "SELECT row, heard_at FROM pods WHERE run = $1 AND due_at <= $2";
        Ok(self.pods_with_heartbeat(query, params![run, Timestamp::now()])?.pop())
    }

    pub(crate) fn pod_names(&self) -> Result<Vec<String>> {
        self.column("SELECT name FROM pods", params![])
    }

    pub(crate) fn delete_pod(&self, name: &str) -> Result<()> {
        self.execute("DELETE FROM pods WHERE name = $1", params![name]).map(drop)
    }

    fn pods_with_heartbeat(&self, query: &str, params: Params) -> Result<Vec<(PodRow, Timestamp)>> {
        let read = |row: &Row| Ok((row.json(0)?, row.get(1)?));
        self.query(query, params)?.iter().map(read).collect()
    }

    /// Returns a run's record, and what [`Self::update_run_if`] knows it by.
    pub(crate) fn versioned_record(&self, run: &RunId) -> Result<(Record, String)> {
        let text: String = self.scalar("SELECT record FROM runs WHERE id = $1", params![run])?;
        Ok((stored_record::from_json(&text)?, text))
    }

    /// Saves a run that is not done, and says whether its record was still that `version`.
    pub(crate) fn update_run_if(&self, entry: &Entry, version: &str) -> Result<bool> {
        let Entry { record, progress } = entry;
        let query = "UPDATE runs SET state = $1, due_at = $2, record = $3, progress = $4
                     WHERE id = $5 AND record = $6";
        let stored = stored_record::to_json(record)?;
        let values =
            params![record.state, progress.due_at, stored, to_json(progress)?, record.id, version];
        Ok(self.execute(query, values)? == 1)
    }

    /// A piece that is sent again has the same start and the same bytes.
    pub(crate) fn add_to_log(&self, run: &RunId, start: u64, bytes: &[u8]) -> Result<()> {
        let query =
            "INSERT INTO logs (run, start, bytes) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
        self.execute(query, params![run, start, bytes]).map(drop)
    }

    /// Returns the next few pieces of a log.
    pub(crate) fn log_from(&self, run: &RunId, start: u64) -> Result<Vec<Vec<u8>>> {
        let query = "SELECT bytes FROM logs WHERE run = $1 AND start >= $2 ORDER BY start LIMIT 16";
        self.column(query, params![run, start])
    }

    pub(crate) fn delete_log(&self, run: &RunId) -> Result<()> {
        self.execute("DELETE FROM logs WHERE run = $1", params![run]).map(drop)
    }
}
