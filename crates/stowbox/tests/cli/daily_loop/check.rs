//! `--check`.

use serde_json::json;

use crate::pull_requests::FakeForge;
use crate::support::{Gitea, Model, TestEnv, text};

#[test]
#[ignore = "needs Gitea and Claude Code: run scripts/test"]
fn a_failing_check_is_fixed_on_the_second_turn() {
    let mut env = TestEnv::new();
    let gitea = Gitea::new(&mut env);
    let model = Model::start(&mut env, "claude", &["echo line >>lines"]);
    let check = "[ $(wc -l <lines) = 2 ] || { echo MARK-TOO-$((1 + 1))-SHORT; exit 1; }";
    let run = [
        &["run", "--json", "--check", check, "--agent", "claude", "MARK-TASK"],
        &gitea.options()[..],
    ]
    .concat();
    let record = env.stowbox(&run).success().says("passed on try 2").json();

    assert!(
        model.last_request().contains("MARK-TOO-2-SHORT")
            && model.last_request().contains("MARK-TASK")
    );
    assert_eq!((&record["check"]["passed"], &record["draft"]), (&json!(true), &json!(false)));
    assert!(text(&gitea.pull_request(), "body").to_lowercase().contains("passed"));
    assert_eq!(gitea.copy(&env).file(&env, text(&record, "branch"), "lines"), "line\nline");
}

#[test]
#[ignore = "needs Claude Code: run scripts/test"]
fn a_check_that_goes_on_failing_makes_a_draft_after_the_set_number_of_turns() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "github");
    let _model = Model::start(&mut env, "claude", &["echo turn >>turns"]);
    env.write(
        "stowbox.toml",
        "check = 'echo MARK-$((2 * 2)); false'\ncheck_retries = 1\n[agent]\nname = 'claude'\n",
    );
    env.stowbox(&[&["run", "a task"], &forge.options(&["--config", "stowbox.toml"])[..]].concat())
        .exits_with(1);
    assert_eq!(forge.remote.file(&env, "work", "turns"), "turn\nturn");
    let opened = forge.pull_request();
    assert!(opened["draft"] == true && text(&opened, "body").contains("MARK-4"), "{opened:#}");
}

#[test]
fn a_command_is_checked_only_if_the_flag_asks_and_it_succeeded() {
    let env = TestEnv::new();
    env.write("settings.toml", "check = 'false'\n");
    assert_eq!(env.record_of(&["--config", "settings.toml"], "true")["check"], json!(null));
    assert_eq!(env.record_of(&["--check", "test -e a"], "touch a")["check"]["passed"], true);
    assert_eq!(
        env.run(&["--check", "echo noise; false"], "echo out")
            .exits_with(1)
            .says("check failed")
            .stdout(),
        "out\n"
    );
    assert_eq!(
        env.run(&["--check", "true", "--json"], "exit 3").exits_with(3).json()["check"],
        json!(null)
    );
}
