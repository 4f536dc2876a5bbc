//! The state database: SQLite, or PostgreSQL if `STOWBOX_DATABASE` names one.
//!
//! A commit survives `kill -9` at once, and a power cut after [`Database::flush`]. Each thing is
//! stored as JSON, with columns beside it only for what queries select on. Every query and
//! migration is written once, in the SQL that both databases share, with the column types `TEXT`,
//! `BIGINT` and `BLOB` alone.
//!
//! An older keeper rewrites the JSON of its run and its workspace, and drops the fields that it does
//! not know. So what another process must add to those goes in a new column or table.

mod learnings;
mod moving;
mod open;
mod pods;
mod projects;
mod roles;
mod runs;
mod secrets;
mod server;
mod sqlite;
mod threads;
mod workspaces;

use serde::Serialize;
use serde::de::DeserializeOwned;
use stowbox_model::error::{Cannot, Result};

pub(crate) use super::value::params;
pub(crate) use moving::move_database;
pub use moving::{DatabaseKind, Moved};
pub(crate) use pods::{PodPurpose, PodRow, PodStage};
pub(crate) use runs::Entry;
pub(crate) use server::PendingWebhook;
pub(crate) use workspaces::WorkspaceRow;

use super::postgres::Postgres;
use super::value::{self, FromValue, Params, Row};
use sqlite::Sqlite;

pub(crate) struct Database(pub(super) Driver);

pub(crate) enum Driver {
    Sqlite(Sqlite),
    Postgres(Box<Postgres>),
}

impl Database {
    /// Makes every commit so far survive a power cut.
    pub(crate) fn flush(&self) -> Result<()> {
        match &self.0 {
            Driver::Sqlite(sqlite) => sqlite.flush(),
            Driver::Postgres(_) => Ok(()),
        }
    }

    /// Commits all that `work` does, or none of it. No two transactions overlap.
    pub(crate) fn atomically<T>(&self, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        match &self.0 {
            Driver::Sqlite(sqlite) => sqlite.atomically(|| work(self)),
            Driver::Postgres(postgres) => postgres.atomically(|| work(self)),
        }
    }

    /// Runs a statement that returns no rows, and says how many it changed.
    pub(crate) fn execute(&self, sql: &str, params: Params) -> Result<u64> {
        match &self.0 {
            Driver::Sqlite(sqlite) => sqlite.execute(sql, params),
            Driver::Postgres(postgres) => postgres.execute(sql, params),
        }
    }

    fn query(&self, sql: &str, params: Params) -> Result<Vec<Row>> {
        match &self.0 {
            Driver::Sqlite(sqlite) => sqlite.query(sql, params),
            Driver::Postgres(postgres) => postgres.query(sql, params),
        }
    }

    /// Returns every row of a query whose first column is JSON.
    pub(crate) fn select<T: DeserializeOwned>(&self, sql: &str, params: Params) -> Result<Vec<T>> {
        self.query(sql, params)?.iter().map(|row| row.json(0)).collect()
    }

    /// Returns the first column of every row.
    pub(crate) fn column<T: FromValue>(&self, sql: &str, params: Params) -> Result<Vec<T>> {
        self.query(sql, params)?.iter().map(|row| row.get(0)).collect()
    }

    /// Returns the value of a query that always has one, such as a count.
    pub(crate) fn scalar<T: FromValue>(&self, sql: &str, params: Params) -> Result<T> {
        self.column(sql, params)?.pop().ok_or_else(|| value::unexpected(0))
    }
}

pub(crate) fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).cannot("encode a record")
}
