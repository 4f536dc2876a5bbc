//! Whether a client whose connection dropped has come back to its run, through any server.
//!
//! The sign of that is a lock, so it ends with the connection or the server that holds it.

use std::time::{Duration, Instant};

use super::Runs;
use crate::model::error::Result;
use crate::model::names::RunId;
use crate::service::engine::Engine;
use crate::state::home::{Guard, Lock};

const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Stands for a run's client, until it is dropped.
pub struct Attendance {
    engine: Engine,
    id: RunId,
    guard: Option<Guard>,
    tried_at: Option<Instant>,
}

impl Attendance {
    /// Call this often: at first, a connection that is dead but not yet known to be may have the lock.
    pub fn keep_up(&mut self) {
        if self.guard.is_none() && self.tried_at.is_none_or(|at| at.elapsed() > RETRY_INTERVAL) {
            self.guard = self.engine.runs().try_to_attend(&self.id).ok().flatten();
            self.tried_at = Some(Instant::now());
        }
    }
}

impl Runs<'_> {
    /// Makes the caller the client of a run.
    pub fn attendance(&self, id: &RunId) -> Result<Attendance> {
        self.engine.principal.check_may_write()?;
        Ok(Attendance { engine: self.engine.clone(), id: id.clone(), guard: None, tried_at: None })
    }

    /// Says whether anybody keeps up an [`Attendance`] for a run.
    pub fn is_attended(&self, id: &RunId) -> Result<bool> {
        Ok(self.try_to_attend(id)?.is_none())
    }

    fn try_to_attend(&self, id: &RunId) -> Result<Option<Guard>> {
        self.engine.home.try_lock(Lock::Named(&format!("attend {id}")))
    }
}
