//! Locks among all the servers of a database, which frees one when its holder's connection ends.

use stowbox_model::error::Result;

use super::pool::{ConnectionPool, PooledConnection};
use crate::state::value::params;

/// An exclusive hold on a numbered slot, until it is dropped.
pub(crate) struct SharedLock(Option<PooledConnection>);

impl SharedLock {
    /// Takes the slot, waiting for its holder.
    pub(crate) fn take(url: &str, slot: u64) -> Result<Self> {
        let mut connection = ConnectionPool::of(url)?.get_uncounted()?;
        connection.execute("SELECT pg_advisory_lock($1)", params![slot.cast_signed()])?;
        Ok(Self(Some(connection)))
    }

    /// Takes the slot if it is free.
    pub(crate) fn try_take(url: &str, slot: u64) -> Result<Option<Self>> {
        let mut connection = ConnectionPool::of(url)?.get_uncounted()?;
        let rows =
            connection.query("SELECT pg_try_advisory_lock($1)", params![slot.cast_signed()])?;
        if rows.first().map_or(Ok(false), |row| row.get(0))? {
            return Ok(Some(Self(Some(connection))));
        }
        connection.release_if(true);
        Ok(None)
    }
}

impl Drop for SharedLock {
    fn drop(&mut self) {
        if let Some(mut connection) = self.0.take() {
            let is_unlocked = connection.batch("SELECT pg_advisory_unlock_all()").is_ok();
            connection.release_if(is_unlocked);
        }
    }
}
