//! Memory, the workspace's choice of model, and conversations.

use serde_json::Value;

use crate::support::{Model, TestEnv, text};

#[test]
#[ignore = "needs Claude Code: run scripts/test"]
fn a_conversation_is_listed_and_resumed_by_its_hash_on_another_machine() {
    let mut env = TestEnv::new();
    env.set("STOWBOX_STORE", env.path("bucket").display());
    let remember = r#"echo MARK-NOTED >/data/MEMORY.md; echo '{"model": "claude-haiku-4-5"}' >/data/config.json"#;
    let _first = Model::start(&mut env, "claude", &[remember]);
    for task in ["MARK-APPLES", "MARK-PEARS"] {
        env.stowbox(&["run", "-w", "demo", "--agent", "claude", task]).success();
    }

    env.host("rm -rf state");
    let model = Model::start(&mut env, "claude", &[]);
    let sessions = env.stowbox(&["sessions", "demo", "--json"]).success().json();
    let first_words: Vec<_> =
        sessions.as_array().unwrap().iter().map(|it| text(it, "first_words")).collect();
    assert_eq!(first_words, ["MARK-APPLES", "MARK-PEARS"]);
    let hash = text(&sessions[0], "hash");
    assert_eq!(hash.len(), 4);
    env.stowbox(&["run", "-w", "demo", "--resume", hash, "MARK-AGAIN"]).success();

    let request = model.last_request();
    assert!(
        request.contains("MARK-APPLES")
            && request.contains("MARK-NOTED")
            && !request.contains("MARK-PEARS")
    );
    assert_eq!(model.requests()[0]["body"]["model"], "claude-haiku-4-5");
    let file = env.stowbox(&[
        "files",
        "get",
        "demo",
        &format!("/data/sessions/{}.jsonl", text(&sessions[0], "id")),
    ]);
    let said = |line: &Value| format!("{}: {}", text(line, "role"), text(line, "content"));
    let lines = file.json_lines();
    assert!(lines.iter().map(said).eq([
        "user: MARK-APPLES",
        "assistant: All done.",
        "user: MARK-AGAIN",
        "assistant: All done."
    ]));
    assert!(lines.iter().all(|line| text(line, "timestamp").parse::<jiff::Timestamp>().is_ok()));
}

#[test]
#[ignore = "needs Claude Code: run scripts/test"]
fn a_conversation_that_cannot_be_resumed_is_said_to_be_so() {
    let mut env = TestEnv::new();
    let _model = Model::start(&mut env, "claude", &[]);
    let resume = |hash: &str| {
        env.stowbox(&["run", "-w", "demo", "--agent", "claude", "--resume", hash, "more"])
    };
    let record = env
        .stowbox(&["run", "--json", "-w", "demo", "--agent", "claude", "a task"])
        .success()
        .json();
    let listed = &env.stowbox(&["sessions", "demo", "--json"]).success().json()[0];
    assert_eq!(text(&record, "session"), text(listed, "hash"));
    assert_eq!(text(&record, "conversation_id"), text(listed, "id"));
    assert!(listed["agent_session"].is_string());
    resume("abcdef").exits_with(125).says("stowbox sessions demo");
    env.run(&["-w", "demo"], "rm -rf ~/.claude").success();
    resume(text(&record, "session")).exits_with(125).says("has no conversation");
}

#[test]
#[ignore = "needs Claude Code: run scripts/test"]
fn the_records_events_are_out_of_the_agents_reach() {
    let mut env = TestEnv::new();
    let _model = Model::start(
        &mut env,
        "claude",
        &["echo incriminating", "for f in /data/events/*; do echo '{}' >$f; done"],
    );
    let record = env.stowbox(&["run", "--json", "--agent", "claude", "a task"]).success().json();
    assert!(env.stowbox(&["logs", text(&record, "id")]).stdout().contains("echo incriminating"));
}

#[test]
#[ignore = "needs Claude Code: run scripts/test"]
fn what_follows_resume_is_the_task_only_if_it_can_be_nothing_else() {
    let mut env = TestEnv::new();
    let _model = Model::start(&mut env, "claude", &[]);
    let run = |arguments: &[&str]| {
        env.stowbox(&[&["run", "--json", "-w", "demo", "--agent", "claude"], arguments].concat())
    };
    let first = run(&["a task"]).success().json();
    let second = run(&["--resume", "latest", "--task", "more"]).success().json();
    assert_eq!(text(&second, "task"), "more");
    assert_eq!(text(&second, "conversation_id"), text(&first, "conversation_id"));
    run(&["--resume", "words", "--task", "more"])
        .exits_with(125)
        .says("no claude conversation words");
    assert_eq!(run(&["--resume", "latest"]).json()["task"], Value::Null);
}
