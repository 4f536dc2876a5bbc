//! Claude Code. Its managed settings, in `/etc`, override a repository's.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::{
    Agent, ConfigInputs, Conventions, GeneratedConfig, Invocation, NPM_ARCH, Package, RETRIES,
    hook_settings, option,
};
use crate::conversation::{ConversationStore, TranscriptMark, Transcripts};
use crate::credential::provider::{ANTHROPIC, Provider};
use crate::credential::{AgentLogin, LoginFormat, LoginLocation, Redirect, Scheme, host_folder};
use crate::events::{LenientJson, TurnState};
use crate::{AgentKind, EnvVars, Error, McpServer, Result, TurnUsage};

const NO_PROMPTS: &str = "bypassPermissions";
/// Each of these makes Claude Code call a cloud provider, with credentials of another kind.
const PROVIDER_SWITCHES: [&str; 6] = [
    "CLAUDE_CODE_USE_BEDROCK",
    "CLAUDE_CODE_USE_VERTEX",
    "CLAUDE_CODE_USE_FOUNDRY",
    "CLAUDE_CODE_USE_MANTLE",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD",
];
/// Variables that would disable the hook if a repository set them.
const HOOK_SWITCHES: [&str; 2] = ["CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE"];

pub(super) struct Claude;

impl Agent for Claude {
    fn conventions(&self) -> &'static Conventions {
        &Conventions {
            managed_folder: Some("/etc/claude-code"),
            home: ".claude",
            project: ".claude",
            instructions: "CLAUDE.md",
            settings: "settings.json",
            project_settings: ".claude/settings.json",
            commands: Some("commands"),
            expands_commands: true,
            caches: &[
                ".cache/claude-cli-nodejs",
                ".claude/backups",
                ".claude/cache",
                ".claude/debug",
                ".claude/session-env",
                ".claude/sessions",
                ".claude/shell-snapshots",
                ".claude/statsig",
                ".claude/telemetry",
            ],
        }
    }

    fn package(&self) -> Package {
        let name = "@anthropic-ai/claude-code";
        let programs = ["", "-musl"].map(|libc| format!("{name}-linux-{NPM_ARCH}{libc}/claude"));
        Package { name, pinned: "2.1.358", programs: programs.into(), node: None }
    }

    fn provider(&self) -> Option<&'static Provider> {
        Some(&ANTHROPIC)
    }

    fn variables(&self, provider: &Provider) -> Vec<(&'static str, Scheme)> {
        if *provider != ANTHROPIC {
            return vec![(provider.key, Scheme::Bearer)];
        }
        // Claude Code's own order. A gateway's token comes first, so the gateway never sees the key.
        vec![
            ("ANTHROPIC_AUTH_TOKEN", Scheme::Bearer),
            (provider.key, Scheme::Key),
            ("CLAUDE_CODE_OAUTH_TOKEN", Scheme::OAuth),
        ]
    }

    fn logins(&self, provider: &'static Provider, env: &EnvVars) -> Vec<AgentLogin> {
        let format = LoginFormat {
            entry: "claudeAiOauth",
            key: None,
            access: "accessToken",
            refresh: "refreshToken",
            expires: Some("expiresAt"),
            account: None,
            renewed: None,
            lock: Some(".oauth_refresh.lock"),
        };
        let folder =
            host_folder(env, "CLAUDE_CONFIG_DIR", ".claude").filter(|_| *provider == ANTHROPIC);
        let location = folder.map(|folder| LoginLocation::File(folder.join(".credentials.json")));
        Vec::from_iter(
            location.map(|location| AgentLogin::new(AgentKind::Claude, provider, location, format)),
        )
    }

    fn host_settings(&self, env: &EnvVars) -> Option<PathBuf> {
        Some(host_folder(env, "CLAUDE_CONFIG_DIR", ".claude")?.join("settings.json"))
    }

    fn redirects(&self, settings: &Value) -> Vec<Redirect> {
        let env = &settings["env"];
        let is_on = |name: &&str| {
            let value = env[*name].to_string().to_ascii_lowercase();
            matches!(value.trim_matches(['"', ' ']), "1" | "true" | "yes" | "on")
        };
        let switches = PROVIDER_SWITCHES.into_iter().filter(is_on);
        let url = Redirect::url(&env["ANTHROPIC_BASE_URL"], "ANTHROPIC_BASE_URL");
        switches.map(|name| Redirect::Provider(name.into())).chain(url).collect()
    }

    fn complete_settings(&self, settings: &mut Value) -> Result<()> {
        let permissions = &mut settings["permissions"];
        if !permissions.is_null() && !permissions.is_object() {
            return Err(Error::invalid("the setting", "permissions", "is not a table"));
        }
        if !permissions["defaultMode"].is_string() {
            permissions["defaultMode"] = NO_PROMPTS.into();
        }
        Ok(())
    }

    fn configure(&self, inputs: &ConfigInputs<'_>) -> Result<GeneratedConfig> {
        let (mut generated, credential) = (GeneratedConfig::default(), inputs.credential);
        let key = match credential.scheme {
            Scheme::Key => "ANTHROPIC_API_KEY",
            Scheme::Bearer => "ANTHROPIC_AUTH_TOKEN",
            Scheme::OAuth => "CLAUDE_CODE_OAUTH_TOKEN",
        };
        generated.set(self.variables(&ANTHROPIC).into_iter().map(|(name, _)| (name, "")));
        generated.set(PROVIDER_SWITCHES.map(|name| (name, "0")));
        generated.set(HOOK_SWITCHES.map(|name| (name, "0")));
        generated.set([
            (key, credential.placeholder()),
            ("ANTHROPIC_BASE_URL", credential.root_url()),
            ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
            // Without this, Claude Code refuses to skip permission prompts as root.
            ("IS_SANDBOX", "1"),
        ]);
        let mut managed = json!({
            "env": generated.env,
            "disableAllHooks": false,
            "skipDangerousModePermissionPrompt": true,
        });
        // The default deletes conversations after 30 days.
        if inputs.settings["cleanupPeriodDays"].is_null() {
            managed["cleanupPeriodDays"] = 36500.into();
        }
        if !inputs.hook.is_empty() {
            let hook = hook_settings(inputs.hook)?;
            managed["hooks"] = json!({"PostToolUse": hook, "PostToolUseFailure": hook});
        }
        generated.file("/etc/claude-code/managed-settings.json", managed);
        generated.set([("CLAUDE_CODE_MAX_RETRIES", RETRIES.to_string().as_str())]);

        if !inputs.mcp.is_empty() {
            let servers =
                inputs.mcp.iter().map(|(name, server)| (name.clone(), mcp_server(server)));
            let config = json!({"mcpServers": Value::from_iter(servers)});
            let path = generated.file(inputs.layout.own("claude/mcp.json"), config);
            generated.flag(&["--mcp-config", &path]);
        }
        if let Some(outside) = &inputs.outside {
            generated.copy(outside.skills, "/etc/claude-code/.claude/skills");
            generated.copy(outside.commands, "/etc/claude-code/.claude/commands");
            let path = generated.file(inputs.layout.own("claude/settings.json"), inputs.settings);
            generated.flag(&["--settings", &path]);
        }
        generated
            .flag(&["--permission-mode", inputs.settings["permissions"]["defaultMode"].text()]);
        generated.flag(&["--append-system-prompt-file", &inputs.prompt_file.to_string_lossy()]);
        generated.flag(&["--system-prompt-snapshot", "off"]);

        // Answers the questions that the terminal interface asks at its first start.
        let key_tail = &credential.placeholder()[credential.placeholder().len() - 20..];
        let answers = json!({
            "hasCompletedOnboarding": true,
            "customApiKeyResponses": {"approved": [key_tail]},
            "projects": {inputs.layout.project.to_string_lossy(): {"hasTrustDialogAccepted": true}},
        });
        generated.home_settings.push((".claude.json".into(), answers));
        Ok(generated)
    }

    fn arguments(&self, turn: &Invocation<'_>) -> Vec<String> {
        // Each sandbox has a new placeholder, which looks like another account.
        let headless =
            ["--print", "--output-format", "stream-json", "--verbose", "--allow-account-switch"];
        [turn.start(&headless), option("--resume", turn.resume), option("--", turn.first_message)]
            .concat()
    }

    fn read_event(&self, line: &Value, turn_state: &mut TurnState) {
        turn_state.start(line["session_id"].text());
        if line["type"] == "result" {
            let counts = [
                "/input_tokens",
                "/output_tokens",
                "/cache_read_input_tokens",
                "/cache_creation_input_tokens",
            ];
            turn_state.add_usage(TurnUsage::at(&line["usage"], counts));
            turn_state.verdict =
                Some(if line["is_error"] == true { Err(cause(line)) } else { Ok(()) });
        }
        let to_user = line["type"] == "assistant"
            && line["parent_tool_use_id"].is_null()
            && line["error"].is_null();
        for block in line["message"]["content"].items() {
            match block["type"].text() {
                "text" if to_user => turn_state.text(block["text"].text()),
                "tool_use" => {
                    turn_state.call(block["id"].text(), block["name"].text(), &block["input"])
                }
                "tool_result" => {
                    turn_state.result(
                        block["tool_use_id"].text(),
                        block["content"].prose(),
                        block["is_error"] == true,
                    );
                }
                _ => {}
            }
        }
    }

    fn store(&self) -> &'static dyn ConversationStore {
        &Transcripts { folder: ".claude/projects", depth: 1, marks }
    }
}

