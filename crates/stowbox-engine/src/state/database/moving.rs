//! Moves an installation's state from one database to the other.

use serde::Serialize;
use stowbox_model::error::{Error, ErrorKind, Result};

use super::Database;
use crate::state::home::Home;
use crate::state::value::{Row, ToValue, Value, params};

const ROWS_AT_ONCE: usize = 500;

/// One of the two databases that an installation can keep its state in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DatabaseKind {
    /// The file in the state directory.
    Sqlite,
    /// The one that `STOWBOX_DATABASE` names.
    Postgres,
}

/// What was moved of one table.
#[derive(Debug, Serialize)]
pub struct Moved {
    /// Its name.
    pub table: String,
    /// How many rows it has.
    pub rows: u64,
}

struct Table {
    name: String,
    columns: Vec<String>,
    key: Vec<String>,
}

/// Copies all state into the database `to` from the other one, which stays as it is. With
/// `replace`, what `to` holds is dropped. After an error, nothing has changed.
pub(crate) fn move_database(home: &Home, to: DatabaseKind, replace: bool) -> Result<Vec<Moved>> {
    let url = home.database_url().ok_or_else(|| {
        Error::invalid("STOWBOX_DATABASE is not set")
            .with_hint("Set it to the PostgreSQL database to move to or from.")
    })?;
    if to == DatabaseKind::Postgres && !home.database().exists() {
        let message = format!("there is no database in {}", home.path().display());
        return Err(Error::new(ErrorKind::NotFound, message)
            .with_hint("Set STOWBOX_HOME to the installation that is to be moved."));
    }
    let sqlite = Database::open_at(home, None)?;
    let postgres = Database::open_at(home, Some(url))?;
    if sqlite.has_unknown_migrations()? || postgres.has_unknown_migrations()? {
        return Err(Error::new(ErrorKind::Conflict, "a newer stowbox has added to the database")
            .with_hint("Move it with that version, so that nothing is left behind."));
    }
    let tables = tables_of(&sqlite)?;
    let (source, target) = match to {
        DatabaseKind::Postgres => (&sqlite, &postgres),
        DatabaseKind::Sqlite => (&postgres, &sqlite),
    };
    // No run can be admitted to the source while this transaction is open.
    let moved = source.atomically(|source| {
        target.atomically(|target| {
            refuse_if_in_use(source)?;
            refuse_if_in_use(target)?;
            tables.iter().map(|table| table.copy(source, target, replace)).collect()
        })
    })?;
    target.flush().map(|()| moved)
}

fn refuse_if_in_use(database: &Database) -> Result<()> {
    database.live_run_ids()?.first().map_or(Ok(()), |id| {
        Err(Error::new(ErrorKind::Conflict, format_args!("the sandbox {id} has not ended"))
            .with_hint("Stop every server and sandbox first. `stowbox ps` lists them."))
    })
}

/// Both have the same tables, and SQLite describes them more simply.
fn tables_of(sqlite: &Database) -> Result<Vec<Table>> {
    let describe = |name: String| {
        let columns = sqlite.column("SELECT name FROM pragma_table_info($1)", params![name])?;
        let key = "SELECT name FROM pragma_table_info($1) WHERE pk > 0 ORDER BY pk";
        Ok(Table { key: sqlite.column(key, params![name])?, columns, name })
    };
    let names = "SELECT name FROM sqlite_schema
                 WHERE type = 'table' AND name NOT LIKE 'sqlite%' AND name NOT LIKE 'stowbox%'";
    sqlite.column(names, params![])?.into_iter().map(describe).collect()
}

impl Table {
    fn copy(&self, source: &Database, target: &Database, replace: bool) -> Result<Moved> {
        let (name, columns, key) = (&self.name, self.columns.join(", "), self.key.join(", "));
        if target.execute(&format!("DELETE FROM {name}"), params![])? > 0 && !replace {
            let message = format!("the database to move to has {name} of its own");
            return Err(Error::new(ErrorKind::Conflict, message)
                .with_hint("Name an empty one, or add --replace to drop what it holds."));
        }
        let insert =
            format!("INSERT INTO {name} ({columns}) VALUES ({})", markers(self.columns.len()));
        let (mut rows, mut last_key) = (0, Vec::<Value>::new());
        loop {
            let rest = match last_key.len() {
                0 => String::new(),
                count => format!("WHERE ({key}) > ({})", markers(count)),
            };
            let select = format!(
                "SELECT {key}, {columns} FROM {name} {rest} ORDER BY {key} LIMIT {ROWS_AT_ONCE}"
            );
            let page = source.query(&select, &as_params(&last_key))?;
            for Row(values) in &page {
                let (key, values) = values.split_at(self.key.len());
                rows += target.execute(&insert, &as_params(values))?;
                last_key = key.to_vec();
            }
            if page.len() < ROWS_AT_ONCE {
                return Ok(Moved { table: name.clone(), rows });
            }
        }
    }
}

fn markers(count: usize) -> String {
    (1..=count).map(|number| format!("${number}")).collect::<Vec<_>>().join(", ")
}

fn as_params(values: &[Value]) -> Vec<&dyn ToValue> {
    values.iter().map(|value| value as &dyn ToValue).collect()
}
