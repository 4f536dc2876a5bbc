//! One suite that every agent must pass.

use serde_json::{Value, json};

use crate::support::{MODEL_KEY, Model, Remote, TestEnv, text};

macro_rules! for_each_agent {
    ($($agent:ident),*) => {
        #[test]
        fn no_agent_is_left_out() {
            assert_eq!([$(stringify!($agent)),*], stowbox_engine::AgentKind::NAMES);
        }
    $(
        mod $agent {
            #[test]
            #[ignore = "needs the agents: run scripts/test"]
            fn gets_its_configuration_and_reports_the_same_events() {
                super::gets_its_configuration_and_reports_the_same_events(stringify!($agent));
            }

            #[test]
            #[ignore = "needs the agents: run scripts/test"]
            fn resumes_from_the_second_of_three_tool_calls() {
                super::resumes_from_the_second_of_three_tool_calls(stringify!($agent));
            }

            #[test]
            #[ignore = "needs the agents: run scripts/test"]
            fn shares_a_checkpoint_between_parallel_calls() {
                super::shares_a_checkpoint_between_parallel_calls(stringify!($agent));
            }

            #[test]
            #[ignore = "needs the agents: run scripts/test"]
            fn is_asked_for_a_description_in_the_repositorys_style() {
                crate::description::is_asked_for_a_description(stringify!($agent));
            }

            #[test]
            #[ignore = "needs the agents: run scripts/test"]
            fn fails_with_the_cause_of_a_401() {
                super::fails_with_the_cause_of_a_401(stringify!($agent));
            }
        }
    )*};
}

for_each_agent!(claude, codex, opencode, pi);

const SETTINGS: &str = r#"
name = "shop"
[agent]
scope = "project"
system_prompt = "agent/prompt.txt"
instructions = "agent/rules.md"
skills = ["agent/mark-skill"]
scripts = ["agent/greet"]
[agent.mcp.notes]
command = "sh"
args = ["-c", "echo \"$KEY\" >/data/mcp-key"]
env = { KEY = "${NOTES_KEY}" }
"#;

fn gets_its_configuration_and_reports_the_same_events(agent: &str) {
    let mut env = TestEnv::new();
    let remote = Remote::new(&env);
    let model = Model::start(
        &mut env,
        agent,
        &["greet >a.txt", "cat a.txt; git add -A -f; git commit -qm everything"],
    );
    env.write("stowbox.toml", SETTINGS);
    env.write("agent/prompt.txt", "MARK-SYSTEM-PROMPT");
    env.write("agent/rules.md", "MARK-INSTRUCTIONS");
    env.write(
        "agent/mark-skill/SKILL.md",
        "---\nname: mark-skill\ndescription: Reviews.\n---\nReview it.\n",
    );
    env.write(
        "agent/mark-disabled/SKILL.md",
        "---\nname: mark-disabled\ndescription: Idles.\n---\nNo.\n",
    );
    env.write("agent/greet", "#!/bin/sh\necho hello\n");
    env.stowbox(&["trust"]).success();
    env.stowbox_with_input(
        &["secret", "set", "NOTES_KEY", "--host", "notes.invalid"],
        "the-notes-key",
    )
    .success();
    let propose =
        "for mark in APPROVED REJECTED PENDING; do stowbox learnings add MARK-$mark; done";
    env.run(&["-w", "demo"], &format!("{propose}; echo MARK-MEMORY >/data/MEMORY.md")).success();
    let learnings = env.stowbox(&["learnings", "ls", "--json"]).success().json();
    env.stowbox(&["learnings", "approve", text(&learnings[0], "id")]).success();
    env.stowbox(&["learnings", "reject", text(&learnings[1], "id")]).success();

    let arguments =
        ["run", "--json", "-w", "demo", "--repo", &remote.path, "--agent", agent, "MARK-TASK"];
    let record = env.stowbox(&arguments).success().json();

    let request = model.last_request().to_uppercase();
    for mark in ["TASK", "SYSTEM-PROMPT", "INSTRUCTIONS", "SKILL", "MEMORY", "APPROVED"] {
        assert!(request.contains(&format!("MARK-{mark}")), "the model did not get {mark}");
    }
    for mark in ["REJECTED", "PENDING", "DISABLED"] {
        assert!(!request.contains(&format!("MARK-{mark}")), "the model got {mark}");
    }
    assert_eq!(remote.files(&env, text(&record, "branch")), ["README.md", "a.txt"]);
    assert_eq!(env.host("ls -A state/workspaces/demo/project"), ".git\nREADME.md\na.txt\n");
    let mcp_key = env.read("state/workspaces/demo/data/mcp-key");
    assert!(
        mcp_key.len() > 8 && !mcp_key.contains("notes-key") && !mcp_key.contains('$'),
        "{mcp_key}"
    );

    let mut events = env.stowbox(&["logs", "--json", text(&record, "id")]).json_lines();
    events.retain(|event| event["type"] != "stderr");
    let kinds: Vec<_> = events.iter().map(|event| text(event, "type")).collect();
    assert_eq!(
        kinds,
        ["start", "tool_call", "tool_result", "tool_call", "tool_result", "text", "end"]
    );
    assert!(text(&events[4], "output").contains("hello"));
    for usage in [&events[6]["usage"], &record["usage"]] {
        assert_eq!((&usage["input_tokens"], &usage["output_tokens"]), (&json!(300), &json!(60)));
    }
    let copy = env.host("cat state/workspaces/demo/data/events/*.jsonl");
    let without_time =
        |mut event: Value| event.as_object_mut().unwrap().remove("time").map(|_| event);
    let copy = copy.lines().map(|line| without_time(serde_json::from_str(line).unwrap()));
    assert!(copy.eq(events.into_iter().map(without_time)));
    env.assert_nothing_left();
}

