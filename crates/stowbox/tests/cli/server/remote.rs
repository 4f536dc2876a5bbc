//! The command line, with `STOWBOX_URL`.

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Remote, Served, TestEnv, text, wait_until};

#[test]
fn a_command_has_its_input_output_and_exit_code() {
    let env = TestEnv::new();
    let server = Served::start(&env);
    let laptop = server.client();
    let bytes: Vec<u8> = (0..3_000_000_u32).map(|n| (n % 251) as u8).collect();

    let script = "cat; echo $A >&2; exit 7";
    let output = laptop
        .stowbox_with_input(&["run", "-q", "-e", "A=1", "--", "sh", "-c", script], &bytes)
        .exits_with(7);
    assert!(output.stdout_bytes == bytes);
    assert_eq!(output.stderr(), "1\n");
    laptop.stowbox(&["run", "--", "no-such-program"]).exits_with(127);
    assert_eq!(
        laptop
            .stowbox(&["run", "-qt", "--", "sh", "-c", "test -t 0 && echo yes"])
            .success()
            .stdout(),
        "yes\r\n"
    );

    let listed = laptop.stowbox(&["ps", "--all", "--json"]).success().json();
    assert_eq!(listed, env.stowbox(&["ps", "--all", "--json"]).success().json());
    assert!(laptop.stowbox(&["logs", text(&listed[0], "id")]).success().stdout_bytes == bytes);
    assert!(!laptop.state("state.db").exists());
}

#[test]
fn a_sandbox_is_made_used_and_stopped() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    env.write("state/config.toml", format!("[server]\nallow_paths = [{:?}]\n", remote.path));
    let server = Served::start(&env);
    let laptop = server.client();

    let id = laptop.create(&["--repo", &remote.path, "--branch", "work"]);
    laptop.exec(&id[..6], "echo one >file").success();
    laptop.run(&["--in", &id], "echo two >>file").success();
    laptop.stowbox(&["extend", &id, "90m"]).success().says("now ends");
    laptop.stowbox(&["allow", &id, "a.example.test", "b.example.test:22"]).success();
    laptop.stowbox(&["stop", &id]).success();
    assert_eq!(remote.file(&env, "work", "file"), "one\ntwo");
    laptop.stowbox(&["sweep"]).success();
    laptop.stowbox(&["agent", "ls"]).success();
    laptop.stowbox(&["show", "ffff"]).exits_with(1).says("hint: List them with `stowbox ps --all`");
}

#[test]
fn attachments_come_from_the_clients_machine() {
    let env = TestEnv::new();
    let server = Served::start(&env);
    let laptop = server.client();
    laptop.write("a/notes.txt", "one\n");
    laptop.write("b/notes.txt", b"\xff\n");
    let options = ["--attach", "a/notes.txt", "--attach", "b/notes.txt"];
    let output = laptop.run(&options, "cd /inbox/attachments; cat notes.txt 2-notes.txt").success();
    assert_eq!(output.stdout_bytes, b"one\n\xff\n");

    laptop.run(&["--attach", "a"], "true").exits_with(125).says("Is a directory");
    laptop.run(&["--attach", "/dev/zero"], "true").exits_with(125).says("over the limit");
    let escaping =
        json!({"command": ["true"], "attachments": [{"filename": "../x", "content": ""}]});
    server.post("/runs", escaping).fails(400, "cannot name an attachment");
}

#[test]
fn a_signal_gets_past_input_that_nobody_reads() {
    let env = TestEnv::new();
    let server = Served::start(&env);
    let laptop = server.client();
    let script = format!("exec {} run -- sh -c 'touch up; sleep 999' </dev/zero", laptop.binary());
    let mut shell = laptop.program("sh");
    shell.args(["-c", &script]);
    let running = crate::support::Running::start(shell);
    let id = text(&env.wait_for_file("up"), "id").to_owned();

    running.signal(Signal::INT);
    running.wait().exits_with(130);
    assert_eq!(env.show(&id)["ending"], "interrupted");
}

#[test]
fn a_client_that_dies_finishes_its_command() {
    let env = TestEnv::new();
    let server = Served::start(&env);
    let laptop = server.client();
    let running = laptop.start_run(&[], "touch up; sleep 999");
    let id = text(&env.wait_for_file("up"), "id").to_owned();
    running.signal(Signal::KILL);
    assert!(server.wait_for(&id)["checkpoint"].is_string());
}

#[test]
fn output_is_whole_across_a_kill_of_the_server() {
    let env = TestEnv::new();
    let mut server = Served::start(&env);
    let laptop = server.client();
    let script =
        "seq 1 5000; until test -e go; do sleep 0.05; done; seq 5001 10000; touch said; exit 3";
    let mut running = laptop.start_run(&["-q", "-w", "w"], script);
    running.wait_for("\n5000\n");

    let first = server.pid();
    server.kill();
    env.write(env.project_file("w", "go"), "");
    wait_until("the run has gone on with no server", || env.project_file("w", "said").exists());
    server.restart(&env);
    assert_ne!(server.pid(), first);
    let expected: String = (1..=10_000).map(|n| format!("{n}\n")).collect();
    assert!(running.wait().exits_with(3).stdout() == expected);
}

#[test]
fn a_command_waits_for_room() {
    let env = TestEnv::new();
    env.write("state/config.toml", "[server]\nmax_sandboxes = 1\n");
    let server = Served::start(&env);
    let laptop = server.client();
    let id = laptop.create(&[]);

    let queued = laptop.run(&["-d", "--json"], "true").success().json();
    assert_eq!(queued["state"], json!("queued"));
    let waiting = laptop.start_run(&[], "echo at last");
    wait_until("it has asked twice", || env.read("server.log").matches("/attach").count() >= 4);
    laptop.stowbox(&["stop", &id]).success();
    assert_eq!(waiting.finish().success().says("waiting for room").stdout(), "at last\n");
}

#[test]
fn a_wrong_server_or_token_is_named() {
    let env = TestEnv::new();
    let mut server = Served::start(&env);
    let mut laptop = server.client();
    laptop
        .set("STOWBOX_TOKEN", "stow_wrong")
        .stowbox(&["ps"])
        .exits_with(1)
        .says("the token is wrong");
    laptop.run(&[], "true").exits_with(125).says("the token is wrong");
    server.kill();
    laptop.stowbox(&["ps"]).exits_with(1).says(&format!("cannot reach {}", server.url));
    laptop.unset("STOWBOX_TOKEN").stowbox(&["ps"]).exits_with(1).says("STOWBOX_TOKEN is not");
    laptop.set("STOWBOX_URL", "box").stowbox(&["ps"]).exits_with(2).says("is not a URL");
}

#[test]
fn settings_with_no_projects_name_still_guard_the_delivery() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    env.write("state/config.toml", format!("[server]\nallow_paths = [{:?}]\n", remote.path));
    let server = Served::start(&env);
    let laptop = server.client();
    laptop.write("stowbox.toml", "check = 'test -e src/a'\n[git]\nonly = ['src']\n");
    laptop.stowbox(&["trust"]).success();
    let options = ["--json", "--repo", &remote.path, "--branch", "work"];
    let record = laptop.run(&options, "mkdir src; touch src/a stray").json();
    assert!(record["check"].is_object(), "{record:#}");
    assert_eq!(remote.files(&env, "work"), ["README.md", "src/a"]);
}
