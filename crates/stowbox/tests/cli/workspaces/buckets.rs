//! Workspaces that outlive their machine.

use std::fs;

use super::stores::{Store, on_each_store};
use super::{Commands, damage_largest_pack, entries_of};
use crate::support::{TestEnv, text, wait_until};

on_each_store! {
    the_bucket_alone_is_enough_to_continue,
    odd_names_work_on_a_workspace_that_is_only_in_the_bucket,
    work_goes_on_through_an_outage_and_a_sweep_uploads_it,
    a_workspace_that_this_machine_has_never_seen_is_refused_in_an_outage,
    the_later_of_two_machines_is_told_and_keeps_a_fork,
    removing_and_expiring_reach_the_bucket_and_no_neighbour,
}

fn the_bucket_alone_is_enough_to_continue(store: &Store) {
    let mut env = store.machine();
    env.run(&["-w", "w"], "echo code > a; echo home > ~/b; echo data > /data/c").success();
    env.lose_state();

    assert_eq!(env.summary("w")["state"], "remote");
    assert_eq!(env.summary("w")["bytes"], 15);
    assert_eq!(env.get("w", "/data/c"), "data\n");
    assert!(!env.state("workspaces/w").exists(), "reading restores nothing");
    let continued = env.run(&["-w", "w"], "cat a ~/b /data/c; echo more >> a").success();
    assert_eq!(continued.stdout(), "code\nhome\ndata\n");
    assert_eq!(store.machine().get("w", "a"), "code\nmore\n");
    env.ok("workspace verify");
}

fn odd_names_work_on_a_workspace_that_is_only_in_the_bucket(store: &Store) {
    let names = ["50%.txt", "a+b.txt", "q?#.txt", "日本 🙂.txt"];
    let (first, second) = (store.machine(), store.machine());
    first.ok("workspace create w");
    names.iter().for_each(|name| drop(second.put("w", name, name)));

    assert_eq!(first.column("files ls w", "name"), names);
    for name in names {
        assert_eq!(first.get("w", name), name);
        first.stowbox(&["files", "rm", "w", name]).success();
    }
    assert_eq!(second.ok("files ls w").stdout(), "");
    assert_eq!(second.column("workspace ls", "name"), ["w"], "taking turns makes no fork");
}

fn work_goes_on_through_an_outage_and_a_sweep_uploads_it(store: &Store) {
    let mut env = store.machine();
    env.ok("workspace create by-hand");
    env.ok("workspace create by-run");
    store.set_down(true);
    env.put("by-hand", "a", "put").says("`stowbox sweep` uploads it");
    let record = env.run(&["-w", "by-run", "--json"], "echo run > a").exits_with(75).json();
    assert_eq!(record["state"], "undelivered");
    assert_eq!(env.summary("by-hand")["upload_pending"], true);

    store.set_down(false);
    store.forget(&mut env);
    env.ok("sweep");
    env.assert_nothing_left();
    assert_eq!(entries_of(env.state("errands")).len(), 0, "no credentials stay behind");
    let other = store.machine();
    assert_eq!([other.get("by-hand", "a"), other.get("by-run", "a")], ["put", "run\n"]);
}

fn a_workspace_that_this_machine_has_never_seen_is_refused_in_an_outage(store: &Store) {
    store.machine().run(&["-w", "w"], "echo code > a").success();
    let env = store.machine();
    store.set_down(true);
    let refused = env.run(&["-w", "w", "--json"], "echo ran").exits_with(125).json();
    assert_eq!(refused["error"]["kind"], "temporary", "{refused:#}");
    env.try_("workspace create w").exits_with(1).says("may be in the store");

    store.set_down(false);
    assert_eq!(env.run(&["-w", "w"], "cat a").success().stdout(), "code\n");
    assert_eq!(env.column("workspace ls", "name"), ["w"]);
}

#[test]
#[ignore = "needs MinIO: run scripts/test"]
fn a_store_that_ignores_if_none_match_is_refused_by_name() {
    let (store, _relay) = Store::minio_without_conditions();
    let env = store.machine();
    env.try_("workspace create w").exits_with(1).says(&store.root).says("ignores If-None-Match");
    for options in [&["-w", "w"][..], &[]] {
        let refused = env.run(options, "echo ran").exits_with(125).says("ignores If-None-Match");
        assert_eq!(refused.stdout(), "");
    }
    assert_eq!(env.ok("workspace ls --json").stdout(), "[]\n");
}

