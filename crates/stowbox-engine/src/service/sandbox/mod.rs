//! Operations on a running sandbox: background processes, files, ports and network rules.
//!
//! All state is in the keeper, so one caller may disconnect and another continue.

mod control;
pub(crate) mod files;
mod network;
mod processes;

use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use stowbox_model::names::RunId;
use stowbox_model::protocol::{Reply, Request};
use stowbox_model::sandbox_api::SandboxOp;
use stowbox_sandbox::{Channel, Frame};

pub use control::Sandboxes;
pub use files::{Files, WatchStream};
pub use processes::{ProcessEvent, ProcessStream};
pub use signal_hook::consts::{SIGHUP, SIGKILL, SIGTERM};
pub use stowbox_model::sandbox_api::error::{OpError, OpErrorKind, OpResult};
pub use stowbox_model::sandbox_api::files::{
    FileEvent, FileEventKind, FileInfo, FileKind, WatchRequest,
};
pub use stowbox_model::sandbox_api::processes::{
    ProcessExit, ProcessInfo, ProcessRequest, Selector,
};
pub use stowbox_model::sandbox_api::{UsageSample, in_project};
pub use stowbox_sandbox::Exit;

use super::engine::Engine;

/// The operations on one running sandbox.
#[derive(Clone)]
pub struct RunningSandbox {
    engine: Engine,
    id: RunId,
}

/// Closes a connection to a keeper when it is dropped, which wakes the thread that reads it.
pub struct CloseGuard(Arc<Channel>);

impl Drop for CloseGuard {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl RunningSandbox {
    pub(crate) fn new(engine: &Engine, id: &RunId) -> Self {
        Self { engine: engine.clone(), id: id.clone() }
    }

    /// Returns the id of the sandbox's run.
    pub fn id(&self) -> &RunId {
        &self.id
    }

    /// Returns what an E2B sandbox has used: every few seconds of the last hour, and now.
    pub fn samples(&self) -> OpResult<Vec<UsageSample>> {
        self.ask(SandboxOp::Samples)
    }

    pub(crate) fn kill(&self) -> OpResult<()> {
        let channel = self.call(SandboxOp::Kill)?;
        channel.set_timeout(Some(Duration::from_secs(10))).map_err(|_| OpError::gone())?;
        answer(&channel)
    }

    pub(crate) fn ask<T: DeserializeOwned>(&self, ask: SandboxOp) -> OpResult<T> {
        answer(&self.call(ask)?)
    }

    fn call(&self, ask: SandboxOp) -> OpResult<Channel> {
        if !matches!(ask, SandboxOp::Samples) {
            self.engine.principal.check_may_write()?;
        }
        Ok(self.engine.sandboxes().call(self.id.as_str(), Request::SandboxApi(ask))?)
    }
}

fn answer<T: DeserializeOwned>(channel: &Channel) -> OpResult<T> {
    read_answer(&channel.receive_frame().map_err(|_| OpError::gone())?)
}

fn read_answer<T: DeserializeOwned>(frame: &Frame) -> OpResult<T> {
    match frame.message().map_err(OpError::malformed)? {
        Reply::Value(value) => serde_json::from_value(value).map_err(OpError::malformed)?,
        Reply::Failed(error) => Err(error.into()),
        _ => Err(OpError::malformed("it is of another kind")),
    }
}
