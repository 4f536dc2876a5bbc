//! What a project's settings say about its agents.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use stowbox_agents::{AgentKind, McpServer, Scope};

/// The `[agent]` table. Paths are the host's, and absolute.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentSettings {
    /// The agent for a task that names none.
    pub name: Option<AgentKind>,
    /// Its version, in place of the pinned one.
    pub version: Option<String>,
    /// Its model.
    pub model: Option<String>,
    /// Keys to merge into its own settings.
    pub settings: Map<String, Value>,
    /// Whether the project gets copies of the files below.
    pub scope: Scope,
    /// A file that replaces the default addition to the system prompt.
    pub system_prompt: Option<PathBuf>,
    /// A file to serve as `CLAUDE.md` or its equal.
    pub instructions: Option<PathBuf>,
    /// Folders that each hold a `SKILL.md`.
    pub skills: Vec<PathBuf>,
    /// Markdown files that become slash commands.
    pub commands: Vec<PathBuf>,
    /// Programs to put on `PATH`.
    pub scripts: Vec<PathBuf>,
    /// MCP servers, by name.
    pub mcp: BTreeMap<String, McpServer>,
}

impl AgentSettings {
    /// A version, a model and native settings mean something only to the agent that they stand beside.
    pub(crate) fn is_about(&self, kind: AgentKind) -> bool {
        self.name.is_none_or(|name| name == kind)
    }

    pub(crate) fn version_of(&self, kind: AgentKind) -> Option<&str> {
        self.version.as_deref().filter(|_| self.is_about(kind))
    }
}
