//! Pi. A generated extension sets its endpoint, hook and MCP servers; a repository's extensions
//! never load.

use serde_json::{Value, json};

use super::{
    Agent, ConfigInputs, Conventions, GeneratedConfig, HOOK_TIMEOUT, Invocation, Package, option,
    plugin,
};
use crate::conversation::{ConversationStore, TranscriptMark, Transcripts};
use crate::credential::provider::{OPENAI, Provider};
use crate::credential::{AgentLogin, LoginFormat, LoginLocation, Scheme, host_folder};
use crate::events::{LenientJson, TurnState};
use crate::{AgentKind, EnvVars, Result, TurnUsage};

const SESSIONS: &str = ".pi/agent/sessions";
/// Pi's provider name for a ChatGPT login.
const CHATGPT: &str = "openai-codex";

pub(super) struct Pi;

impl Agent for Pi {
    fn conventions(&self) -> &'static Conventions {
        &Conventions {
            managed_folder: None,
            home: ".pi/agent",
            project: ".pi",
            instructions: "AGENTS.md",
            settings: "settings.json",
            project_settings: ".pi/settings.json",
            commands: Some("prompts"),
            expands_commands: true,
            caches: &[".pi/agent/bin", ".pi/agent/mcp.log"],
        }
    }

    fn package(&self) -> Package {
        let name = "@earendil-works/pi-coding-agent";
        let programs = ["dist/bundle", "dist"].map(|folder| format!("{name}/{folder}/cli.js"));
        Package { name, pinned: "1.10.0", programs: programs.into(), node: Some((22, 19)) }
    }

    fn logins(&self, provider: &'static Provider, env: &EnvVars) -> Vec<AgentLogin> {
        // Tokens under `openai` come from a sign-in that only Pi can renew, so only its key counts.
        let entry = if *provider == OPENAI { CHATGPT } else { provider.name };
        let format = LoginFormat {
            entry,
            ..LoginFormat::by_provider(provider.name, Some("auth.json.lock"))
        };
        let folder = host_folder(env, "PI_CODING_AGENT_DIR", ".pi/agent");
        let location = folder.map(|folder| LoginLocation::File(folder.join("auth.json")));
        Vec::from_iter(
            location.map(|location| AgentLogin::new(AgentKind::Pi, provider, location, format)),
        )
    }

    fn configure(&self, inputs: &ConfigInputs<'_>) -> Result<GeneratedConfig> {
        let (mut generated, credential) = (GeneratedConfig::default(), inputs.credential);
        let chatgpt = *credential.provider == OPENAI && credential.scheme == Scheme::OAuth;
        let provider = if chatgpt { CHATGPT } else { credential.provider.name };
        let urls = json!({"base": credential.base_url(), "root": credential.root_url()});
        let settings = json!({
            "hook": inputs.hook,
            "timeout": HOOK_TIMEOUT,
            "provider": provider,
            "apiKey": credential.placeholder(),
            "urls": credential.endpoint_is_users().then_some(urls),
            "mcp": inputs.mcp,
        });
        let code = plugin(&settings, include_str!("../../assets/pi.mjs"));
        let extension = generated.file(inputs.layout.own("pi/extension.mjs"), code);
        generated.flag(&[
            "--no-approve",
            "--extension",
            &extension,
            "--api-key",
            credential.placeholder(),
        ]);
        // A repository can move the conversations even when it is not approved.
        generated.flag(&["--session-dir", &inputs.layout.home.join(SESSIONS).to_string_lossy()]);
        generated.flag(&["--append-system-prompt", &inputs.prompt_file.to_string_lossy()]);
        if let Some(outside) = &inputs.outside {
            for (flag, name, files) in [
                ("--skill", "skills", outside.skills),
                ("--prompt-template", "prompts", outside.commands),
            ] {
                if !files.is_empty() {
                    let folder = inputs.layout.own("pi").join(name);
                    generated.copy(files, &folder);
                    generated.flag(&[flag, &folder.to_string_lossy()]);
                }
            }
            // No flag takes settings, so they go in the home if it has none.
            if inputs.settings.as_object().is_some_and(|settings| !settings.is_empty()) {
                generated
                    .home_settings
                    .push((".pi/agent/settings.json".into(), inputs.settings.clone()));
            }
        }
        generated.set([("PI_OFFLINE", "1")]);
        generated.model_prefix = Some(provider);
        Ok(generated)
    }

    fn arguments(&self, turn: &Invocation<'_>) -> Vec<String> {
        // Pi reads an argument that begins with `@` as a file's name.
        let first_message = turn
            .first_message
            .map(|text| if text.starts_with('@') { format!(" {text}") } else { text.into() });
        let start = turn.start(&["--print", "--mode", "json"]);
        [start, option("--session", turn.resume), option("--", first_message.as_deref())].concat()
    }

    fn read_event(&self, line: &Value, turn_state: &mut TurnState) {
        let (call, message) = (line["toolCallId"].text(), &line["message"]);
        match line["type"].text() {
            "session" => turn_state.start(line["id"].text()),
            "tool_execution_start" => turn_state.call(call, line["toolName"].text(), &line["args"]),
            "tool_execution_end" => {
                turn_state.result(call, line["result"]["content"].prose(), line["isError"] == true)
            }
            "message_end" if message["role"] == "assistant" => {
                turn_state.text(&message["content"].prose());
                turn_state.add_usage(TurnUsage::at(
                    &message["usage"],
                    ["/input", "/output", "/cacheRead", "/cacheWrite"],
                ));
                turn_state.verdict =
                    match (message["stopReason"].text(), message["errorMessage"].as_str()) {
                        ("stop", _) => Some(Ok(())),
                        ("toolUse", _) => None,
                        (_, Some(cause)) => Some(Err(cause.into())),
                        (reason, None) => Some(Err(format!("the model stopped early: {reason}"))),
                    };
            }
            _ => {}
        }
    }

    fn store(&self) -> &'static dyn ConversationStore {
        &Transcripts { folder: SESSIONS, depth: 0, marks }
    }
}

fn marks(line: &Value) -> Vec<TranscriptMark<'_>> {
    let message = &line["message"];
    match message["role"].text() {
        "user" => vec![TranscriptMark::Prompt],
        "toolResult" => vec![TranscriptMark::Result(message["toolCallId"].text())],
        // The calls of a reply that failed are never run.
        "assistant" if message["stopReason"] != "error" => {
            let calls =
                message["content"].items().iter().filter(|block| block["type"] == "toolCall");
            calls.map(|call| TranscriptMark::Call(call["id"].text())).collect()
        }
        _ => Vec::new(),
    }
}
