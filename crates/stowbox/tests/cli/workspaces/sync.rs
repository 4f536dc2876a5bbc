//! `workspace sync`, and the `sync` setting.

use std::fs;

use rustix::process::Signal;

use super::stores::{Race, Store, on_each_store};
use super::{Commands, machine_with};
use crate::support::{TestEnv, wait_until};

on_each_store! {
    edits_deletions_and_conflicts_travel_both_ways,
    the_setting_syncs_at_the_start_and_at_the_finish,
}

/// Returns a machine whose workspace `w` stands for someone who works on the other side.
fn outsider(store: &Store) -> TestEnv {
    let env = store.machine_with_keys();
    env.ok("workspace create w");
    env
}

fn edits_deletions_and_conflicts_travel_both_ways(store: &Store) {
    let (ours, theirs) = (outsider(store), outsider(store));
    let sync = format!("workspace sync w {}/plain", store.root);
    for name in ["both.txt", "deleted", "deleted-and-edited", "q?# 50%+日本"] {
        ours.put("w", name, "base");
    }
    ours.ok(&sync);
    theirs.ok(&sync);
    theirs.put("w", "both.txt", "theirs");
    theirs.put("w", "deleted-and-edited", "edit");
    theirs.ok("files rm w deleted");
    theirs.ok(&sync);
    ours.run(&["-w", "w"], "printf ours > both.txt; rm deleted-and-edited").success();

    ours.ok(&sync)
        .says("both sides changed both.txt; the version from w is now both.conflict-1.txt");
    theirs.ok(&sync);
    for env in [&ours, &theirs] {
        assert_eq!(
            env.run(&["-w", "w"], "grep '' *").success().stdout(),
            "both.conflict-1.txt:ours\nboth.txt:theirs\ndeleted-and-edited:edit\nq?# 50%+日本:base\n"
        );
        assert_eq!(env.ok(&sync).stdout(), "");
    }
}

fn the_setting_syncs_at_the_start_and_at_the_finish(store: &Store) {
    let (mut env, outside) = (store.machine_with_keys(), outsider(store));
    let sync = format!("workspace sync w {}/shop/workspace/", store.root);
    env.set("STOWBOX_SYNC", &store.root);
    outside.put("w", "input", "first");
    outside.put("w", "used", "");
    outside.ok(&sync);

    let id = env.create(&["-w", "shop"]);
    env.exec(&id, "cp input output; rm used").success();
    outside.put("w", "input", "from outside");
    outside.ok(&sync);
    let record = env.ok("stop shop --json").json();

    outside.ok(&sync);
    assert_eq!(outside.column("files ls w", "name"), ["input", "output"]);
    assert_eq!([outside.get("w", "input"), outside.get("w", "output")], ["from outside", "first"]);
    let saved = format!("shop@{}", record["checkpoint"].as_str().unwrap());
    assert_eq!(env.get(&saved, "input"), "from outside");
    assert_eq!(env.run(&["-w", "shop"], "ls").success().stdout(), "input\noutput\n");
}

#[test]
fn the_setting_syncs_a_running_sandbox_and_an_outage_only_postpones_its_end() {
    let store = Store::gcs();
    let (mut env, outside) = (store.machine_with_keys(), outsider(&store));
    let sync = format!("workspace sync w {}/shop/workspace", store.root);
    env.set("STOWBOX_SYNC", &store.root);
    let id = env.create(&["-w", "shop"]);
    env.exec(&id, "echo early > a").success();
    wait_until("it is synced", || outside.ok(&sync).stdout().contains("written to w"));

    env.exec(&id, "echo late > b").success();
    store.set_down(true);
    env.try_("stop shop").exits_with(75);
    store.set_down(false);
    env.ok("sweep");
    outside.ok(&sync);
    assert_eq!(outside.get("w", "b"), "late\n");
    env.assert_nothing_left();
}

#[test]
fn an_edit_that_keeps_size_and_time_is_carried_and_checkpointed() {
    let env = machine_with(&[("a", "aaa")]);
    env.ok("workspace sync w code");
    env.host("cp -p code/a old; printf bbb > code/a; touch -r old code/a");
    env.ok("workspace sync w code");
    assert_eq!(env.get(&format!("w@{}", env.column("history w", "id").pop().unwrap()), "a"), "bbb");
}

