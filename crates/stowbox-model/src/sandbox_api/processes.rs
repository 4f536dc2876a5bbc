//! Requests and answers about a sandbox's background processes.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use stowbox_sandbox::{Exit, WindowSize};

/// A process to start.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ProcessRequest {
    /// The program and its arguments.
    pub command: Vec<String>,
    /// Variables on top of the sandbox's.
    pub env: BTreeMap<String, String>,
    /// Where it starts: any folder, absolute or below the user's home. By default, that home.
    pub cwd: Option<String>,
    /// Whom it runs as, if not the sandbox's own user.
    pub user: Option<String>,
    /// A name by which it can be found.
    pub tag: Option<String>,
    /// Runs it on a terminal of this size.
    pub terminal: Option<WindowSize>,
    /// Whether its stdin stays open for input. A terminal always does.
    pub has_input: bool,
    /// After this, it and all that it started are killed.
    pub timeout: Option<Duration>,
}

/// A running process.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ProcessInfo {
    /// Its id inside the sandbox.
    pub pid: i32,
    /// How it was started.
    pub request: ProcessRequest,
}

/// Names a running process.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Selector {
    /// By its id inside the sandbox.
    Pid(i32),
    /// By the tag that it was given.
    Tag(String),
}

/// How a process ended.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct ProcessExit {
    /// Its code or signal.
    pub exit: Exit,
    /// Whether it was killed because its time was up.
    pub timed_out: bool,
}
