//! Codex. Its managed configuration, in `/etc`, overrides a repository's, and its hooks need no
//! trust.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::{
    Agent, ConfigInputs, Conventions, GeneratedConfig, Invocation, NPM_ARCH, Package, RETRIES,
    hook_settings, option, strings,
};
use crate::conversation::{ConversationStore, TranscriptMark, Transcripts};
use crate::credential::provider::{OPENAI, Provider};
use crate::credential::{AgentLogin, LoginFormat, LoginLocation, Redirect, Scheme, host_folder};
use crate::events::{LenientJson, TurnState};
use crate::settings_file::Syntax;
use crate::{AgentKind, EnvVars, Error, McpServer, Result, TurnUsage};

/// Codex's own sandbox cannot start inside ours.
const NO_PROMPTS: [(&str, &str); 2] =
    [("approval_policy", "never"), ("sandbox_mode", "danger-full-access")];

pub(super) struct Codex;

impl Agent for Codex {
    fn conventions(&self) -> &'static Conventions {
        &Conventions {
            managed_folder: Some("/etc/codex"),
            home: ".codex",
            project: ".codex",
            instructions: "AGENTS.md",
            settings: "config.toml",
            project_settings: ".codex/config.toml",
            commands: None,
            expands_commands: false,
            caches: &[
                ".codex/.tmp",
                ".codex/cache",
                ".codex/log",
                ".codex/logs_2.sqlite",
                ".codex/logs_2.sqlite-shm",
                ".codex/logs_2.sqlite-wal",
                ".codex/models_cache.json",
                ".codex/shell_snapshots",
                ".codex/skills/.system",
                ".codex/thread-writer-locks",
                ".codex/tmp",
            ],
        }
    }

    fn package(&self) -> Package {
        let (name, arch) = ("@openai/codex", std::env::consts::ARCH);
        let vendor = format!("{name}-linux-{NPM_ARCH}/vendor/{arch}-unknown-linux-musl");
        let programs = ["bin", "codex"].map(|folder| format!("{vendor}/{folder}/codex"));
        Package { name, pinned: "0.177.3", programs: programs.into(), node: None }
    }

    fn provider(&self) -> Option<&'static Provider> {
        Some(&OPENAI)
    }

    fn variables(&self, provider: &Provider) -> Vec<(&'static str, Scheme)> {
        let own = (*provider == OPENAI).then_some("CODEX_API_KEY");
        own.into_iter().chain([provider.key]).map(|name| (name, Scheme::Key)).collect()
    }

    fn logins(&self, provider: &'static Provider, env: &EnvVars) -> Vec<AgentLogin> {
        let format = LoginFormat {
            entry: "tokens",
            key: Some((None, "OPENAI_API_KEY")),
            access: "access_token",
            refresh: "refresh_token",
            expires: None,
            account: Some("account_id"),
            renewed: Some("last_refresh"),
            lock: None,
        };
        let folder = host_folder(env, "CODEX_HOME", ".codex").filter(|_| *provider == OPENAI);
        let location = folder.map(|folder| LoginLocation::File(folder.join("auth.json")));
        Vec::from_iter(
            location.map(|location| AgentLogin::new(AgentKind::Codex, provider, location, format)),
        )
    }

    fn host_settings(&self, env: &EnvVars) -> Option<PathBuf> {
        Some(host_folder(env, "CODEX_HOME", ".codex")?.join("config.toml"))
    }

    fn redirects(&self, settings: &Value) -> Vec<Redirect> {
        let profile = &settings["profiles"][settings["profile"].text()];
        let name = profile["model_provider"].as_str().or(settings["model_provider"].as_str());
        let url = |url| Redirect::url(url, "OPENAI_BASE_URL");
        Vec::from_iter(match name {
            None | Some("openai") => url(&settings["openai_base_url"]),
            Some(name) => url(&settings["model_providers"][name]["base_url"])
                .or_else(|| Some(Redirect::Provider(format!("model_provider {name:?}")))),
        })
    }

    fn complete_settings(&self, settings: &mut Value) -> Result<()> {
        for (key, value) in NO_PROMPTS {
            if !settings[key].is_null() && settings[key] != value {
                return Err(Error::invalid(
                    "the setting",
                    key,
                    format!("must be {value:?} in a sandbox"),
                ));
            }
            settings[key] = value.into();
        }
        Ok(())
    }

    fn configure(&self, inputs: &ConfigInputs<'_>) -> Result<GeneratedConfig> {
        let (mut generated, credential) = (GeneratedConfig::default(), inputs.credential);
        // With a custom provider, Codex treats even a ChatGPT login as a plain token, and never
        // renews it.
        let mut provider = json!({
            "name": "stowbox",
            "base_url": credential.base_url(),
            "env_key": "CODEX_API_KEY",
            "request_max_retries": 1,
            "stream_max_retries": RETRIES,
        });
        if let Some(account) = &credential.account {
            provider["http_headers"] = json!({"ChatGPT-Account-ID": account});
        }
        let own_prompt = inputs.settings["developer_instructions"].text();
        let mut managed = json!({
            "model_provider": "stowbox",
            "developer_instructions": format!("{own_prompt}\n\n{}", inputs.prompt).trim(),
            "check_for_update_on_startup": false,
            "model_providers": {"stowbox": provider},
            "analytics": {"enabled": false},
            "features": {"hooks": true, "plugins": false, "unbounded_connection_retries": false},
            "projects": {inputs.layout.project.to_string_lossy(): {"trust_level": "trusted"}},
        });
        if !inputs.hook.is_empty() {
            managed["hooks"] = json!({"PostToolUse": hook_settings(inputs.hook)?});
        }
        for (name, server) in inputs.mcp {
            managed["mcp_servers"][name] = mcp_server(server);
        }
        generated.file("/etc/codex/managed_config.toml", Syntax::Toml.render(&managed)?);
        if let Some(outside) = &inputs.outside {
            generated.copy(outside.skills, "/etc/codex/skills");
            generated.file("/etc/codex/config.toml", Syntax::Toml.render(inputs.settings)?);
        }
        generated.set([("CODEX_API_KEY", credential.placeholder())]);
        generated.flag(&["--dangerously-bypass-approvals-and-sandbox"]);
        generated.resumes_old_prompt = Some(inputs.base_prompt.into());
        Ok(generated)
    }

    fn arguments(&self, turn: &Invocation<'_>) -> Vec<String> {
        let start = turn.start(&["exec", "--json", "--skip-git-repo-check"]);
        let prompt =
            if turn.interactive { option("--", turn.first_message) } else { strings(&["-"]) };
        [start, option("resume", turn.resume), prompt].concat()
    }

    fn read_event(&self, line: &Value, turn_state: &mut TurnState) {
        match line["type"].text() {
            "thread.started" => turn_state.start(line["thread_id"].text()),
            "item.started" => read_item(&line["item"], false, turn_state),
            "item.completed" => read_item(&line["item"], true, turn_state),
            "turn.completed" => {
                turn_state.set_total_usage(usage(&line["usage"]));
                turn_state.verdict = Some(Ok(()));
            }
            "turn.failed" => turn_state.verdict = Some(Err(line["error"]["message"].text().into())),
            _ => {}
        }
    }

    fn store(&self) -> &'static dyn ConversationStore {
        &Transcripts { folder: ".codex/sessions", depth: 3, marks }
    }
}

