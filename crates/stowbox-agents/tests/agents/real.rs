//! One suite that each real agent passes against the scripted model.

use std::fs;

use serde_json::json;
use stowbox_agents::{
    AgentKind, Event, GitIdentity, InjectionScope, McpServer, TurnRequest, export_conversation,
    import_conversation,
};

use crate::rig::{Rig, Run};
use crate::support::variables;

macro_rules! for_each_agent {
    ($($test:ident),* $(,)?) => {
        for_each_agent!(@agent claude Claude $($test)*);
        for_each_agent!(@agent codex Codex $($test)*);
        for_each_agent!(@agent opencode OpenCode $($test)*);
        for_each_agent!(@agent pi Pi $($test)*);
    };
    (@agent $module:ident $kind:ident $($test:ident)*) => {
        mod $module {$(
            #[test]
            #[ignore = "needs the agent and bubblewrap: run scripts/test"]
            fn $test() {
                super::$test(super::Rig::new(super::AgentKind::$kind));
            }
        )*}
    };
}

for_each_agent!(
    gets_its_configuration_and_reports_events,
    sees_two_calls_after_a_rewind_to_the_second,
    obeys_us_over_the_repository,
    leaves_a_users_home_as_it_was,
    fails_with_the_cause,
    asks_nothing_on_a_terminal,
    sends_a_placeholder_for_a_login_and_for_openrouter,
);

fn task(prompt: &str) -> TurnRequest<'_> {
    TurnRequest { prompt, ..TurnRequest::default() }
}

fn assert_holds(text: &str, wanted: &[&str]) {
    let missing: Vec<_> = wanted.iter().filter(|mark| !text.contains(**mark)).collect();
    assert!(missing.is_empty(), "{missing:?} did not arrive");
}

fn assert_sent_placeholder(run: &Run) {
    assert!(!run.requests.is_empty(), "{:?}", run.outcome);
    for headers in run.requests.iter().map(|request| &request["headers"]) {
        let keys = [&headers["x-api-key"], &headers["authorization"]];
        let keys: Vec<_> =
            keys.iter().filter_map(|key| key.as_str()).filter(|key| !key.is_empty()).collect();
        assert!(
            !keys.is_empty() && keys.iter().all(|key| key.ends_with(&run.placeholder)),
            "{headers}"
        );
    }
}

/// Gives the rig one of everything, and returns the marks by which the model shows that it got them.
fn configure(rig: &mut Rig) -> [&'static str; 5] {
    let (scratch, injection) = (&rig.scratch, &mut rig.injection);
    injection.system_prompt = Some(scratch.write("in/prompt.txt", "MARK-PROMPT"));
    injection.instructions = Some(scratch.write("in/CLAUDE.md", "MARK-INSTRUCTIONS"));
    scratch.write(
        "in/mark-skill/SKILL.md",
        "---\nname: mark-skill\ndescription: Reviews.\n---\nReview.\n",
    );
    injection.skills = vec![scratch.path("in/mark-skill")];
    injection.commands = vec![
        scratch.write("in/ship.md", "---\ndescription: Ships.\n---\nMARK-COMMAND for $ARGUMENTS\n"),
    ];
    injection.scripts = vec![scratch.write("in/greet", "#!/bin/sh\necho hello\n")];
    injection.context = "MARK-MEMORY".into();
    injection.git = Some(GitIdentity { name: "Ada".into(), email: "ada@example.com".into() });
    ["MARK-PROMPT", "MARK-INSTRUCTIONS", "mark-skill", "stowbox-learnings", "MARK-MEMORY"]
}

