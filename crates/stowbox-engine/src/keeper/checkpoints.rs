//! The checkpoints of a running sandbox.

use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use stowbox_snapshot::{Checkpoint, Note, Watcher};

use super::Keeper;
use crate::error::{Attempt, Result};
use crate::run::Run;
use crate::{history, lock};

/// What a client may ask of a keeper about its workspace.
#[derive(Serialize, Deserialize)]
pub(crate) enum WorkspaceRequest {
    Checkpoint(Note),
}

pub(super) struct Checkpoints {
    /// Empty once the run is ending.
    watcher: Mutex<Option<Watcher>>,
}

impl Checkpoints {
    /// Costs nothing. `guest_pid` leads to the sandbox's `/proc`.
    pub(super) fn new(_guest_pid: i32) -> Self {
        Self { watcher: Mutex::new(Some(Watcher::new())) }
    }

    /// Takes a checkpoint now, even if nothing has changed.
    pub(super) fn take(&self, keeper: &Keeper, note: Note) -> Result<Checkpoint> {
        let mut watcher = lock(&self.watcher);
        let watcher = watcher.as_mut().ok_or_else(|| keeper.has_ended())?;
        history::checkpoint(&keeper.run, note, false, Some(watcher))
    }

    /// Adds an agent's exported conversation to a checkpoint.
    pub(super) fn attach_conversation(
        &self,
        run: &Run,
        checkpoint: &str,
        export: &[u8],
    ) -> Result<()> {
        let store = history::open_store(&run.home, None, &run.credentials.variables)?;
        Ok(store.attach(run.workspace.name.as_str(), checkpoint, "conversation", export)?)
    }

    /// Waits for a checkpoint that is being taken, and takes no more.
    pub(super) fn close(&self) {
        lock(&self.watcher).take();
    }
}

/// Called once, when the sandbox has gone live. It must return at once.
pub(super) fn start_background_work(_keeper: &Arc<Keeper>) {}

pub(super) fn serve(keeper: &Keeper, request: WorkspaceRequest) -> Result<Value> {
    let WorkspaceRequest::Checkpoint(note) = request;
    serde_json::to_value(keeper.live()?.checkpoints.take(keeper, note)?).cannot("encode the answer")
}
