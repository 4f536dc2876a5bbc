//! The user's code and key go only to the provider that the user chose.

use crate::support::{MODEL_KEY, Model, TestEnv};

const CLAUDE: [&str; 6] = ["run", "-w", "demo", "--agent", "claude", "a task"];

#[test]
#[ignore = "needs Claude Code: run scripts/test"]
fn a_gateways_token_wins_over_anthropics_key() {
    let mut env = TestEnv::new();
    let model = Model::start(&mut env, "claude", &[]);
    env.set("ANTHROPIC_AUTH_TOKEN", MODEL_KEY).set("ANTHROPIC_API_KEY", "not-for-the-gateway");
    env.stowbox(&CLAUDE).success().says("ANTHROPIC_AUTH_TOKEN");
    let headers = &model.requests()[0]["headers"];
    assert_eq!(headers["authorization"], format!("Bearer {MODEL_KEY}"));
    assert!(!headers.to_string().contains("not-for-the-gateway"));
}

#[test]
#[ignore = "needs Claude Code: run scripts/test"]
fn a_cloud_provider_is_refused_wherever_it_is_switched_on() {
    let mut env = TestEnv::new();
    let model = Model::start(&mut env, "claude", &[]);
    let id = env.create(&[]);
    for name in ["CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY"] {
        env.set(name, "1");
        let refused = env.stowbox(&CLAUDE).exits_with(125);
        refused.says(&format!("{name} in your environment")).says("--model anthropic/MODEL");
        env.stowbox(&["run", "--in", &id, "--agent", "claude", "a task"])
            .exits_with(125)
            .says(name);
        env.set(name, "0");
    }
    env.stowbox(&[&CLAUDE[..5], &["-e", "CLAUDE_CODE_USE_VERTEX=true", "a task"]].concat())
        .exits_with(125)
        .says("CLAUDE_CODE_USE_VERTEX in the run's variables");
    env.write("home/.claude/settings.json", r#"{"env": {"CLAUDE_CODE_USE_BEDROCK": 1}}"#);
    env.stowbox(&CLAUDE).exits_with(125).says(".claude/settings.json");
    assert!(model.requests().is_empty());

    env.stowbox(&[&CLAUDE[..5], &["--model", "anthropic/claude-haiku-4-5", "a task"]].concat())
        .success();
    assert_eq!(model.requests()[0]["body"]["model"], "claude-haiku-4-5");
}

#[test]
fn a_gateway_in_the_agents_own_settings_is_not_passed_over() {
    let codex = "model_provider = 'ours'\nmodel_providers.ours.base_url = 'https://llm.test/v1'";
    for (agent, path, settings, expected) in [
        (
            "claude",
            ".claude/settings.json",
            r#"{"env": {"ANTHROPIC_BASE_URL": "https://llm.test"}}"#,
            "Export that URL as ANTHROPIC_BASE_URL",
        ),
        ("claude", ".claude/settings.json", "{\"env\": ", "does not parse"),
        ("codex", ".codex/config.toml", codex, "Export that URL as OPENAI_BASE_URL"),
        ("codex", ".codex/config.toml", "model_provider = 'ollama'", "\"ollama\""),
    ] {
        // There is no key, so nothing can be sent even where this is not refused.
        let env = TestEnv::new();
        env.write(format!("home/{path}"), settings);
        env.stowbox(&["run", "--agent", agent, "a task"]).exits_with(125).says(path).says(expected);
        env.assert_nothing_left();
    }
}

#[test]
#[ignore = "needs Claude Code: run scripts/test"]
fn a_stored_key_goes_only_to_its_own_hosts() {
    let mut env = TestEnv::new();
    let wait = "touch up; until test -e go; do sleep 0.05; done";
    let model = Model::start(&mut env, "claude", &[wait]);
    env.unset("ANTHROPIC_API_KEY");
    let store = |host: &str| {
        env.stowbox_with_input(&["secret", "set", "ANTHROPIC_API_KEY", "--host", host], MODEL_KEY)
            .success();
    };
    let address = model.server.address();
    for other in ["a.test", "127.0.0.1:1"] {
        store(other);
        let expected = format!("is for {other}, but the model is at {address}");
        env.stowbox(&CLAUDE).exits_with(125).says(&expected).says(&format!("--host {address}"));
    }
    assert!(model.requests().is_empty());

    // The hosts are those of the value that is stored at the time.
    store(&address);
    let running = env.spawn(&CLAUDE);
    env.wait_for_file("up");
    let sent = model.requests().len();
    store("a.test");
    env.write(env.project_file("demo", "go"), "");
    assert_ne!(running.finish().says("is for a.test").code, Some(0));
    assert_eq!(model.requests().len(), sent);
}

#[test]
#[ignore = "needs Claude Code: run scripts/test"]
fn a_workspace_cannot_choose_another_provider() {
    let mut env = TestEnv::new();
    let model = Model::start(&mut env, "claude", &[]);
    env.set("OPENROUTER_BASE_URL", model.server.url()).set("OPENROUTER_API_KEY", MODEL_KEY);
    env.run(&["-w", "demo"], r#"echo '{"model": "openrouter/acme/large"}' >/data/config.json"#)
        .success();
    env.stowbox(&CLAUDE).exits_with(125).says("a model of openrouter, but this run uses anthropic");
    assert!(model.requests().is_empty());
}

#[test]
fn a_key_for_openrouter_is_not_used_unless_the_model_names_it() {
    let mut env = TestEnv::new();
    let router = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    env.set("OPENROUTER_BASE_URL", format!("http://{}", router.local_addr().unwrap()));
    let output = env.set("OPENROUTER_API_KEY", MODEL_KEY).stowbox(&CLAUDE).exits_with(125);
    output.says("no credential").says("--model openrouter/");
}
