//! The state database of one machine: a SQLite file in the state directory.

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::types::{Value as Stored, ValueRef};
use rusqlite::{CachedStatement, Connection, Transaction, TransactionBehavior};
use stowbox_model::error::{Cannot, Error, ErrorKind, Result};

use crate::state::home::{Home, Lock};
use crate::state::value::{Params, Row, Value, unexpected};

/// A process that opens the database alone reads the whole write-ahead log, so it is kept short.
const SETTINGS: &str = "PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 128;
    PRAGMA journal_size_limit = 0; PRAGMA cache_size = 32; PRAGMA secure_delete = ON;";

pub(crate) struct Sqlite {
    connection: Connection,
    log: PathBuf,
}

impl Sqlite {
    pub(super) fn open(home: &Home) -> Result<Self> {
        let connection = Connection::open(home.database()).map_err(failed)?;
        connection.busy_timeout(Duration::from_secs(60)).map_err(failed)?;
        // Otherwise the last one out pays for two syncs.
        connection
            .set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)
            .map_err(failed)?;
        let database = Self { connection, log: home.database().with_extension("db-wal") };
        if database.format()? == 0 {
            // SQLite does not wait for others when it changes its journal mode.
            let _lock = home.lock(Lock::Migration)?;
            database.connection.execute_batch("PRAGMA journal_mode = WAL").map_err(failed)?;
        }
        database.connection.execute_batch(SETTINGS).map_err(failed)?;
        Ok(database)
    }

    pub(super) fn flush(&self) -> Result<()> {
        File::open(&self.log).and_then(|log| log.sync_data()).cannot("sync the state database")
    }

    pub(super) fn atomically<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let transaction =
            Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate)
                .map_err(failed)?;
        let result = work()?;
        transaction.commit().map_err(failed)?;
        Ok(result)
    }

    pub(super) fn execute(&self, sql: &str, params: Params) -> Result<u64> {
        Ok(self.bind(sql, params)?.raw_execute().map_err(failed)? as u64)
    }

    pub(super) fn query(&self, sql: &str, params: Params) -> Result<Vec<Row>> {
        let mut statement = self.bind(sql, params)?;
        let width = statement.column_count();
        let (mut cursor, mut rows) = (statement.raw_query(), Vec::new());
        while let Some(row) = cursor.next().map_err(failed)? {
            let read = |column| match row.get_ref(column).map_err(failed)? {
                ValueRef::Null => Ok(Value::Null),
                ValueRef::Integer(number) => Ok(Value::Integer(number)),
                ValueRef::Text(text) => Ok(Value::Text(String::from_utf8_lossy(text).into())),
                ValueRef::Blob(bytes) => Ok(Value::Bytes(bytes.into())),
                ValueRef::Real(_) => Err(unexpected(column)),
            };
            rows.push(Row((0..width).map(read).collect::<Result<_>>()?));
        }
        Ok(rows)
    }

    /// To SQLite `$2` is a name, and its place depends on where it first appears.
    fn bind(&self, sql: &str, params: Params) -> Result<CachedStatement<'_>> {
        let mut statement = self.connection.prepare_cached(sql).map_err(failed)?;
        for (number, param) in (1..).zip(params) {
            let value = match param.to_value() {
                Value::Null => Stored::Null,
                Value::Integer(number) => Stored::Integer(number),
                Value::Text(text) => Stored::Text(text),
                Value::Bytes(bytes) => Stored::Blob(bytes),
            };
            statement.raw_bind_parameter(format!("${number}").as_str(), value).map_err(failed)?;
        }
        Ok(statement)
    }

    pub(super) fn change_schema(&self, sql: &str) -> Result<()> {
        self.connection.execute_batch(sql).map_err(failed)
    }

    pub(super) fn format(&self) -> Result<usize> {
        let format: u32 = self
            .connection
            .pragma_query_value(None, "user_version", |row| row.get(0))
            .map_err(failed)?;
        Ok(format as usize)
    }
}

fn failed(error: rusqlite::Error) -> Error {
    Error::new(ErrorKind::Temporary, format_args!("the state database failed: {error}"))
}
