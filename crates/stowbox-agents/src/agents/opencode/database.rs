//! OpenCode's conversations, which share one SQLite database.
//!
//! An export is that database with one conversation left in it. All work is done on a copy in
//! memory, with triggers and views off, since the agent could have written any of it.

use std::path::Path;
use std::time::{Duration, Instant};

use cap_std::fs::Dir;
use rusqlite::config::DbConfig;
use rusqlite::types::Value;
use rusqlite::{Connection, MAIN_DB, OptionalExtension, params_from_iter};

use super::wal;
use crate::beneath::{self, FileContent};
use crate::conversation::{ConversationFile, ConversationStore};
use crate::error::IoContext;
use crate::{Error, Result, TurnUsage};

const FILE: &str = ".local/share/opencode/opencode.db";
const LOG: &str = ".local/share/opencode/opencode.db-wal";
const INDEX: &str = ".local/share/opencode/opencode.db-shm";
const TIMEOUT: Duration = Duration::from_secs(60);
/// Tables that no conversation owns, but all need.
const SHARED: [&str; 4] = ["project", "project_directory", "migration", "data_migration"];
/// The conversation `?1`, and those of its subagents.
const FAMILY: &str = "(SELECT ?1 UNION SELECT id FROM session WHERE parent_id = ?1)";

pub(super) struct OpenCodeDatabase;

impl ConversationStore for OpenCodeDatabase {
    fn folder(&self) -> &'static str {
        ".local/share/opencode"
    }

    fn earlier_usage(&self, home: &Dir, session: &str) -> Result<Option<TurnUsage>> {
        let Some(image) = load(home)? else { return Ok(None) };
        let found = open(&image).and_then(|database| has(&database, session)).map_err(malformed)?;
        Ok(found.then(TurnUsage::default))
    }

    fn export(
        &self,
        home: &Dir,
        session: &str,
        call: Option<&str>,
    ) -> Result<Option<ConversationFile>> {
        let Some(image) = load(home)? else { return Ok(None) };
        let bytes = extract(&image, session, call).map_err(malformed)?;
        Ok(bytes.map(|bytes| ConversationFile { path: FILE.into(), bytes }))
    }

    fn import(&self, home: &Dir, session: &str, saved: ConversationFile) -> Result<()> {
        let write = |bytes| {
            beneath::replace(home, Path::new(FILE), &FileContent::new(bytes, 0o600))
                .cannot("write", FILE)
        };
        // A checkpoint may have caught the file and its log at different instants. The export is
        // then all that can be saved.
        let current = load(home)?.filter(|image| is_sound(image));
        let merged = current.as_ref().map(|image| merge(image, &saved.bytes, session));
        let merged = merged.transpose().map_err(malformed)?;
        // The log must go before the content changes, and may go only once the file holds its pages.
        current.map(write).transpose()?;
        for path in [LOG, INDEX] {
            beneath::remove(home, Path::new(path)).cannot("remove", path)?;
        }
        write(merged.unwrap_or(saved.bytes))
    }
}

fn malformed(error: rusqlite::Error) -> Error {
    Error::malformed(FILE, error)
}

fn load(home: &Dir) -> Result<Option<Vec<u8>>> {
    let image = wal::read(home, Path::new(FILE), Path::new(LOG)).cannot("read", FILE)?;
    Ok(image.filter(|image| !image.is_empty()).map(|mut image| {
        // Header bytes 18 and 19 select WAL mode, which an in-memory database cannot use.
        image.iter_mut().skip(18).take(2).for_each(|version| *version = 1);
        image
    }))
}

fn open(image: &[u8]) -> rusqlite::Result<Connection> {
    let mut database = Connection::open_in_memory()?;
    database.deserialize_read_exact(MAIN_DB, image, image.len(), false)?;
    database.set_db_config(DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true)?;
    for feature in [
        DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER,
        DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW,
        DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY,
        DbConfig::SQLITE_DBCONFIG_TRUSTED_SCHEMA,
    ] {
        database.set_db_config(feature, false)?;
    }
    let start = Instant::now();
    database.progress_handler(1000, Some(move || start.elapsed() > TIMEOUT))?;
    database.execute_batch("PRAGMA cell_size_check = ON; PRAGMA temp_store = MEMORY")?;
    Ok(database)
}

fn is_sound(image: &[u8]) -> bool {
    let check = |database: Connection| {
        has(&database, "")?;
        database.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0))
    };
    open(image).and_then(check).is_ok_and(|verdict| verdict == "ok")
}

