//! The state database.
//!
//! A commit survives `kill -9` at once, and a power cut after [`Database::flush`]. Each thing is
//! stored as JSON, with columns beside it only for what queries select on.

mod learnings;
mod runs;
mod secrets;
mod workspaces;

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::types::Type;
use rusqlite::{Connection, Row, TransactionBehavior};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use runs::Entry;
pub(crate) use workspaces::WorkspaceRow;

use crate::error::{Attempt, Error, ErrorKind, Result};
use crate::home::{Home, Lock};

/// Format N is the result of the first N. A released one is never edited.
const MIGRATIONS: &[&str] = &[include_str!("0001_runs.sql"), include_str!("0002_projects.sql")];

/// A process that opens the database alone reads the whole write-ahead log, so it is kept short.
const SETTINGS: &str = "PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 128;
    PRAGMA journal_size_limit = 0; PRAGMA cache_size = 32; PRAGMA secure_delete = ON;";

pub(crate) struct Database {
    connection: Connection,
    log: PathBuf,
}

impl Database {
    pub(crate) fn open(home: &Home) -> Result<Self> {
        let connection = Connection::open(home.database())?;
        connection.busy_timeout(Duration::from_secs(60))?;
        // Otherwise the last one out pays for two syncs.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        let database = Self { connection, log: home.database().with_extension("db-wal") };
        if database.format()? != MIGRATIONS.len() {
            // SQLite does not wait for others when it changes its journal mode.
            let _lock = home.lock(Lock::Migration)?;
            database.migrate()?;
        }
        database.connection.execute_batch(SETTINGS)?;
        Ok(database)
    }

    /// Makes every commit so far survive a power cut.
    pub(crate) fn flush(&self) -> Result<()> {
        File::open(&self.log).and_then(|log| log.sync_data()).cannot("sync the state database")
    }

    /// Commits all that `work` does, or none of it.
    pub(crate) fn atomically<T>(&self, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let transaction =
            rusqlite::Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate)?;
        let result = work(self)?;
        transaction.commit()?;
        Ok(result)
    }

    fn format(&self) -> Result<usize> {
        let format: u32 =
            self.connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        Ok(format as usize)
    }

    fn migrate(&self) -> Result<()> {
        let format = self.format()?;
        let pending = MIGRATIONS.get(format..).ok_or_else(|| {
            let known = MIGRATIONS.len();
            let message =
                format!("the state database has format {format}, and this stowbox knows {known}");
            Error::new(ErrorKind::Failed, message).with_hint("Upgrade stowbox.")
        })?;
        self.connection.execute_batch("PRAGMA journal_mode = WAL")?;
        self.atomically(|_| {
            pending.iter().try_for_each(|migration| self.connection.execute_batch(migration))?;
            Ok(self
                .connection
                .execute_batch(&format!("PRAGMA user_version = {}", MIGRATIONS.len()))?)
        })
    }

    /// Returns every row of a query whose first column is JSON.
    fn select<T: DeserializeOwned>(
        &self,
        query: &str,
        values: impl rusqlite::Params,
    ) -> Result<Vec<T>> {
        let mut statement = self.connection.prepare(query)?;
        Ok(statement.query_map(values, |row| from_json(row, 0))?.collect::<Result<_, _>>()?)
    }
}

fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).cannot("encode a record")
}

fn from_json<T: DeserializeOwned>(row: &Row, column: usize) -> rusqlite::Result<T> {
    serde_json::from_str(row.get_ref(column)?.as_str()?).map_err(|error| {
        rusqlite::Error::FromSqlConversionFailure(column, Type::Text, error.into())
    })
}

/// Returns an engine whose state lasts as long as the folder.
#[cfg(test)]
pub(crate) fn scratch_engine() -> (tempfile::TempDir, crate::Engine) {
    let folder = tempfile::tempdir().unwrap();
    let home = ("STOWBOX_HOME".to_owned(), folder.path().display().to_string());
    let engine = crate::Engine::open(crate::Variables([home].into()), folder.path().into());
    (folder, engine.unwrap())
}
