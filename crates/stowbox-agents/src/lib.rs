//! Installs, configures and reads the output of each coding agent in [`AgentKind`].
//!
//! A run calls, in order:
//!
//! 1. [`check_provider`] and [`ModelCredential::find`], before anything is cloned, and
//!    [`Installs::ensure`].
//! 2. [`InjectionPlan::new`], whose files and mounts the caller places in the sandbox, and [`InjectionPlan::apply`].
//! 3. For each turn, [`InjectionPlan::launch`], feeding the agent's stdout to the [`EventParser`]. After each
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
mod credential_search;
mod error;
mod event_parser;
mod events;
mod export;
mod inject;
mod install;
mod kind;
mod layout;
mod lock;
mod mcp;
mod provider_check;
mod session_id;
mod settings_file;
mod tool_call;
mod turn;

pub use credential::ModelCredential;
pub use error::{Cause, Error};
pub use event_parser::EventParser;
pub use events::{Event, TurnOutcome, TurnUsage};
pub use export::{export_conversation, import_conversation};
pub use inject::{
    AgentSetup, Applied, GitIdentity, Injection, InjectionPlan, InjectionScope, Sources, withdraw,
};
pub use install::{AgentListing, AgentMount, Installed, Installs};
pub use kind::AgentKind;
pub use layout::{InjectedFile, SandboxLayout};
pub use mcp::McpServer;
pub use provider_check::check_provider;
pub use tool_call::HookCall;
pub use turn::{Launch, TurnRequest};

/// Environment variables, by name.
pub type EnvVars = std::collections::BTreeMap<String, String>;

type Result<T, E = Error> = std::result::Result<T, E>;
