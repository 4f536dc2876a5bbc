//! Two machines take turns on a workspace that came from a host folder, or that works in one.

use super::Commands;
use super::stores::Store;
use crate::support::{TestEnv, text, wait_until};

/// Returns two machines with a checkout `code` that ignores `.env`. Only the first has that file.
fn machines(store: &Store) -> (TestEnv, TestEnv) {
    let (a, b) = (store.machine(), store.machine());
    for env in [&a, &b] {
        env.host("git init -q code; printf '.env\nnode_modules\n' > code/.gitignore");
    }
    a.host("cd code; mkdir node_modules; echo PRIVATE-a | tee .env > node_modules/lib");
    (a, b)
}

#[track_caller]
fn assert_nothing_private_in(store: &Store, workspace: &str) {
    let other = store.machine();
    for id in other.column(&format!("history {workspace}"), "id") {
        let export = other.ok(&format!("workspace export {workspace}@{id} -")).stdout();
        assert!(!export.contains("PRIVATE"), "the checkpoint {id}");
    }
}

#[test]
fn what_another_machine_leaves_out_is_not_deleted() {
    let store = Store::folder();
    let (a, b) = machines(&store);
    a.ok("workspace create x --from code");
    b.ok("workspace sync x code");
    b.run(&["-w", "x"], "mkdir node_modules; echo PRIVATE-b | tee .env > node_modules/lib")
        .success();
    b.ok("workspace sync x code");
    a.run(&["-w", "x"], "touch a; grep PRIVATE-a .env").success();
    b.ok("workspace sync x code");

    let look = "test -e a; cat .env node_modules/lib";
    assert_eq!(b.host(&format!("cd code; {look}")), "PRIVATE-b\nPRIVATE-b\n");
    assert_eq!(b.run(&["-w", "x"], look).success().stdout(), "PRIVATE-b\nPRIVATE-b\n");
    assert_nothing_private_in(&store, "x");
}

#[test]
fn a_file_that_was_uploaded_once_stays_everywhere_when_it_becomes_private() {
    let store = Store::folder();
    let (a, b) = machines(&store);
    let c = store.machine();
    a.ok("workspace create x --from code --upload-ignored");
    b.ok("workspace sync x code --upload-ignored");
    c.ok("run -w x -- test -s .env");
    a.ok("workspace sync x code");

    b.ok("workspace sync x code");
    assert_eq!(b.read("code/.env"), "PRIVATE-a\n");
    c.ok("run -w x -- test -s .env");
    c.put("x", ".env", "PRIVATE-rotated");
    assert!(!store.machine().ok("workspace export x -").stdout().contains("PRIVATE"));
}

#[test]
fn a_path_stays_ignored_on_other_machines_in_forks_and_after_a_rewind() {
    let store = Store::folder();
    let (a, b) = machines(&store);
    a.ok("workspace create x --from code");
    let first = a.column("history x", "id");
    b.ok("workspace export x -");
    b.ok("run -w x -- true");
    b.ok("workspace sync x code");
    b.ok("fork x copy");
    store.machine().ok(&format!("rewind x {}", first[0]));
    for (env, name) in [(&b, "x"), (&b, "copy"), (&store.machine(), "x")] {
        env.put(name, ".env", "PRIVATE-put");
        assert_eq!(env.get(name, ".env"), "PRIVATE-put");
        assert_nothing_private_in(&store, name);
    }
}

#[test]
fn what_is_ignored_follows_what_a_job_moves_and_commits() {
    let store = Store::folder();
    let (a, _) = machines(&store);
    a.host("cd code; mkdir app; mv .env app; echo built > node_modules/lib");
    a.ok("workspace create x --from code");
    let commit =
        "git add node_modules; git -c user.name=a -c user.email=a@example.test commit -m a";
    a.run(&["-w", "x"], &format!("echo .env > .gitignore; {commit}")).success();
    a.run(&["-w", "x"], "mv app app2").success();
    a.ok("fork x copy");
    assert_eq!(a.get("copy", "node_modules/lib"), "built\n");
    assert_eq!(a.get("x", "app2/.env"), "PRIVATE-a\n");
    assert_nothing_private_in(&store, "x");
}

#[test]
fn what_a_synced_folder_has_stopped_tracking_is_not_uploaded() {
    let store = Store::folder();
    let (a, _) = machines(&store);
    a.host("cd code; echo example > .env; git add -f .env");
    a.ok("workspace create x --from code");
    a.ok("workspace sync x code");
    a.host("cd code; git rm -q --cached .env; echo PRIVATE > .env");
    a.ok("workspace sync x code");
    a.ok("run -w x -- grep PRIVATE .env");
    assert_nothing_private_in(&store, "x");
}

