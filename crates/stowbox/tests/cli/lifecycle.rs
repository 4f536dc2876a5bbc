//! However a run ends, its work reaches the remote and nothing is left.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::support::{Remote, TestEnv, text, wait_until};

const WORK_THEN_WAIT: &str = "echo unsaved >work.txt; touch ready; sleep 300";

pub(crate) fn signal_keeper(record: &Value, signal: Signal) {
    let pid = record["keeper_pid"].as_i64().unwrap().try_into().unwrap();
    kill_process(Pid::from_raw(pid).unwrap(), signal).unwrap();
}

#[track_caller]
fn assert_saved(env: &TestEnv, remote: &Remote, id: &str, ending: &str) {
    let record = env.show(id);
    assert_eq!((text(&record, "state"), text(&record, "ending")), ("done", ending));
    assert_eq!(remote.file(env, text(&record, "branch"), "work.txt"), "unsaved");
    assert_eq!(
        remote.git(env, &format!("rev-parse {}", text(&record, "branch"))),
        text(&record, "commit")
    );
    env.assert_nothing_left();
}

#[test]
fn ctrl_c_saves_the_work() {
    for env in TestEnv::for_each_user() {
        let remote = Remote::new(&env);
        let run = env.start_run(&["--repo", &remote.path], WORK_THEN_WAIT);
        let record = env.wait_for_file("ready");
        run.signal(Signal::INT);
        run.wait().exits_with(130).says("interrupted");
        assert_saved(&env, &remote, text(&record, "id"), "interrupted");
    }
}

#[test]
fn processes_get_a_grace_and_a_second_ctrl_c_skips_only_that() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    let script = "trap 'echo unsaved >work.txt; touch asked; sleep 2; touch late' TERM; touch ready; while :; do sleep 0.1 || :; done";
    let run = env.start_run(&["--repo", &remote.path], script);
    let record = env.wait_for_file("ready");
    run.signal(Signal::INT);
    wait_until("the job has got its TERM", || {
        env.project_file(text(&record, "workspace"), "asked").exists()
    });
    run.signal(Signal::INT);
    run.wait().exits_with(130);
    assert_saved(&env, &remote, text(&record, "id"), "interrupted");
    assert!(!remote.files(&env, text(&record, "branch")).contains(&"late".into()));
}

#[test]
fn the_deadline_saves_the_work() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    let output = env.run(&["--repo", &remote.path, "--timeout", "5s", "--json"], WORK_THEN_WAIT);
    assert_saved(
        &env,
        &remote,
        text(&output.exits_with(124).says("timed out").json(), "id"),
        "deadline",
    );
}

#[test]
fn extend_moves_the_deadline() {
    let env = TestEnv::new();
    let id = env.create(&["--timeout", "4s"]);
    let deadline = |record: &Value| text(record, "deadline").parse::<jiff::Timestamp>().unwrap();
    let before = deadline(&env.show(&id));
    let after = deadline(&env.stowbox(&["extend", &id, "1h", "--json"]).success().json());
    assert_eq!(after.duration_since(before).as_secs(), 3600);
    env.exec(&id, "sleep 4.5").success();
}

#[test]
fn a_killed_client_finishes_its_run() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    let run = env.start_run(&["--repo", &remote.path], WORK_THEN_WAIT);
    let record = env.wait_for_file("ready");
    run.signal(Signal::KILL);
    wait_until("the run is done", || env.ps().is_empty());
    assert_saved(&env, &remote, text(&record, "id"), "client_died");
}

#[test]
fn a_sweep_finishes_the_run_of_a_killed_keeper() {
    for env in TestEnv::for_each_user() {
        let remote = Remote::new(&env);
        env.run(&["--repo", &remote.path, "-d"], WORK_THEN_WAIT).success();
        let record = env.wait_for_file("ready");
        signal_keeper(&record, Signal::KILL);
        env.stowbox(&["sweep"]).success();
        assert_saved(&env, &remote, text(&record, "id"), "keeper_died");
    }
}

#[test]
fn whoever_notices_a_dead_keeper_finishes_its_run() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    let options = ["--repo", &remote.path];

    let run = env.start_run(&options, WORK_THEN_WAIT);
    let attached = env.wait_for_file("ready");
    signal_keeper(&attached, Signal::KILL);
    run.wait().exits_with(137);
    assert_saved(&env, &remote, text(&attached, "id"), "keeper_died");

    env.run(&[&options[..], &["-d"]].concat(), WORK_THEN_WAIT).success();
    let detached = env.wait_for_file("ready");
    signal_keeper(&detached, Signal::KILL);
    wait_until("ps shows that it needs a sweep", || {
        env.stowbox(&["ps"]).stdout().contains("needs a sweep")
    });
    env.run(&[], "true").success();
    wait_until("the background sweep has ended", || env.ps().is_empty());
    assert_saved(&env, &remote, text(&detached, "id"), "keeper_died");
}

#[test]
fn a_sweep_enforces_the_deadline_of_a_stopped_keeper_and_leaves_others_alone() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    let bystander = env.create(&[]);
    env.run(&["--repo", &remote.path, "-d", "--timeout", "5s"], WORK_THEN_WAIT).success();
    let record = env.wait_for_file("ready");
    signal_keeper(&record, Signal::STOP);
    wait_until("a sweep has ended it", || {
        env.stowbox(&["sweep"]).success();
        env.ps().len() == 1
    });
    env.exec(&bystander, "true").success();
    env.stowbox(&["stop", &bystander]).success();
    assert_saved(&env, &remote, text(&record, "id"), "deadline");
}

