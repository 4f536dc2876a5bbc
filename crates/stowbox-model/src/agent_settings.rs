//! What a project's settings say about its agents.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use stowbox_agents::{AgentKind, InjectionScope, McpServer};
use stowbox_egress::HostRule;

use super::error::{Cannot, Error, Result};
use super::names::is_misspelling;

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
    pub scope: InjectionScope,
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
    /// The stored project whose files take the place of those above.
    pub stored: Option<String>,
    /// MCP servers, by name.
    pub mcp: BTreeMap<String, McpServer>,
}

impl AgentSettings {
    /// A version, a model and native settings apply only to the agent that the same table names.
    pub fn is_about(&self, kind: AgentKind) -> bool {
        self.name.is_none_or(|name| name == kind)
    }

    /// Returns each NAME that an MCP server's values refer to as `${NAME}`.
    pub fn mcp_references(&self) -> Vec<String> {
        let mut servers = self.mcp.clone();
        let values = servers.values_mut().flat_map(mcp_values);
        let starts = values.flat_map(|value| value.split("${").skip(1));
        starts.filter_map(|rest| Some(rest.split_once('}')?.0.to_owned())).collect()
    }

    /// Returns the MCP servers as the sandbox sees them: with each `${NAME}` filled in from `env`, and
    /// with `env` itself for a program, since some agents start those with next to no environment.
    pub fn mcp_servers(&self, env: &BTreeMap<String, String>) -> BTreeMap<String, McpServer> {
        let mut servers = self.mcp.clone();
        for server in servers.values_mut() {
            for value in mcp_values(server) {
                *value = env.iter().fold(value.clone(), |text, (name, replacement)| {
                    text.replace(&format!("${{{name}}}"), replacement)
                });
            }
            if let McpServer::Stdio { env: own, .. } = server {
                *own = env.clone().into_iter().chain(own.clone()).collect();
            }
        }
        servers
    }

    /// Returns the hosts of the MCP servers that are reached over HTTP.
    pub fn mcp_hosts(&self) -> Result<Vec<HostRule>> {
        let urls = self.mcp.values().filter_map(|server| match server {
            McpServer::Http { url, .. } => Some(url),
            McpServer::Stdio { .. } => None,
        });
        let host = |url: &String| {
            let rule = url.parse().ok().and_then(|url| HostRule::for_url(&url).ok());
            rule.ok_or_else(|| Error::invalid(format_args!("{url:?} is not an MCP server's URL")))
        };
        urls.map(host).collect()
    }

    /// Returns the model for a job that names none. `config`, the text of the workspace's
    /// `/data/config.json`, beats the settings.
    pub fn effective_model(&self, kind: AgentKind, config: &str) -> Result<Option<String>> {
        #[derive(Deserialize)]
        struct Config {
            model: Option<String>,
            /// The agent may keep keys of its own there.
            #[serde(flatten)]
            others: Map<String, Value>,
        }
        const HINT: &str =
            "It should look like {\"model\": \"sonnet\"}. `stowbox files put` replaces it.";
        let text = if config.trim().is_empty() { "{}" } else { config };
        let Config { model, others } = serde_json::from_str(text)
            .cannot("read /data/config.json")
            .map_err(|error| error.with_hint(HINT))?;
        // `mode` and `models` are words of their own.
        let is_typo = |key: &&String| {
            is_misspelling(key, "model") && !["mode", "models"].contains(&key.as_str())
        };
        if let Some(key) = others.keys().find(is_typo).filter(|_| model.is_none()) {
            let message = format!("/data/config.json has the key {key:?}, and no \"model\"");
            return Err(Error::invalid(message).with_hint(HINT));
        }
        let chosen = model.filter(|model| !model.trim().is_empty());
        Ok(chosen.or_else(|| self.model_of(kind).map(str::to_owned)))
    }

    /// Returns the model, if the settings are about this agent.
    pub fn model_of(&self, kind: AgentKind) -> Option<&str> {
        self.model.as_deref().filter(|_| self.is_about(kind))
    }

    /// Returns the version, if the settings are about this agent.
    pub fn version_of(&self, kind: AgentKind) -> Option<&str> {
        self.version.as_deref().filter(|_| self.is_about(kind))
    }
}

fn mcp_values(server: &mut McpServer) -> Vec<&mut String> {
    match server {
        McpServer::Stdio { args, env, .. } => args.iter_mut().chain(env.values_mut()).collect(),
        McpServer::Http { headers, .. } => headers.values_mut().collect(),
    }
}