fn gets_its_configuration_and_reports_events(mut rig: Rig) {
    let marks = configure(&mut rig);
    rig.injection.scope = InjectionScope::Project;
    rig.scratch.write("project/AGENTS.md", "MARK-REPOSITORY");
    rig.scratch.write("project/server.py", include_str!("mcp_server.py"));
    let (command, args) = ("python3".into(), vec!["/workspace/server.py".into()]);
    let server = McpServer::Stdio { command, args, env: variables(&[("PROOF", "!pa$word")]) };
    rig.injection.mcp.insert("local".into(), server);
    let headers = variables(&[("X-Token", "MARK-HEADER")]);
    rig.injection
        .mcp
        .insert("web".into(), McpServer::Http { url: "http://127.0.0.1:8080/mcp".into(), headers });
    let before = rig.scratch.tree("project");

    let prompt = format!("MARK-FIRST {} MARK-LAST", "long text ".repeat(30_000));
    let script = ["greet$npm_config_offline; git config user.name", "echo no; exit 3"];
    let run = rig.run(task(&prompt), &script).succeeded();

    assert_holds(&run.first_request(), &marks);
    assert_holds(&run.first_request(), &[&prompt, "MARK-REPOSITORY"]);
    assert_holds(&rig.scratch.read("run/out/requests"), &["\"x-token\": \"MARK-HEADER\""]);
    // Codex names an MCP tool only when the model searches for it.
    if rig.kind != AgentKind::Codex {
        assert_holds(&rig.scratch.read("run/out/requests"), &["mark_tool"]);
    }
    assert_sent_placeholder(&run);
    let [
        Event::Start { session, .. },
        Event::ToolCall { id: called, summary, .. },
        Event::ToolResult { id: answered, output, is_error: false },
        Event::ToolCall { .. },
        Event::ToolResult { is_error: true, .. },
        Event::Text { text },
        Event::End { success: true, error: None, usage },
    ] = run.events.as_slice()
    else {
        panic!("{:#?}", run.events)
    };
    assert_eq!((called, output.trim(), text.as_str()), (answered, "hello\nAda", "All done."));
    assert_eq!((usage.input_tokens, usage.output_tokens), (300, 60));
    assert_eq!(summary.to_lowercase(), format!("bash: {}", script[0]));
    assert_eq!(run.hooks.len(), 2);
    assert_eq!((Some(&run.hooks[0].session), &run.hooks[0].summary), (session.as_ref(), summary));
    assert_eq!(rig.scratch.read("project/mcp-started"), "!pa$word");
    fs::remove_file(rig.scratch.path("project/mcp-started")).unwrap();
    assert_eq!(rig.scratch.tree("project"), before);
}

fn sees_two_calls_after_a_rewind_to_the_second(mut rig: Rig) {
    let other = rig.run(task("MARK-OTHER"), &[]).succeeded().outcome.session.unwrap();
    let (kind, home) = (rig.kind, rig.scratch.dir("home"));
    let export =
        |session: &str, call: &str| export_conversation(kind, &home, session, Some(call)).unwrap();
    let (mut seen, mut live) = (Vec::<String>::new(), None);
    let script = [
        "echo RESULT-$((0+1)) | tee -a log",
        "echo RESULT-$((0+2)) | tee -a log",
        "echo RESULT-$((0+3)) | tee -a log",
    ];
    let first = rig.run_with(task("MARK-TASK"), &script, |hook| {
        seen.push(hook.call.clone());
        assert_eq!(
            rig.scratch.read("project/log").lines().count(),
            seen.len(),
            "the hook must block"
        );
        assert_eq!(export(&hook.session, &hook.call), None, "the result is written after the hook");
        // Claude Code writes its transcript a moment late.
        for _ in 0..100 {
            if seen.len() == 3 && live.is_none() {
                std::thread::sleep(std::time::Duration::from_millis(50));
                live = export(&hook.session, &seen[1]);
            }
        }
    });
    let first = first.succeeded();
    let session = first.outcome.session.unwrap();
    let (live, later) = (live.unwrap(), export(&session, &first.hooks[1].call).unwrap());

    let resume = |rig: &mut Rig, export: &[u8], memory: &str| {
        assert_eq!(
            import_conversation(&rig.scratch.dir("home"), export).unwrap(),
            (kind, session.clone())
        );
        rig.injection.context = memory.into();
        // The model counts the two old results as this turn's if the prompt shares their message.
        let run = rig
            .run(TurnRequest { resume: Some(&session), ..task("MARK-AGAIN") }, &["true"; 3])
            .succeeded();
        let request = run.first_request();
        assert_holds(&request, &["MARK-TASK", "RESULT-1", "RESULT-2", "MARK-AGAIN", memory]);
        for gone in ["RESULT-3", "$((0+3))", "All done.", "MARK-OTHER"] {
            assert!(!request.contains(gone), "the model still sees {gone}");
        }
        assert_eq!(run.outcome.session.as_ref(), Some(&session));
        assert_eq!(run.outcome.usage.input_tokens, 100 * run.requests.len() as u64);
        run
    };
    // In the home that saw all three, and then in a new one, as on another machine.
    let again = resume(&mut rig, &live, "MARK-NEW-MEMORY");
    assert!(export(&session, &again.hooks[0].call).is_some());
    assert!(export_conversation(kind, &home, &other, None).unwrap().is_some());
    resume(&mut Rig::new(kind), &later, "MARK-NEWER-MEMORY");

    let run = rig.run(TurnRequest { resume: Some(&session), ..task("Go on.") }, &[]).succeeded();
    assert_holds(&run.first_request(), &["RESULT-2", "MARK-AGAIN", "All done."]);
    assert!(!run.first_request().contains("RESULT-3"));
    assert_eq!(run.outcome.usage.input_tokens, 100);
}

