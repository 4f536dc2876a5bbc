//! Working in a living sandbox from outside: processes that outlast their caller, and files
//! wherever a user of the sandbox may go.
//!
//! All that must be remembered is in the keeper. So a caller may go away and another take its place.

mod control;
pub(crate) mod files;
mod network;
mod processes;

use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use stowbox_sandbox::{Channel, Frame};

pub use crate::model::sandbox_api::fault::{Fault, FaultKind, Outcome};
pub use crate::model::sandbox_api::files::{Change, ChangeKind, FileInfo, FileKind, Watch};
pub use crate::model::sandbox_api::processes::{Ended, ProcessInfo, ProcessRequest, Selector};
pub use crate::model::sandbox_api::{Sample, in_project};
pub use control::Sandboxes;
pub use files::{Files, Watching};
pub use processes::{Following, Report};
pub use signal_hook::consts::{SIGHUP, SIGKILL, SIGTERM};
pub use stowbox_sandbox::Exit;

use super::engine::Engine;
use crate::model::names::RunId;
use crate::model::protocol::{Reply, Request};
use crate::model::sandbox_api::Ask;

/// The operations on one living sandbox.
#[derive(Clone)]
pub struct Living {
    engine: Engine,
    id: RunId,
}

/// Hangs up on a keeper when it is dropped, which wakes a thread that waits for that keeper.
pub struct HangUp(Arc<Channel>);

impl Drop for HangUp {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Living {
    pub(crate) fn new(engine: &Engine, id: &RunId) -> Self {
        Self { engine: engine.clone(), id: id.clone() }
    }

    /// Returns the id of the sandbox's run.
    pub fn id(&self) -> &RunId {
        &self.id
    }

    /// Returns what a lease's sandbox has used: every few seconds of the last hour, and now.
    pub fn samples(&self) -> Outcome<Vec<Sample>> {
        self.ask(Ask::Samples)
    }

    pub(crate) fn kill(&self) -> Outcome<()> {
        let channel = self.call(Ask::Kill)?;
        channel.set_timeout(Some(Duration::from_secs(10))).map_err(|_| Fault::gone())?;
        answer(&channel)
    }

    pub(crate) fn ask<T: DeserializeOwned>(&self, ask: Ask) -> Outcome<T> {
        answer(&self.call(ask)?)
    }

    fn call(&self, ask: Ask) -> Outcome<Channel> {
        if !matches!(ask, Ask::Samples) {
            self.engine.principal.check_may_write()?;
        }
        Ok(self.engine.sandboxes().call(self.id.as_str(), Request::SandboxApi(ask))?)
    }
}

fn answer<T: DeserializeOwned>(channel: &Channel) -> Outcome<T> {
    read_answer(&channel.receive_frame().map_err(|_| Fault::gone())?)
}

fn read_answer<T: DeserializeOwned>(frame: &Frame) -> Outcome<T> {
    match frame.message().map_err(Fault::garbled)? {
        Reply::Value(value) => serde_json::from_value(value).map_err(Fault::garbled)?,
        Reply::Failed(error) => Err(error.into()),
        _ => Err(Fault::garbled("it is of another kind")),
    }
}
