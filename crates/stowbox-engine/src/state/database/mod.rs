//! The state database: SQLite, or PostgreSQL if `STOWBOX_DATABASE` names one.
//!
//! A commit survives `kill -9` at once, and a power cut after [`Database::flush`]. Each thing is
//! stored as JSON, with columns beside it only for what queries select on. Every query and
//! migration is written once, in the SQL that both databases share, with the column types `TEXT`,
//! `BIGINT` and `BLOB` alone.

mod learnings;
mod moving;
mod pods;
mod projects;
mod roles;
mod runs;
mod secrets;
mod server;
mod sqlite;
pub(crate) mod value;
mod workspaces;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use moving::move_database;
pub use moving::{DatabaseKind, Moved};
pub(crate) use pods::{PodPurpose, PodRow, PodStage};
pub(crate) use roles::Role;
pub(crate) use runs::Entry;
pub(crate) use server::PendingWebhook;
pub(crate) use value::{FromValue, Params, Row, params};
pub(crate) use workspaces::WorkspaceRow;

use super::home::Home;
use super::postgres::Postgres;
use crate::model::error::{Attempt, Error, ErrorKind, Result};
use sqlite::Sqlite;

/// Format N is the result of the first N. A released one is never edited.
pub(crate) const MIGRATIONS: &[&str] = &[
    include_str!("0001_runs.sql"),
    include_str!("0002_projects.sql"),
    include_str!("0003_server.sql"),
    include_str!("0004_projects.sql"),
    include_str!("0005_mail.sql"),
    include_str!("0006_e2b.sql"),
    include_str!("0007_cluster.sql"),
];

pub(crate) struct Database(pub(super) Driver);

pub(crate) enum Driver {
    Sqlite(Sqlite),
    Postgres(Box<Postgres>),
}

impl Database {
    pub(crate) fn open(home: &Home) -> Result<Self> {
        Ok(Self(match home.database_url() {
            None => Driver::Sqlite(Sqlite::open(home)?),
            Some(url) => Driver::Postgres(Postgres::open(url)?.into()),
        }))
    }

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

pub(crate) fn pending_migrations(format: usize) -> Result<&'static [&'static str]> {
    MIGRATIONS.get(format..).ok_or_else(|| {
        let known = MIGRATIONS.len();
        let message =
            format!("the state database has format {format}, and this stowbox knows {known}");
        Error::new(ErrorKind::Failed, message).with_hint("Upgrade stowbox.")
    })
}

pub(crate) fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).cannot("encode a record")
}
