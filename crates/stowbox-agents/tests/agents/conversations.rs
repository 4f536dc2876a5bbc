//! Cutting conversations, in the cases that the scripted model cannot produce.

use std::os::unix::fs::symlink;

use serde_json::json;
use stowbox_agents::AgentKind::{Claude, OpenCode};
use stowbox_agents::{Error, export_conversation, import_conversation};

use crate::support::{Scratch, make_fifo};

const TRANSCRIPT: &str = "home/.claude/projects/-workspace/s.jsonl";
const DATABASE: &str = "home/.local/share/opencode/opencode.db";

/// A transcript from words: `+a` is a call, `-a` its result, and anything else a prompt.
fn transcript(words: &str) -> String {
    let line = |word: &str| {
        let (role, content) = match word.split_at(1) {
            ("+", id) => ("assistant", json!([{"type": "tool_use", "id": id}])),
            ("-", id) => ("user", json!([{"type": "tool_result", "tool_use_id": id}])),
            _ => ("user", json!(word)),
        };
        format!("{}\n", json!({"type": role, "message": {"content": content}}))
    };
    words.split(' ').map(line).collect()
}

fn rewound(whole: &str, call: &str) -> Option<String> {
    let scratch = Scratch::new();
    scratch.write(TRANSCRIPT, whole);
    let export = export_conversation(Claude, &scratch.dir("home"), "s", Some(call)).unwrap()?;
    import_conversation(&scratch.dir("home"), &export).unwrap();
    Some(scratch.read(TRANSCRIPT))
}

#[test]
fn a_cut_waits_for_calls_that_ran_together_but_not_for_those_of_a_killed_turn() {
    for (whole, expected) in [
        ("hi +a +b -a -b +c -c", Some("hi +a +b -a -b")),
        ("hi +a +b -a", None),
        ("hi +a +b -a again +c", Some("hi +a +b -a")),
        ("hi +z again +a -a +b", Some("hi +z again +a -a")),
    ] {
        assert_eq!(rewound(&transcript(whole), "a"), expected.map(transcript), "{whole}");
    }
    assert_eq!(
        rewound(transcript("hi +a -a").trim_end(), "a"),
        None,
        "the line is still being written"
    );
}

#[test]
fn a_cut_drops_claudes_early_note_of_the_next_call() {
    let note = "{\"type\": \"call-started\", \"toolUseId\": \"b\"}\n";
    let whole = transcript("hi +a") + note + &transcript("-a +b -b");
    assert_eq!(rewound(&whole, "a").unwrap(), transcript("hi +a -a"));
}

#[test]
fn an_import_writes_only_a_conversation_of_a_known_format() {
    let scratch = Scratch::new();
    let import = |format: u32, path: &str| {
        let header = json!({"version": format, "agent": "claude", "session": "s", "path": path});
        import_conversation(&scratch.dir("home"), format!("{header}\n").as_bytes()).unwrap_err()
    };
    assert!(matches!(import(2, ".claude/projects/p/s.jsonl"), Error::NewerFormat { found: 2, .. }));
    for path in [".bashrc", ".claude/projects/../s.jsonl", "/tmp/s.jsonl"] {
        assert!(matches!(import(1, path), Error::Invalid { .. }), "{path}");
    }
    assert!(scratch.tree("home").is_empty());
}

#[test]
fn links_fifos_and_garbage_give_no_conversation() {
    let scratch = Scratch::new();
    let (home, outside) = (scratch.dir("home"), scratch.write("outside", transcript("private")));
    for (kind, path) in [(Claude, TRANSCRIPT), (OpenCode, DATABASE)] {
        let gives_nothing =
            || !matches!(export_conversation(kind, &home, "s", Some("a")), Ok(Some(_)));
        let path = scratch.write(path, [0xff; 9000]);
        assert!(gives_nothing());
        std::fs::remove_file(&path).unwrap();
        symlink(&outside, &path).unwrap();
        assert!(!matches!(export_conversation(kind, &home, "s", None), Ok(Some(_))));
        std::fs::remove_file(&path).unwrap();
        make_fifo(&path);
        assert!(gives_nothing());
    }
}
