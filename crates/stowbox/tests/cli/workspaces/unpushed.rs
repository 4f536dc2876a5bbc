//! Work that its repository lacks is never removed without a question.

use super::Commands;
use super::stores::Store;
use crate::support::{Remote, Served, TestEnv, text};

const LACKS: &str = "has work that its repository lacks";

#[test]
fn a_fork_of_unpushed_work_is_kept_like_its_source_on_any_machine() {
    let store = Store::folder();
    let env = store.machine();
    let remote = Remote::new(&env);
    let on_repo = ["-w", "w", "--repo", &remote.path, "--branch", "work"];
    let unpushed = env.record_of(&[&on_repo[..], &["--no-push"]].concat(), "echo work > a");
    env.ok("fork w here");
    let other = store.machine();
    other.try_("workspace rm w").exits_with(1).says(LACKS);
    other.ok("fork w there");

    env.run(&on_repo, "echo other > a").success();
    env.ok(&format!("fork w@{} earlier", text(&unpushed, "checkpoint")));
    env.ok("fork w pushed");
    for name in ["here", "there", "earlier"] {
        env.try_(&format!("workspace rm {name}")).exits_with(1).says(LACKS);
    }
    env.ok("workspace rm pushed");
    store.machine().ok("workspace rm w");
}

#[test]
fn a_refused_removal_gives_every_reason() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    env.run(&["-w", "w", "--repo", &remote.path, "--no-push"], "echo work > a").success();
    let in_use = format!("is in use by {}", env.create(&["-w", "w"]));

    env.try_("workspace rm w").exits_with(1).says(&in_use).says(LACKS).says("workspace export");
    let answer = Served::start(&env).delete("/workspaces/w");
    answer.fails(409, &in_use);
    answer.fails(409, LACKS);
}

#[test]
fn a_change_on_a_machine_that_never_had_the_repository_is_unpushed_work() {
    let store = Store::folder();
    let first = store.machine();
    let remote = Remote::new(&first);
    let record = first.record_of(&["-w", "w", "--repo", &remote.path], "echo 1 >one");
    first.ok("checkpoint w");
    first.ok("fork w by-hand");
    first.ok("fork w unchanged");
    first.ok(&format!("rewind w {}", text(&record, "checkpoint")));

    let second = store.machine();
    second.run(&["-w", "w"], "echo precious >a").success().says("its changes are not on");
    second.put("by-hand", "a", "precious");
    for name in ["w", "by-hand"] {
        for machine in [&first, &second] {
            machine.try_(&format!("workspace rm {name}")).exits_with(1).says(LACKS);
        }
    }
    second.run(&["-w", "unchanged"], "cat one").success();
    second.ok("workspace rm unchanged");
}
