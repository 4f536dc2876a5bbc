//! `stowbox diff` with no checkpoint.

use crate::support::{Remote, Served, TestEnv, text};

#[track_caller]
fn changed(env: &TestEnv, id: &str) -> Vec<String> {
    let patch = env.stowbox(&["diff", id]).success().stdout();
    let headers = patch.lines().filter_map(|line| line.strip_prefix("diff --git a/"));
    headers.map(|paths| paths.split(' ').next().unwrap().to_owned()).collect()
}

#[test]
fn any_run_names_the_whole_change_of_its_thread_and_nothing_of_the_base() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    let options = ["--repo", &remote.path, "--branch", "work", "--rm"];
    let first = env.record_of(&options, "echo a >a; head -c 999 /dev/urandom >binary");
    let id = text(&first, "id");
    remote.push(&env, "main", "touch later");
    env.run(&["--continue", id], "git fetch -q; git merge -q origin/main; echo b >b").success();
    env.run(&["--continue", id], "true").success();
    assert_eq!(changed(&env, &id[..6]), ["a", "b", "binary"]);

    let tree = env.host(&format!(
        "git clone -q {} co; cd co; {} diff {id} | git apply --index; git write-tree",
        remote.path,
        env.binary()
    ));
    assert_eq!(tree.trim(), remote.git(&env, "rev-parse 'work^{tree}'"));

    remote.git(&env, "branch -f main work");
    remote.git(&env, "branch -D work");
    assert_eq!(changed(&env, id), ["a", "b", "binary"], "after the merge");
}

#[test]
fn work_that_was_not_pushed_has_a_patch_too() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    let kept = env.record_of(&["--repo", &remote.path, "--no-push"], "echo a >a");
    assert_eq!(changed(&env, text(&kept, "id")), ["a"]);

    env.write("remote.git/hooks/pre-receive", "#!/bin/sh\nexit 1\n");
    let refused = env.run(&["--repo", &remote.path, "--json"], "echo b >b").exits_with(75).json();
    assert_eq!(changed(&env, text(&refused, "id")), ["b"]);
}

#[test]
fn a_thread_with_no_commit_says_why_it_has_no_patch() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    let idle = env.record_of(&["--repo", &remote.path], "true");
    let shown = env.stowbox(&["diff", text(&idle, "id")]).success().says("changed nothing");
    assert_eq!(shown.stdout(), "");
    let id = env.create(&["--repo", &remote.path]);
    env.stowbox(&["diff", &id]).exits_with(1).says("has not delivered its work yet");
    env.run(&["-w", "notes"], "touch a").success();
    env.stowbox(&["diff", "notes"]).exits_with(2).says("stowbox history notes");
    env.stowbox(&["diff", "ffff"]).exits_with(1).says("no sandbox or run");
}

#[test]
fn diff_checkout_and_read_only_work_through_a_server() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    env.write("state/config.toml", format!("repo = '{}'\n", remote.path));
    let server = Served::start(&env);
    let client = server.client();
    let first = client.record_of(&["--branch", "work"], "echo a >a");
    let id = text(&first, "id");
    client.run(&["--continue", id, "--read-only"], "echo b >b").success().says("read-only");
    assert_eq!(changed(&client, id), ["a"]);
    client.host(&format!(
        "git clone -q {} co; cd co; {} checkout {id}",
        remote.path,
        client.binary()
    ));
    assert_eq!(client.host("cd co; git branch --show-current; ls"), "work\nREADME.md\na\n");
}
