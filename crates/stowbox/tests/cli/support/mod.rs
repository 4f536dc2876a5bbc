//! What the tests share.

mod env;
mod output;
mod postgres;
mod remote;
mod served;
mod servers;

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

pub(crate) use env::TestEnv;
pub(crate) use output::{Output, Running};
pub(crate) use postgres::{new_database, psql};
pub(crate) use remote::Remote;
pub(crate) use served::{Answer, Served};
pub(crate) use servers::{Gitea, MODEL_KEY, Model, Server, http, required};

/// Waits for something that should happen soon. The bound only keeps a failure from hanging.
#[track_caller]
pub(crate) fn wait_until(what: &str, mut has_happened: impl FnMut() -> bool) {
    let start = Instant::now();
    while !has_happened() {
        assert!(start.elapsed() < Duration::from_secs(120), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(25));
    }
}

/// Returns a number from the environment, by which a longer run of a test is asked for.
pub(crate) fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Returns a string field of a record.
#[track_caller]
pub(crate) fn text<'a>(value: &'a serde_json::Value, field: &str) -> &'a str {
    value[field].as_str().unwrap_or_else(|| panic!("{field} is not text in {value:#}"))
}

/// Checks that `update` would leave a file in `docs` as it is.
#[track_caller]
pub(crate) fn assert_current(name: &str, update: impl Fn(&str) -> String) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs").join(name);
    let old = fs::read_to_string(&path).unwrap_or_default();
    match std::env::var_os("STOWBOX_TEST_UPDATE") {
        Some(_) => fs::write(&path, update(&old)).unwrap(),
        None => assert!(old == update(&old), "docs/{name} is stale: set STOWBOX_TEST_UPDATE=1"),
    }
}
