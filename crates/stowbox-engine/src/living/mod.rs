//! Working in a living sandbox from outside: processes that outlast their caller, and files
//! wherever a user of the sandbox may go.
//!
//! All that must be remembered is in the keeper. So a caller may go away and another take its place.

mod fault;
pub(crate) mod files;
pub(crate) mod frames;
mod network;
mod processes;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use stowbox_egress::{AddressFilter, FixedHeader, HostRule};
use stowbox_sandbox::{Channel, Frame, WindowSize};

pub use fault::{Fault, FaultKind, Outcome};
pub use files::{Change, ChangeKind, FileInfo, FileKind, Files, Watch, Watching};
pub(crate) use network::Loan;
pub use processes::{Ended, Following, ProcessInfo, ProcessRequest, Report, Selector};
pub use signal_hook::consts::{SIGHUP, SIGKILL, SIGTERM};
pub use stowbox_sandbox::Exit;

use crate::Engine;
use crate::error::Result;
use crate::names::RunId;
use crate::protocol::{Reply, Request};

/// The operations on one living sandbox.
#[derive(Clone)]
pub struct Living {
    engine: Engine,
    id: RunId,
}

/// What a keeper is asked. Each answer is an [`Outcome`].
#[derive(Serialize, Deserialize)]
pub(crate) enum Ask {
    /// Answered with the process, its output, and how it [`Ended`].
    Start(ProcessRequest),
    /// Answered likewise.
    Follow(Selector),
    Processes,
    /// One frame of input follows.
    Feed(Selector),
    CloseInput(Selector),
    Resize(Selector, WindowSize),
    Signal(Selector, i32),
    /// After the answer, raw frames go to and from a helper that runs as this user.
    Files(Option<String>),
    StartWatcher(Option<String>, Watch),
    PollWatcher(String),
    RemoveWatcher(String),
    /// Moves the deadline to this long from now; unless `may_shorten`, only ever later.
    SetTimeout {
        timeout: Duration,
        may_shorten: bool,
    },
    /// Stops every process, and sets the deadline. Answered with whether they were running.
    Freeze(Duration),
    /// Lets them go on, and sets the deadline.
    Thaw(Duration),
    /// Ends the run, and gives its processes no grace.
    Kill,
    Samples,
    ReplaceNetwork(NetworkRules),
    /// Answered with the placeholder.
    Lend(Loan),
}

/// All that a sandbox may reach, besides the hosts of its secrets.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct NetworkRules {
    pub(crate) allow: Vec<HostRule>,
    pub(crate) addresses: AddressFilter,
    pub(crate) headers: Vec<FixedHeader>,
}

/// What a sandbox used at one time.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Sample {
    /// When it was taken.
    pub time: Timestamp,
    /// How many processors were busy, on average, since the sample before.
    pub processors: f64,
    /// The bytes of its memory, with `/dev/shm`.
    pub memory: u64,
    /// The bytes of the files that it has made or changed.
    pub disk: u64,
}

/// Hangs up on a keeper when it is dropped, which wakes a thread that waits for that keeper.
pub struct HangUp(Arc<Channel>);

impl Drop for HangUp {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// Makes a relative path start at the project, and not at the user's home.
pub fn in_project(path: &str) -> String {
    match path.starts_with('/') || path == "~" || path.starts_with("~/") {
        true => path.into(),
        false => format!("{}/{path}", stowbox_files::Root::Project.mount_point().display()),
    }
}

impl Engine {
    /// Returns the way into a sandbox. `id` is as for [`Engine::show`].
    pub fn living(&self, id: &str) -> Result<Living> {
        Ok(Living::new(self, &self.show(id)?.id))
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
            self.engine.check_may_write()?;
        }
        Ok(self.engine.call(self.id.as_str(), &Request::Living(ask))?)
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
