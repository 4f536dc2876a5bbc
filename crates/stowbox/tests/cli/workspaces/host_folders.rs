//! `--dir` and `--home` are the user's.

use super::Commands;
use crate::support::{TestEnv, text};

#[test]
fn rewinding_a_host_folder_needs_force_and_skips_its_git() {
    let env = TestEnv::new();
    env.host("git init -q code; cd code; git commit -q --allow-empty -m first");
    let record = env.record_of(&["-w", "w", "--dir", "code"], "echo old > a");
    let rewind = format!("rewind w {}", text(&record, "checkpoint"));
    let head =
        env.host("cd code; echo new > a; git add a; git commit -qm second; git rev-parse HEAD");

    env.try_(&rewind).exits_with(1).says("--force");
    assert_eq!(env.get("w", "a"), "new\n");
    env.ok(&format!("{rewind} --force"));
    assert_eq!(env.read("code/a"), "old\n");
    assert_eq!(env.host("git -C code rev-parse HEAD"), head);
}

#[test]
fn nothing_else_restores_into_a_host_folder_or_deletes_from_it() {
    let env = TestEnv::new();
    env.write("code/mine", "mine");
    env.ok("workspace create source");
    env.put("source", "theirs", "");
    env.ok("fork source w");
    assert_eq!(env.run(&["-w", "w", "--dir", "code"], "ls").success().stdout(), "mine\n");

    env.try_("files rm w mine").exits_with(1).says("host folder");
    env.try_("workspace sync w elsewhere").exits_with(1).says("host folder");
    env.ok("workspace rm w");
    assert_eq!(env.host("ls code"), "mine\n");
}

#[test]
fn a_host_home_and_a_host_repositorys_settings_are_in_no_checkpoint() {
    let env = TestEnv::new();
    env.write("mine/.ssh/key", "private");
    env.host("git init -q code; git -C code remote add origin https://x:private@example.test/r");
    let id = env.create(&["-w", "w", "--home", "mine", "--dir", "code"]);
    let old = env.checkpoint("w");
    env.exec(&id, "echo later > ~/later").success();
    env.ok(&format!("rewind w {old} --force"));
    assert_eq!(env.read("mine/later"), "later\n");

    let export = env.ok("workspace export w -").stdout();
    assert!(export.contains(".git/HEAD") && !export.contains("private"));
}