fn mcp_server(server: &McpServer) -> Value {
    let mut config = json!(server);
    config["type"] = if matches!(server, McpServer::Http { .. }) { "http" } else { "stdio" }.into();
    config
}

fn cause(result: &Value) -> String {
    let causes = [&result["result"], &result["errors"][0], &result["subtype"]];
    causes
        .iter()
        .map(|cause| cause.text())
        .find(|cause| !cause.is_empty())
        .unwrap_or("failed")
        .into()
}

fn marks(line: &Value) -> Vec<TranscriptMark<'_>> {
    let blocks = line["message"]["content"].items().iter();
    let calls: Vec<_> = match line["type"].text() {
        "assistant" | "user" => blocks.filter_map(mark).collect(),
        "call-started" => return vec![TranscriptMark::Early],
        _ => return Vec::new(),
    };
    let is_prompt = line["type"] == "user" && calls.is_empty() && line["isMeta"] != true;
    if is_prompt { vec![TranscriptMark::Prompt] } else { calls }
}

fn mark(block: &Value) -> Option<TranscriptMark<'_>> {
    match block["type"].text() {
        "tool_use" => Some(TranscriptMark::Call(block["id"].text())),
        "tool_result" => Some(TranscriptMark::Result(block["tool_use_id"].text())),
        _ => None,
    }
}
