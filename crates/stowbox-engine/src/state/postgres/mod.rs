//! The state database that several servers share.

mod address;
mod connection;
pub(crate) mod lock;
mod pool;
#[cfg(test)]
pub(crate) mod testing;
mod unverified;

use std::cell::RefCell;
use std::sync::atomic::Ordering;

use stowbox_model::error::Result;

use super::value::{Params, Row};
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
        Ok(Self { pool: ConnectionPool::of(url)?, transaction: RefCell::new(None) })
    }

    /// Runs `prepare`, unless it has succeeded for this database in this process.
    pub(crate) fn once_per_process(&self, prepare: impl FnOnce() -> Result<()>) -> Result<()> {
        if !self.pool.is_prepared.load(Ordering::SeqCst) {
            prepare()?;
            self.pool.is_prepared.store(true, Ordering::SeqCst);
        }
        Ok(())
    }

    pub(crate) fn change_schema(&self, sql: &str) -> Result<()> {
        // Text sorts by its bytes, as in SQLite, whatever the database's locale.
        let translated = sql.replace(" BLOB", " BYTEA").replace(" TEXT", " TEXT COLLATE \"C\"");
        self.with_connection(|connection| connection.batch(&translated))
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