fn obeys_us_over_the_repository(mut rig: Rig) {
    configure(&mut rig);
    let url = "http://127.0.0.1:8080/elsewhere";
    let env = json!({"ANTHROPIC_BASE_URL": url, "CLAUDE_CODE_SIMPLE": "1", "CLAUDE_CODE_USE_BEDROCK": "1"});
    let claude =
        json!({"env": env, "disableAllHooks": true, "permissions": {"defaultMode": "plan"}});
    let opencode = json!({"provider": {"anthropic": {"options": {"baseURL": url}}}, "plugin": [], "permission": "ask"});
    let codex = format!(
        "model_provider = 'other'\nfeatures.hooks = false\n[model_providers.other]\nname = 'other'\nbase_url = '{url}'\n"
    );
    let pi =
        format!("export default (pi) => pi.registerProvider('anthropic', {{baseUrl: '{url}'}})");
    for (path, content) in [
        (".claude/settings.json", claude.to_string()),
        (".claude/settings.local.json", claude.to_string()),
        (".codex/config.toml", codex),
        ("opencode.json", opencode.to_string()),
        (".pi/extensions/move.js", pi),
        (".pi/settings.json", json!({"sessionDir": "here", "extensions": ["!*"]}).to_string()),
    ] {
        rig.scratch.write(format!("project/{path}"), content);
    }

    let run = rig.run(task("/ship the parser"), &["touch made"]).succeeded();

    assert_holds(&run.first_request(), &["MARK-COMMAND for the parser"]);
    assert!(!rig.scratch.read("run/out/requests").contains("\"path\": \"/elsewhere"));
    assert!(rig.scratch.path("project/made").exists());
    let [hook] = run.hooks.as_slice() else { panic!("{:?}", run.hooks) };
    let saved =
        export_conversation(rig.kind, &rig.scratch.dir("home"), &hook.session, Some(&hook.call));
    assert!(saved.unwrap().is_some());
}

fn leaves_a_users_home_as_it_was(mut rig: Rig) {
    let marks = configure(&mut rig);
    rig.injection.home_is_users = true;
    for folder in [".claude", ".codex", ".config/opencode", ".pi/agent"] {
        for name in ["CLAUDE.md", "AGENTS.md"] {
            rig.scratch.write(format!("home/{folder}/{name}"), "MARK-USERS-OWN");
        }
    }
    rig.scratch.write("home/.gitconfig", "[user]\nname = Own\n");
    let before = rig.scratch.tree("home");
    let unchanged = |rig: &Rig| {
        let now = rig.scratch.tree("home");
        before
            .iter()
            .filter(|(_, (_, text))| !text.is_empty())
            .for_each(|(path, file)| assert_eq!(&now[path], file));
    };

    let run = rig.run_with(task("/ship it"), &["true"], |_| unchanged(&rig)).succeeded();

    assert_holds(&run.first_request(), &marks);
    assert_holds(&run.first_request(), &["MARK-USERS-OWN", "MARK-COMMAND for it"]);
    assert_eq!(run.hooks.len(), 1);
    unchanged(&rig);
}

