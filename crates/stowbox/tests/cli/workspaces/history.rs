//! `checkpoint`, `history`, `diff`, `rewind` and `fork`.

use std::fs;
use std::os::unix::fs::MetadataExt;

use super::{Commands, damage_largest_pack, entries_of, machine_with};
use crate::support::{TestEnv, text, wait_until};

#[test]
fn a_rewind_covers_all_three_folders_rewrites_only_what_differs_and_can_be_undone() {
    for (env, is_running) in TestEnv::for_each_user().into_iter().zip([true, false]) {
        let id = env.create(&["-w", "w"]);
        let write = |word: &str| format!("echo {word} | tee a ~/b /data/c {word}");
        env.exec(&id, &format!("echo same > same; {}", write("old"))).success();
        let old = env.checkpoint("w");
        env.exec(&id, &write("new")).success();
        if !is_running {
            env.ok("stop w");
        }
        let inode = || env.project_file("w", "same").metadata().unwrap().ino();
        let state = || ["a", "/home/user/b", "/data/c"].map(|path| env.get("w", path)).concat();
        let before = inode();

        env.ok(&format!("rewind w {}", &old[..8]));
        assert_eq!(state(), "old\n".repeat(3));
        assert_eq!(env.column("files ls w", "name"), ["a", "old", "same"]);
        assert_eq!(inode(), before);
        if is_running {
            env.exec(&id, "echo more >> ~/project/a").success();
        }

        let history = env.ok("history w --json").json();
        let history = history.as_array().unwrap();
        let rewind = history.iter().position(|it| it["message"] == format!("rewind to {old}"));
        env.ok(&format!("rewind w {}", text(&history[rewind.unwrap() - 1], "id")));
        assert_eq!(state(), "new\n".repeat(3));
    }
}