#[test]
fn sweeps_delete_a_removed_workspaces_packs_even_if_another_shares_its_code() {
    let store = Store::folder();
    let mut env = store.machine();
    let bucket = format!("{}/store", store.root);
    let packs = || [entries_of(format!("{bucket}/packs")), entries_of(env.state("store/packs"))];
    env.run(&["-w", "w"], "seq 9999 > code; echo secret > ~/transcript").success();
    let [in_bucket, here] = packs();
    env.run(&["-w", "other"], "seq 9999 > code").success();
    env.ok("workspace rm w");
    store.forget(&mut env);

    env.host(&format!(
        "find {bucket}/marks state/cleanups -type f -exec touch -d '2 days ago' {{}} +"
    ));
    env.run(&[], "true").success();
    wait_until("no credentials stay behind", || entries_of(env.state("cleanups")).is_empty());
    for packs in [in_bucket, here] {
        let left: Vec<_> = packs.iter().filter(|pack| pack.exists()).collect();
        assert_eq!(left.len(), 1, "only the pack of the shared code stays: {left:?}");
    }
    assert!(store.machine().get("other", "code").ends_with("9999\n"));
    env.ok("workspace verify other");
}

fn the_later_of_two_machines_is_told_and_keeps_a_fork(store: &Store) {
    let (later, earlier) = (store.machine(), store.machine());
    later.ok("workspace create w");
    let id = later.create(&["-w", "w"]);
    later.checkpoint("w");
    wait_until("it is uploaded", || later.summary("w")["upload_pending"] == false);
    earlier.put("w", "a", "earlier");
    later.put("w", "a", "later");
    wait_until("the running sandbox is told", || {
        later.show(&id)["warnings"].to_string().contains("another machine wrote w first")
    });
    later.exec(&id, "echo last > b").success();
    later.ok(&format!("stop {id}")).says("kept as the workspace w-fork-");

    let names = earlier.column("workspace ls", "name");
    let [_, fork] = &names[..] else { panic!("{names:?}") };
    assert_eq!([earlier.get(fork, "a"), earlier.get(fork, "b")], ["later", "last\n"]);
    assert_eq!(later.run(&["-w", "w"], "cat *").success().stdout(), "earlier");
}

fn removing_and_expiring_reach_the_bucket_and_no_neighbour(store: &Store) {
    let (mut env, other) = (store.machine(), store.machine());
    for name in ["w1", "w10", "w2"] {
        env.ok(&format!("workspace create {name}"));
    }
    env.ok("workspace rm w1");
    other.ok("workspace rm w2");
    env.run(&["--rm"], "echo private > a").success();
    assert_eq!(other.column("workspace ls", "name"), ["w10"]);

    env.set("STOWBOX_KEEP", "1s");
    let unnamed = env.record_of(&[], "echo private > a");
    assert_eq!(other.summary(text(&unnamed, "workspace"))["state"], "remote");
    store.forget(&mut env);
    wait_until("it expires", || env.ok("sweep").stderr().contains("Deleted the workspace"));
    assert_eq!(other.column("workspace ls", "name"), ["w10"]);
    assert_eq!(entries_of(env.state("errands")).len(), 0, "only their packs are still to go");
}

#[test]
fn an_unnamed_workspace_that_another_machine_took_up_outlives_its_expiry() {
    let store = Store::folder();
    let (mut env, other) = (store.machine(), store.machine());
    env.set("STOWBOX_KEEP", "1s");
    let record = env.record_of(&[], "echo first > a");
    let name = text(&record, "workspace");
    other.put(name, "b", "second");
    wait_until("it expires", || env.ok("sweep").stderr().contains("Deleted the workspace"));
    assert_eq!(store.machine().column(&format!("files ls {name}"), "name"), ["a", "b"]);

    env.set("STOWBOX_KEEP", "1h");
    let record = env.record_of(&[], "echo first > a");
    let name = text(&record, "workspace");
    other.put(name, "b", "second");
    env.run(&["-w", name], "test -e b").success();
    assert!(env.summary(name)["expires_at"].is_null());
}

