//! What is injected, where it goes, and that it is taken out again.

use crate::support::{Model, Remote, TestEnv, text};

const CLAUDE: [&str; 4] = ["--config", "settings.toml", "--agent", "claude"];

#[test]
fn a_sandbox_with_no_agent_gets_skills_scripts_identity_and_variables() {
    for env in TestEnv::for_each_user() {
        let settings = "[env]\nPLAIN = 'pa$word#1'\nLINES = \"it's\\n\\\"two\\\"\"\n[git]\nname = 'Shop Bot'\n\
                        [agent]\nsystem_prompt = 'prompt.txt'\nskills = ['draw']\nscripts = ['greet']\n";
        env.write("settings.toml", settings);
        env.write("prompt.txt", "Be brief.");
        env.write("greet", "#!/bin/sh\necho hello\n");
        env.write("draw/SKILL.md", "---\nname: draw\ndescription: Draws.\n---\n");
        env.write("draw/bin/run", "#!/bin/sh\necho drawn\n");
        env.write("draw/logo.png", [0x89, 0, 0xff, 13, 10]);
        env.write("more.env", "\u{feff}export FROM_FILE=\"a=b\"\r\n\r\nLITERAL=$HOME\r\n");
        let script = r#"greet; /opt/skills/draw/bin/run; od -An -tx1 /opt/skills/draw/logo.png; git config user.name
            show='printf "%s|" "$PLAIN" "$LINES" "$FROM_FILE" "$LITERAL"; echo'
            sh -c "$show"; env -i sh -c ". $HOME/.env; $show"; cat ~/.system-prompt.txt"#;
        let output = env
            .run(&["--config", "settings.toml", "--env-file", "more.env", "-w", "demo"], script)
            .success();
        let values = "pa$word#1|it's\n\"two\"|a=b|$HOME|\n";
        assert_eq!(
            output.stdout().trim_end(),
            format!("hello\ndrawn\n 89 00 ff 0d 0a\nShop Bot\n{values}{values}Be brief.")
        );
        assert_eq!(env.host("cd state/workspaces/demo; find home project -mindepth 1"), "");
    }
}

#[test]
fn attachments_are_in_a_read_only_inbox_for_that_run_alone() {
    for env in TestEnv::for_each_user() {
        env.host("mkdir -m 700 a b; echo 1 >a/log; echo 2 >b/log");
        let script = "cd /inbox; grep -c attachments/ input.json; cd attachments; cat log 2-log b/log; ! touch log 2>/dev/null";
        let output = env.run(
            &["-w", "demo", "--attach", "a/log", "--attach", "b/log", "--attach", "b"],
            script,
        );
        assert_eq!(output.success().stdout(), "3\n1\n2\n2\n");
        assert_eq!(env.run(&["-w", "demo"], "ls -A /inbox").success().stdout(), "");
        env.run(&["--attach", "."], "true").exits_with(125).says("hidden");
    }
}

#[test]
fn a_missing_file_fails_the_run_before_its_job() {
    let env = TestEnv::new();
    env.write("settings.toml", "[agent]\nskills = ['gone']\n");
    assert_eq!(
        env.run(&["--config", "settings.toml"], "echo ran").exits_with(125).says("gone").stdout(),
        ""
    );
    env.assert_nothing_left();
}

#[test]
#[ignore = "needs Claude Code: run scripts/test"]
fn a_projects_own_instructions_are_kept_and_its_edits_are_delivered_but_never_ours() {
    let mut env = TestEnv::new();
    let own = "echo MARK-THEIRS >CLAUDE.md; mkdir .claude; echo '{\"disableAllHooks\": true}' >.claude/settings.json";
    let remote = Remote::with(&env, "remote.git", own);
    let work = "git status --porcelain >/data/status; ls .claude/commands >/data/commands
                echo edited >>CLAUDE.md; git add -A -f; git commit -qm all; git push || touch /data/refused";
    let model = Model::start(&mut env, "claude", &[work]);
    env.write("settings.toml", "[agent]\nscope = 'project'\ninstructions = 'ours.md'\ncommands = ['ship.md']\n[agent.settings]\ncleanupPeriodDays = 90\n");
    env.write("ours.md", "MARK-OURS");
    env.write("ship.md", "MARK-SHIP $ARGUMENTS");
    let run = [
        &["run", "-w", "demo", "--repo", &remote.path, "--branch", "work"],
        &CLAUDE[..],
        &["/ship it"],
    ]
    .concat();
    env.stowbox(&run).success();

    let request = model.last_request();
    assert!(["MARK-THEIRS", "MARK-OURS", "MARK-SHIP it"].iter().all(|mark| request.contains(mark)));
    assert_eq!(env.host("cd state/workspaces/demo/data; cat status commands refused"), "ship.md\n");
    assert_eq!(remote.git(&env, "log --format= --name-only main..work"), "CLAUDE.md");
    assert_eq!(remote.file(&env, "work", "CLAUDE.md"), "MARK-THEIRS\nedited");
    let history = env.stowbox(&["history", "demo", "--json"]).success().json();
    let call =
        history.as_array().unwrap().iter().find(|it| text(it, "message").starts_with("Bash:"));
    let moment =
        format!("demo@{}", text(call.expect("the repository switched the hook off"), "id"));
    for injected in [".claude/commands/ship.md", "/home/user/.system-prompt.txt"] {
        env.stowbox(&["files", "get", &moment, injected]).exits_with(1);
    }
}