fn has(database: &Connection, session: &str) -> rusqlite::Result<bool> {
    database.prepare("SELECT 1 FROM session WHERE id = ?1")?.exists([session])
}

fn extract(image: &[u8], session: &str, call: Option<&str>) -> rusqlite::Result<Option<Vec<u8>>> {
    let mut database = open(image)?;
    if !has(&database, session)? || !call.map_or(Ok(true), |call| cut(&database, session, call))? {
        return Ok(None);
    }
    for (table, owner) in tables(&database)? {
        let delete = format!("DELETE FROM {}", quoted(&table));
        match owner {
            Some(owner) => {
                database.execute(&format!("{delete} WHERE {owner} NOT IN {FAMILY}"), [session])?
            }
            None if SHARED.contains(&table.as_str()) => 0,
            None => database.execute(&delete, [])?,
        };
    }
    database.execute_batch("VACUUM")?;
    Ok(Some(database.serialize(MAIN_DB)?.to_vec()))
}

/// Drops the messages after the one that holds `call`, if that one is complete.
fn cut(database: &Connection, session: &str, call: &str) -> rusqlite::Result<bool> {
    let find =
        "SELECT message.time_created, message.id FROM part JOIN message ON message.id = message_id
                WHERE part.session_id = ?1 AND part.data ->> 'callID' = ?2
                  AND message.data ->> '$.time.completed' IS NOT NULL";
    let last = database.query_row(find, [session, call], |row| {
        Ok((row.get::<_, i64>(0)?, row.get::<_, String>(1)?))
    });
    let Some((time, id)) = last.optional()? else { return Ok(false) };
    database.execute(
        "DELETE FROM message WHERE session_id = ?1 AND (time_created, id) > (?2, ?3)",
        (session, time, id),
    )?;
    database.execute("DELETE FROM part WHERE message_id NOT IN (SELECT id FROM message)", [])?;
    Ok(true)
}

/// Replaces one conversation in `image` with the one in `export`.
fn merge(image: &[u8], export: &[u8], session: &str) -> rusqlite::Result<Vec<u8>> {
    let (mut database, export) = (open(image)?, open(export)?);
    for (table, owner) in tables(&database)? {
        let owner = if table == "event" { Some("aggregate_id") } else { owner };
        if let Some(owner) = owner {
            database.execute(
                &format!("DELETE FROM {} WHERE {owner} IN {FAMILY}", quoted(&table)),
                [session],
            )?;
        }
    }
    for (table, _) in tables(&export)?.iter().filter(|(table, _)| !table.ends_with("migration")) {
        let known = columns(&database, table)?;
        let common = columns(&export, table)?.into_iter().filter(|column| known.contains(column));
        let common: Vec<_> = common.map(|column| quoted(&column)).collect();
        if common.is_empty() {
            continue;
        }
        let (table, names, slots) =
            (quoted(table), common.join(","), vec!["?"; common.len()].join(","));
        let mut insert = database
            .prepare(&format!("INSERT OR IGNORE INTO {table} ({names}) VALUES ({slots})"))?;
        let mut select = export.prepare(&format!("SELECT {names} FROM {table}"))?;
        for row in select.query_map([], |row| (0..common.len()).map(|n| row.get(n)).collect())? {
            insert.execute(params_from_iter::<Vec<Value>>(row?))?;
        }
    }
    Ok(database.serialize(MAIN_DB)?.to_vec())
}

/// Each table, with the column that names a row's conversation. `session` is last, since [`FAMILY`]
/// reads it. `event` is a log that resuming does not need, so it has no owner.
fn tables(database: &Connection) -> rusqlite::Result<Vec<(String, Option<&'static str>)>> {
    let query = "SELECT name FROM sqlite_schema WHERE type = 'table' AND rootpage > 0
                 AND name NOT LIKE 'sqlite%' ORDER BY name = 'session'";
    let mut tables = Vec::new();
    for table in database.prepare(query)?.query_map([], |row| row.get::<_, String>(0))? {
        let table = table?;
        let owner = match table.as_str() {
            "session" => Some("id"),
            "event_sequence" => Some("aggregate_id"),
            _ => columns(database, &table)?.contains(&"session_id".into()).then_some("session_id"),
        };
        tables.push((table, owner));
    }
    Ok(tables)
}

fn columns(database: &Connection, table: &str) -> rusqlite::Result<Vec<String>> {
    database
        .prepare("SELECT name FROM pragma_table_info(?1)")?
        .query_map([table], |row| row.get(0))?
        .collect()
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
