//! Requests and answers about the processes, files and network of a running sandbox.

pub mod error;
pub mod files;
pub mod processes;

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stowbox_egress::{AddressFilter, FixedHeader, HostRule};
use stowbox_sandbox::WindowSize;

use files::WatchRequest;
use processes::{ProcessRequest, Selector};

/// An operation that a keeper does in its sandbox. Each answer is an `OpResult`.
#[derive(Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say what they hold")]
pub enum SandboxOp {
    /// Answered with the process, its output, and its `ProcessExit`.
    Start(ProcessRequest),
    /// Answered as `Start` is.
    Follow(Selector),
    Processes,
    /// One frame of input follows.
    #[serde(rename = "Feed")]
    WriteInput(Selector),
    CloseInput(Selector),
    Resize(Selector, WindowSize),
    Signal(Selector, i32),
    /// After the answer, raw frames go to and from a helper that runs as this user.
    Files(Option<String>),
    StartWatcher(Option<String>, WatchRequest),
    PollWatcher(String),
    RemoveWatcher(String),
    /// Moves the deadline to this long from now; unless `may_shorten`, only ever later.
    SetTimeout {
        timeout: Duration,
        may_shorten: bool,
    },
    /// Stops every process, and sets the deadline. Answered with whether they were running.
    Freeze(Duration),
    /// Resumes every process, and sets the deadline.
    Thaw(Duration),
    /// Ends the run, with no grace period for its processes.
    Kill,
    Samples,
    ReplaceNetwork(NetworkRules),
    /// Answered with the secret's placeholder.
    #[serde(rename = "Lend")]
    AddSecret(TemporarySecret),
}

/// All that a sandbox may reach, besides the hosts of its secrets.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct NetworkRules {
    /// The host names that it may reach.
    pub allow: Vec<HostRule>,
    /// The addresses that it may reach.
    pub addresses: AddressFilter,
    /// The headers that its requests get.
    pub headers: Vec<FixedHeader>,
}

/// What a sandbox used at one time.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct UsageSample {
    /// When it was taken.
    pub time: Timestamp,
    /// How many processors were busy, on average, since the sample before.
    pub processors: f64,
    /// The bytes of its memory, with `/dev/shm`.
    pub memory: u64,
    /// The bytes of the files that it has made or changed.
    pub disk: u64,
}

/// Makes a relative path start at the project, and not at the user's home.
pub fn in_project(path: &str) -> String {
    match path.starts_with('/') || path == "~" || path.starts_with("~/") {
        true => path.into(),
        false => format!("{}/{path}", stowbox_files::Root::Project.mount_point().display()),
    }
}

/// A secret that only one keeper holds, in its memory.
#[derive(Serialize, Deserialize)]
pub struct TemporarySecret {
    /// The secret's name.
    pub name: String,
    /// Its real value.
    pub value: String,
    /// The host that gets it.
    pub host: HostRule,
    /// The caller's own URL was not HTTPS.
    pub is_plain: bool,
    /// It is a model's key, and opens its host only for inference.
    #[serde(default)]
    pub is_model_key: bool,
}
