//! Injects the project's configuration for an agent, and withdraws it afterwards.
//!
//! A [`InjectionPlan`] reads the user's files once and decides where everything goes. What no repository may
//! override (the endpoint, the hook, the system prompt) goes in read-only files outside the kept
//! folders. The rest goes where the agent looks in HOME and, if asked, in the project, under a
//! journal from which [`withdraw`] can undo it.

mod apply;
mod block;
mod dotfiles;
mod journal;
mod plan;
mod sources;
mod withdraw;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::apply::Applied;
pub use self::plan::InjectionPlan;
pub(crate) use self::plan::TurnConfig;
pub use self::sources::Sources;
pub use self::withdraw::withdraw;
use crate::{EnvVars, Installed, McpServer, ModelCredential};

/// The configuration to inject into a sandbox. Paths are the host's.
#[derive(Debug, Clone, Default)]
pub struct Injection {
    /// A text file that replaces stowbox's default addition to the agent's system prompt.
    pub system_prompt: Option<PathBuf>,
    /// A text file to serve as the agent's `CLAUDE.md` or `AGENTS.md`.
    pub instructions: Option<PathBuf>,
    /// Folders that each hold a `SKILL.md`. One with a built-in skill's name replaces it.
    pub skills: Vec<PathBuf>,
    /// Markdown files; `ship.md` becomes `/ship`.
    pub commands: Vec<PathBuf>,
    /// Programs to put on PATH.
    pub scripts: Vec<PathBuf>,
    /// Keys to merge into the agent's own settings.
    pub settings: Map<String, Value>,
    /// MCP servers by name. Their values are seen inside, so secrets must be placeholders.
    pub mcp: BTreeMap<String, McpServer>,
    /// Whether the project gets copies too.
    pub scope: InjectionScope,
    /// The content of `~/.env`. The caller sets the variables themselves.
    pub variables: EnvVars,
    /// The identity in `~/.gitconfig`.
    pub git: Option<GitIdentity>,
    /// Markdown about this run (branch, memory, learnings), which a resumed conversation gets too.
    pub context: String,
    /// HOME is a folder of the user's, so no existing file in it may be changed.
    pub home_is_users: bool,
}

/// Where injected files are written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum InjectionScope {
    /// In HOME alone.
    #[default]
    Home,
    /// In the project too, wherever it has nothing of its own.
    Project,
}

/// The author of commits.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GitIdentity {
    /// `user.name`.
    pub name: String,
    /// `user.email`.
    pub email: String,
}

/// The agent that a plan is for.
#[derive(Debug, Clone, Copy)]
pub struct AgentSetup<'a> {
    /// The agent and its version.
    pub installed: &'a Installed,
    /// The credential found for it.
    pub credential: &'a ModelCredential,
    /// The program and arguments to run inside after each tool call; empty for none.
    pub hook: &'a [String],
}