#[test]
fn stop_returns_when_the_work_is_delivered_and_can_be_repeated() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    let id = env.create(&["--repo", &remote.path]);
    env.exec(&id, "echo unsaved >work.txt").success();
    let first = env.stowbox(&["stop", &id, "--json"]).success().json();
    assert_saved(&env, &remote, &id, "stopped");
    assert_eq!(env.stowbox(&["stop", &id, "--json"]).success().json(), first);
}

#[test]
fn a_start_that_hangs_can_be_interrupted_and_leaves_no_process() {
    let mut env = TestEnv::new();
    let ssh = env.write(
        "ssh",
        format!("#!/bin/sh\necho $$ >{}\nexec sleep 300\n", env.path("pid").display()),
    );
    env.set("GIT_SSH_COMMAND", ssh.display());
    for kills_keeper in [false, true] {
        let _ = std::fs::remove_file(env.path("pid"));
        let run = env.start_run(&["--repo", "ssh://git@127.0.0.1/slow.git"], "true");
        wait_until("git has started ssh", || {
            env.path("pid").exists() && env.read("pid").ends_with('\n')
        });
        if kills_keeper {
            signal_keeper(&env.ps()[0], Signal::KILL)
        } else {
            run.signal(Signal::INT)
        }
        run.wait().exits_with(if kills_keeper { 137 } else { 130 });
        let command_line = std::fs::read(format!("/proc/{}/cmdline", env.read("pid").trim()));
        assert_eq!(command_line.unwrap_or_default(), b"");
        env.assert_nothing_left();
    }
}

#[test]
fn an_unnamed_workspace_goes_when_it_holds_nothing_that_could_be_missed() {
    let env = TestEnv::new();
    let remote = Remote::with(&env, "remote.git", "echo build/ >.gitignore");
    let repo = remote.path.as_str();
    let cases: &[(&[&str], &str, bool)] = &[
        (&[], "true", false),
        (&[], "touch file", true),
        (&[], "touch ~/file", true),
        (&[], "touch /data/outbox/email/file", true),
        (&["--rm"], "touch file", false),
        (&["-w", "named"], "true", true),
        (&["--repo", repo], "git status", false),
        (&["--repo", repo], "mkdir build; touch build/ignored", true),
        (&["--repo", repo], "touch file", true),
        (&["--repo", repo, "--rm"], "touch file", false),
        (&["--repo", repo, "--rm", "--no-push"], "touch file", true),
        (&["--repo", repo, "--rm", "--only", "docs"], "touch file", true),
    ];
    for (options, script, is_kept) in cases {
        let record = env.record_of(options, script);
        let exists = env.state("workspaces").join(text(&record, "workspace")).exists();
        assert_eq!(
            (exists, &record["workspace_kept"]),
            (*is_kept, &Value::from(*is_kept)),
            "{options:?} {script}"
        );
    }
    env.assert_nothing_left();
}

#[test]
fn a_newer_database_is_refused_by_name() {
    let env = TestEnv::new().on_sqlite();
    env.run(&[], "true").success();
    env.host("python3 -c \"import sqlite3; sqlite3.connect('state/state.db').execute('PRAGMA user_version = 999')\"");
    env.stowbox(&["ps"]).exits_with(1).says("format 999");
}

#[test]
fn a_run_that_is_stopped_or_fails_after_its_job_does_not_pass_for_a_success_or_a_failed_start() {
    let env = TestEnv::new();
    let run = env.start_run(&["--check", "touch checking; sleep 300"], "true");
    env.stowbox(&["stop", text(&env.wait_for_file("checking"), "id")]).success();
    run.wait().exits_with(143);
    let output = env.run(&["--workdir", "sub", "--check", "true", "--json"], "rmdir ../sub");
    assert_eq!(output.exits_with(1).json()["ending"], "exited");
}

#[test]
fn looking_at_a_workspace_delivers_nothing_and_does_not_pin_it() {
    let mut env = TestEnv::new();
    let remote = Remote::new(&env);
    env.set("STOWBOX_REPO", &remote.path);
    let first = env.record_of(&[], "touch work");
    let is_pinned =
        || env.stowbox(&["workspace", "ls", "--json"]).json()[0]["unpushed_work"] == true;
    env.run(&["-w", text(&first, "workspace")], "git status; touch ~/note").success();
    assert!(remote.refs(&env).len() == 2 && !is_pinned());
    env.run(&["-w", text(&first, "workspace")], "touch more").success().says("had no repository");
    assert!(remote.refs(&env).len() == 2 && is_pinned());

    env.write("unrelated/private", "");
    env.stowbox(&["workspace", "create", "other", "--from", "unrelated"]).success();
    env.stowbox(&["workspace", "create", "empty"]).success();
    assert_eq!(env.run(&["-w", "other"], "ls").success().stdout(), "private\n");
    assert_eq!(env.run(&["-w", "empty"], "ls").success().stdout(), "README.md\n");
    assert_eq!(remote.refs(&env).len(), 2);
}

#[test]
fn a_late_retry_takes_nothing_of_a_later_runs_work() {
    let env = TestEnv::ordinary();
    let remote = Remote::new(&env);
    let id = env.create(&["-w", "demo", "--repo", &remote.path, "--branch", "work"]);
    env.exec(&id, "touch first").success();
    env.host("mkdir -p state/store; chmod 0 state/store");
    env.stowbox(&["stop", &id]).exits_with(75);
    env.host("chmod 700 state/store");
    env.run(&["-w", "demo"], "touch private").success();
    env.stowbox(&["sweep"]).success();
    assert_eq!(remote.files(&env, "work"), ["README.md", "first"]);
    env.assert_nothing_left();
}
