//! The branch follows the workspace through rewinds, rebases and amends.

use super::{Scene, script};
use crate::support::{Model, text};

/// Each way in which a job may have left its files.
const STEPS: [&str; 3] = ["echo $f >$f", "commit $f", "commit $f; git push -q"];

/// Writes `a`, `b` and `c` in a sandbox, and returns the checkpoint from after `a`.
fn write_three(scene: &Scene, step: &str) -> String {
    scene.sandbox();
    scene.exec(&format!("f=a; {step}"));
    let after_a = scene.checkpoint();
    scene.exec(&format!("for f in b c; do {step}; done"));
    after_a
}

#[test]
fn a_follow_up_after_a_rewind_replaces_the_rewound_work() {
    for step in STEPS {
        let scene = Scene::new();
        let after_a = write_three(&scene, step);
        scene.env.stowbox(&["stop", "shop"]).success();
        let after_c = scene.checkpoint();
        scene.rewind(&after_a);
        // Neither a pull nor a push shows the job anything of what was rewound.
        scene.follow_up(&format!("git pull -q origin work; test ! -e b; f=d; {step}"));
        scene.assert_holds("a d");
        assert!(!scene.subjects().contains("Write b"), "{step}");

        scene.rewind(&after_c);
        scene.follow_up("true");
        scene.assert_holds("a b c");
    }
}

#[test]
fn a_running_sandbox_that_is_rewound_delivers_what_it_then_holds() {
    for step in STEPS {
        let scene = Scene::new();
        let after_a = write_three(&scene, step);
        scene.env.run(&["--in", "shop"], "true").success();
        scene.rewind(&after_a);
        scene.env.run(&["--in", "shop"], &script(&format!("f=d; {step}"))).success();
        scene.assert_holds("a d");
        scene.rewind(&after_a);
        scene.env.stowbox(&["stop", "shop"]).success();
        scene.assert_holds("a");
    }
}

#[test]
fn a_running_sandbox_can_be_rewound_to_before_the_base_that_it_began_on() {
    let scene = Scene::new();
    scene.start("commit a");
    let after_a = scene.checkpoint();
    scene.follow_up("commit b");
    scene.they_push("main", "touch newer");
    scene.sandbox();
    scene.rewind(&after_a);
    scene.env.stowbox(&["stop", "shop"]).success();
    scene.assert_holds("a");
    assert_eq!(scene.subjects(), "Write a");
}

#[test]
fn a_follow_up_may_edit_a_rewound_line() {
    let scene = Scene::new();
    scene.start("echo one >a");
    let first = scene.checkpoint();
    scene.follow_up("echo two >a");
    scene.rewind(&first);
    scene.follow_up("echo three >a");
    scene.assert_holds("a");
    assert_eq!(scene.git("show work:a"), "three");
}

#[test]
fn a_rewind_to_the_base_empties_the_pull_request_and_leaves_it_open() {
    let scene = Scene::new();
    scene.start("true");
    let start = scene.checkpoint();
    scene.follow_up("commit a");
    scene.rewind(&start);
    scene.follow_up("true");
    scene.assert_holds("");
    assert_eq!(scene.subjects(), "Take back all changes");
    scene.follow_up("commit d; git push -q");
    scene.assert_holds("d");
    assert_eq!(scene.subjects(), "Write d");
}

const FROZEN: &str = "forge/acme/shop.git/hooks/pre-receive";

#[test]
fn deliver_pushes_an_undelivered_run_as_it_has_been_rewound() {
    let scene = Scene::new();
    let after_a = write_three(&scene, "commit $f");
    let hook = scene.env.write(FROZEN, "#!/bin/sh\nexit 1");
    scene.env.stowbox(&["stop", "shop"]).exits_with(75);
    scene.rewind(&after_a);
    std::fs::remove_file(hook).unwrap();
    scene.env.stowbox(&["deliver", "shop"]).success();
    scene.assert_holds("a");
    scene.follow_up("touch d");
    scene.assert_holds("a d");
    scene.env.assert_nothing_left();
}

#[test]
fn a_late_delivery_does_not_bring_back_what_a_later_run_took_out() {
    let scene = Scene::new();
    let hook = scene.env.write(FROZEN, "#!/bin/sh\nexit 1");
    let options = scene.forge.options(&["-w", "shop", "--json"]);
    let first = scene.env.run(&options, &script("commit a; commit b")).exits_with(75).json();
    std::fs::remove_file(hook).unwrap();
    let second = scene.start("git reset -q --hard HEAD~; commit d");
    assert_eq!(scene.env.show(text(&first, "id"))["state"], "done");
    let late = scene.env.stowbox(&["deliver", "--json", text(&first, "id")]).success().json();
    scene.assert_holds("a d");
    for same in ["thread", "commit", "pushed", "pull_request"] {
        assert_eq!(late[same], second[same], "{same}");
    }
    scene.env.assert_nothing_left();
}

