//! Running commands: their streams, arguments, signals and exit codes.

use insta::assert_snapshot;
use rustix::process::Signal;
use serde_json::json;

use crate::support::{TestEnv, text, wait_until};

#[test]
fn a_run_passes_on_both_streams_and_the_exit_code_and_adds_nothing() {
    for env in TestEnv::for_each_user() {
        let output = env.run(&[], "echo out; echo err >/dev/stderr; exit 3");
        assert_eq!(output.to_string(), "exit: 3\nstdout:\nout\nstderr:\nerr\n");
        env.assert_nothing_left();
    }
}

#[test]
fn arguments_arrive_exactly_as_given() {
    let env = TestEnv::new();
    let output = env.stowbox(&["run", "--", "printf", "[%s]", "a b", "$HOME", "it's", ""]);
    assert_eq!(output.success().stdout(), "[a b][$HOME][it's][]");
}

#[test]
fn a_child_that_keeps_stdout_open_holds_nothing_up_and_runs_on() {
    let env = TestEnv::new();
    let id = env.create(&[]);
    let chatter = "(while [ ! -e /tmp/go ]; do sleep 0.05; done; head -c 5M /dev/zero; touch done; sleep 300) &";
    assert_eq!(env.exec(&id, &format!("{chatter} echo up")).success().stdout(), "up\n");
    env.exec(&id, "touch /tmp/go").success();
    env.wait_for_file("done");
    assert_eq!(env.run(&[], "sleep 300 & echo up").success().stdout(), "up\n");
}

#[test]
fn a_timeout_ends_every_descendant_of_that_command_alone() {
    let env = TestEnv::new();
    let id = env.create(&[]);
    env.exec(&id, "sleep 500 >/dev/null 2>&1 &").success();
    let stubborn = "trap '' TERM; (setsid sleep 301 &); sleep 302 & echo so far; sleep 303";
    let output =
        env.stowbox(&["exec", "--json", "--timeout", "2s", &id, "--", "sh", "-c", stubborn]);
    let output = output.exits_with(124).says("so far");
    assert_eq!(output.json(), json!({"exit_code": 124, "signal": "SIGKILL", "timed_out": true}));
    assert_eq!(env.exec(&id, "ps -o args= -C sleep").success().stdout(), "sleep 500\n");
}

#[test]
fn input_is_delivered_whole_and_then_closed() {
    let env = TestEnv::new();
    let input: Vec<u8> = (0..3_000_000u32).map(|number| number.to_le_bytes()[0]).collect();
    let id = env.create(&[]);
    for command in [&["run", "--", "cat"][..], &["exec", &id, "--", "cat"]] {
        assert!(env.stowbox_with_input(command, &input).success().stdout_bytes == input);
    }
}

#[test]
fn a_stdin_that_nobody_closes_does_not_hold_up_the_end() {
    let env = TestEnv::new();
    assert_eq!(env.start_run(&[], "echo done").wait().success().stdout(), "done\n");
    let id = env.stowbox(&["run", "-d", "--", "cat"]).success().stdout();
    env.stowbox(&["logs", "-f", id.trim()]).success();
    assert_eq!(env.show(id.trim())["exit_code"], 0);
}

#[test]
fn a_character_that_is_written_in_pieces_is_logged_as_one() {
    let env = TestEnv::new();
    let record =
        env.record_of(&[], r"printf '\342'; sleep 0.2; printf '\202'; sleep 0.2; printf '\254'");
    let id = text(&record, "id");
    assert_eq!(env.stowbox(&["logs", id]).stdout(), "€");
    let lines = env.stowbox(&["logs", id, "--json"]).json_lines();
    assert_eq!(lines.len(), 1);
    assert_eq!((&lines[0]["type"], &lines[0]["text"]), (&json!("stdout"), &json!("€")));
}

#[test]
fn two_large_streams_arrive_byte_for_byte_and_the_log_says_what_it_cut() {
    let env = TestEnv::new();
    env.host("mkdir in; head -c 50M /dev/urandom >in/a; head -c 20M /dev/urandom >in/b");
    let output = env.run(&["--mount", "in:/in"], "cat /in/b >&2 & cat /in/a; wait");
    assert_eq!(output.code, Some(0));
    assert!(output.stdout_bytes == std::fs::read(env.path("in/a")).unwrap());
    assert!(output.stderr_bytes == std::fs::read(env.path("in/b")).unwrap());

    let all = env.stowbox(&["ps", "--all", "--json"]).json();
    let log = env.stowbox(&["logs", text(&all[0], "id")]);
    let notice = log.stderr_bytes.rsplit(|byte| *byte == b'[').next().unwrap();
    let cut: usize = String::from_utf8_lossy(notice).split(' ').nth(4).unwrap().parse().unwrap();
    let kept = log.stdout_bytes.len() + log.stderr_bytes.len() - notice.len() - 1;
    assert_eq!(kept + cut, 70 << 20);
}

