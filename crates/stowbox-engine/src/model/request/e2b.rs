//! E2B settings for one run. Set by the engine.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use stowbox_egress::{AddressFilter, FixedHeader};

use crate::model::record::{Ending, Record};

/// What a run owes to the lease that it runs for.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Duties {
    /// Each volume's folder on the host, and where it is mounted.
    pub(crate) volumes: Vec<(PathBuf, PathBuf)>,
    pub(crate) addresses: AddressFilter,
    /// They are not stored with the run.
    pub(crate) headers: Vec<FixedHeader>,
    /// At its deadline it is frozen for this long, and not ended.
    pub(crate) frozen_at_deadline: Option<Duration>,
}

impl Duties {
    pub(crate) fn may_be_resumed_after(&self, run: &Record) -> bool {
        let pauses_by_itself = self.frozen_at_deadline.is_some();
        run.paused_at.is_some() || (pauses_by_itself && run.ending != Some(Ending::Stopped))
    }
}
