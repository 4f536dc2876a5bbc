//! Codex. Its managed configuration, in `/etc`, outranks a repository's, and its hooks need no trust.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::{
    Agent, Brief, Conventions, Invocation, RETRIES, Wiring, hook_settings, option, strings,
};
use crate::conversation::{Mark, Store, Transcripts};
use crate::credential::provider::{OPENAI, Provider};
use crate::credential::{Format, Login, Place, Redirect, Scheme, host_folder};
use crate::events::{Lenient, Progress};
use crate::inject::settings::Syntax;
use crate::install::{NPM_ARCH, Package};
use crate::{AgentKind, Error, McpServer, Result, Usage, Variables};

/// Codex's own sandbox cannot start inside ours.
const NO_PROMPTS: [(&str, &str); 2] =
    [("approval_policy", "never"), ("sandbox_mode", "danger-full-access")];

pub(super) struct Codex;

impl Agent for Codex {
    fn conventions(&self) -> &'static Conventions {
        &Conventions {
            name: "codex",
            title: "Codex",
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

    fn logins(&self, provider: &'static Provider, env: &Variables) -> Vec<Login> {
        let format = Format {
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
        let place = folder.map(|folder| Place::File(folder.join("auth.json")));
        Vec::from_iter(place.map(|place| Login::new(AgentKind::Codex, provider, place, format)))
    }

    fn host_settings(&self, env: &Variables) -> Option<PathBuf> {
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

    fn wire(&self, brief: &Brief<'_>) -> Result<Wiring> {
        let (mut wiring, credential) = (Wiring::default(), brief.credential);
        // As a provider of our own, even a ChatGPT login is only a token, which Codex never renews.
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
        let own_prompt = brief.settings["developer_instructions"].text();
        let mut managed = json!({
            "model_provider": "stowbox",
            "developer_instructions": format!("{own_prompt}\n\n{}", brief.prompt).trim(),
            "check_for_update_on_startup": false,
            "model_providers": {"stowbox": provider},
            "analytics": {"enabled": false},
            "features": {"hooks": true, "plugins": false, "unbounded_connection_retries": false},
            "projects": {brief.layout.project.to_string_lossy(): {"trust_level": "trusted"}},
        });
        if !brief.hook.is_empty() {
            managed["hooks"] = json!({"PostToolUse": hook_settings(brief.hook)?});
        }
        for (name, server) in brief.mcp {
            managed["mcp_servers"][name] = mcp_server(server);
        }
        wiring.file("/etc/codex/managed_config.toml", Syntax::Toml.render(&managed)?);
        if let Some(outside) = &brief.outside {
            wiring.copy(outside.skills, "/etc/codex/skills");
            wiring.file("/etc/codex/config.toml", Syntax::Toml.render(brief.settings)?);
        }
        wiring.set([("CODEX_API_KEY", credential.placeholder())]);
        wiring.flag(&["--dangerously-bypass-approvals-and-sandbox"]);
        wiring.resumes_old_prompt = Some(brief.standing_prompt.into());
        Ok(wiring)
    }

    fn arguments(&self, turn: &Invocation<'_>) -> Vec<String> {
        let start = turn.start(&["exec", "--json", "--skip-git-repo-check"]);
        let prompt = if turn.interactive { option("--", turn.opening) } else { strings(&["-"]) };
        [start, option("resume", turn.resume), prompt].concat()
    }

    fn read_event(&self, line: &Value, progress: &mut Progress) {
        match line["type"].text() {
            "thread.started" => progress.start(line["thread_id"].text()),
            "item.started" => read_item(&line["item"], false, progress),
            "item.completed" => read_item(&line["item"], true, progress),
            "turn.completed" => {
                progress.set_total_usage(usage(&line["usage"]));
                progress.verdict = Some(Ok(()));
            }
            "turn.failed" => progress.verdict = Some(Err(line["error"]["message"].text().into())),
            _ => {}
        }
    }

    fn store(&self) -> &'static dyn Store {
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

fn read_item(item: &Value, completed: bool, progress: &mut Progress) {
    let (name, input, output) = match item["type"].text() {
        "agent_message" if completed => return progress.text(item["text"].text()),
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
    progress.call(item["id"].text(), &name, &input);
    if completed {
        progress.result(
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
fn usage(total: &Value) -> Usage {
    let counts =
        ["/input_tokens", "/output_tokens", "/cached_input_tokens", "/cache_write_input_tokens"];
    let usage = Usage::at(total, counts);
    let cached = usage.cache_read_tokens.saturating_add(usage.cache_write_tokens);
    Usage { input_tokens: usage.input_tokens.saturating_sub(cached), ..usage }
}

fn marks(line: &Value) -> Vec<Mark<'_>> {
    let payload = &line["payload"];
    let (call, total) = (payload["call_id"].as_str(), &payload["info"]["total_token_usage"]);
    Vec::from_iter(match (line["type"].text(), payload["type"].text()) {
        ("response_item", kind) if kind.ends_with("_output") => call.map(Mark::Result),
        ("response_item", kind) if kind.ends_with("_call") => call.map(Mark::Call),
        // In code mode the model's call is a script, and the hook names a command that it ran.
        ("event_msg", "item_completed") => payload["item"]["id"].as_str().map(Mark::Step),
        ("event_msg", "task_started") => Some(Mark::Prompt),
        ("event_msg", "token_count") if total.is_object() => Some(Mark::Total(usage(total))),
        _ => None,
    })
}
