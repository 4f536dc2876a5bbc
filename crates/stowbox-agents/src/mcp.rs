//! The MCP servers that an agent is configured with.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::EnvVars;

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
        /// The program's arguments.
        #[serde(default)]
        args: Vec<String>,
        /// Variables to add to its environment.
        #[serde(default)]
        env: EnvVars,
    },
    /// A server that speaks streamable HTTP.
    Http {
        /// The server's URL.
        url: String,
        /// Headers for each request.
        #[serde(default)]
        headers: BTreeMap<String, String>,
    },
}
