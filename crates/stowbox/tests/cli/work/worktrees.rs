//! Work in the project's other working trees.

use rustix::process::{Pid, Signal, kill_process};

use super::{Scene, assert_names};
use crate::support::{TestEnv, text};

const FIRST: &str = "echo hello >README.md; echo .worktrees/ >.gitignore";

#[test]
fn files_and_detached_commits_reach_a_side_branch_wherever_the_tree_lies() {
    for place in ["~", "/tmp", "/data", ".worktrees", "unignored"] {
        let scene = Scene::on(TestEnv::ordinary(), FIRST);
        let script = format!(
            "git worktree add -q {place}/files; echo 1 >{place}/files/left
             git worktree add -q --detach {place}/commits; cd {place}/commits
             echo 2 >made; git add made; git commit -qm 'Add made'"
        );
        let output = scene.env.run(&scene.options(&["--json"]), &script).success();
        let record = output.says("work--worktree-files").says("work--worktree-commits").json();
        assert_eq!(scene.changes("work--worktree-files"), "Aleft", "{place}");
        assert_eq!(scene.changes("work--worktree-commits"), "Amade", "{place}");
        assert_eq!(scene.branches().len(), 3, "{:?}", scene.branches());
        assert!(!scene.is_kept(&record), "{record:#}");
        scene.env.assert_nothing_left();
    }
}

#[test]
fn a_tree_with_no_work_or_one_that_was_deleted_pushes_nothing() {
    let scene = Scene::new(FIRST);
    let record =
        scene.run(&[], "git worktree add -q ~/a; git worktree add -q /tmp/b; rm -r /tmp/b");
    assert_eq!((scene.branches(), scene.is_kept(&record)), (vec!["main".into()], false));
}

#[test]
fn what_may_not_be_pushed_from_tmp_is_named_and_outlasts_the_sandbox() {
    let scene = Scene::new(FIRST);
    let record = scene.run(&[], "git worktree add -q /tmp/wt; truncate -s 150M /tmp/wt/huge");
    assert_names(&record, ".git/stowbox-worktrees/wt/huge");
    let copy = scene.env.project_file(text(&record, "workspace"), ".git/stowbox-worktrees/wt/huge");
    assert_eq!(copy.metadata().unwrap().len(), 150 << 20);
}

#[test]
fn a_tree_in_tmp_survives_a_killed_keeper() {
    let scene = Scene::new(FIRST);
    let script = "git worktree add -q /tmp/wt; echo 1 >/tmp/wt/left; touch ready; sleep 600";
    let run = scene.env.start_run(&scene.options(&[]), script);
    let keeper = scene.env.wait_for_file("ready")["keeper_pid"].as_i64().unwrap();
    kill_process(Pid::from_raw(keeper.try_into().unwrap()).unwrap(), Signal::KILL).unwrap();
    run.finish();
    scene.env.stowbox(&["sweep"]).success();
    assert_eq!(scene.changes("work--worktree-wt"), "Aleft");
    scene.env.assert_nothing_left();
}

#[test]
fn a_later_run_pushes_a_trees_new_work_and_not_its_old() {
    let scene = Scene::new(FIRST);
    scene.run(&["-w=a"], "git worktree add -q ~/wt; echo 1 >~/wt/first");
    scene.remote.git(&scene.env, "branch -D work--worktree-wt");
    scene.run(&["-w=a"], "true");
    assert_eq!(scene.branches(), ["main"]);
    scene.run(&["-w=a"], "echo 2 >~/wt/second");
    scene.run(&["-w=a"], "echo 3 >~/wt/third");
    assert!(scene.branches().iter().any(|name| scene.changes(name) == "Afirst Asecond Athird"));
}

#[test]
fn in_place_a_trees_work_reaches_the_folders_repository() {
    let env = TestEnv::new();
    env.host("git init -q -b main app; git -C app commit -qm first --allow-empty");
    env.run(&["--dir=app", "--branch=work"], "git worktree add -q /tmp/wt; echo 1 >/tmp/wt/left")
        .success();
    assert_eq!(env.host("git -C app show work--worktree-wt:left"), "1\n");
}

#[test]
fn a_tree_that_was_moved_without_git_is_found() {
    let scene = Scene::new(FIRST);
    scene.run(&[], "git worktree add -q /tmp/wt; echo 1 >/tmp/wt/left; mv /tmp/wt ~/keep");
    assert_eq!(scene.changes("work--worktree-wt"), "Aleft");
}

#[test]
fn a_clone_with_work_of_its_own_is_named_and_kept() {
    let commit = "echo 1 >left; git add left; git commit -qm left";
    for (place, work) in [
        ("~/.cache/src/forge/acme/shop", commit),
        ("/tmp/copy", "echo 1 >left"),
        (".worktrees/copy", commit),
    ] {
        let scene = Scene::new(FIRST);
        let record = scene.run(&[], &format!("git clone -q . {place}; cd {place}; {work}"));
        assert_names(&record, "is another clone of the project");
        let find = format!("find state/workspaces/{} -name left", text(&record, "workspace"));
        assert_eq!(scene.env.host(&find).lines().count(), 1, "{place}");
    }
    let scene = Scene::new(FIRST);
    assert!(!scene.is_kept(&scene.run(&[], "git clone -q . ~/copy")));
}

#[test]
fn a_key_that_was_held_back_from_tmp_can_be_admitted_later() {
    let scene = Scene::new(FIRST);
    let script =
        "git worktree add -q /tmp/wt; openssl genpkey -algorithm ed25519 -out /tmp/wt/test.pem";
    let first = scene.run(&[], script);
    let again = ["--continue", text(&first, "id")];
    assert_names(&scene.env.record_of(&again, "true"), "in refs/stowbox/withheld/");
    assert!(!scene.published().contains("PRIVATE KEY"));

    let last = scene
        .env
        .record_of(&[&again[..], &["--allow-secrets-in=test.pem", "--rm"]].concat(), "true");
    assert_eq!(scene.changes(text(&last["side_branches"][0], "name")), "Atest.pem");
    assert!(!scene.is_kept(&last), "{last:#}");
}

#[test]
fn what_setup_and_the_check_write_in_a_tree_is_no_work() {
    let setup = "git worktree add -q ~/wt; echo set-up >~/wt/lock";
    let check = "echo checked | tee ~/wt/report >~/wt/mine
                 git worktree add -q /tmp/own; cd /tmp/own; echo checked | tee page >log
                 git add page; git commit -qm page";
    for ending in ["", "git add -A; git commit -qm all"] {
        let scene = Scene::new(FIRST).with_setup(setup);
        let record = scene.run(&["--check", check], &format!("cd ~/wt; echo 1 >mine; {ending}"));
        let branches = scene.branches();
        assert_eq!(branches.len(), 2, "{branches:?}");
        assert_eq!(scene.changes(&branches[1]), "Amine");
        assert_eq!(scene.file(&branches[1], "mine"), "1");
        assert!(!scene.is_kept(&record), "{record:#}");
    }
}

#[test]
fn the_job_may_make_the_change_that_setup_made_in_another_tree() {
    let scene = Scene::new(FIRST).with_setup("git worktree add -q ~/wt; echo 1 >~/wt/lock");
    scene.run(&[], "cp ~/wt/lock .; git add lock; git commit -qm lock");
    assert_eq!((scene.branches().len(), scene.changes("work")), (2, "Alock".into()));
}
