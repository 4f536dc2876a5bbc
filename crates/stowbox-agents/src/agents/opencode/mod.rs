//! OpenCode. Its managed configuration, in `/etc`, overrides a repository's. The hook is a plugin.

mod database;
mod wal;

use serde_json::{Value, json};

use super::{
    Agent, ConfigInputs, Conventions, GeneratedConfig, HOOK_TIMEOUT, Invocation, NPM_ARCH, Package,
    RETRIES, option, plugin,
};
use crate::conversation::ConversationStore;
use crate::credential::provider::{ANTHROPIC, Provider};
use crate::credential::{AgentLogin, LoginFormat, LoginLocation, Scheme, host_folder, variable};
use crate::events::{LenientJson, TurnState};
use crate::{AgentKind, EnvVars, InjectedFile, McpServer, Result, TurnUsage};

/// OpenCode adds this to any settings file that lacks it.
const SCHEMA: &str = "https://opencode.ai/config.json";
/// An expiry, in milliseconds, that keeps OpenCode from renewing a placeholder.
const YEAR_2100: u64 = 4_102_444_800_000;

pub(super) struct OpenCode;

impl Agent for OpenCode {
    fn conventions(&self) -> &'static Conventions {
        &Conventions {
            managed_folder: Some("/etc/opencode"),
            home: ".config/opencode",
            project: ".opencode",
            instructions: "AGENTS.md",
            settings: "opencode.json",
            project_settings: "opencode.json",
            commands: Some("commands"),
            expands_commands: false,
            caches: &[
                ".cache/opencode",
                ".config/opencode/node_modules",
                ".local/share/opencode/log",
                ".local/share/opencode/opencode.db-shm",
                ".local/state/opencode/locks",
            ],
        }
    }

    fn package(&self) -> Package {
        // The baseline build also runs on processors without AVX2.
        let builds = ["-baseline", "", "-baseline-musl", "-musl"];
        let programs = builds.map(|build| format!("opencode-linux-{NPM_ARCH}{build}/bin/opencode"));
        Package { name: "opencode-ai", pinned: "1.19.5", programs: programs.into(), node: None }
    }

    fn logins(&self, provider: &'static Provider, env: &EnvVars) -> Vec<AgentLogin> {
        let name = "OPENCODE_AUTH_CONTENT";
        let content =
            variable(env, name).map(|content| LoginLocation::Variable(name, content.into()));
        let data = host_folder(env, "XDG_DATA_HOME", ".local/share");
        let locations = content
            .into_iter()
            .chain(data.map(|data| LoginLocation::File(data.join("opencode/auth.json"))));
        // OpenCode cannot use a Claude subscription, so only a key counts there.
        let entry = if *provider == ANTHROPIC { "" } else { provider.name };
        let format = LoginFormat { entry, ..LoginFormat::by_provider(provider.name, None) };
        locations
            .map(|location| AgentLogin::new(AgentKind::OpenCode, provider, location, format))
            .collect()
    }

    fn can_redirect_chatgpt(&self) -> bool {
        false
    }

    fn complete_settings(&self, settings: &mut Value) -> Result<()> {
        settings["$schema"] = SCHEMA.into();
        Ok(())
    }

    fn configure(&self, inputs: &ConfigInputs<'_>) -> Result<GeneratedConfig> {
        let (mut generated, credential) = (GeneratedConfig::default(), inputs.credential);
        let (provider, key) = (credential.provider, credential.placeholder());
        let settings = json!({"hook": inputs.hook, "timeout": HOOK_TIMEOUT, "retries": RETRIES});
        let code = plugin(&settings, include_str!("../../../assets/opencode.mjs"));
        let plugin = generated.file(inputs.layout.own("opencode/plugin.mjs"), code);

        let url = match *provider == ANTHROPIC {
            true => format!("{}/v1", credential.root_url()),
            false => credential.base_url().into(),
        };
        let (auth, options) = match credential.scheme {
            Scheme::OAuth => {
                let mut auth =
                    json!({"type": "oauth", "access": key, "refresh": "", "expires": YEAR_2100});
                if let Some(account) = &credential.account {
                    auth["accountId"] = account.as_str().into();
                }
                (auth, json!({"baseURL": url}))
            }
            _ => (json!({"type": "api", "key": key}), json!({"baseURL": url, "apiKey": key})),
        };
        let mut managed = json!({
            "$schema": SCHEMA,
            "snapshot": false,
            "share": "disabled",
            "autoupdate": false,
            "enabled_providers": [provider.name],
            "provider": {provider.name: {"options": options}},
            "instructions": [inputs.prompt_file],
            "plugin": [format!("file://{plugin}")],
        });
        for (name, server) in inputs.mcp {
            managed["mcp"][name] = mcp_server(server);
        }
        if let Some(outside) = &inputs.outside {
            let folder = inputs.layout.own("opencode/config");
            generated.copy(outside.skills, folder.join("skills"));
            generated.copy(outside.commands, folder.join("commands"));
            generated.file(folder.join("opencode.json"), inputs.settings);
            generated.file(folder.join(".gitignore"), "");
            generated.set([("OPENCODE_CONFIG_DIR", &*folder.to_string_lossy())]);
        }
        generated.file("/etc/opencode/opencode.json", managed);
        generated.set([
            ("OPENCODE_AUTH_CONTENT", json!({provider.name: auth}).to_string().as_str()),
            ("OPENCODE_DISABLE_MODELS_FETCH", "1"),
            ("OPENCODE_DISABLE_AUTOUPDATE", "1"),
            ("OPENCODE_DISABLE_LSP_DOWNLOAD", "1"),
            // OpenCode would wait to install a package that our plugin does not use. The plugin
            // unsets this before any command runs.
            ("npm_config_offline", "true"),
        ]);
        generated.flag(&["--auto"]);
        // Otherwise OpenCode would write its own `.gitignore`, and leave it behind.
        generated.project_files.push(InjectedFile::text(".opencode/.gitignore", "node_modules\n"));
        generated.model_prefix = Some(provider.name);
        Ok(generated)
    }

    fn arguments(&self, turn: &Invocation<'_>) -> Vec<String> {
        // Without a title, OpenCode spends a model request on one.
        let start = turn.start(&["run", "--format", "json", "--title", "stowbox"]);
        let first_message =
            Vec::from_iter(turn.first_message.map(|text| format!("--prompt={text}")));
        [start, option("--session", turn.resume), first_message].concat()
    }

    fn read_event(&self, line: &Value, turn_state: &mut TurnState) {
        turn_state.start(line["sessionID"].text());
        let part = &line["part"];
        match line["type"].text() {
            "text" => turn_state.text(part["text"].text()),
            "tool_use" => {
                let (id, state) = (part["callID"].text(), &part["state"]);
                let exit = state["metadata"]["exit"].as_i64().unwrap_or(0);
                turn_state.call(id, part["tool"].text(), &state["input"]);
                let output = state["output"].prose() + state["error"].text();
                turn_state.result(id, output, state["status"] == "error" || exit != 0);
            }
            "step_finish" => {
                let tokens = &part["tokens"];
                turn_state.add_usage(TurnUsage::at(
                    tokens,
                    ["/input", "/output", "/cache/read", "/cache/write"],
                ));
                let output_tokens = tokens["reasoning"].as_u64().unwrap_or(0);
                turn_state.add_usage(TurnUsage { output_tokens, ..TurnUsage::default() });
                turn_state.verdict = match part["reason"].text() {
                    "stop" => Some(Ok(())),
                    "tool-calls" => None,
                    reason => Some(Err(format!("the model stopped early: {reason}"))),
                };
            }
            // The first error is the cause; an abort may follow it.
            "error" if !matches!(turn_state.verdict, Some(Err(_))) => {
                turn_state.verdict = Some(Err(cause(&line["error"])));
            }
            _ => {}
        }
    }

    fn store(&self) -> &'static dyn ConversationStore {
        &database::OpenCodeDatabase
    }
}

fn mcp_server(server: &McpServer) -> Value {
    match server {
        McpServer::Http { url, headers } => {
            json!({"type": "remote", "url": url, "headers": headers, "oauth": false})
        }
        McpServer::Stdio { command, args, env } => {
            let command: Vec<_> = [command].into_iter().chain(args).collect();
            json!({"type": "local", "command": command, "environment": env})
        }
    }
}

fn cause(error: &Value) -> String {
    let message = error["data"]["message"].as_str().unwrap_or(error["name"].text());
    match error["data"]["statusCode"].as_u64() {
        Some(status) => format!("{status} {message}"),
        None => message.into(),
    }
}
