//! The form in which a [`Record`] is stored, and sent between stowbox's own processes.
//!
//! `Record`'s own `Serialize` is what users see in `--json`, REST and webhooks. This form is a
//! second list of its fields, so a change to either leaves the other alone, and a new field does not
//! compile until it is listed here. Give a new field `#[serde(default)]`: older rows lack it.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use stowbox_agents::AgentKind;
use stowbox_egress::{NetworkReport, Usage};
use stowbox_git::{Branch, BranchName, ChangeSize, Oid, Remote};

use super::error::{self, Cannot, Error};
use super::limits::effective::EffectiveLimits;
use super::names::{RunId, WorkspaceName};
use super::ports::Published;
use super::record::{CheckOutcome, Ending, Record, State};

/// Encodes a record for the database.
pub fn to_json(record: &Record) -> error::Result<String> {
    let json = serialize(record, serde_json::value::Serializer).cannot("encode a record")?;
    Ok(json.to_string())
}

/// Decodes a record from the database.
pub fn from_json(text: &str) -> error::Result<Record> {
    deserialize(&mut serde_json::Deserializer::from_str(text)).cannot("read a record")
}

/// For `#[serde(with)]` on a record or a box of one.
pub fn serialize<S: Serializer>(record: &impl Borrow<Record>, to: S) -> Result<S::Ok, S::Error> {
    StoredRecord::serialize(record.borrow(), to)
}

/// Reads a record in its stored form, for `#[serde(with)]`.
pub fn deserialize<'de, D: Deserializer<'de>, R: From<Record>>(from: D) -> Result<R, D::Error> {
    let mut record = StoredRecord::deserialize(from)?;
    // Version 0.1.0 wrote no thread. The database has a column that overrides this guess.
    if record.thread == RunId::default() {
        record.thread = record.continues.as_ref().unwrap_or(&record.id).clone();
    }
    Ok(record.into())
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Record")]
struct StoredRecord {
    id: RunId,
    #[serde(default)]
    thread: RunId,
    workspace: WorkspaceName,
    project: Option<String>,
    labels: BTreeMap<String, String>,
    state: State,
    exit_code: Option<i32>,
    signal: Option<String>,
    ending: Option<Ending>,
    error: Option<Error>,
    delivery_error: Option<Error>,
    keeper_pid: Option<i32>,
    created_at: Timestamp,
    deadline: Timestamp,
    paused_at: Option<Timestamp>,
    ended_at: Option<Timestamp>,
    task: Option<String>,
    command: Option<Vec<String>>,
    agent: Option<AgentKind>,
    model: Option<String>,
    credential: Option<String>,
    last_words: Option<String>,
    session: Option<String>,
    conversation_id: Option<String>,
    check: Option<CheckOutcome>,
    continues: Option<RunId>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    read_only: bool,
    usage: Option<Usage>,
    image: Option<String>,
    image_id: Option<String>,
    dir: Option<PathBuf>,
    repo: Option<Remote>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    head_repo: Option<Remote>,
    base: Option<BranchName>,
    branch: Option<BranchName>,
    commit: Option<Oid>,
    pushed: bool,
    changes: Option<ChangeSize>,
    side_branches: Vec<Branch>,
    pull_request: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    no_pull_request: Option<String>,
    draft: Option<bool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    comments_posted: Option<usize>,
    checkpoint: Option<String>,
    workspace_kept: Option<bool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    fork: Option<WorkspaceName>,
    limits: Option<EffectiveLimits>,
    network: NetworkReport,
    #[serde(default)]
    published: Vec<Published>,
    warnings: Vec<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A record in the form that version 0.1.0 stores.
    const RELEASED: &str = r#"{"id":"7903b5c1a960","workspace":"shop","project":null,"labels":{},
        "state":"done","exit_code":0,"signal":null,"ending":"exited","error":null,
        "delivery_error":null,"keeper_pid":null,"created_at":"2026-12-30T03:40:52.421708363Z",
        "deadline":"2026-12-30T04:40:52.421708363Z","paused_at":null,
        "ended_at":"2026-12-30T03:40:52.447179241Z","task":null,"command":["make"],"agent":null,
        "model":null,"credential":null,"last_words":null,"session":null,"conversation_id":null,
        "check":null,"continues":null,"usage":null,"image":null,"image_id":null,"dir":null,
        "repo":null,"base":null,"branch":null,"commit":null,"pushed":false,"changes":null,
        "side_branches":[],"pull_request":null,"draft":null,"checkpoint":"c06644c6afeb",
        "workspace_kept":true,"limits":{"memory":{"limit":12636389376,"by":"cgroup_v1"},
        "cpus":{"limit":null,"by":"cgroup_v1"},"pids":{"limit":4096,"by":"cgroup_v1"},
        "disk":{"limit":21474836480,"by":"watch"},"idle_timeout":null,"max_log":67108864},
        "network":{"reached":[],"refused":[],"unlisted":0},"published":[],"warnings":[]}"#;

    #[test]
    fn a_released_record_is_written_back_with_only_its_thread_added() {
        let record: Record = from_json(RELEASED).unwrap();
        let written = to_json(&record).unwrap().replace(r#""thread":"7903b5c1a960","#, "");
        assert_eq!(written, RELEASED.replace([' ', '\n'], ""));
    }
}
