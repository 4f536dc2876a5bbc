//! Reading and merging settings, and `config show`.

use serde_json::{Value, json};
use stowbox_engine::{Engine, Principal, RunRequest, Variables};

use super::{as_people_save, in_force, list, seen, trusted};
use crate::support::{TestEnv, text};

pub(super) const EVERY_KEY: &str = include_str!("every_key.toml");

/// Returns the engine's defaults, with the scratch folder called `/ROOT`.
fn defaults(env: &TestEnv, config: Option<&str>, variables: &[(String, String)]) -> Value {
    let own = [("HOME", env.path("home")), ("STOWBOX_HOME", env.state(""))];
    let own = own.map(|(name, path)| (name.to_owned(), path.display().to_string()));
    let variables = Variables(own.into_iter().chain(variables.to_vec()).collect());
    let engine = Engine::open(variables, env.path(""), Principal::User)
        .unwrap()
        .with_config(config.map(Into::into));
    let request = json!(engine.defaults().unwrap()).to_string();
    serde_json::from_str(&request.replace(env.path("").to_str().unwrap(), "/ROOT/")).unwrap()
}

#[test]
fn every_key_reaches_its_field_however_the_file_was_saved() {
    let expected = json!({
        "project": "shop", "repo": "/ROOT/app/../origin", "base": "trunk", "forge": "gitea",
        "base_in_file": "trunk", "forge_url": "https://example.test/git",
        "depth": 50, "timeout": {"secs": 5400, "nanos": 0}, "keep": {"secs": 90, "nanos": 0},
        "image": "debian:12", "home_tools": ["rustup"],
        "store": "/ROOT/home/store", "sync": "gs://bucket/prefix",
        "allow": ["api.example.test"], "allow_registries": true, "secrets": ["STRIPE_KEY"],
        "setup": {"commands": ["make deps", "make db"]}, "check": "make test", "check_retries": 0,
        "max_tokens": 1000, "on_finish": "notify-send done",
        "env": {"NODE_ENV": " test ", "PYTHON": "3.10", "CI": "true", "NOTICE": "one\ntwo"},
        "git_name": "Zoë", "git_email": "zoe@example.test", "only": ["docs"],
        "allow_secrets_in": ["tests/keys"], "submodule_hosts": ["git.example.test"],
        "setup_secrets": ["NPM_TOKEN"],
        "commits": {
            "co_author": "Zoë Example <zoe@example.test>", "signoff": true,
            "signing_key": "zoe@example.test", "user": null,
        },
        "pr": {"labels": ["agent", "needs review"], "reviewers": ["acme/web"], "trusted": ["lint[bot]"]},
    });
    let agent_settings = json!({
        "name": "codex", "version": "1.2.3", "model": "large", "scope": "project",
        "system_prompt": "/ROOT/app/agent/prompt.txt", "instructions": "/ROOT/app/agent/CLAUDE.md",
        "skills": ["/ROOT/app/agent/skills/review"], "commands": ["/srv/ship.md"],
        "scripts": ["/ROOT/home/test.sh"], "stored": null,
        "settings": {"cleanupPeriodDays": 90, "permissions": {"deny": ["WebFetch"], "a.b": 0.5}},
        "mcp": {
            "docs": {"url": "https://mcp.example.test/mcp", "headers": {"X-Team": "shop"}},
            "db": {"command": "db-mcp", "args": ["--read-only"], "env": {"PORT": "5432"}},
        },
    });
    let mut whole = json!(RunRequest::default());
    whole.as_object_mut().unwrap().extend(expected.as_object().unwrap().clone());
    whole["agent_settings"] = agent_settings;
    whole["limits"] = json!({
        "memory": 1_610_612_736, "cpus": 1.5, "pids": 500, "disk": 10_737_418_240_u64,
        "idle_timeout": {"secs": 600, "nanos": 0}, "max_log": 1_048_576, "min_free": 0,
    });
    let env = TestEnv::new();
    for saved in as_people_save(EVERY_KEY) {
        env.write("app/settings.toml", saved);
        assert_eq!(defaults(&env, Some("app/settings.toml"), &[]), whole);
    }
}

