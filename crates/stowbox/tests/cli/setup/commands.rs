//! A setup of given commands: its output, its failures, when it is skipped, and what is committed.

use rustix::process::{Pid, Signal, kill_process};

use super::commands;
use crate::support::{Remote, TestEnv, text};

const INSTALL: &str = "mkdir -p deps; touch deps/a deps/b 'src/made [1].txt'";

fn repository(env: &TestEnv) -> Remote {
    Remote::with(env, "remote.git", "mkdir src; touch src/main.c package.json")
}

#[test]
fn output_goes_to_the_log_and_the_jobs_input_is_left_alone() {
    let env = TestEnv::ordinary();
    let setup = commands(&env, &["cat; echo out$((1 + 1))", "echo err$((1 + 2)) >&2"]);
    let output = env.stowbox_with_input(&["run", setup, "--", "cat"], "input").success();
    assert_eq!(output.stdout(), "input");

    let all = env.stowbox(&["ps", "--all", "--json"]).json();
    let log = env.stowbox(&["logs", text(&all[0], "id")]).says("\nout2\n").says("\nerr3\n");
    assert_eq!(log.stdout(), "input");
}

#[test]
fn a_failure_stops_the_run_and_is_not_remembered_as_done() {
    let env = TestEnv::new();
    let options = [commands(&env, &["echo try >> tries; seq 100; exit 3", "touch later"]), "-w=a"];
    for _ in 0..2 {
        let failed = env.run(&options, "touch later").exits_with(125);
        failed.says("`echo try >> tries; seq 100; exit 3` exited with 3\n  81\n").says("  100\n");
    }
    assert_eq!(env.read(env.project_file("a", "tries")), "try\ntry\n");
    assert!(!env.project_file("a", "later").exists());

    let missing = env.run(&[commands(&env, &["no-such-tool install"])], "true").exits_with(125);
    missing.says("no-such-tool: ").says("hint: A sandbox has the programs in the host's /usr");
}

#[test]
fn a_stop_ends_the_retries() {
    let env = TestEnv::new();
    let options = [commands(&env, &["echo try >> tries; echo ECONNRESET; false"]), "-w=a"];
    let mut run = env.start_run(&options, "true");
    run.wait_for("trying again in 9s");
    env.stowbox(&["stop", text(&env.ps()[0], "id")]).success();
    run.finish();
    assert_eq!(env.read(env.project_file("a", "tries")), "try\n".repeat(3));
    env.assert_nothing_left();
}

#[test]
fn it_runs_again_only_if_an_input_changed_or_something_is_gone() {
    let env = TestEnv::ordinary();
    let remote = repository(&env);
    let options = [commands(&env, &[INSTALL]), "--repo", &remote.path, "-w=a", "--branch=work"];
    let (runs, skips) = ("Setting up: mkdir", "Setup is up to date");
    for (expected, job) in [
        (runs, "echo edit > src/main.c; touch deps/c"),
        (skips, "echo {} > package.json"),
        (runs, "rm deps/a"),
        (runs, "echo damaged > /data/setup.json; rm -r deps src/made*"),
        (runs, "git add -A; git commit -qm mine --allow-empty"),
        (skips, "test -e deps/a"),
    ] {
        env.run(&options, job).success().says(expected);
    }
    commands(&env, &[INSTALL, "true"]);
    env.run(&options, "true").success().says(runs);
    // A run with no setup leaves it out too.
    env.run(&options[1..], "touch src/new.c").success();
    assert_eq!(remote.files(&env, "work"), ["package.json", "src/main.c", "src/new.c"]);
}

#[test]
fn it_is_skipped_on_another_machine() {
    let [mut here, mut there] = [(); 2].map(|()| TestEnv::new());
    let store = here.make_folder("bucket");
    for (env, expected) in [(&mut here, "Setting up"), (&mut there, "Setup is up to date")] {
        env.set("STOWBOX_STORE", store.display());
        env.run(&[commands(env, &["touch made"]), "-w=a"], "test -e made").success().says(expected);
    }
}

#[test]
fn a_host_folder_is_set_up_once_and_gets_no_file_of_ours() {
    let env = TestEnv::ordinary();
    let options = [commands(&env, &["touch made"]), "--dir=shop"];
    env.run(&options, "true").success().says("Setting up");
    env.run(&options, "true").success().says("Setup is up to date");
    assert_eq!(env.host("ls -A shop"), "made\n");
}

#[test]
fn what_a_killed_setup_made_reaches_no_commit_then_or_later() {
    let env = TestEnv::new();
    let remote = repository(&env);
    let setup = commands(&env, &[&format!("{INSTALL}; touch half; sleep 600")]);
    let options = [setup, "--repo", &remote.path, "-w=a", "--branch=work"];
    let run = env.start_run(&options, "true");
    let keeper = env.wait_for_file("half")["keeper_pid"].as_i64().unwrap();
    kill_process(Pid::from_raw(keeper.try_into().unwrap()).unwrap(), Signal::KILL).unwrap();
    run.finish();
    env.stowbox(&["sweep"]).success();
    assert_eq!(remote.refs(&env), ["main"]);

    env.run(&options[1..], "test -e half; touch work").success();
    assert_eq!(remote.files(&env, "work"), ["package.json", "src/main.c", "work"]);
}

#[test]
fn a_ledger_of_a_newer_format_is_refused_by_name() {
    let env = TestEnv::new();
    env.run(&["-w=a"], r#"echo '{"version": 2}' > /data/setup.json"#).success();
    let refused = env.run(&[commands(&env, &["true"]), "-w=a"], "true").exits_with(125);
    refused.says("setup.json has format 2, and this stowbox reads 1");
}