#[test]
fn a_signal_a_timeout_and_a_failure_to_start_can_be_told_apart() {
    let env = TestEnv::new();
    let ending = |arguments: &[&str], code| {
        let record = env.stowbox(&[&["run", "--json"], arguments].concat()).exits_with(code).json();
        assert_eq!(record["exit_code"], code);
        (record["ending"].clone(), record["signal"].clone())
    };
    assert_eq!(ending(&["--", "sh", "-c", "kill -9 $$"], 137), (json!("exited"), json!("SIGKILL")));
    assert_eq!(ending(&["--", "sh", "-c", "exit 137"], 137), (json!("exited"), json!(null)));
    assert_eq!(ending(&["--timeout", "1s", "--", "sleep", "99"], 124).0, "deadline");
    assert_eq!(ending(&["--", "no-such-program"], 127).0, "start_failed");
    assert_eq!(ending(&["--", "/etc/passwd"], 126).0, "start_failed");
    assert_eq!(ending(&["--repo", "home", "--", "true"], 125).0, "start_failed");
    env.run(&[], "kill -9 $$").says("SIGKILL");
    env.assert_nothing_left();
}

#[test]
fn exec_passes_signals_on_and_ends_the_command_when_its_client_dies() {
    let env = TestEnv::new();
    let id = env.create(&[]);
    let script = "trap 'exit 9' TERM; echo ready; while :; do sleep 0.1; done";
    let mut command = env.spawn(&["exec", &id, "--", "sh", "-c", script]);
    command.wait_for("ready");
    command.signal(Signal::TERM);
    command.wait().exits_with(9);

    let mut command = env.spawn(&["exec", &id, "--", "sh", "-c", "echo ready; exec sleep 300"]);
    command.wait_for("ready");
    command.signal(Signal::KILL);
    wait_until("the command has ended", || env.exec(&id, "pgrep sleep").code == Some(1));
}

#[test]
fn a_command_whose_reader_has_gone_is_ended() {
    let env = TestEnv::new();
    let stowbox = env.binary();
    assert_eq!(env.host(&format!("{stowbox} run -- yes | head -n 1")), "y\n");
    env.assert_nothing_left();
}

#[test]
fn logs_follow_a_detached_run_to_its_end() {
    let env = TestEnv::new();
    let script = "echo first; while [ ! -e /tmp/go ]; do sleep 0.05; done; echo second";
    let id = env.run(&["--detach"], script).success().stdout();
    let mut logs = env.spawn(&["logs", "-f", &id[..5]]);
    assert_eq!(logs.wait_for("first"), "first\n");
    env.stowbox(&["exec", id.trim(), "--", "touch", "/tmp/go"]);
    assert_eq!(logs.finish().success().stdout(), "first\nsecond\n");
    assert_eq!(env.show(id.trim())["state"], "done");
}

#[test]
fn with_json_stdout_is_the_record_alone() {
    let env = TestEnv::new();
    let output = env.run(&["--json", "-q"], "echo hello").success();
    assert_eq!(output.stderr(), "hello\n");
    let record = output.json();
    for field in ["keeper_pid", "branch", "commit", "pull_request", "checkpoint"] {
        assert_eq!(record.get(field), Some(&json!(null)), "{field}");
    }
    assert_eq!((&record["state"], &record["exit_code"]), (&json!("done"), &json!(0)));
}

#[test]
fn an_unknown_or_ended_sandbox_is_named() {
    let env = TestEnv::new();
    assert_snapshot!(env.stowbox(&["show", "beef"]), @r#"
    exit: 1
    stderr:
    error: no sandbox or run has the id "beef"
    hint: List them with `stowbox ps --all`.
    "#);
    let record = env.record_of(&["-w", "demo"], "true");
    env.exec(text(&record, "id"), "true").exits_with(125).says("`stowbox run -w demo -- bash`");
}

#[test]
fn completions_name_the_commands() {
    let script = TestEnv::new().stowbox(&["completions", "bash"]).success().stdout();
    assert!(script.contains("--max-tokens") && script.contains("rewind"));
}

#[test]
fn a_stdin_that_does_not_block_is_read_to_its_end() {
    let env = TestEnv::new();
    env.stowbox(&["workspace", "create", "w"]).success();
    let unblock = "import os, sys; os.set_blocking(0, False); os.execv(sys.argv[1], sys.argv[1:])";
    let feed = |arguments: &str| {
        let stowbox = format!("python3 -c '{unblock}' {} -q {arguments}", env.binary());
        env.host(&format!("(echo one; sleep 2; echo two) | {stowbox}"))
    };
    assert_eq!(feed("run -- cat").trim(), "one\ntwo");
    feed("files put w notes");
    assert_eq!(env.read(env.project_file("w", "notes")), "one\ntwo\n");

    let unreadable = env.host(&format!("{} -q run -- cat 2>&1 </", env.binary()));
    assert!(unreadable.starts_with("warning: the input is cut short"), "{unreadable}");
}

#[test]
fn a_refusal_names_the_input_that_was_given() {
    let env = TestEnv::new();
    env.write("Dockerfile", "FROM scratch\n");
    env.stowbox(&["image", "build", "x", "--build-arg", "UNSET"]).says("--build-arg UNSET: ");
    env.stowbox_with_input(&["learnings", "add", "-"], b"\xff").says("cannot read the learning");
    env.stowbox(&["run", "-t", "--agent", "claude,codex", "a task"])
        .says("several attempts cannot go with --detach, --tty or --in");
}
