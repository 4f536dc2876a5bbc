//! The state database that several servers share.

mod address;
mod connection;
pub(crate) mod lock;
mod pool;
#[cfg(test)]
pub(crate) mod testing;
mod unverified;

use std::cell::RefCell;

use super::database::value::{Params, Row};
use super::database::{MIGRATIONS, pending_migrations};
use crate::model::error::Result;
use connection::Connection;
use pool::{ConnectionPool, PooledConnection};

/// Transactions take turns, as SQLite's do. Locks with two keys are apart from those with one.
const BEGIN: &str = "BEGIN; SELECT pg_advisory_xact_lock(1937010551, 0)";

/// It has a connection only during a statement or a transaction, so an idle one costs nothing.
pub(crate) struct Postgres {
    pool: &'static ConnectionPool,
    transaction: RefCell<Option<PooledConnection>>,
}

impl Postgres {
    pub(crate) fn open(url: &str) -> Result<Self> {
        Ok(Self { pool: ConnectionPool::of(url, migrate)?, transaction: RefCell::new(None) })
    }

    pub(crate) fn atomically<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _writer = self.pool.lock_writers();
        let mut connection = self.pool.get_uncounted()?;
        connection.batch(BEGIN)?;
        self.transaction.replace(Some(connection));
        let result = work();
        if let Some(mut connection) = self.transaction.take() {
            let ended = connection.batch(if result.is_ok() { "COMMIT" } else { "ROLLBACK" });
            connection.release_if(ended.is_ok());
            return result.and_then(|value| ended.map(|()| value));
        }
        result
    }

    pub(crate) fn execute(&self, sql: &str, params: Params) -> Result<u64> {
        self.with_connection(|connection| connection.execute(sql, params))
    }

    pub(crate) fn query(&self, sql: &str, params: Params) -> Result<Vec<Row>> {
        self.with_connection(|connection| connection.query(sql, params))
    }

    fn with_connection<T>(&self, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        if let Some(connection) = self.transaction.borrow_mut().as_mut() {
            return work(connection);
        }
        let mut connection = self.pool.get()?;
        let result = work(&mut connection);
        connection.release_if(result.is_ok());
        result
    }
}

fn migrate(connection: &mut Connection) -> Result<()> {
    if format(connection)? == MIGRATIONS.len() {
        return Ok(());
    }
    connection.batch(BEGIN)?;
    for migration in pending_migrations(format(connection)?)? {
        // Text sorts by its bytes, as in SQLite, whatever the database's locale.
        let translated =
            migration.replace(" BLOB", " BYTEA").replace(" TEXT", " TEXT COLLATE \"C\"");
        connection.batch(&translated)?;
    }
    connection.batch(&format!(
        "CREATE TABLE IF NOT EXISTS stowbox_format (format BIGINT NOT NULL);
         DELETE FROM stowbox_format; INSERT INTO stowbox_format VALUES ({}); COMMIT",
        MIGRATIONS.len()
    ))
}

fn format(connection: &mut Connection) -> Result<usize> {
    let mut number = |sql| connection.query(sql, &[])?.pop().map_or(Ok(0), |row| row.get::<u32>(0));
    // Unlike `to_regclass`, this sees a table that was made while the transaction waited its turn.
    let exists = "SELECT count(*) FROM pg_tables
                  WHERE tablename = 'stowbox_format' AND schemaname = current_schema()";
    if number(exists)? == 0 {
        return Ok(0);
    }
    Ok(number("SELECT format FROM stowbox_format")? as usize)
}