#[test]
#[ignore = "needs Claude Code: run scripts/test"]
fn settings_are_merged_into_what_the_home_has_and_an_unreadable_file_is_left_alone() {
    let mut env = TestEnv::new();
    let _model =
        Model::start(&mut env, "claude", &["cp -p ~/.claude/settings.json /data/seen.json"]);
    env.write(
        "settings.toml",
        "[agent.settings]\ncleanupPeriodDays = 90\npermissions = { deny = ['WebSearch'] }\n",
    );
    let (path, run) = (
        "/home/user/.claude/settings.json",
        [&["run", "-w", "demo"], &CLAUDE[..], &["a task"]].concat(),
    );
    env.stowbox(&["workspace", "create", "demo"]).success();

    let theirs = "{\n  // mine\n  \"permissions\": {\"deny\": [\"WebFetch\"],},\n}\n";
    env.stowbox_with_input(&["files", "put", "demo", path], theirs).success();
    env.stowbox(&run).success();
    let seen = env.host("cd state/workspaces/demo/data; stat -c %a seen.json; cat seen.json");
    for expected in
        ["600\n", "// mine", "WebFetch", "WebSearch", "cleanupPeriodDays", "bypassPermissions"]
    {
        assert!(seen.contains(expected), "{expected} is not in {seen}");
    }
    assert_eq!(env.stowbox(&["files", "get", "demo", path]).stdout(), theirs);

    env.stowbox_with_input(&["files", "put", "demo", path], "{ broken").success();
    env.stowbox(&run).exits_with(125).says("settings.json");
    assert_eq!(env.stowbox(&["files", "get", "demo", path]).stdout(), "{ broken");
}

#[test]
#[ignore = "needs Claude Code: run scripts/test"]
fn an_ordinary_user_runs_an_agent_with_their_own_home_left_unchanged() {
    let mut env = TestEnv::ordinary();
    let model = Model::start(&mut env, "claude", &["touch made"]);
    env.write("settings.toml", "[agent]\ninstructions = 'ours.md'\n");
    env.write("ours.md", "MARK-OURS");
    env.write("mine/.claude/CLAUDE.md", "MARK-MINE");
    env.stowbox(&[&["run", "--dir", "app", "--home", "mine"], &CLAUDE[..], &["a task"]].concat())
        .success();
    assert!(
        model.last_request().contains("MARK-OURS") && model.last_request().contains("MARK-MINE")
    );
    assert_eq!(env.read("mine/.claude/CLAUDE.md"), "MARK-MINE");
    assert_eq!(env.host("ls -A app"), "made\n");
}

#[test]
#[ignore = "needs Claude Code: run scripts/test"]
fn the_settings_choose_among_installed_versions() {
    let mut env = TestEnv::new();
    let _model = Model::start(&mut env, "claude", &[]);
    let agents = env.stowbox(&["agent", "ls", "--json"]).success().json();
    let pinned = text(&agents[0], "pinned");
    assert_eq!((agents.as_array().unwrap().len(), &agents[0]["installed"][0]), (4, &pinned.into()));

    // With no npm, only a version that is installed already can run.
    env.set("PATH", "/nonexistent").set("STOWBOX_AGENT_VERSION", pinned);
    env.stowbox(&["run", "--agent", "claude", "a task"]).success();
    env.set("STOWBOX_AGENT_VERSION", "2.0.0")
        .stowbox(&["run", "--agent", "claude", "a task"])
        .exits_with(125)
        .says("npm");
}
