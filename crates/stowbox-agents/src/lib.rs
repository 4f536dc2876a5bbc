//! All that stowbox knows of Claude Code, Codex, OpenCode and Pi.
//!
//! A run calls, in order:
//!
//! 1. [`check_provider`] and [`Credential::find`], before anything is cloned, and
//!    [`Installs::ensure`].
//! 2. [`Plan::new`], whose files and mounts the caller places in the sandbox, and [`Plan::apply`].
//! 3. For each turn, [`Plan::launch`], feeding the agent's stdout to the [`EventParser`]. After each
//!    tool call the agent runs the caller's hook: see [`HookCall`] and [`export_conversation`].
//! 4. [`withdraw`], from any process, once the sandbox has stopped.
//!
//! This crate starts no agent and knows nothing of sandboxes or proxies. It opens a home or a
//! project only beneath a directory handle, and trusts nothing that it finds there.

#![forbid(unsafe_code)]

mod agents;
mod beneath;
mod conversation;
mod credential;
mod error;
mod events;
mod inject;
mod install;
mod lock;
mod tool_call;
mod turn;

pub use agents::AgentKind;
pub use conversation::{export_conversation, import_conversation};
pub use credential::{Credential, check_provider};
pub use error::{Cause, Error};
pub use events::{Event, EventParser, Outcome, Usage};
pub use inject::{
    AgentSetup, Applied, File, GitIdentity, Injection, Layout, McpServer, Plan, Scope, Sources,
    withdraw,
};
pub use install::{Installed, Installs, Listing, Mount};
pub use tool_call::HookCall;
pub use turn::{Launch, Turn};

/// Environment variables, by name.
pub type Variables = std::collections::BTreeMap<String, String>;

type Result<T, E = Error> = std::result::Result<T, E>;
