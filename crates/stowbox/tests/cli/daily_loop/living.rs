//! `--in`: tasks for a sandbox that stays up.

use rustix::process::Signal;
use serde_json::json;

use crate::pull_requests::FakeForge;
use crate::support::{Model, Remote, TestEnv, text};

#[test]
#[ignore = "needs Claude Code: run scripts/test"]
fn each_task_is_checkpointed_and_delivered_while_servers_stay_warm() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "github");
    let id = env.create(&forge.options(&[]));
    env.exec(
        &id,
        "echo warm >/tmp/page; cd /tmp; python3 -m http.server 8000 -b 127.0.0.1 >/dev/null 2>&1 &",
    )
    .success();
    let model = Model::start(
        &mut env,
        "claude",
        &["curl -s --retry 20 --retry-all-errors localhost:8000/page >>fetched"],
    );

    let first = env
        .stowbox(&["run", "--json", "--in", &id, "--agent", "claude", "MARK-FIRST"])
        .success()
        .json();
    assert_eq!((text(&first, "state"), &first["exit_code"]), ("running", &json!(0)));
    assert_eq!(forge.remote.file(&env, "work", "fetched"), "warm");
    let saved = format!("{}@{}", text(&first, "workspace"), text(&first, "checkpoint"));
    assert_eq!(env.stowbox(&["files", "get", &saved, "fetched"]).success().stdout(), "warm\n");

    env.exec(&id, "echo MARK-NEW-MEMORY >/data/MEMORY.md").success();
    env.stowbox(&["run", "--in", &id, "--resume", "MARK-SECOND"]).success();
    assert!(
        ["MARK-FIRST", "MARK-NEW-MEMORY"].iter().all(|mark| model.last_request().contains(mark))
    );
    assert_eq!(forge.remote.file(&env, "work", "fetched"), "warm\nwarm");

    let last = env.stowbox(&["stop", &id, "--json"]).success().json();
    assert_eq!((&last["pull_request"], &last["pushed"]), (&first["pull_request"], &json!(true)));
    assert_eq!(
        (&forge.pull_request()["title"], &forge.pull_request()["draft"]),
        (&json!("Update fetched"), &json!(false))
    );
    env.assert_nothing_left();
}

#[test]
fn an_interrupted_task_is_delivered_as_a_draft_and_the_sandbox_lives_on() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "github");
    let id = env.create(&forge.options(&[]));
    let task = env.start_run(&["--in", &id], "touch first; sleep 300");
    env.wait_for_file("first");
    env.run(&["--in", &id], "true").exits_with(125).says("another job");
    task.signal(Signal::INT);
    task.wait().exits_with(130);
    assert_eq!(forge.pull_request()["draft"], true);

    env.run(&["--in", &id, "--check", "test -e first"], "touch second").success();
    assert_eq!(forge.remote.files(&env, "work"), ["README.md", "first", "second"]);
    assert_eq!(forge.pull_request()["draft"], false);
    env.run(&["--in", &id, "--allow", "public"], "true").exits_with(125).says("stowbox create");
}

#[test]
fn work_after_a_delivered_task_is_not_lost_with_the_keeper() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    let id = env.create(&["--repo", &remote.path, "--branch", "work"]);
    env.run(&["--in", &id], "touch first").success();
    env.exec(&id, "touch second").success();
    crate::lifecycle::signal_keeper(&env.show(&id), Signal::KILL);
    env.stowbox(&["sweep"]).success();
    assert_eq!(remote.files(&env, "work"), ["README.md", "first", "second"]);
}

#[test]
fn what_a_task_delivered_is_not_delivered_again_when_the_sandbox_ends() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    let id = env.create(&["--repo", &remote.path, "--branch", "work"]);
    env.run(&["--in", &id], "touch a").success();
    remote.git(&env, "update-ref refs/heads/main work");
    remote.git(&env, "branch -D work");
    assert_eq!(env.stowbox(&["stop", &id, "--json"]).success().json()["pushed"], true);
    assert_eq!(remote.refs(&env), ["main"]);
}

#[test]
fn a_task_that_the_sandboxs_end_cuts_short_is_a_draft() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "github");
    let id = env.create(&forge.options(&[]));
    let task = env.start_run(&["--in", &id, "--check", "touch checking; sleep 300"], "touch work");
    env.wait_for_file("checking");
    env.stowbox(&["stop", &id]).success();
    task.wait().exits_with(143);
    assert!(
        forge.pull_request()["draft"] == true
            && text(&forge.pull_request(), "body").contains("cut short")
    );
}

#[test]
fn a_task_waits_for_setup() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    env.write("setup.toml", "setup = ['touch began; sleep 2; touch ended']");
    let creation = env.spawn(&[
        "create",
        "--config",
        "setup.toml",
        "--repo",
        &remote.path,
        "--branch",
        "work",
    ]);
    let record = env.wait_for_file("began");
    env.run(&["--in", text(&record, "id")], "test -e ended; touch work").success();
    creation.finish().success();
    assert_eq!(remote.files(&env, "work"), ["README.md", "work"]);
}

#[test]
fn a_task_starts_from_what_others_have_pushed_and_leaves_uncommitted_work_alone() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "github");
    let (id, remote) = (env.create(&forge.options(&[])), &forge.remote);
    env.run(&["--in", &id], "touch a").success();
    remote.push(&env, "work", "touch theirs");
    remote.push(&env, "main", "touch later");
    env.exec(&id, "echo mine >a").success();
    let script = "test -e theirs && git cat-file -e origin/main:later";
    env.run(&["--in", &id, "--check", "test -e theirs"], script).success();
    assert_eq!(remote.file(&env, "work", "a"), "mine");

    remote.push(&env, "work", "touch more");
    let tip = remote.git(&env, "rev-parse work");
    env.run(&["--in", &id, "--check", "test -e more"], "true").success();
    assert_eq!(remote.git(&env, "rev-parse work"), tip);
    env.run(&["--in", &id, "--check", "true"], "touch b").success();
    assert_eq!(remote.git(&env, "rev-list --count --merges work"), "0");
    assert_eq!(forge.pull_request()["draft"], false);

    remote.push(&env, "work", "echo theirs >b");
    env.exec(&id, "echo mine >b").success();
    let task = env.run(&["--in", &id], "cat b").success().says("not merged");
    assert_eq!(task.stdout(), "mine\n");
    assert_eq!(remote.file(&env, "work--rescue", "b"), "mine");
}

#[test]
#[ignore = "needs Claude Code: run scripts/test"]
fn a_task_hears_each_review_comment_once_and_answers_it() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "github");
    let id = env.create(&forge.options(&[]));
    env.run(&["--in", &id], "touch a").success();
    for (author, body) in [("stowbox", "MARK-WHY"), ("lint[bot]", "MARK-UNTRUSTED")] {
        let comment = json!({"repo": "acme/shop", "number": 1, "author": author, "body": body});
        forge.control("comments", Some(comment));
    }
    let model = Model::start(&mut env, "claude", &["--say", "MARK-ANSWER"]);
    let task = ["run", "--in", &id, "--agent", "claude", "go on"];
    env.stowbox(&task).success().says("left unread, by lint[bot]");
    assert!(model.last_request().contains("MARK-WHY"));
    assert_eq!(forge.pull_request()["comments"].to_string().matches("MARK-ANSWER").count(), 1);
    env.stowbox(&task).success();
    assert!(["MARK-WHY", "lint[bot]"].iter().all(|it| !model.last_request().contains(it)));
}