fn mcp_server(server: &McpServer) -> Value {
    match server {
        McpServer::Http { url, headers } => json!({"url": url, "http_headers": headers}),
        McpServer::Stdio { command, args, env } => {
            // Codex starts servers with a bare environment, in which nothing finds the proxy.
            let inherited = [
                "HTTP_PROXY",
                "HTTPS_PROXY",
                "NO_PROXY",
                "http_proxy",
                "https_proxy",
                "no_proxy",
                "NODE_USE_ENV_PROXY",
                "NODE_EXTRA_CA_CERTS",
                "SSL_CERT_FILE",
                "REQUESTS_CA_BUNDLE",
            ];
            json!({"command": command, "args": args, "env": env, "env_vars": inherited})
        }
    }
}

fn read_item(item: &Value, completed: bool, turn_state: &mut TurnState) {
    let (name, input, output) = match item["type"].text() {
        "agent_message" if completed => return turn_state.text(item["text"].text()),
        "command_execution" => {
            let input = json!({"command": unwrap_shell(item["command"].text())});
            ("Bash".into(), input, item["aggregated_output"].prose())
        }
        "file_change" => {
            let input = json!({"path": item["changes"][0]["path"], "changes": item["changes"]});
            ("apply_patch".into(), input, String::new())
        }
        "mcp_tool_call" => {
            let name = format!("mcp__{}__{}", item["server"].text(), item["tool"].text());
            (
                name,
                item["arguments"].clone(),
                item["result"]["content"].prose() + item["error"]["message"].text(),
            )
        }
        "web_search" => ("web_search".into(), json!({"query": item["query"]}), String::new()),
        _ => return,
    };
    turn_state.call(item["id"].text(), &name, &input);
    if completed {
        turn_state.result(
            item["id"].text(),
            output,
            matches!(item["status"].text(), "failed" | "declined"),
        );
    }
}

/// The script of `/bin/bash -lc SCRIPT`.
fn unwrap_shell(command: &str) -> String {
    match shlex::split(command).as_deref() {
        Some([_, flag, script]) if flag == "-lc" || flag == "-c" => script.clone(),
        _ => command.into(),
    }
}

/// Codex counts cached tokens as input too.
fn usage(total: &Value) -> TurnUsage {
    let counts =
        ["/input_tokens", "/output_tokens", "/cached_input_tokens", "/cache_write_input_tokens"];
    let usage = TurnUsage::at(total, counts);
    let cached = usage.cache_read_tokens.saturating_add(usage.cache_write_tokens);
    TurnUsage { input_tokens: usage.input_tokens.saturating_sub(cached), ..usage }
}

fn marks(line: &Value) -> Vec<TranscriptMark<'_>> {
    let payload = &line["payload"];
    let (call, total) = (payload["call_id"].as_str(), &payload["info"]["total_token_usage"]);
    Vec::from_iter(match (line["type"].text(), payload["type"].text()) {
        ("response_item", kind) if kind.ends_with("_output") => call.map(TranscriptMark::Result),
        ("response_item", kind) if kind.ends_with("_call") => call.map(TranscriptMark::Call),
        // In code mode the model's call is a script, and the hook names a command that it ran.
        ("event_msg", "item_completed") => payload["item"]["id"].as_str().map(TranscriptMark::Step),
        ("event_msg", "task_started") => Some(TranscriptMark::Prompt),
        ("event_msg", "token_count") if total.is_object() => {
            Some(TranscriptMark::Total(usage(total)))
        }
        _ => None,
    })
}
