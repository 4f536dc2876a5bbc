//! A database of its own for a test, in the real PostgreSQL.

use std::process::Command;

use super::{Running, TestEnv, required};

/// Makes an empty database for `env`, and returns its address.
pub(crate) fn new_database(env: &TestEnv) -> String {
    let name = env.path("").file_name().unwrap().to_str().unwrap().replace('-', "_").to_lowercase();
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
