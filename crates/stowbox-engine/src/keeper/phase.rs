//! How far a keeper's sandbox has come, and waiting for it.

use std::sync::{Arc, PoisonError};

use stowbox_util::lock;

use super::Keeper;
use super::start::Live;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::record::State;

pub(super) enum Phase {
    Starting,
    /// The sandbox is up, and the project is being set up in it.
    SettingUp(Arc<Live>),
    Running(Arc<Live>),
    Ending,
}

impl Keeper {
    pub(super) fn set_phase(&self, next: Phase) -> Phase {
        let previous = std::mem::replace(&mut *lock(&self.phase), next);
        self.phase_changed.notify_all();
        previous
    }

    /// Hands the sandbox over to the main thread, unless the run has begun to end.
    pub(super) fn go_live(&self, live: &Arc<Live>) -> Result<()> {
        let mut phase = lock(&self.phase);
        if !matches!(*phase, Phase::Starting) {
            return Err(self.has_ended());
        }
        self.run.update(|entry| {
            (entry.record.state, entry.progress.has_run) = (State::Running, true)
        })?;
        *phase = Phase::SettingUp(Arc::clone(live));
        self.phase_changed.notify_all();
        Ok(())
    }

    pub(super) fn end_setup(&self) {
        let mut phase = lock(&self.phase);
        if let Phase::SettingUp(live) = &*phase {
            *phase = Phase::Running(Arc::clone(live));
            self.phase_changed.notify_all();
        }
    }

    /// Returns the sandbox, waiting for it to start.
    pub(super) fn live(&self) -> Result<Arc<Live>> {
        self.live_after(|phase| matches!(phase, Phase::Starting))
    }

    /// Also waits for setup, which would take a command's files for its own, and has a wider network.
    pub(super) fn ready(&self) -> Result<Arc<Live>> {
        self.live_after(|phase| matches!(phase, Phase::Starting | Phase::SettingUp(_)))
    }

    fn live_after(&self, is_too_early: fn(&mut Phase) -> bool) -> Result<Arc<Live>> {
        let phase = self.phase_changed.wait_while(lock(&self.phase), is_too_early);
        match &*phase.unwrap_or_else(PoisonError::into_inner) {
            Phase::SettingUp(live) | Phase::Running(live) => Ok(Arc::clone(live)),
            Phase::Starting | Phase::Ending => Err(self.has_ended()),
        }
    }

    pub(super) fn has_ended(&self) -> Error {
        Error::new(ErrorKind::Conflict, format_args!("the sandbox {} is ending", self.run.id))
    }

    /// Does `work` unless the run is ending. If it begins, the finisher waits for it.
    pub(super) fn while_running<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _turn = lock(&self.outside_work);
        self.live().and_then(|_| work())
    }
}