#[test]
fn a_running_sandbox_uploads_by_itself_once_an_outage_is_over() {
    let store = Store::gcs();
    let (env, other) = (store.machine(), store.machine());
    env.ok("workspace create w");
    store.set_down(true);
    env.create(&["-w", "w"]);
    env.put("w", "a", "text");
    // It takes as long to fail as the keeper's upload does.
    env.ok("workspace ls").says("only this machine's are listed");
    store.set_down(false);
    wait_until("it is uploaded", || other.try_("files get w a").stdout() == "text");
}

#[test]
fn a_restore_that_fails_halfway_fails_the_start_and_saves_nothing() {
    let store = Store::gcs();
    let (first, second) = (store.machine(), store.machine());
    first.run(&["-w", "w"], "head -c 300000 /dev/urandom > a; echo b > b").success();
    let history = second.column("history w", "id");

    store.fail("status=503&after=3");
    second.run(&["-w", "w"], "true").exits_with(125).says("503");
    store.set_down(false);
    second.ok("sweep");
    assert_eq!(store.machine().column("history w", "id"), history);
    assert_eq!(second.run(&["-w", "w"], "ls").success().stdout(), "a\nb\n");
}

#[test]
fn a_damaged_pack_in_the_bucket_is_named_never_restored_and_can_be_repaired() {
    let store = Store::folder();
    let (first, second) = (store.machine(), store.machine());
    first.run(&["-w", "w"], "head -c 300000 /dev/urandom > a; echo b > b").success();
    let pack = damage_largest_pack(format!("{}/store/packs", store.root));

    assert!(second.try_("workspace verify").exits_with(1).stdout().contains(&pack));
    second.run(&["-w", "w"], "true").exits_with(125).says(&pack);
    second.try_("files get w a out").exits_with(1).says("damaged");
    assert!(!second.path("out").exists());
    second.try_("files put w c").exits_with(1).says("damaged");

    assert!(first.ok("workspace verify w --repair").stdout().contains("repaired"));
    assert_eq!(second.run(&["-w", "w"], "wc -c < a").success().stdout(), "300000\n");
}

#[test]
fn what_no_checkpoint_holds_is_saved_before_another_machines_work_comes_in() {
    let store = Store::folder();
    let (first, second) = (store.machine(), store.machine());
    first.ok("workspace create w");
    fs::write(first.project_file("w", "by-hand"), "unsaved").unwrap();
    second.put("w", "a", "theirs");

    first.run(&["-w", "w"], "test -e a").success().says("another machine wrote w first");
    assert_eq!(second.get(&second.column("workspace ls", "name")[1], "by-hand"), "unsaved");
}

#[test]
fn what_cannot_be_saved_is_not_replaced_by_another_machines_work() {
    let store = Store::folder();
    let (first, second) = (store.machine(), store.machine());
    let deep = "d/".repeat(600);
    first.run(&["-w", "w"], &format!("mkdir -p {deep}")).success().says("nested too deeply");
    second.put("w", "a", "theirs");

    first.run(&["-w", "w"], "true").exits_with(125).says("would replace project/d/d/");
    assert!(first.project_file("w", &deep).exists());
}

#[test]
fn a_workspace_remembers_its_store_and_a_relative_one_starts_at_the_caller() {
    let mut env = TestEnv::new();
    env.set("STOWBOX_STORE", "backup");
    env.run(&["-w", "w"], "true").success();
    env.unset("STOWBOX_STORE");
    env.put("w", "a", "text");

    let mut other = TestEnv::new();
    other.set("STOWBOX_STORE", env.path("backup").display());
    assert_eq!(other.get("w", "a"), "text");
}

#[test]
fn removing_in_an_outage_needs_force_and_a_sweep_completes_it() {
    let store = Store::folder();
    let env = store.machine();
    env.ok("workspace create w");
    store.set_down(true);
    env.try_("workspace rm w").exits_with(1);
    env.ok("workspace rm w --force").says("`stowbox sweep` removes the rest");
    store.set_down(false);
    env.ok("sweep");
    assert_eq!(env.ok("workspace ls --json").stdout(), "[]\n");
}

#[test]
fn a_removal_that_a_sweep_completes_leaves_another_machines_older_work() {
    let store = Store::folder();
    let (env, other) = (store.machine(), store.machine());
    env.ok("workspace create w");
    other.put("w", "a", "theirs");
    store.set_down(true);
    env.put("w", "a", "ours, and newer");
    env.ok("workspace rm w --force");
    store.set_down(false);
    env.ok("sweep");
    assert_eq!(store.machine().get("w", "a"), "theirs");
}
