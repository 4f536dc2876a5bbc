//! The few connections that a process keeps to a database.

use std::ops::{Deref, DerefMut};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use stowbox_util::lock;

use super::address::Address;
use super::connection::Connection;
use crate::model::error::Result;

/// The statements that a process runs at once. Its locks and its one transaction come on top.
const MOST_LENT: usize = 8;
/// One that has lain idle for longer is tried first, since the database may have restarted.
const TRUSTED_FOR: Duration = Duration::from_millis(500);

/// A pool lives as long as the process: a connection cannot be closed on an async thread.
static POOLS: Mutex<Vec<(String, &'static Pool)>> = Mutex::new(Vec::new());

pub(super) struct Pool {
    address: Address,
    idle: Mutex<Vec<(Connection, Instant)>>,
    lent: Mutex<usize>,
    returned: Condvar,
    writers: Mutex<()>,
}

/// A connection that is closed when dropped, unless it is released.
pub(super) struct Lent {
    connection: Connection,
    place: Place,
}

struct Place {
    pool: &'static Pool,
    is_counted: bool,
}

impl Pool {
    /// Returns the process's pool for `url`. A new one's first connection goes through `prepare`.
    pub(super) fn of(
        url: &str,
        prepare: fn(&mut Connection) -> Result<()>,
    ) -> Result<&'static Self> {
        let mut pools = lock(&POOLS);
        if let Some((_, pool)) = pools.iter().find(|(known, _)| known == url) {
            return Ok(*pool);
        }
        let address = Address::parse(url)?;
        let mut first = Connection::new(address.connect()?);
        prepare(&mut first)?;
        let pool = &*Box::leak(Box::new(Self {
            address,
            idle: Mutex::new(vec![(first, Instant::now())]),
            lent: Mutex::new(0),
            returned: Condvar::new(),
            writers: Mutex::new(()),
        }));
        pools.push((url.into(), pool));
        Ok(pool)
    }

    /// Lets a process's transactions wait here, where waiting takes no connection.
    pub(super) fn writers_turn(&self) -> MutexGuard<'_, ()> {
        lock(&self.writers)
    }

    pub(super) fn lend(&'static self) -> Result<Lent> {
        let waited = self.returned.wait_while(lock(&self.lent), |lent| *lent == MOST_LENT);
        *waited.unwrap_or_else(PoisonError::into_inner) += 1;
        let place = Place { pool: self, is_counted: true };
        Ok(Lent { connection: self.connection(TRUSTED_FOR)?, place })
    }

    /// Never waits, since its borrower may hold what the others are waiting for.
    pub(super) fn lend_to_keep(&'static self) -> Result<Lent> {
        let place = Place { pool: self, is_counted: false };
        Ok(Lent { connection: self.connection(Duration::ZERO)?, place })
    }

    #[cfg(test)]
    pub(super) fn on_each_idle(&self, sql: &str) {
        for (connection, _) in lock(&self.idle).iter_mut() {
            connection.batch(sql).and(connection.batch("SELECT 1")).unwrap();
        }
    }

    fn connection(&self, trusted_for: Duration) -> Result<Connection> {
        loop {
            let Some((mut connection, since)) = lock(&self.idle).pop() else {
                return self.address.connect().map(Connection::new);
            };
            if since.elapsed() < trusted_for || connection.is_alive() {
                return Ok(connection);
            }
        }
    }
}

impl Lent {
    pub(super) fn release_if(self, is_sound: bool) {
        let mut idle = lock(&self.place.pool.idle);
        if is_sound && idle.len() <= MOST_LENT {
            idle.push((self.connection, Instant::now()));
        }
    }
}

impl Deref for Lent {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}

impl DerefMut for Lent {
    fn deref_mut(&mut self) -> &mut Connection {
        &mut self.connection
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        if self.is_counted {
            *lock(&self.pool.lent) -= 1;
            self.pool.returned.notify_one();
        }
    }
}