#[test]
fn a_rebase_or_an_amend_updates_the_same_pull_request() {
    for push in ["git push -q --force-with-lease", "true"] {
        let scene = Scene::new();
        scene.start("commit a; commit b");
        let newer = scene.they_push("main", "touch newer");
        scene.follow_up(&format!("git rebase -q origin/main; {push}"));
        scene.assert_keeps(&newer);
        scene.follow_up(&format!("git commit -q --amend -m Better; {push}"));
        scene.assert_holds("a b");
        assert_eq!(scene.subjects(), "Write a, Better");
    }
}

#[test]
fn a_remote_that_forbids_force_gets_a_commit_that_takes_the_work_back() {
    let scene = Scene::new();
    scene.git("config receive.denyNonFastForwards true");
    scene.start("commit a");
    let after_a = scene.checkpoint();
    let pushed = scene.follow_up("commit b");
    scene.rewind(&after_a);
    let record = scene.follow_up("commit d");
    assert!(Scene::warns(&record, "stowbox added a commit to work"), "{record:#}");
    scene.assert_holds("a d");
    scene.assert_keeps(text(&pushed, "commit"));
}

#[test]
fn leaving_the_branch_is_no_rewind() {
    let scene = Scene::new();
    scene.start("commit a; git push -q; git checkout -q --detach origin/main; git branch -qD work");
    scene.follow_up("commit b; git push -q; git checkout -q --detach origin/main");
    scene.follow_up("true");
    scene.assert_holds("a b");

    let record = scene.follow_up("git checkout -qb anew origin/main; commit c");
    let left = text(&record["side_branches"][0], "name");
    assert_eq!(scene.forge.remote.files(&scene.env, left), ["README.md", "a", "b"]);
}

#[test]
fn an_amend_in_a_host_folder_replaces_the_commit_of_the_run_before() {
    let Scene { env, .. } = &Scene::new();
    env.host("git init -q -b main app; cd app; git commit -q --allow-empty -m first");
    let first = env.record_of(&["--dir", "app", "--branch", "work"], &script("commit a"));
    env.record_of(
        &["--continue", text(&first, "id")],
        "echo 2 >a; git commit -qa --amend -m Better",
    );
    assert_eq!(
        env.host("cd app; git log --format=%s main..work; git branch"),
        "Better\n* main\n  work\n"
    );
}

#[test]
fn what_a_failed_job_takes_off_the_branch_is_kept_on_a_side_branch() {
    for push in ["git push -qf", "true"] {
        let scene = Scene::new();
        let first = scene.start("commit a; commit b");
        let job = format!("git reset -q --hard origin/main; {push}; exit 1");
        let record = scene.env.run(&["--continue", "shop", "--json"], &job).exits_with(1).json();
        let side = text(&record["side_branches"][0], "name");
        assert_eq!(scene.git(&format!("rev-parse {side}")), text(&first, "commit"));
        assert!(
            Scene::warns(&record, "took 2 commits") && Scene::warns(&record, side),
            "{record:#}"
        );
    }
}

#[test]
fn a_job_that_dies_in_a_rebase_or_on_an_older_commit_leaves_the_branch_alone() {
    for job in ["git rebase origin/main || true", "git checkout -q HEAD~; echo log >out"] {
        let scene = Scene::new();
        let first = scene.start("commit a; commit b");
        scene.they_push("main", "echo theirs >a");
        let job = format!("{job}; exit 1");
        let record = scene.env.run(&["--continue", "shop", "--json"], &job).exits_with(1).json();
        assert_eq!(scene.git("rev-parse work"), text(&first, "commit"));
        let side = text(&record["side_branches"][0], "name");
        assert!(
            side.starts_with("work--detached-") && Scene::warns(&record, "detached"),
            "{record:#}"
        );
        scene.git(&format!("grep -e '<<<<<<<' -e log {side}"));

        scene.follow_up("test -z \"$(git status --porcelain)\"; commit c");
        assert_eq!(scene.subjects(), "Write a, Write b, Write c");
        assert_eq!(scene.forge.remote.refs(&scene.env), ["main", "work", side]);
    }
}

#[test]
#[ignore = "needs Claude Code: run scripts/test"]
fn an_agent_hears_of_a_conflict_with_the_base_that_a_rewind_has_brought_back() {
    let mut scene = Scene::new();
    scene.start("commit a");
    let conflicting = scene.checkpoint();
    scene.they_push("main", "echo theirs >a");
    scene.follow_up("git rebase -q -X theirs origin/main");
    scene.rewind(&conflicting);
    let model = Model::start(&mut scene.env, "claude", &["true"]);
    scene.env.stowbox(&["run", "--continue", "shop", "--agent", "claude", "go on"]).success();
    assert!(model.last_request().contains("Your branch conflicts with it"));
}
