//! The commands that stowbox's own program runs inside a sandbox.

mod describe;
mod files;
pub(crate) mod request;
pub(crate) mod sudo;
mod watch;

pub use files::serve_files;
pub use request::{propose_learning, tool_call_ended};
pub use sudo::{SUDO_ARGUMENT, Sudo};

/// The first argument with which stowbox's own program runs inside a sandbox.
pub const ARGUMENT: &str = "__inside";
