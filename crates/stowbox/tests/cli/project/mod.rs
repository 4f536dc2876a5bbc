//! Settings, trust, secrets and learnings.

mod env_files;
mod learnings;
mod manual;
mod secrets;
mod settings;
mod trust;

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::{Output, TestEnv, text};

/// Writes `stowbox.toml`, and trusts it.
#[track_caller]
fn trusted(env: &TestEnv, settings: impl AsRef<[u8]>) {
    env.write("stowbox.toml", settings);
    env.stowbox(&["trust"]).success();
}

/// Returns the value of each key in `config show`.
#[track_caller]
fn in_force(env: &TestEnv) -> BTreeMap<String, Value> {
    let shown = list(env, &["config", "show"]);
    shown.iter().map(|row| (text(row, "key").to_owned(), row["value"].clone())).collect()
}

#[track_caller]
fn list(env: &TestEnv, arguments: &[&str]) -> Vec<Value> {
    env.stowbox(&[arguments, &["--json"]].concat()).success().json().as_array().unwrap().clone()
}

/// Returns what the user sees, with the scratch folder called `.`.
fn seen(env: &TestEnv, output: &Output) -> String {
    output.to_string().replace(env.path("").to_str().unwrap(), "./")
}

/// Returns `text` as various editors save it.
pub(crate) fn as_people_save(text: &str) -> [Vec<u8>; 6] {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    [
        text.trim_end().into(),
        text.replace('\n', "\r\n").into(),
        text.replace('\n', "\r").into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        windows.into(),
    ]
}
