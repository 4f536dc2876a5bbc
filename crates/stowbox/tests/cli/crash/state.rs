//! Work outlives the loss of the database or the key, and a delivery that comes late.

use std::fs;

use rustix::process::Signal;

use crate::lifecycle::signal_keeper;
use crate::support::{Remote, Server, TestEnv, text};

#[test]
fn a_failed_start_leaves_a_workspace_that_the_database_has_forgotten() {
    let env = TestEnv::new().on_sqlite();
    env.run(&["-w", "old"], "echo kept >work").success();
    env.host("rm state/state.db*");
    let busy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let publish = format!("{}:80", busy.local_addr().unwrap().port());
    env.run(&["-w", "old", "--publish", &publish], "true").exits_with(125);
    assert_eq!(env.run(&["-w", "old"], "cat work").success().stdout(), "kept\n");
}

#[test]
fn without_its_key_a_dead_keepers_run_is_checkpointed_and_waits_for_it() {
    let mut env = TestEnv::new();
    let bucket = Server::start("gcs_server.py", &["--token", "made-up"]);
    env.set("STOWBOX_STORE", "gs://stowbox/team").set("GOOGLE_BEARER_TOKEN", "made-up");
    env.set("STORAGE_EMULATOR_HOST", bucket.address());
    let remote = Remote::new(&env);
    let id = env.create(&["--repo", &remote.path, "-w", "w"]);
    env.exec(&id, "echo kept >work").success();
    env.host("mv state/key lost");
    signal_keeper(&env.show(&id), Signal::KILL);

    env.stowbox(&["stop", &id]);
    let record = env.show(&id);
    assert_eq!((text(&record, "state"), record["checkpoint"].is_string()), ("undelivered", true));
    assert!(text(&record["delivery_error"], "message").contains("cannot unseal"), "{record:#}");

    env.host("mv lost state/key");
    let record = env.stowbox(&["deliver", &id, "--json"]).success().json();
    assert_eq!(remote.file(&env, text(&record, "branch"), "work"), "kept");
}

#[test]
fn a_late_delivery_keeps_what_the_user_has_put_in_the_workspace_since() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    let refusal = env.write("remote.git/hooks/pre-receive", "#!/bin/sh\nexit 1\n");
    let run = env.run(&["--repo", &remote.path, "--rm", "--json"], "echo run >work");
    let record = run.exits_with(75).json();
    let workspace = text(&record, "workspace");
    env.write("mine", "the user's");
    env.stowbox(&["files", "put", workspace, "mine", "mine"]).success();

    fs::remove_file(refusal).unwrap();
    env.stowbox(&["deliver", text(&record, "id")]).success();
    assert_eq!(env.read(env.project_file(workspace, "mine")), "the user's");
}
