//! A database of its own for a test, in the real PostgreSQL.

use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use super::{Running, TestEnv, required};

static MADE: AtomicU32 = AtomicU32::new(0);

/// Makes an empty database for `env`, and returns its address.
pub(crate) fn new_database(env: &TestEnv) -> String {
    let name = env.path("").file_name().unwrap().to_str().unwrap().replace('-', "_").to_lowercase();
    let name = format!("{name}_{}", MADE.fetch_add(1, Ordering::Relaxed));
    let shared = required("POSTGRES_URL");
    psql(&shared, &format!("CREATE DATABASE {name}"));
    format!("{}/{name}", shared.rsplit_once('/').unwrap().0)
}

/// Runs SQL, and returns its rows, a line each.
#[track_caller]
pub(crate) fn psql(url: &str, sql: &str) -> String {
    let mut command = Command::new("/usr/bin/psql");
    command.env_clear().args(["-XqAt", "-v", "ON_ERROR_STOP=1", "-c", sql, url]);
    Running::start(command).finish().success().stdout()
}
