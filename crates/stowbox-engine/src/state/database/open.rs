//! Opens the state database, and applies the migrations that it lacks.
//!
//! A keeper reopens the database for as long as it runs, so two numbers are stored. The *format* is
//! that of the last breaking migration, and a program that does not know it is refused. The count of
//! applied migrations is in `stowbox_migrations`, and refuses nobody.
//!
//! Invariant: the format never changes under a running keeper.

use serde_json::Value;
use stowbox_model::error::{Error, ErrorKind, Result};
use stowbox_model::names::RunId;

use super::sqlite::Sqlite;
use super::{Database, Driver, params};
use crate::state::home::{Home, Lock, check_format};
use crate::state::postgres::Postgres;

/// A released one is never edited.
const MIGRATIONS: &[&str] = &[
    include_str!("0001_runs.sql"),
    include_str!("0002_projects.sql"),
    include_str!("0003_server.sql"),
    include_str!("0004_projects.sql"),
    include_str!("0005_mail.sql"),
    include_str!("0006_e2b.sql"),
    include_str!("0007_cluster.sql"),
    include_str!("0008_threads.sql"),
];

/// The first line of a migration that older programs can ignore: a new table, a plain index, or a
/// column with a default. Any other migration is breaking.
const ADDITIVE: &str = "-- additive\n";

impl Database {
    pub(crate) fn open(home: &Home) -> Result<Self> {
        Self::open_at(home, home.database_url())
    }

    /// Opens the PostgreSQL database at `url`, or else the state directory's file.
    pub(super) fn open_at(home: &Home, url: Option<&str>) -> Result<Self> {
        let database = Self::connect(home, url)?;
        let next = crate::state::crash::next_migration(home);
        let migrate = || database.migrate(home, &[MIGRATIONS, next.as_deref().as_slice()].concat());
        match &database.0 {
            Driver::Sqlite(_) => migrate()?,
            Driver::Postgres(postgres) => postgres.once_per_process(migrate)?,
        }
        Ok(database)
    }

    /// Says whether a newer program has added tables or columns.
    pub(super) fn has_unknown_migrations(&self) -> Result<bool> {
        Ok(self.applied_count()? > MIGRATIONS.len())
    }

    fn connect(home: &Home, url: Option<&str>) -> Result<Self> {
        Ok(Self(match url {
            None => Driver::Sqlite(Sqlite::open(home)?),
            Some(url) => Driver::Postgres(Postgres::open(url)?.into()),
        }))
    }

    fn migrate(&self, home: &Home, known: &[&str]) -> Result<()> {
        if self.pending(known)?.is_empty() {
            return Ok(());
        }
        self.atomically(|_| {
            let pending = self.pending(known)?;
            if pending.is_empty() {
                return Ok(());
            }
            let is_breaking = |sql: &&str| !sql.starts_with(ADDITIVE);
            if pending.len() < known.len() && pending.iter().any(is_breaking) {
                self.refuse_if_keepers_run(home)?;
            }
            pending.iter().try_for_each(|sql| self.change_schema(sql))?;
            self.join_threads()?;
            self.change_schema(&format!(
                "CREATE TABLE IF NOT EXISTS stowbox_migrations (applied BIGINT NOT NULL);
                 DELETE FROM stowbox_migrations; INSERT INTO stowbox_migrations VALUES ({})",
                known.len()
            ))?;
            self.set_format(known.iter().rposition(is_breaking).map_or(0, |index| index + 1))
        })?;
        self.flush()
    }

