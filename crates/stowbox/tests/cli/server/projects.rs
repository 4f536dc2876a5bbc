//! Stored projects: `project apply`, and what their runs get.

use reqwest::Method;
use serde_json::json;

use crate::support::{Answer, Model, Remote, Served, TestEnv, text};

const SETTINGS: &str = "\u{feff}name = 'shop'\r\nsecrets = ['KEY']\r\n[env]\r\nMODE = 'test'\r\n[git]\r\nname = 'Shop Bot'\r\n\
    [agent]\r\nsystem_prompt = 'prompt.txt'\r\ninstructions = 'notes.md'\r\nskills = ['draw']\r\n\
    commands = ['ship.md']\r\nscripts = ['greet']\r\n";

fn write_project(laptop: &TestEnv) {
    laptop.write("shop/stowbox.toml", SETTINGS);
    laptop.write("shop/prompt.txt", "MARK-PROMPT");
    laptop.write("shop/notes.md", "MARK-INSTRUCTIONS");
    laptop.write("shop/ship.md", "Ship it.");
    laptop.write("shop/greet", "#!/bin/sh\necho hello\n");
    laptop.write("shop/draw/SKILL.md", "---\nname: draw\ndescription: MARK-SKILL\n---\n");
    laptop.write("shop/draw/bin/run", "#!/bin/sh\necho drawn\n");
    laptop.write("shop/draw/logo.png", [0x89, 0, 0xff, 13, 10]);
    laptop.stowbox(&["project", "apply", "shop/stowbox.toml"]).success().says("--project shop");
    laptop.host("rm -r shop");
    laptop
        .stowbox_with_input(
            &["secret", "set", "KEY", "--expose", "--project", "shop"],
            "made-up-value",
        )
        .success();
}

#[test]
fn a_run_needs_only_the_name_of_an_applied_project_whose_parts_can_be_switched_off() {
    let env = TestEnv::new();
    let server = Served::start(&env);
    for machine in [&server.client(), &TestEnv::new()] {
        write_project(machine);
        let script = "greet; /opt/skills/draw/bin/run; od -An -tx1 /opt/skills/draw/logo.png
            git config user.name; echo $MODE ${#KEY}; cat ~/.system-prompt.txt";
        let output = machine.run(&["--project", "shop", "-w", "w"], script).success().stdout();
        assert_eq!(
            output.trim_end(),
            "hello\ndrawn\n 89 00 ff 0d 0a\nShop Bot\ntest 13\nMARK-PROMPT"
        );

        machine.stowbox(&["project", "disable", "shop", "skill", "draw"]).success();
        machine
            .stowbox(&["project", "disable", "shop", "script", "gone"])
            .exits_with(1)
            .says("no script gone");
        write_project(machine);
        let shown = machine.stowbox(&["project", "show", "shop"]).success().stdout();
        assert!(
            shown.lines().any(|line| line.split_whitespace().eq(["skill", "draw", "off"])),
            "{shown}"
        );
        // The workspace says which project is meant.
        assert_eq!(
            machine.run(&["-w", "w"], "greet; test ! -e /opt/skills/draw").success().stdout(),
            "hello\n"
        );
        machine.run(&["--project", "shpo"], "true").exits_with(125).says("no project shpo");

        assert_eq!(machine.stowbox(&["project", "ls", "--json"]).json()[0]["scripts"], 1);
        machine.stowbox(&["project", "rm", "shop"]).success();
        machine.stowbox(&["project", "show", "shop"]).exits_with(1).says("no project shop");
    }
}

#[test]
fn a_bound_tokens_run_gets_its_projects_repository_and_identity() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    env.write("state/config.toml", format!("[server]\nallow_paths = [{:?}]\n", remote.path));
    let mut server = Served::start(&env);
    let stored = server
        .put("/projects/shop", json!({"settings": {"repo": remote.path, "check": "false"}}))
        .ok();
    server.token = env.token(&["bound", "--project", "shop"]);
    assert_eq!(server.put("/projects/shop", stored.clone()).ok()["settings"], stored["settings"]);
    let patch = json!({"settings": {"check": null, "git": {"name": "Shop Bot"}}});
    Answer::to(server.request(Method::PATCH, "/projects/shop").json(&patch)).ok();

    let run = server.post("/runs", json!({"command": ["touch", "new"], "branch": "work"})).ok();
    assert_eq!(server.wait_for(text(&run, "id"))["project"], "shop");
    assert_eq!(remote.git(&env, "log -1 --format=%an work"), "Shop Bot");
}

#[test]
fn a_faulty_project_is_refused_with_its_cause() {
    let env = TestEnv::new();
    let server = Served::start(&env);
    let skill = |path: &str| json!({"skills": {"s": {"files": {"SKILL.md": {"content": ""}, path: {"content": ""}}}}});
    let faults = [
        (json!({"repo": "x"}), "no field \"repo\""),
        (json!({"settings": {"timeuot": "1h"}}), "timeuot"),
        (json!({"settings": {"timeout": null}}), "TOML"),
        (
            json!({"settings": {"repo": format!("{}/a/b", server.url.replace("://", "://me:made-up@"))}}),
            "password",
        ),
        (json!({"settings": {"repo": "http://"}}), "malformed"),
        (json!({"skills": {"s": {"files": {}}}}), "no SKILL.md"),
        (skill("../../x"), "cannot have a file"),
        (skill("SKILL.md/x"), "cannot have a file"),
        (json!({"scripts": {"../x": {"content": ""}}}), "cannot name a script"),
    ];
    for (project, words) in faults {
        server.put("/projects/p", project).fails(400, words);
    }
    server.put("/projects/p", json!({"system_prompt": "x".repeat(2 << 20)})).fails(413, "1 MiB");
    assert_eq!(server.get("/projects").ok()["items"], json!([]));

    let laptop = server.client();
    laptop.stowbox(&["project", "apply"]).exits_with(1).says("no stowbox.toml");
    laptop.write("stowbox.toml", "timeout = '5m'");
    laptop.stowbox(&["project", "apply"]).exits_with(1).says("trust");
    laptop.stowbox(&["project", "apply", "stowbox.toml"]).exits_with(2).says("--name");
}

#[test]
#[ignore = "needs Claude Code: run scripts/test"]
fn an_agent_is_told_the_projects_prompt_instructions_skills_and_approved_learnings() {
    let mut env = TestEnv::new();
    let model = Model::start(&mut env, "claude", &["cat ~/.claude/commands/ship.md"]);
    let server = Served::start(&env);
    let laptop = server.client();
    write_project(&laptop);
    laptop
        .stowbox(&["learnings", "add", "--project", "shop", "--approve", "MARK-LEARNT"])
        .success();
    laptop.stowbox(&["learnings", "add", "--project", "shop", "MARK-PENDING"]).success();
    laptop
        .stowbox(&["run", "--project", "shop", "-w", "w", "--agent", "claude", "Look around"])
        .success();

    let told = model.last_request();
    for mark in ["MARK-PROMPT", "MARK-INSTRUCTIONS", "MARK-SKILL", "MARK-LEARNT", "Ship it."] {
        assert!(told.contains(mark), "{mark}");
    }
    assert!(!told.contains("MARK-PENDING"));
    assert_eq!(
        laptop.stowbox(&["sessions", "w", "--json"]).success().json()[0]["first_words"],
        "Look around"
    );
}