#[test]
fn a_change_of_type_is_carried_and_a_clash_keeps_both() {
    let env = machine_with(&[("changed", "file")]);
    env.ok("workspace sync w code");
    env.host("cd code; rm changed; mkdir changed clash; echo 1 > changed/a; echo 2 > clash/a");
    env.put("w", "clash", "3\n");
    env.ok("workspace sync w code").says("both sides changed clash");
    let show = "cat changed/a clash/a clash.conflict-1";
    assert_eq!(env.host(&format!("cd code; {show}")), "1\n2\n3\n");
    assert_eq!(env.run(&["-w", "w"], show).stdout(), "1\n2\n3\n");
}

#[test]
fn a_side_that_is_missing_or_empty_wipes_nothing_and_git_is_left_alone() {
    let env = machine_with(&[("a", "text"), (".git/hooks/pre-commit", "planted")]);
    assert_eq!(env.ok("workspace sync w code").stderr(), "");
    assert_eq!(env.host("ls -A code"), "a\n");

    fs::remove_file(env.path("code/a")).unwrap();
    env.try_("workspace sync w code").exits_with(1).says("has become empty");
    fs::remove_dir(env.path("code")).unwrap();
    env.try_("workspace sync w code").exits_with(1).says("has gone missing");
    env.try_("workspace sync w state/store").exits_with(2).says("STOWBOX_HOME");
    assert_eq!(env.get("w", "a"), "text");
}

#[test]
fn a_watch_goes_on_while_sandboxes_come_and_go_and_syncs_once_more_at_its_end() {
    let env = machine_with(&[("first", "")]);
    let mut watch = env.spawn(&["workspace", "sync", "w", "code", "--watch"]);
    watch.wait_for("first");
    let run = env
        .start_run(&["-w", "w"], "until test -e question; do sleep 0.05; done; echo 42 > answer");
    env.write("code/question", "");
    run.finish().success();
    watch.wait_for("answer");
    assert_eq!(env.read("code/answer"), "42\n");

    env.write("code/last", "words");
    watch.signal(Signal::INT);
    watch.finish().success();
    assert_eq!(env.get("w", "last"), "words");
}

/// Has `change` reach the bucket just after an outsider has written `name`, which must survive.
fn an_outside_write_wins_the_race(store: &Store, name: &'static str, change: impl Fn(&TestEnv)) {
    let race = Race::default();
    let (ours, theirs) = (store.machine_with_race(&race), outsider(store));
    let sync = format!("workspace sync w {}/plain", store.root);
    ours.ok("workspace create w");
    ours.put("w", "kept", "kept");
    ours.put("w", "old", "old");
    ours.ok(&sync);
    theirs.ok(&sync);
    theirs.put("w", name, "theirs");
    change(&ours);
    let their_sync = sync.clone();
    *race.lock().unwrap() = Some(Box::new(move || drop(theirs.ok(&their_sync))));
    ours.ok(&sync);

    assert!(race.lock().unwrap().is_none());
    let third = outsider(store);
    third.ok(&sync);
    assert!(third.get("w", name) == "theirs");
}

fn a_large_upload_loses_no_outside_write(store: fn() -> Store) {
    for name in ["old", "new"] {
        let put = |ours: &TestEnv| drop(ours.put("w", name, vec![b'x'; 9 << 20]));
        an_outside_write_wins_the_race(&store(), name, put);
    }
}

#[test]
#[ignore = "needs MinIO: run scripts/test"]
fn a_large_upload_to_minio_loses_no_outside_write() {
    a_large_upload_loses_no_outside_write(Store::minio);
}

#[test]
fn a_large_upload_to_gcs_loses_no_outside_write() {
    a_large_upload_loses_no_outside_write(Store::gcs);
}

#[test]
fn a_deletion_loses_no_outside_write() {
    for store in [Store::gcs(), Store::fake_s3()] {
        an_outside_write_wins_the_race(&store, "old", |ours| drop(ours.ok("files rm w old")));
    }
}