    fn pending<'a>(&self, known: &'a [&'a str]) -> Result<&'a [&'a str]> {
        let (format, count) = (self.format()?, known.len());
        check_format("the state database", format, count)?;
        let applied = if format == count { count } else { format.max(self.applied_count()?) };
        Ok(known.get(applied..).unwrap_or_default())
    }

    fn applied_count(&self) -> Result<usize> {
        self.number_in("stowbox_migrations")
    }

    fn format(&self) -> Result<usize> {
        match &self.0 {
            Driver::Sqlite(sqlite) => sqlite.format(),
            Driver::Postgres(_) => self.number_in("stowbox_format"),
        }
    }

    fn set_format(&self, format: usize) -> Result<()> {
        self.change_schema(&match &self.0 {
            Driver::Sqlite(_) => format!("PRAGMA user_version = {format}"),
            Driver::Postgres(_) => format!(
                "CREATE TABLE IF NOT EXISTS stowbox_format (format BIGINT NOT NULL);
                 DELETE FROM stowbox_format; INSERT INTO stowbox_format VALUES ({format})"
            ),
        })
    }

    /// Returns the one number in `table`, or 0 if there is no such table.
    fn number_in(&self, table: &str) -> Result<usize> {
        let exists = match &self.0 {
            Driver::Sqlite(_) => "SELECT count(*) FROM sqlite_schema WHERE name = $1",
            // Unlike `to_regclass`, this sees a table that was made while the transaction waited.
            Driver::Postgres(_) => {
                "SELECT count(*) FROM pg_tables
                 WHERE CAST(tablename AS TEXT) = $1 AND schemaname = current_schema()"
            }
        };
        if !self.scalar::<bool>(exists, params![table])? {
            return Ok(0);
        }
        Ok(self.scalar::<u32>(&format!("SELECT * FROM {table}"), params![])? as usize)
    }

    fn change_schema(&self, sql: &str) -> Result<()> {
        match &self.0 {
            Driver::Sqlite(sqlite) => sqlite.change_schema(sql),
            Driver::Postgres(postgres) => postgres.change_schema(sql),
        }
    }

    /// A dead keeper's run is no obstacle, since only a program that can open the database can
    /// finish it. Nor is a run on another machine, whose keeper has a database of its own.
    fn refuse_if_keepers_run(&self, home: &Home) -> Result<()> {
        let mut running = Vec::new();
        for row in self.query("SELECT id, record FROM runs WHERE state <> 'done'", params![])? {
            // The record is not of this program's format yet.
            let (id, record): (RunId, Value) = (row.get(0)?, row.json(1)?);
            if !home.is_free(Lock::Run(&id))? {
                let keeper = record["keeper_pid"].as_i64().map(|pid| format!(" (keeper {pid})"));
                running.push(format!("{id}{}", keeper.unwrap_or_default()));
            }
        }
        if running.is_empty() {
            return Ok(());
        }
        let message = format!(
            "cannot upgrade the state database while an older stowbox runs {}",
            running.join(", ")
        );
        Err(Error::new(ErrorKind::Conflict, message).with_hint(
            "Wait for them, or stop them with the older stowbox. If you kill a keeper instead, \
             `stowbox sweep` delivers its work.",
        ))
    }
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;
    use crate::state::database::Entry;
    use crate::state::home::Capabilities;
    use crate::state::postgres::testing::new_test_database;
    use stowbox_model::progress::RunProgress;
    use stowbox_model::protocol::VERSION;
    use stowbox_model::record::Record;
    use stowbox_model::request::RunRequest;
    use stowbox_model::variables::Variables;

    const NEW_COLUMN: &str = "-- additive\nALTER TABLE runs ADD COLUMN colour TEXT";
    const NEW_TABLE: &str = "-- additive\nCREATE TABLE colours (name TEXT PRIMARY KEY)";
    const BREAKING: &str = "DROP TABLE learnings";

    /// A database of this version, with one unfinished run.
    struct Installation {
        _folder: TempDir,
        home: Home,
        database: Database,
        entry: Entry,
    }

    impl Installation {
        fn new(url: Option<String>) -> Self {
            let folder = tempfile::tempdir().unwrap();
            let mut variables = Variables::default();
            variables.0.insert("STOWBOX_HOME".into(), folder.path().display().to_string());
            variables.0.extend(url.map(|url| ("STOWBOX_DATABASE".into(), url)));
            let home = Home::open(&variables, Capabilities::MACHINE).unwrap();
            let database = Database::open(&home).unwrap();
            let (id, request) = (RunId::random().unwrap(), RunRequest::default());
            let mut record = Record::new(id.clone(), (&id).into(), &request);
            record.keeper_pid = Some(4321);
            let entry = Entry { record, progress: RunProgress::default() };
            database.insert_run(&entry, &request, None).unwrap();
            Self { _folder: folder, home, database, entry }
        }

        /// Opens the database as a program that has `more` migrations than this one.
        fn open_with(&self, more: &[&str]) -> Result<()> {
            let database = Database::connect(&self.home, self.home.database_url())?;
            database.migrate(&self.home, &[MIGRATIONS, more].concat())
        }
    }

    fn check_additive_migrations(it: Installation) {
        let (database, format) = (&it.database, it.database.format().unwrap());
        let _keeper = it.home.lock(Lock::Run(&it.entry.record.id)).unwrap();
        // The last release stored no count, and no thread.
        let undo = "DROP TABLE stowbox_migrations; DROP INDEX runs_by_thread;
                    ALTER TABLE runs DROP COLUMN thread";
        database.change_schema(undo).unwrap();
        it.open_with(&[NEW_COLUMN]).unwrap();
        database.execute("UPDATE runs SET colour = 'red'", params![]).unwrap();

        // Each is applied once, whichever program opens the database in between.
        for more in [&[NEW_COLUMN, NEW_TABLE][..], &[], &[NEW_COLUMN], &[NEW_COLUMN, NEW_TABLE]] {
            it.open_with(more).unwrap();
            assert_eq!(database.format(), Ok(format));
        }
        assert_eq!(database.scalar("SELECT count(*) FROM colours", params![]), Ok(0_u32));
        assert_eq!(database.has_unknown_migrations(), Ok(true));

        database.update_run(&it.entry).unwrap();
        assert_eq!(database.scalar("SELECT colour FROM runs", params![]), Ok("red".to_owned()));
    }

    fn check_breaking_migrations(it: Installation) {
        let (id, next) = (&it.entry.record.id, [NEW_COLUMN, BREAKING, NEW_TABLE]);
        let keeper = it.home.lock(Lock::Run(id)).unwrap();
        let refusal = it.open_with(&next).unwrap_err();
        assert!(refusal.message.ends_with(&format!("runs {id} (keeper 4321)")), "{refusal}");
        assert_eq!(it.database.applied_count(), Ok(MIGRATIONS.len()));
        it.open_with(&[]).unwrap();

        drop(keeper);
        it.open_with(&next).unwrap();
        it.open_with(&next[..2]).unwrap();
        let refusal = it.open_with(&next[..1]).unwrap_err();
        let format = MIGRATIONS.len() + 2;
        assert!(refusal.message.contains(&format!("has format {format}")), "{refusal}");
    }

    #[test]
    fn an_additive_migration_lets_older_programs_go_on() {
        check_additive_migrations(Installation::new(None));
    }

    #[test]
    fn a_breaking_migration_is_refused_while_a_keeper_runs_and_then_refuses_older_programs() {
        check_breaking_migrations(Installation::new(None));
    }

    #[test]
    #[ignore = "needs PostgreSQL: run scripts/test"]
    fn postgres_migrates_by_the_same_rules() {
        check_additive_migrations(Installation::new(Some(new_test_database())));
        check_breaking_migrations(Installation::new(Some(new_test_database())));
    }

    #[test]
    fn a_run_is_read_only_by_its_own_version_and_later_ones() {
        let Installation { _folder, database, entry, .. } = Installation::new(None);
        let id = &entry.record.id;
        let store =
            |request: String| database.execute("UPDATE runs SET request = $1", params![request]);
        assert_eq!(database.protocol_version(id), Ok(VERSION));
        let as_version_1 = database.select::<RunRequest>("SELECT request FROM runs", params![]);
        assert!(as_version_1.is_err());

        store(r#"{"task": "old"}"#.into()).unwrap();
        assert_eq!(database.protocol_version(id), Ok(1));
        assert_eq!(database.request(id).unwrap().0.title(), "old");

        store(format!("[{}, {{}}]", VERSION + 1)).unwrap();
        let refusal = database.request(id).unwrap_err();
        assert!(refusal.message.contains("a newer stowbox"), "{refusal}");
    }
}