#[test]
fn the_defaults_that_are_shown_are_the_real_ones_and_need_no_database() {
    let env = TestEnv::new();
    let as_variable = |(key, value): (String, Value)| {
        let name = format!("STOWBOX_{}", key.replace('.', "_").to_uppercase());
        (name, value.as_str().map_or(value.to_string(), str::to_owned))
    };
    let shown: Vec<_> = in_force(&env).into_iter().map(as_variable).collect();
    assert!(shown.len() > 5);
    assert_eq!(defaults(&env, None, &shown), json!(RunRequest::default()));
    assert_eq!(std::fs::read_dir(env.state("")).unwrap().count(), 0);
}

#[test]
fn variables_beat_the_project_which_beats_the_user_key_by_key() {
    let mut env = TestEnv::new();
    env.write(
        "state/config.toml",
        "timeout = '1m'\nkeep = '1d'\nstore = 'saved'\nallow = ['a.test']\nenv = {A = 1, B = 1}\n\
         agent.settings.deep = {x = 1, y = 1}",
    );
    trusted(&env, "timeout = '2m'\nkeep = '2d'\nallow = []\nenv.B = 2\nagent.settings.deep.y = 2");
    env.set("STOWBOX_TIMEOUT", "3m").set("STOWBOX_KEEP", "").set("STOWBOX_AGENT_MODEL", "small");
    env.set("STOWBOX_BRANCH", "x").set("STOWBOX_ENV", "x").set("STOWBOX_UNHEARD_OF", "x");
    let row =
        |it: &Value| format!("{} = {} from {}\n", text(it, "key"), it["value"], text(it, "source"));
    let all = list(&env, &["config", "show"]);
    let is_of_runs = |it: &&Value| it["source"] != "default" || !text(it, "key").contains('.');
    let shown: String = all.iter().filter(is_of_runs).map(row).collect();
    insta::assert_snapshot!(shown.replace(env.path("").to_str().unwrap(), "./"), @r#"
    timeout = "3m" from STOWBOX_TIMEOUT
    keep = "2d" from ./stowbox.toml:2
    store = "./state/saved" from ./state/config.toml:3
    allow = [] from ./stowbox.toml:3
    setup = "none" from default
    check_retries = 2 from default
    max_tokens = 5000000 from default
    env.A = "1" from ./state/config.toml:5
    env.B = "2" from ./stowbox.toml:4
    agent.model = "small" from STOWBOX_AGENT_MODEL
    agent.settings.deep.x = 1 from ./state/config.toml:6
    agent.settings.deep.y = 2 from ./stowbox.toml:5
    "#);
}

#[test]
fn a_flag_beats_the_settings_in_a_run() {
    let env = TestEnv::new();
    trusted(&env, "[env]\nA = 'pa$word#1'\nB = 'file'");
    let output = env.run(&["-e", "B=flag"], r#"echo "$A $B""#).success();
    assert_eq!(output.stdout(), "pa$word#1 flag\n");
}

#[test]
fn another_agent_or_repository_inherits_nothing_that_described_the_old_one() {
    let mut env = TestEnv::new();
    trusted(&env, EVERY_KEY);
    let described =
        ["base", "forge", "agent.model", "agent.version", "agent.settings.cleanupPeriodDays"];
    let same = in_force(env.set("STOWBOX_AGENT_NAME", "Codex"));
    assert!(described.iter().all(|key| same.contains_key(*key)), "{same:?}");
    let other = in_force(env.set("STOWBOX_AGENT_NAME", "pi").set("STOWBOX_REPO", "git@b.test:a/b"));
    assert!(!described.iter().any(|key| other.contains_key(*key)), "{other:?}");
    assert_eq!((&other["repo"], &other["depth"]), (&json!("git@b.test:a/b"), &json!(50)));
}

#[test]
fn a_variable_gives_a_list_with_commas_or_as_in_a_file() {
    for (key, given, expected) in [
        ("allow", "a.test, b.test:8443,", json!(["a.test", "b.test:8443"])),
        ("allow", "[::1]:80", json!(["[::1]:80"])),
        ("allow", "[]", json!([])),
        ("setup", "auto", json!("auto")),
        ("setup", "[ -f a,b ] || make", json!(["[ -f a,b ] || make"])),
        ("setup", "['a', \"b\"]", json!(["a", "b"])),
        ("max_tokens", "1_000", json!(1000)),
    ] {
        let name = format!("STOWBOX_{}", key.to_uppercase());
        assert_eq!(in_force(TestEnv::new().set(&name, given))[key], expected);
    }
    let mut env = TestEnv::new();
    let refusal = env.set("STOWBOX_DEPTH", "all").stowbox(&["config", "show"]);
    refusal.exits_with(2).says("STOWBOX_DEPTH: `depth` must be a whole number from 1");
}

#[test]
fn a_mistake_is_named_with_its_line() {
    let env = TestEnv::new();
    let report = |mistake: &str| {
        env.write("a.toml", format!("# Settings\r\n{mistake}\r\n"));
        let refusal = env.stowbox(&["config", "show", "--config", "a.toml"]).exits_with(2);
        seen(&env, &refusal).replace("exit: 2\nstderr:\n", "")
    };
    let mistakes = [
        "timout = '1h'",
        "model = 'large'",
        "[agnet]\nname = 'pi'",
        "[agent]\nskils = []",
        "[agent]\ntimeout = '1h'",
        "[env]\nallow = ['a.test']",
        "xyzzy = 1",
        "agent = 'claude'",
        "agent.name = 'gpt'",
        "agent.version = 2.1",
        "allow = 'a.test'",
        "allow = ['https://me:hunter2@a.test/']",
        "timeout = 'soon'",
        "timeout = 0",
        "depth = -1",
        "max_tokens = 99999999999999999999",
        "setup = 'npm ci'",
        "name = 'My Shop'",
        "repo = ''",
        "secrets = ['KEY=hunter2']",
        "git.only = ['../up']",
        "[agent.mcp.db]\ncomand = 'db'",
        "[agent.mcp.db]\ncommand = 'db'\nargs = '-v'",
        "[agent.mcp.db]\ncommand = 'db'\nurl = 'https://a.test'",
        "name = “hunter2”",
        "name = 'a'\nname = 'b'",
        &format!("env.A = {}", "[".repeat(10_000)),
        &format!("agent.settings{} = 1", ".a".repeat(40)),
        &format!("env.{} = 1", "A".repeat(1001)),
        &(0..3000).map(|number| format!("env.A{number} = 1\n")).collect::<String>(),
    ];
    insta::assert_snapshot!("mistakes", mistakes.map(report).concat());
}

#[test]
fn no_password_from_a_url_is_shown_and_nothing_else_is_hidden() {
    let env = TestEnv::new();
    for (key, given, shown) in [
        ("repo", "https://me:hunter2@a.test/x@y", "https://me:***@a.test/x@y"),
        ("repo", "https://hunter2@a.test/x", "https://***@a.test/x"),
        ("repo", "https://me:p@hunter2@a.test/x", "https://me:***@a.test/x"),
        ("repo", "https://me:pa/hunter2@a.test/x", "https://me:***@a.test/x"),
        ("repo", "ssh://git@a.test/x", "ssh://git@a.test/x"),
        ("repo", "https://b.test/@a.test/x", "https://b.test/@a.test/x"),
        ("env.DB", "postgres://me:hunter2$@db/x", "postgres://me:***@db/x"),
        ("on_finish", "curl https://me:hunter2@a.test", "curl https://me:***@a.test"),
        ("on_finish", "curl https://me:$(id)@a.test", "curl https://me:$(id)@a.test"),
    ] {
        env.write("stowbox.toml", format!("{key} = '{given}'"));
        for command in [&["trust"][..], &["config", "show"], &["config", "show", "--json"]] {
            let output = env.stowbox(command).success().to_string();
            assert!(output.contains(shown) && !output.contains("hunter2"), "{output}");
        }
    }
}

#[test]
fn a_variable_that_just_misses_a_key_is_refused() {
    for (name, meant) in [
        ("STOWBOX_GIT_ONYL", "STOWBOX_GIT_ONLY"),
        ("STOWBOX_MODEL", "STOWBOX_AGENT_MODEL"),
        ("STOWBOX_check", "STOWBOX_CHECK"),
    ] {
        let mut env = TestEnv::new();
        env.set("STOWBOX_PORT", "tcp://10.0.0.1:7700").set("STOWBOX_VERSION", "1");
        env.stowbox(&["config", "show"]).success();
        env.set(name, "src").run(&[], "true").exits_with(125).says(name).says(meant);
    }
}
