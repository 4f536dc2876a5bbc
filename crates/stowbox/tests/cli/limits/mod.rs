//! Limits on memory, processors, processes, disk, idleness and logs.
//!
//! Run by root on a machine with cgroups, these cover both the kernel's limits and the watch.

mod disk;
mod idle;
mod machine;
mod memory;
mod processes;

use serde_json::Value;

use crate::support::{Output, TestEnv, text};

/// Checks that a limit ended the run, in words that hold `cause`, and that `saved` was kept.
#[track_caller]
fn assert_ended_by_limit(env: &TestEnv, output: Output, cause: &str) -> Value {
    let record = output.exits_with(137).json();
    assert_eq!((text(&record, "ending"), text(&record, "state")), ("limit", "done"));
    assert!(text(&record["error"], "message").contains(cause), "{record:#}");
    assert!(record["checkpoint"].is_string(), "{record:#}");
    let saved = env.stowbox(&["files", "get", text(&record, "workspace"), "saved"]);
    assert_eq!(saved.success().stdout(), "work\n");
    record
}

fn is_by_cgroup(record: &Value, limit: &str) -> bool {
    text(&record["limits"][limit], "by").starts_with("cgroup")
}

fn warnings(record: &Value) -> String {
    record["warnings"].to_string()
}
