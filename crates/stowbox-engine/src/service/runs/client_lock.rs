//! Whether a client whose connection dropped has come back to its run, through any server.
//!
//! An attached client holds a lock, which is released when its connection or its server ends.

use std::time::{Duration, Instant};

use stowbox_model::error::Result;
use stowbox_model::names::RunId;

use super::Runs;
use crate::service::engine::Engine;
use crate::state::home::{Guard, Lock};

const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Marks a run as having a client, until it is dropped.
pub struct ClientLock {
    engine: Engine,
    id: RunId,
    guard: Option<Guard>,
    tried_at: Option<Instant>,
}

impl ClientLock {
    /// Call this often: at first, a connection that is dead but not yet known to be may have the
    /// lock.
    pub fn try_acquire(&mut self) {
        if self.guard.is_none() && self.tried_at.is_none_or(|at| at.elapsed() > RETRY_INTERVAL) {
            self.guard = self.engine.runs().try_lock_client(&self.id).ok().flatten();
            self.tried_at = Some(Instant::now());
        }
    }
}

impl Runs<'_> {
    /// Returns the client lock of a run, not yet acquired.
    pub fn client_lock(&self, id: &RunId) -> Result<ClientLock> {
        self.engine.principal.check_may_write()?;
        Ok(ClientLock { engine: self.engine.clone(), id: id.clone(), guard: None, tried_at: None })
    }

    /// Says whether anybody holds the [`ClientLock`] for a run.
    pub fn has_client(&self, id: &RunId) -> Result<bool> {
        Ok(self.try_lock_client(id)?.is_none())
    }

    fn try_lock_client(&self, id: &RunId) -> Result<Option<Guard>> {
        self.engine.home.try_lock(Lock::Named(&format!("attend {id}")))
    }
}