#[test]
fn a_conflict_copy_of_an_ignored_file_is_ignored_too() {
    let store = Store::folder();
    let (a, _) = machines(&store);
    a.ok("workspace create x --from code");
    a.ok("workspace sync x code");
    a.put("x", ".env", "PRIVATE-workspace");
    a.write("code/.env", "PRIVATE-host");
    a.ok("workspace sync x code").says(".env.conflict-1 is only in the workspace");
    a.ok("workspace sync x code");
    assert_eq!(a.get("x", ".env"), "PRIVATE-host");
    assert_eq!(a.get("x", ".env.conflict-1"), "PRIVATE-workspace");
    assert_eq!(a.host("git -C code status -s"), "?? .gitignore\n");

    a.write("code/.env.conflict-2", "PRIVATE-from an earlier sync");
    a.ok("run -w d --dir code -- true");
    assert_nothing_private_in(&store, "x");
    assert_nothing_private_in(&store, "d");
}

#[test]
fn taking_turns_with_a_host_folder_makes_no_fork_and_names_the_work_that_it_lacks() {
    for looks_first in [false, true] {
        let store = Store::folder();
        let (a, b) = machines(&store);
        a.ok("run -w e --dir code -- touch w");
        let theirs = b.record_of(&["-w", "e"], "test -e w; touch b");
        if looks_first {
            assert!(a.column("files ls e", "name").contains(&"b".into()));
        }
        let moment = format!("e@{}", text(&theirs, "checkpoint"));
        a.ok("run -w e --dir code -- touch again").says(&format!("stowbox fork {moment} NEW"));
        assert!(!a.ok("run -w e --dir code -- true").stderr().contains("fork"));
        assert_eq!(b.column("workspace ls", "name"), ["e"]);
        b.get(&moment, "b");
        b.get("e", "again");
    }
}

#[test]
fn a_run_without_the_host_folder_gets_its_files_on_every_machine() {
    let store = Store::folder();
    let (a, b) = machines(&store);
    a.ok("run -w d --dir code -- touch w");
    let look = "test -e w; test -e .gitignore; test ! -e .env";
    a.run(&["-w", "d"], &format!("{look}; touch later")).success();
    b.run(&["-w", "d"], &format!("{look}; test -e later")).success();
    a.host("test -s code/.env; test ! -e code/later");
}

#[test]
fn after_a_conflict_each_message_names_the_workspace_that_it_means() {
    let store = Store::folder();
    let (a, b) = machines(&store);
    for name in ["x", "y"] {
        let id = a.create(&["-w", name]);
        a.checkpoint(name);
        wait_until("it is uploaded", || a.summary(name)["upload_pending"] == false);
        b.put(name, "theirs", "b");
        a.exec(&id, "touch ours").success();
        a.ok(&format!("stop {id}")).says(&format!("stowbox run -w {name}-fork-"));
        a.get(text(&a.show(&id), "fork"), "ours");
    }
    a.ok("workspace rm y").says("removed this machine's work, y-fork-");

    let next = a.ok("run -w x -- test -e theirs").says("earlier work is the workspace x-fork-");
    assert!(!next.stderr().contains("this work is kept"));
    a.try_("workspace rm x").exits_with(1).says("stowbox workspace rm x-fork-");
    assert_eq!(
        [store.machine().get("x", "theirs"), store.machine().get("y", "theirs")],
        ["b", "b"]
    );
    a.ok("workspace rm x --force").says("Removed x from");
}

#[test]
fn after_a_conflict_a_follow_up_continues_the_fork_and_knows_its_secrets() {
    const TOKEN: &str = "made-up-passed-Zq81xk0Pw93mB47d";
    let store = Store::folder();
    let (a, b) = machines(&store);
    let id = a.create(&["-w", "x", "--env", &format!("API_TOKEN={TOKEN}")]);
    a.checkpoint("x");
    wait_until("it is uploaded", || a.summary("x")["upload_pending"] == false);
    b.put("x", "theirs", "b");
    a.exec(&id, "echo $API_TOKEN > ours").success();
    a.ok(&format!("stop {id}"));

    let follow_up = ["--continue", &id, "--env", "API_TOKEN="];
    let first = a.run(&follow_up, "cat ours; test ! -e theirs; touch first").success().stdout();
    assert!(first.contains("masked") && !first.contains(TOKEN), "{first}");
    let second = a.record_of(&follow_up, "test -e first");
    assert_eq!(second["workspace"], a.show(&id)["fork"]);
    assert_ne!(second["continues"], id);
    a.ok("run -w x -- test -e theirs");
    assert_eq!(b.column("workspace ls", "name").len(), 2);
}