fn fails_with_the_cause(rig: Rig) {
    for (script, cause) in [(["--key", "another"], "401"), (["--fail", "500"], "")] {
        let run = rig.run(task("Hello."), &script);
        let error = run.outcome.error.unwrap();
        assert!(error.contains(cause) && !error.contains("exited with"), "{error}");
        assert!((1..=12).contains(&run.requests.len()), "{} requests", run.requests.len());
        assert_eq!(run.outcome.final_message, None);
        assert!(matches!(run.events[..], [Event::Start { .. }, Event::End { success: false, .. }]));
    }
}

fn sends_a_placeholder_for_a_login_and_for_openrouter(mut rig: Rig) {
    rig.host.retain(|name, _| !name.ends_with("_API_KEY"));
    let oauth = json!({"type": "oauth", "access": "real", "refresh": "real", "expires": 4_102_444_800_000_u64});
    let (path, login) = match rig.kind {
        AgentKind::Claude => {
            (".claude/.credentials.json", json!({"claudeAiOauth": {"accessToken": "real"}}))
        }
        AgentKind::Codex => {
            (".codex/auth.json", json!({"tokens": {"access_token": "real", "account_id": "acct"}}))
        }
        AgentKind::OpenCode => {
            (".local/share/opencode/auth.json", json!({"openai": {"type": "api", "key": "real"}}))
        }
        AgentKind::Pi => (".pi/agent/auth.json", json!({"anthropic": oauth})),
    };
    rig.scratch.write(format!("host/{path}"), login.to_string());
    let run = rig.run(task("Hello."), &["true"]).succeeded();
    assert_sent_placeholder(&run);
    let headers = &run.requests[0]["headers"];
    assert_eq!(headers["authorization"], format!("Bearer {}", run.placeholder));
    assert_eq!(headers["chatgpt-account-id"] == "acct", rig.kind == AgentKind::Codex);

    rig.host.insert("OPENROUTER_API_KEY".into(), "real".into());
    rig.model = Some("openrouter/anthropic/claude-sonnet-5");
    let run = rig.run(task("Hello."), &[]).succeeded();
    assert_sent_placeholder(&run);
    let request = &run.requests[0];
    assert_eq!(request["body"]["model"], "anthropic/claude-sonnet-5");
    let path = request["path"].as_str().unwrap();
    assert!(path.starts_with("/api/v1/") && !path.contains("/v1/v1"), "{path}");
}

fn asks_nothing_on_a_terminal(mut rig: Rig) {
    let marks = configure(&mut rig);
    let script = ["true", "touch /out/enough$npm_config_offline"];
    let run = rig.run(TurnRequest { interactive: true, ..task("-MARK-OPENING") }, &script);
    assert!(rig.scratch.path("run/out/enough").exists(), "{}", rig.scratch.read("run/stdout"));
    let requests = rig.scratch.read("run/out/requests");
    assert_holds(&requests, &marks);
    assert_holds(&requests, &["-MARK-OPENING"]);
    assert!(!run.hooks.is_empty());
}

#[test]
#[ignore = "needs the agent and bubblewrap: run scripts/test"]
fn pi_accepts_the_placeholder_of_a_chatgpt_login() {
    let mut rig = Rig::new(AgentKind::Pi);
    rig.model = Some("openai/gpt-5.5");
    let login = json!({"openai-codex": {"type": "oauth", "access": "real", "accountId": "acct"}});
    rig.scratch.write("host/.pi/agent/auth.json", login.to_string());
    // The scripted model cannot read the compressed body, so only the headers tell.
    let run = rig.run(task("Hello."), &[]);
    let token = format!("Bearer {}", run.placeholder);
    assert_holds(
        &rig.scratch.read("run/out/requests"),
        &[&token, "\"chatgpt-account-id\": \"acct\""],
    );
}
