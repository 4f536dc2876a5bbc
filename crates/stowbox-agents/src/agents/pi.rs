//! Pi. An extension of ours sets its endpoint, hook and MCP servers, and a repository's never load.

use serde_json::{Value, json};

use super::{Agent, Brief, Conventions, HOOK_TIMEOUT, Invocation, Wiring, option, plugin};
use crate::conversation::{Mark, Store, Transcripts};
use crate::credential::provider::{OPENAI, Provider};
use crate::credential::{Format, Login, Place, Scheme, host_folder};
use crate::events::{Lenient, Progress};
use crate::install::Package;
use crate::{AgentKind, Result, Usage, Variables};

const SESSIONS: &str = ".pi/agent/sessions";
/// Pi's name for OpenAI as a ChatGPT login reaches it.
const CHATGPT: &str = "openai-codex";

pub(super) struct Pi;

impl Agent for Pi {
    fn conventions(&self) -> &'static Conventions {
        &Conventions {
            name: "pi",
            title: "Pi",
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

    fn logins(&self, provider: &'static Provider, env: &Variables) -> Vec<Login> {
        // Tokens under `openai` come from a sign-in that only Pi can renew, so only its key counts.
        let entry = if *provider == OPENAI { CHATGPT } else { provider.name };
        let format = Format { entry, ..Format::by_provider(provider.name, Some("auth.json.lock")) };
        let folder = host_folder(env, "PI_CODING_AGENT_DIR", ".pi/agent");
        let place = folder.map(|folder| Place::File(folder.join("auth.json")));
        Vec::from_iter(place.map(|place| Login::new(AgentKind::Pi, provider, place, format)))
    }

    fn wire(&self, brief: &Brief<'_>) -> Result<Wiring> {
        let (mut wiring, credential) = (Wiring::default(), brief.credential);
        let chatgpt = *credential.provider == OPENAI && credential.scheme == Scheme::OAuth;
        let provider = if chatgpt { CHATGPT } else { credential.provider.name };
        let urls = json!({"base": credential.base_url(), "root": credential.root_url()});
        let settings = json!({
            "hook": brief.hook,
            "timeout": HOOK_TIMEOUT,
            "provider": provider,
            "apiKey": credential.placeholder(),
            "urls": credential.endpoint_is_users().then_some(urls),
            "mcp": brief.mcp,
        });
        let code = plugin(&settings, include_str!("../../assets/pi.mjs"));
        let extension = wiring.file(brief.layout.own("pi/extension.mjs"), code);
        wiring.flag(&[
            "--no-approve",
            "--extension",
            &extension,
            "--api-key",
            credential.placeholder(),
        ]);
        // A repository can move the conversations even when it is not approved.
        wiring.flag(&["--session-dir", &brief.layout.home.join(SESSIONS).to_string_lossy()]);
        wiring.flag(&["--append-system-prompt", &brief.prompt_file.to_string_lossy()]);
        if let Some(outside) = &brief.outside {
            for (flag, name, files) in [
                ("--skill", "skills", outside.skills),
                ("--prompt-template", "prompts", outside.commands),
            ] {
                if !files.is_empty() {
                    let folder = brief.layout.own("pi").join(name);
                    wiring.copy(files, &folder);
                    wiring.flag(&[flag, &folder.to_string_lossy()]);
                }
            }
            // No flag takes settings, so they go in the home if it has none.
            if brief.settings.as_object().is_some_and(|settings| !settings.is_empty()) {
                wiring
                    .home_settings
                    .push((".pi/agent/settings.json".into(), brief.settings.clone()));
            }
        }
        wiring.set([("PI_OFFLINE", "1")]);
        wiring.model_prefix = Some(provider);
        Ok(wiring)
    }

    fn arguments(&self, turn: &Invocation<'_>) -> Vec<String> {
        // Pi reads an argument that begins with `@` as a file's name.
        let opening = turn
            .opening
            .map(|text| if text.starts_with('@') { format!(" {text}") } else { text.into() });
        let start = turn.start(&["--print", "--mode", "json"]);
        [start, option("--session", turn.resume), option("--", opening.as_deref())].concat()
    }

    fn read_event(&self, line: &Value, progress: &mut Progress) {
        let (call, message) = (line["toolCallId"].text(), &line["message"]);
        match line["type"].text() {
            "session" => progress.start(line["id"].text()),
            "tool_execution_start" => progress.call(call, line["toolName"].text(), &line["args"]),
            "tool_execution_end" => {
                progress.result(call, line["result"]["content"].prose(), line["isError"] == true)
            }
            "message_end" if message["role"] == "assistant" => {
                progress.text(&message["content"].prose());
                progress.add_usage(Usage::at(
                    &message["usage"],
                    ["/input", "/output", "/cacheRead", "/cacheWrite"],
                ));
                progress.verdict =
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

    fn store(&self) -> &'static dyn Store {
        &Transcripts { folder: SESSIONS, depth: 0, marks }
    }
}

fn marks(line: &Value) -> Vec<Mark<'_>> {
    let message = &line["message"];
    match message["role"].text() {
        "user" => vec![Mark::Prompt],
        "toolResult" => vec![Mark::Result(message["toolCallId"].text())],
        // The calls of a reply that failed are never run.
        "assistant" if message["stopReason"] != "error" => {
            let calls =
                message["content"].items().iter().filter(|block| block["type"] == "toolCall");
            calls.map(|call| Mark::Call(call["id"].text())).collect()
        }
        _ => Vec::new(),
    }
}
