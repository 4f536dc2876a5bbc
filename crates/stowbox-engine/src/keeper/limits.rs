//! Holds a running sandbox to its limits.

use std::sync::Arc;

use stowbox_sandbox::Spec;

use super::Keeper;
use crate::error::Result;
use crate::run::Run;

pub(super) struct Warden {}

/// The sandbox is in use for as long as this lives.
pub(super) struct Busy {}

impl Warden {
    /// Called just before the sandbox is launched. What `run.amend` notes here is committed before
    /// anything runs inside.
    pub(super) fn prepare(_run: &Run, _spec: &mut Spec) -> Result<Self> {
        Ok(Self {})
    }

    /// Held during setup, a job, a task and each `exec`.
    pub(super) fn busy(&self) -> Busy {
        Busy {}
    }

    /// Called when the sandbox's processes have ended, and the record has its ending.
    pub(super) fn close(&self, _run: &Run) {}
}

/// Called once, when the sandbox has gone live. It must return at once.
pub(super) fn start_watch(_keeper: &Arc<Keeper>) {}