#[test]
fn a_rewind_to_an_unknown_checkpoint_changes_nothing() {
    let env = machine_with(&[("a", "first")]);
    let history = env.column("history w", "id");
    insta::assert_snapshot!(env.try_("rewind w nope"), @r"
    exit: 1
    stderr:
    error: workspace w has no checkpoint nope
    hint: List its checkpoints with `stowbox history w`.
    ");
    assert_eq!((env.get("w", "a"), env.column("history w", "id")), ("first".into(), history));
}

#[test]
fn a_rewind_that_meets_a_damaged_pack_leaves_the_sandbox_as_it_was() {
    let env = TestEnv::new();
    let id = env.create(&["-w", "w"]);
    env.exec(&id, "echo old > a; head -c 300000 /dev/urandom > big").success();
    let old = env.checkpoint("w");
    let pack = damage_largest_pack(env.state("store/packs"));
    env.exec(&id, "echo new > a; rm big").success();

    env.try_(&format!("rewind w {old}")).exits_with(1).says(&pack);
    assert_eq!(env.exec(&id, "cat *; echo later > b").success().stdout(), "new\n");
    assert_eq!(env.get(&format!("w@{}", env.checkpoint("w")), "b"), "later\n");
    assert!(env.try_("workspace verify w").exits_with(1).stdout().contains(&pack));
}

#[test]
fn a_dead_keepers_run_is_finished_before_a_rewind() {
    let env = machine_with(&[("a", "old")]);
    let (old, id) = (env.checkpoint("w"), env.create(&["-w", "w"]));
    env.exec(&id, "echo new > a").success();
    env.kill_keeper(&id);
    assert_eq!(env.get("w", "a"), "new\n");

    env.ok(&format!("rewind w {old}")).says("Finishing");
    assert_eq!(env.get("w", "a"), "old");
    assert_eq!(env.get(&format!("w@{}", text(&env.show(&id), "checkpoint")), "a"), "new\n");
    env.assert_nothing_left();
}

#[test]
fn a_diff_shows_names_or_a_patch_and_adds_no_checkpoint() {
    let env = machine_with(&[("a", "one\n"), ("gone", "")]);
    let (from, id) = (env.checkpoint("w"), env.create(&["-w", "w"]));
    env.exec(&id, "echo two >> a; rm gone; mkdir -p ~/.cache/x; echo fact > /data/new").success();
    let names = env.ok(&format!("diff w {from}")).stdout();
    insta::assert_snapshot!(names, @r"
    A  data/new
    M  project/a
    D  project/gone
    ");
    let patch = env.ok(&format!("diff -p w {from}")).stdout();
    assert!(patch.contains("+++ b/project/a\n@@ -1 +1,2 @@\n one\n+two\n"), "{patch}");

    let to = text(&env.ok("stop w --json").json(), "checkpoint").to_owned();
    assert_eq!(env.ok(&format!("diff w {from} {to}")).stdout(), names);
    fs::write(env.project_file("w", "unsaved"), "").unwrap();
    assert_eq!(env.column(&format!("diff w {to}"), "path"), ["project/unsaved"]);
    assert_eq!(env.column("history w", "id").last(), Some(&to));
}

#[test]
fn a_fork_copies_nothing_until_it_is_used_and_outlives_its_source() {
    let env = machine_with(&[("a", "old")]);
    let (old, id) = (env.checkpoint("w"), env.create(&["-w", "w"]));
    env.exec(&id, "echo new > a").success();
    env.ok("fork w present");
    env.ok(&format!("fork w@{old} past"));
    env.try_("fork w past").exits_with(1).says("already exists");
    env.ok("workspace rm --force w");

    assert_eq!([env.get("present", "a"), env.get("past", "a")], ["new\n", "old"]);
    assert_eq!(env.ok(&format!("diff past {old}")).stdout(), "");
    assert_eq!(entries_of(env.state("workspaces")).len(), 0);
    assert_eq!(env.run(&["-w", "past"], "cat a").success().stdout(), "old");
    env.put("present", "b", "");
    assert_eq!(env.column("files ls present", "name"), ["a", "b"]);
}

#[test]
fn links_are_saved_as_text_and_special_files_are_named() {
    let env = TestEnv::new();
    let script = "echo text > a; ln a hard; ln -s /usr/bin/env link; mkfifo pipe
                  python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind(\"socket\")'";
    env.run(&["-w", "w"], script).success().says("project/pipe").says("project/socket");
    env.ok("fork w f");
    let restored = env.run(&["-w", "f"], "ls; cat hard; readlink link").success();
    assert_eq!(restored.stdout(), "a\nhard\nlink\ntext\n/usr/bin/env\n");
}

#[test]
fn a_sandbox_is_saved_behind_its_start_and_again_only_if_it_changed() {
    let (env, untouched) = (TestEnv::new(), TestEnv::new());
    let unnamed = untouched.create(&[]);
    let [_, busy] = ["idle", "busy"].map(|name| env.create(&["-w", name]));
    let messages = |name: &str| env.column(&format!("history {name}"), "message");
    wait_until("the first checkpoint is taken", || !messages("busy").is_empty());
    env.exec(&busy, "echo work > a").success();
    wait_until("the next checkpoint is taken", || messages("busy").len() > 1);

    assert_eq!(messages("busy"), [format!("start of run {busy}"), format!("during run {busy}")]);
    assert_eq!(env.get(&format!("busy@{}", env.column("history busy", "id")[1]), "a"), "work\n");
    assert_eq!(messages("idle").len(), 1);
    assert_eq!(untouched.ok(&format!("stop {unnamed} --json")).json()["workspace_kept"], false);
    untouched.run(&[], "true").success();
    assert!(!untouched.state("store").exists());
}

#[test]
fn a_checkpoint_on_request_keeps_an_untouched_workspace() {
    let env = TestEnv::new();
    let id = env.create(&[]);
    let taken = env.checkpoint(&id);
    env.ok(&format!("stop {id}"));
    assert_eq!(env.column(&format!("history {id}"), "id")[0], taken);
}

#[test]
fn pruning_beside_a_sandbox_frees_space_and_keeps_what_is_needed() {
    let env = TestEnv::new();
    let id = env.create(&["-w", "w"]);
    for _ in 0..3 {
        env.exec(&id, "head -c 500000 /dev/urandom > a").success();
        env.checkpoint("w");
    }
    assert_eq!(env.ok("workspace prune --json").json()["checkpoints"], 0);
    let pruned = env.ok("workspace prune w --keep-last 1 --json").json();
    assert!(pruned["bytes"].as_u64().unwrap() >= 1_000_000, "{pruned}");
    assert_eq!(env.column("history w", "id").len(), 1);

    env.exec(&id, "cksum a > sum").success();
    env.ok("fork w f");
    env.run(&["-w", "f"], "cksum a | cmp sum").success();
    env.ok("workspace verify");
}

#[test]
fn a_rewind_that_its_keeper_died_in_is_completed_and_never_saved_half_done() {
    let env = machine_with(&[("a", "old"), ("b", "old")]);
    let (old, id) = (env.checkpoint("w"), env.create(&["-w", "w"]));
    env.ok(&format!("rewind w {old}"));
    env.kill_keeper(&id);
    // This is what the rewind would have left, had it been cut short.
    fs::write(env.state("store/workspaces/w/needs-restore"), "").unwrap();
    fs::remove_file(env.project_file("w", "b")).unwrap();

    env.ok("sweep");
    env.assert_nothing_left();
    assert_eq!(fs::read_to_string(env.project_file("w", "b")).unwrap(), "old");
    assert_eq!(env.ok(&format!("diff w {old}")).stdout(), "");
}

#[test]
fn a_diff_names_kinds_as_a_listing_does() {
    let env = TestEnv::new();
    env.ok("workspace create w");
    let before = env.ok("checkpoint w").stdout();
    env.run(&["-w", "w"], "mkdir a; touch b; ln -s b c").success();
    let diff = env.ok(&format!("diff w {} --json", before.trim())).json();
    let kinds: Vec<_> = diff.as_array().unwrap().iter().map(|change| &change["kind"]).collect();
    assert_eq!(kinds, ["directory", "file", "symlink"]);
}

#[test]
fn the_start_of_a_runs_id_names_its_workspace_unless_a_workspace_has_that_name() {
    let env = TestEnv::new();
    let run = env.record_of(&["-w", "w"], "echo old >a");
    let (id, old) = (&text(&run, "id")[..6], env.checkpoint("w"));
    assert_eq!(env.column(&format!("history {id}"), "id"), env.column("history w", "id"));
    env.ok(&format!("files rm {id} a"));
    assert!(env.try_(&format!("diff {id} {old}")).success().stdout().starts_with("D "));
    env.ok(&format!("rewind {id}@{old}"));
    env.ok(&format!("fork {id} copy"));
    assert_eq!(env.get("copy", "a"), "old\n");

    env.ok(&format!("workspace create {id}"));
    assert!(env.column(&format!("files ls {id}"), "name").is_empty());
}
