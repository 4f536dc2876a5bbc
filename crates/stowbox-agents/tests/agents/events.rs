//! The event stream, from the agents' recorded output and from output gone wrong.

use serde_json::{Value, json};
use stowbox_agents::{AgentKind, Event, EventParser, HookCall, TurnOutcome, TurnUsage};

fn sample(kind: AgentKind, name: &str) -> Vec<u8> {
    std::fs::read(format!(
        "{}/tests/agents/samples/{kind}-{name}.jsonl",
        env!("CARGO_MANIFEST_DIR")
    ))
    .unwrap()
}

fn parse(
    kind: AgentKind,
    stdout: &[u8],
    chunk: usize,
    exit_code: i32,
) -> (Vec<Event>, TurnOutcome) {
    let mut parser = EventParser::new(kind, TurnUsage::default());
    let early: Vec<_> = stdout.chunks(chunk).flat_map(|bytes| parser.push(bytes)).collect();
    let (late, outcome) = parser.finish(exit_code, "");
    ([early, late].concat(), outcome)
}

fn types(events: &[Event]) -> String {
    let types: Vec<_> =
        events.iter().map(|event| json!(event)["type"].as_str().unwrap().to_owned()).collect();
    types.join(" ")
}

#[test]
fn every_agent_gives_the_same_stream_however_its_output_is_split() {
    for kind in AgentKind::ALL {
        let stdout = String::from_utf8(sample(kind, "ok")).unwrap().replace("All done.", "5 €");
        let (events, outcome) = parse(kind, stdout.as_bytes(), usize::MAX, 0);
        assert_eq!(types(&events), "start tool_call tool_result tool_call tool_result text end");
        assert_eq!((&outcome.error, outcome.final_message.as_deref()), (&None, Some("5 €")));
        assert_eq!((outcome.usage.input_tokens, outcome.usage.output_tokens), (300, 60));
        assert_eq!(json!(events[3])["input"]["command"], "cat a.txt");
        for chunk in [1, 7, 4096] {
            assert_eq!(
                parse(kind, stdout.trim_end().as_bytes(), chunk, 0),
                (events.clone(), outcome.clone())
            );
        }
    }
}

#[test]
fn a_refused_key_is_a_failure_even_with_exit_0() {
    for kind in AgentKind::ALL {
        let (events, outcome) = parse(kind, &sample(kind, "401"), 100, 0);
        assert_eq!(types(&events), "start end");
        let error = outcome.error.unwrap();
        assert!(error.contains("401") && error.contains("Invalid API key"), "{error}");
    }
}

#[test]
fn output_cut_at_any_line_still_closes_every_call_and_fails() {
    for kind in AgentKind::ALL {
        let stdout = sample(kind, "ok");
        for (end, _) in stdout.iter().enumerate().filter(|(_, byte)| **byte == b'\n') {
            let (events, outcome) = parse(kind, &stdout[..end], 4096, 137);
            let stream = types(&events);
            assert!(stream.starts_with("start") && stream.ends_with("end"));
            assert_eq!(stream.matches("tool_call").count(), stream.matches("tool_result").count());
            assert_eq!(outcome.error.unwrap(), format!("{kind} exited with 137"));
        }
    }
}

#[test]
fn an_agent_that_never_starts_fails_with_its_stderr() {
    let (events, outcome) = EventParser::new(AgentKind::Pi, TurnUsage::default())
        .finish(1, "\nError: \x1b[1mno such model\n\n");
    assert_eq!(types(&events), "start end");
    assert_eq!(outcome.error.unwrap(), "pi exited with 1: Error: [1mno such model");
}

#[test]
fn noise_and_overlong_lines_are_dropped_but_half_an_emoji_is_not() {
    let say = |text: &str| {
        format!(r#"{{"type":"item.completed","item":{{"type":"agent_message","text":"{text}"}}}}"#)
    };
    let lines = [
        say(&"x".repeat(17 << 20)),
        "[".repeat(100_000),
        "7".into(),
        say(r"\\ud83d \ud83d\ude00 \ud83d"),
    ];
    let (events, outcome) = parse(AgentKind::Codex, lines.join("\r\n").as_bytes(), 1 << 20, 0);
    assert_eq!(types(&events), "start text end");
    assert_eq!(outcome.final_message.unwrap(), "\\ud83d 😀 \u{fffd}");
}

#[test]
fn a_summary_is_one_short_line() {
    let summarize = |tool: &str, input: &Value| {
        let report =
            json!({"session_id": "s", "tool_use_id": "c", "tool_name": tool, "tool_input": input});
        HookCall::parse(report.to_string().as_bytes()).unwrap().summary
    };
    assert_eq!(summarize("Bash", &json!({"command": " a\n\t\x1b[2Jb\u{202e}"})), "Bash: a [2Jb");
    assert_eq!(summarize("Edit", &json!({"old_string": "x", "file_path": "a.rs"})), "Edit: a.rs");
    let patch = json!({"command": "*** Begin Patch\n*** Update File: a.rs\n@@"});
    assert_eq!(summarize("apply_patch", &patch), "apply_patch: a.rs");
    assert_eq!(summarize("Todo", &Value::Null), "Todo");
    assert_eq!(
        summarize("Bash", &json!({"command": "é".repeat(500)})),
        format!("Bash: {}…", "é".repeat(93))
    );
}

#[test]
fn the_hook_tells_a_subagents_call_and_refuses_a_path_for_a_session() {
    let mut report =
        json!({"session_id": "s", "tool_use_id": "c", "tool_name": "Read", "agent_id": "a"});
    assert!(HookCall::parse(report.to_string().as_bytes()).unwrap().nested);
    report["session_id"] = "../s".into();
    assert!(HookCall::parse(report.to_string().as_bytes()).is_err());
    assert!(HookCall::parse(b"{}").is_err());
}