fn resumes_from_the_second_of_three_tool_calls(agent: &str) {
    let mut env = TestEnv::new();
    let calls = [
        "touch call-one",
        "touch call-two; git add -A; git commit -qm two",
        "touch call-three; git commit -qm three --allow-empty",
    ];
    let _first = Model::start(&mut env, agent, &calls);
    env.stowbox(&["run", "-w", "demo", "--agent", agent, "MARK-FIRST-TASK"]).success();

    let history = env.stowbox(&["history", "demo", "--json"]).success().json();
    let named = |words: &str| {
        history.as_array().unwrap().iter().find(|it| text(it, "message").contains(words))
    };
    assert!(named("call-one").is_some() && named("call-three").is_some(), "{history:#}");
    env.stowbox(&["rewind", "demo", text(named("call-two").unwrap(), "id")]).success();
    assert_eq!(
        env.run(&["-w", "demo"], "ls; git log --format=%s").success().stdout(),
        "call-one\ncall-two\ntwo\n"
    );

    let model = Model::start(&mut env, agent, &[]);
    env.stowbox(&["run", "-w", "demo", "--resume", "MARK-SECOND-TASK"]).success();
    let request = model.last_request();
    for seen in ["MARK-FIRST-TASK", "call-one", "call-two", "MARK-SECOND-TASK"] {
        assert!(request.contains(seen), "the model did not see {seen}");
    }
    assert!(!request.contains("call-three"));
}

fn shares_a_checkpoint_between_parallel_calls(agent: &str) {
    let mut env = TestEnv::new();
    let calls = [
        "sleep 1; touch call-one",
        "sleep 3; touch call-two",
        "touch call-three",
        "--together",
        "2",
    ];
    let _model = Model::start(&mut env, agent, &calls);
    env.stowbox(&["run", "-w", "demo", "--agent", agent, "a task"]).success();

    let history = env.stowbox(&["history", "demo", "--json"]).success().json();
    let of_calls: Vec<_> = history
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| text(it, "message").contains("call-"))
        .collect();
    let files = |checkpoint: &Value| {
        let listed = env.stowbox(&["files", "ls", &format!("demo@{}", text(checkpoint, "id"))]);
        listed.success().stdout().matches("call-").count()
    };
    // Codex runs the calls of one message in turn.
    let expected = if agent == "codex" { &[1, 2, 3][..] } else { &[2, 3] };
    assert_eq!(of_calls.iter().copied().map(files).collect::<Vec<_>>(), expected, "{history:#}");

    env.stowbox(&["rewind", "demo", text(of_calls[0], "id")]).success();
    let model = Model::start(&mut env, agent, &[]);
    env.stowbox(&["run", "-w", "demo", "--resume", "more"]).success();
    let seen = ["call-one", "call-two", "call-three"]
        .into_iter()
        .filter(|call| model.last_request().contains(call));
    assert_eq!(seen.count(), expected[0], "the conversation and the files disagree");
}

fn fails_with_the_cause_of_a_401(agent: &str) {
    let mut env = TestEnv::new();
    let _model = Model::start(&mut env, agent, &[]);
    let wrong = MODEL_KEY.replace("made-up", "wrong");
    env.set("ANTHROPIC_API_KEY", &wrong).set("OPENAI_API_KEY", &wrong);
    let record = env
        .stowbox(&["run", "--json", "--agent", agent, "a task"])
        .exits_with(1)
        .says("Invalid API key")
        .json();
    assert!(text(&record["error"], "message").contains("Invalid API key"));
}
