//! Gives an agent the project's configuration, and takes it back out.
//!
//! A [`Plan`] reads the user's files once and decides where everything goes. What no repository may
//! override (the endpoint, the hook, the system prompt) goes in read-only files outside the kept
//! folders. The rest goes where the agent looks in HOME and, if asked, in the project, under a
//! journal from which [`withdraw`] can undo it.

mod apply;
mod block;
mod dotfiles;
mod journal;
mod plan;
pub(crate) mod settings;
mod sources;
mod withdraw;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::apply::Applied;
pub use self::plan::Plan;
pub use self::sources::Sources;
pub use self::withdraw::withdraw;
use crate::{Credential, Installed, Variables};

/// What a sandbox is to be given. Paths are the host's.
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
    pub scope: Scope,
    /// The content of `~/.env`. The caller sets the variables themselves.
    pub variables: Variables,
    /// The identity in `~/.gitconfig`.
    pub git: Option<GitIdentity>,
    /// Markdown about this run (branch, memory, learnings), which a resumed conversation gets too.
    pub context: String,
    /// HOME is a folder of the user's, so nothing that it has may be changed.
    pub home_is_users: bool,
}

/// Where injected files are written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    /// In HOME alone.
    #[default]
    Home,
    /// In the project too, wherever it has nothing of its own.
    Project,
}

/// Who commits.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GitIdentity {
    /// `user.name`.
    pub name: String,
    /// `user.email`.
    pub email: String,
}

/// How an agent reaches an MCP server.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "an MCP server needs `command` (with `args`, `env`) or `url` (with `headers`)"
)]
pub enum McpServer {
    /// A program that the agent starts inside.
    Stdio {
        /// The program.
        command: String,
        /// Its arguments.
        #[serde(default)]
        args: Vec<String>,
        /// Its added variables.
        #[serde(default)]
        env: Variables,
    },
    /// A server that speaks streamable HTTP.
    Http {
        /// Its URL.
        url: String,
        /// Headers for each request.
        #[serde(default)]
        headers: BTreeMap<String, String>,
    },
}

/// Where things are inside the sandbox. The agents themselves fix their paths under `/etc`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Layout {
    /// HOME.
    pub home: PathBuf,
    /// The project's root.
    pub project: PathBuf,
    /// The folder that holds `skills` and `stowbox`, whose `bin` is on PATH.
    pub opt: PathBuf,
}

impl Default for Layout {
    fn default() -> Self {
        Self { home: "/home/user".into(), project: "/workspace".into(), opt: "/opt".into() }
    }
}

impl Layout {
    /// A path in stowbox's own folder.
    pub(crate) fn own(&self, path: &str) -> PathBuf {
        self.opt.join("stowbox").join(path)
    }
}

/// The agent that a plan is for.
#[derive(Debug, Clone, Copy)]
pub struct AgentSetup<'a> {
    /// The agent and its version.
    pub installed: &'a Installed,
    /// The credential found for it.
    pub credential: &'a Credential,
    /// The program and arguments to run inside after each tool call; empty for none.
    pub hook: &'a [String],
}

/// A file with its content.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct File {
    /// Where it goes.
    pub path: PathBuf,
    /// What it holds.
    pub bytes: Vec<u8>,
    /// Its permission bits.
    pub mode: u32,
}

impl File {
    pub(crate) fn text(path: impl Into<PathBuf>, text: impl Into<String>) -> Self {
        Self { path: path.into(), bytes: text.into().into_bytes(), mode: 0o644 }
    }

    /// A copy whose path is under `folder`.
    pub(crate) fn under(&self, folder: &Path) -> Self {
        Self { path: folder.join(&self.path), ..self.clone() }
    }
}
