//! What tests need of the real PostgreSQL.

use stowbox_model::names::RunId;

use super::address::Address;
use crate::state::database::{Database, params};

/// Makes an empty database, and returns its address.
pub(crate) fn new_test_database() -> String {
    let shared = std::env::var("POSTGRES_URL").expect("POSTGRES_URL is not set: run scripts/test");
    let name = format!("test_{}", RunId::random().unwrap());
    let mut client = Address::parse(&shared).unwrap().connect().unwrap();
    client.batch_execute(&format!("CREATE DATABASE {name}")).unwrap();
    format!("{}/{name}", shared.rsplit_once('/').unwrap().0)
}

impl Database {
    /// Returns how many rows of any table PostgreSQL reads for `work`, by its own count.
    pub(crate) fn rows_read_by(&self, work: impl FnOnce()) -> i64 {
        let crate::state::database::Driver::Postgres(postgres) = &self.0 else {
            panic!("it is SQLite")
        };
        let count = || -> i64 {
            // A connection reports its counts when it is told to, or else some time later.
            postgres.pool.on_each_idle("SELECT pg_stat_force_next_flush()");
            let query =
                "SELECT CAST(sum(seq_tup_read + idx_tup_fetch) AS BIGINT) FROM pg_stat_user_tables";
            self.scalar(query, params![]).unwrap()
        };
        self.execute("ANALYZE", params![]).unwrap();
        let before = count();
        work();
        count() - before
    }
}
