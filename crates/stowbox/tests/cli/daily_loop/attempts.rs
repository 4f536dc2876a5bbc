//! `--attempts`.

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{Gitea, Model, Remote, TestEnv, text, wait_until};

fn attempts(record: &Value) -> &[Value] {
    record["attempts"].as_array().unwrap()
}

#[test]
#[ignore = "needs Gitea and Claude Code: run scripts/test"]
fn of_three_attempts_the_one_that_passes_is_delivered_and_setup_runs_once() {
    let mut env = TestEnv::new();
    let gitea = Gitea::new(&mut env);
    let model = Model::start(&mut env, "claude", &["echo $STOWBOX_ATTEMPT >answer"]);
    env.make_folder("shared");
    env.write(
        "settings.toml",
        "setup = ['echo ran >>/shared/setups']\ncheck = 'grep -q 2 answer'\ncheck_retries = 0\n",
    );
    let options = [
        "--config",
        "settings.toml",
        "--mount",
        "shared:/shared:rw",
        "--attempts",
        "3",
        "--model",
        "small,large",
    ];
    let output = env.stowbox(
        &[&["run", "--json", "--agent", "claude", "a task"], &options[..], &gitea.options()[..]]
            .concat(),
    );
    let record = output.success().says("ATTEMPT").says("claude large").json();

    assert_eq!(record["id"], attempts(&record)[1]["id"]);
    assert_eq!(gitea.pull_request()["html_url"], record["pull_request"]);
    let copy = gitea.copy(&env);
    assert_eq!(copy.refs(&env), ["main", text(&record, "branch")]);
    assert_eq!(copy.file(&env, text(&record, "branch"), "answer"), "2");
    assert_eq!(env.read("shared/setups"), "ran\n");
    assert_eq!(
        model.requests().iter().filter(|request| request["body"]["model"] == "large").count(),
        2
    );
    assert_eq!(
        env.stowbox(&["files", "get", text(&attempts(&record)[2], "workspace"), "answer"]).stdout(),
        "3\n"
    );
    env.assert_nothing_left();
}

#[test]
fn attempts_run_at_once_and_the_smallest_passing_change_wins() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    env.make_folder("shared");
    let options = [
        "--repo",
        &remote.path,
        "--attempts",
        "4",
        "--mount",
        "shared:/shared:rw",
        "--check",
        "test ! -e broken",
        "--timeout",
        "2m",
    ];
    let script = "touch /shared/$STOWBOX_ATTEMPT; until [ $(ls /shared | wc -l) = 4 ]; do sleep 0.1; done
                  case $STOWBOX_ATTEMPT in 1) touch broken;; 2) seq 9 >a;; 3) seq 3 >a;; 4) ;; esac";
    let record = env.record_of(&options, script);
    assert_eq!(remote.file(&env, text(&record, "branch"), "a"), "1\n2\n3");
    assert_eq!(attempts(&record).iter().filter(|attempt| attempt["pushed"] == true).count(), 1);
}

#[test]
fn attempts_whose_client_is_killed_wait_to_be_chosen() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    let run = env.start_run(
        &["--repo", &remote.path, "--branch", "work", "--attempts", "2"],
        "touch $STOWBOX_ATTEMPT; sleep 300",
    );
    let (_, second) = (env.wait_for_file("1"), env.wait_for_file("2"));
    run.signal(Signal::KILL);
    wait_until("both have ended", || {
        env.ps().iter().all(|record| record["state"] == "undelivered")
    });
    env.stowbox(&["sweep"]).success();
    assert_eq!(remote.refs(&env), ["main"]);
    env.stowbox(&["deliver", text(&second, "id")]).success();
    assert_eq!(remote.files(&env, "work"), ["2", "README.md"]);
}

#[test]
fn a_missing_key_for_any_attempt_stops_them_all_before_they_start() {
    let mut env = TestEnv::new();
    let remote = Remote::new(&env);
    env.set("ANTHROPIC_API_KEY", "made-up");
    env.stowbox(&["run", "--repo", &remote.path, "--agent", "claude,codex", "a task"])
        .exits_with(125)
        .says("OPENAI_API_KEY");
    assert!(!env.state("mirrors").exists());
}

#[test]
#[ignore = "needs the agents: run scripts/test"]
fn each_agent_that_is_named_makes_one_attempt() {
    let mut env = TestEnv::new();
    let remote = Remote::new(&env);
    let _models = ["claude", "codex"].map(|agent| Model::start(&mut env, agent, &["touch work"]));
    let run = ["run", "--json", "--repo", &remote.path, "--agent", "claude,codex", "a task"];
    let record = env.stowbox(&run).success().json();
    let agents: Vec<_> = attempts(&record)
        .iter()
        .map(|it| (text(it, "agent"), it["changes"]["files"].as_u64()))
        .collect();
    assert_eq!(agents, [("claude", Some(1)), ("codex", Some(1))]);
    assert_eq!(remote.refs(&env).len(), 2);
}
