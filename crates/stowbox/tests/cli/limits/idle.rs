//! `--idle-timeout`, and what an idle sandbox costs.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use crate::support::{TestEnv, text, wait_until};

#[test]
fn a_silent_command_is_activity() {
    TestEnv::new().run(&["--idle-timeout", "1s"], "sleep 2.5").success();
}

#[test]
fn a_sandbox_lives_while_something_works_in_it_and_then_ends() {
    let env = TestEnv::ordinary();
    let id = env.create(&["--idle-timeout", "3s", "-w", "idle"]);
    let script = "sleep 300 & (timeout 6 sh -c 'while :; do :; done' || echo work > saved) &";
    env.exec(&id, script).success();
    wait_until("it has ended", || env.show(&id)["state"] == "done");
    let record = env.show(&id);
    assert_eq!(text(&record, "ending"), "limit");
    assert_eq!(text(&record["error"], "message"), "it was idle for 3s");
    assert_eq!(env.stowbox(&["files", "get", "idle", "saved"]).success().stdout(), "work\n");
    env.assert_nothing_left();
}

#[test]
fn a_sandbox_that_was_never_used_ends_too() {
    let env = TestEnv::new();
    let id = env.create(&["--idle-timeout", "1s"]);
    wait_until("it has ended", || env.show(&id)["ending"] == "limit");
}

#[test]
fn the_keeper_of_an_empty_sandbox_stops_waking() {
    let env = TestEnv::ordinary();
    let id = env.create(&["--idle-timeout", "1h", "--memory", "48M"]);
    env.exec(&id, "sleep 0.2 &").success();
    let threads = format!("/proc/{}/task", env.show(&id)["keeper_pid"]);
    let switches = || -> Vec<String> {
        let threads = fs::read_dir(&threads).unwrap().flatten();
        let all: String =
            threads.flat_map(|thread| fs::read_to_string(thread.path().join("status"))).collect();
        all.lines().filter(|line| line.contains("ctxt_switches")).map(Into::into).collect()
    };
    wait_until("no thread wakes for longer than the watch ever pauses", || {
        let before = switches();
        sleep(Duration::from_millis(1500));
        switches() == before
    });
}
