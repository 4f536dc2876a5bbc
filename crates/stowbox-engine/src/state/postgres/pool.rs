//! The few connections that a process keeps to a database.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicBool;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use stowbox_model::error::Result;
use stowbox_util::lock;

use super::address::Address;
use super::connection::Connection;

/// The statements that a process runs at once. Its locks and its one transaction come on top.
const MAX_IN_USE: usize = 8;
/// A connection that has been idle for longer is checked first, since the database may have restarted.
const MAX_UNCHECKED_IDLE: Duration = Duration::from_millis(500);

/// A pool lives as long as the process: a connection cannot be closed on an async thread.
static POOLS: Mutex<Vec<(String, &'static ConnectionPool)>> = Mutex::new(Vec::new());

pub(super) struct ConnectionPool {
    address: Address,
    idle: Mutex<Vec<(Connection, Instant)>>,
    in_use: Mutex<usize>,
    returned: Condvar,
    writers: Mutex<()>,
    pub(super) is_prepared: AtomicBool,
}

/// A connection that is closed when dropped, unless it is released.
pub(super) struct PooledConnection {
    connection: Connection,
    permit: Permit,
}

struct Permit {
    pool: &'static ConnectionPool,
    is_counted: bool,
}

impl ConnectionPool {
    /// Returns the process's pool for `url`.
    pub(super) fn of(url: &str) -> Result<&'static Self> {
        let mut pools = lock(&POOLS);
        if let Some((_, pool)) = pools.iter().find(|(known, _)| known == url) {
            return Ok(*pool);
        }
        let address = Address::parse(url)?;
        let first = Connection::new(address.connect()?);
        let pool = &*Box::leak(Box::new(Self {
            address,
            idle: Mutex::new(vec![(first, Instant::now())]),
            in_use: Mutex::new(0),
            returned: Condvar::new(),
            writers: Mutex::new(()),
            is_prepared: AtomicBool::new(false),
        }));
        pools.push((url.into(), pool));
        Ok(pool)
    }

    /// Lets a process's transactions wait here, where waiting takes no connection.
    pub(super) fn lock_writers(&self) -> MutexGuard<'_, ()> {
        lock(&self.writers)
    }

    pub(super) fn get(&'static self) -> Result<PooledConnection> {
        let waited = self.returned.wait_while(lock(&self.in_use), |in_use| *in_use == MAX_IN_USE);
        *waited.unwrap_or_else(PoisonError::into_inner) += 1;
        let permit = Permit { pool: self, is_counted: true };
        Ok(PooledConnection { connection: self.connection(MAX_UNCHECKED_IDLE)?, permit })
    }

    /// Never waits, since its caller may hold what the others are waiting for.
    pub(super) fn get_uncounted(&'static self) -> Result<PooledConnection> {
        let permit = Permit { pool: self, is_counted: false };
        Ok(PooledConnection { connection: self.connection(Duration::ZERO)?, permit })
    }

    #[cfg(test)]
    pub(super) fn on_each_idle(&self, sql: &str) {
        for (connection, _) in lock(&self.idle).iter_mut() {
            connection.batch(sql).and(connection.batch("SELECT 1")).unwrap();
        }
    }

    fn connection(&self, max_unchecked_idle: Duration) -> Result<Connection> {
        loop {
            let Some((mut connection, since)) = lock(&self.idle).pop() else {
                return self.address.connect().map(Connection::new);
            };
            if since.elapsed() < max_unchecked_idle || connection.is_alive() {
                return Ok(connection);
            }
        }
    }
}

impl PooledConnection {
    pub(super) fn release_if(self, is_healthy: bool) {
        let mut idle = lock(&self.permit.pool.idle);
        if is_healthy && idle.len() <= MAX_IN_USE {
            idle.push((self.connection, Instant::now()));
        }
    }
}

impl Deref for PooledConnection {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}

impl DerefMut for PooledConnection {
    fn deref_mut(&mut self) -> &mut Connection {
        &mut self.connection
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if self.is_counted {
            *lock(&self.pool.in_use) -= 1;
            self.pool.returned.notify_one();
        }
    }
}
