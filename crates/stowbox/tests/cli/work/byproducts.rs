//! What setup and the check write is no work, and what the job writes among it is.

use serde_json::{Value, json};

use super::{Scene, assert_names};
use crate::support::{Model, TestEnv, text};

const FIRST: &str = "echo stale >lock; echo 1 >code";
const SETUP: &str = "echo fresh >lock; mkdir -p db/migrations; echo 1 >db/schema; echo 1 >db/seed";

#[test]
fn what_the_job_writes_among_setups_files_is_pushed() {
    for ending in ["", "git add -A; git commit -qm all"] {
        let scene = Scene::new(FIRST).with_setup(SETUP);
        let script = format!("echo 1 >db/migrations/001.sql; echo 2 >>db/seed; {ending}");
        let record = scene.run(&[], &script);
        assert_eq!(scene.changes("work"), "Adb/migrations/001.sql Adb/seed");
        assert_eq!(scene.file("work", "db/seed"), "1\n2");
        assert!(!scene.published().contains("fresh") && !scene.is_kept(&record), "{record:#}");
    }
}

#[test]
fn a_name_that_looks_like_a_caches_hides_no_work() {
    let scene = Scene::new(FIRST);
    let script =
        "mkdir -p test/fixtures/node_modules tools; echo 1 >test/fixtures/node_modules/a.js
                  echo 'home = /usr/bin' >tools/pyvenv.cfg; echo 1 >tools/build.py";
    scene.run(&[], script);
    assert_eq!(
        scene.changes("work"),
        "Atest/fixtures/node_modules/a.js Atools/build.py Atools/pyvenv.cfg"
    );
}

#[test]
fn an_environment_that_the_job_installs_may_expire_but_not_with_an_edit_in_it() {
    let make = "/usr/bin/python3 -m venv --without-pip tools; echo 1 >tools/build.py";
    let scene = Scene::new(FIRST);
    let record = scene.run(&[], make);
    assert_eq!(scene.changes("work"), "Atools/build.py");
    assert!(!scene.is_kept(&record), "{record:#}");

    let scene = Scene::new(FIRST);
    let edit = "sleep 0.1; cd tools/lib/python*/site-packages; echo 1 >patched.py";
    let record = scene.run(&[], &format!("{make}; {edit}"));
    assert_names(&record, "tools: holds installed packages, and files written there later");
    assert!(scene.is_kept(&record));
}

#[test]
fn a_job_that_changes_nothing_pushes_nothing_whatever_setup_and_the_check_write() {
    let scene = Scene::new(FIRST).with_setup(SETUP);
    let record = scene.run(&["--check", "echo ok >junit.xml; rm code"], "true");
    assert_eq!((scene.branches(), &record["branch"]), (vec!["main".into()], &json!(null)));
    assert_names(&record, "code, db, junit.xml, lock");
    assert!(!scene.is_kept(&record));
}

#[test]
fn a_file_that_the_check_rewrites_is_pushed_as_the_job_left_it() {
    let scene = Scene::new(FIRST);
    scene.run(&["--check", "echo formatted >code; echo formatted >new"], "echo 2 | tee code >new");
    assert_eq!((scene.file("work", "code"), scene.file("work", "new")), ("2".into(), "2".into()));
}

#[test]
fn the_summary_tells_a_file_that_is_pushed_in_the_jobs_version_from_one_that_is_left_out() {
    for ending in ["", "git add -A; git commit -qm all"] {
        let scene = Scene::new(FIRST);
        let check = "echo check | tee report lock >junit.xml";
        let record = scene.run(&["--check", check], &format!("echo job >report; {ending}"));
        assert_eq!(scene.changes("work"), "Areport");
        let expected = [
            "kept out of the branch: what setup or the check wrote in junit.xml, lock",
            "the branch has the job's version, and not setup's or the check's, of report",
        ];
        assert_eq!(record["warnings"], json!(expected));
    }
}

#[test]
fn later_runs_and_forks_still_know_the_byproducts() {
    let scene = Scene::new(FIRST).with_setup(SETUP);
    scene.run(&["-w=a", "--check", "echo ok >junit.xml"], "echo 1 >first");
    scene.run(&["-w=a"], "echo 2 >second; git add -A; git commit -qm second");
    scene.env.stowbox(&["fork", "a", "b"]).success();
    scene.run(&["-w=b"], "echo 3 >third");
    assert_eq!(scene.changes("work"), "Afirst Asecond Athird");
}

#[test]
fn anothers_change_to_a_file_that_setup_rewrote_is_merged_in() {
    let scene = Scene::new(FIRST).with_setup("echo set-up >>lock");
    scene.run(&["-w=a"], "echo 1 >first");
    scene.remote.push(&scene.env, "work", "echo theirs >lock");
    scene.run(&["-w=a"], "grep -q theirs lock; echo 2 >second");
    assert_eq!(scene.changes("work"), "Afirst Mlock Asecond");
    assert_eq!(scene.file("work", "lock"), "theirs");
}

#[test]
fn a_check_that_is_stopped_adds_nothing_to_the_branch() {
    let scene = Scene::new(FIRST);
    let run = scene.env.start_run(
        &scene.options(&["--json", "--check", "echo half >junit.xml; sleep 600"]),
        "echo 1 >mine",
    );
    let id = scene.env.wait_for_file("junit.xml");
    scene.env.stowbox(&["stop", text(&id, "id")]).success();
    let record = run.finish().json();
    assert_eq!(scene.changes("work"), "Amine");
    assert!(!scene.is_kept(&record), "{record:#}");
}

#[test]
fn what_a_person_writes_during_the_check_is_named_and_kept() {
    for way in ["exec", "put"] {
        let scene = Scene::new(FIRST);
        let check = "touch checking; until [ -e theirs ]; do sleep 0.05; done";
        let run = scene.env.start_run(&scene.options(&["--json", "--check", check]), "true");
        let running = scene.env.wait_for_file("checking");
        match way {
            "exec" => scene.env.exec(text(&running, "id"), "echo 1 >theirs"),
            _ => {
                let put = ["files", "put", text(&running, "workspace"), "theirs"];
                scene.env.stowbox_with_input(&put, "1")
            }
        };
        let record = run.finish().json();
        assert_names(&record, "theirs: changed while");
        assert!(scene.env.project_file(text(&record, "workspace"), "theirs").exists());
    }
}

#[test]
#[ignore = "needs Claude Code: run scripts/test"]
fn an_agents_next_turn_does_not_find_the_checks_files() {
    let mut scene = Scene::new(FIRST);
    let step = "echo turn >>code; git add -A; git commit -qm turn";
    let _model = Model::start(&mut scene.env, "claude", &[step]);
    let check = "echo ok >junit.xml; echo checked >>code; [ $(grep -c turn code) = 2 ]";
    let run = [&["run", "--agent=claude", "a task"], &scene.options(&["--check", check])[..]];
    scene.env.stowbox(&run.concat()).success();
    assert_eq!(scene.changes("work"), "Mcode");
    assert_eq!(scene.file("work", "code"), "1\nturn\nturn");
}

#[test]
fn in_place_an_agents_commit_takes_nothing_of_setups() {
    let env = TestEnv::new();
    env.host("git init -q -b main app; cd app; echo stale >lock; mkdir node_modules; git add .; git commit -qm a");
    let setup = "echo fresh >lock; touch made node_modules/a.js node_modules/.package-lock.json";
    env.write("settings.toml", format!("setup = {}", json!([setup])));
    let options = ["--config=settings.toml", "--dir=app", "--branch=work"];
    env.run(&options, "touch mine; git add -A; git commit -qm all").success();
    assert_eq!(env.host("git -C app diff --name-only main work"), "mine\n");
}

#[test]
fn a_later_job_can_deliver_what_an_earlier_check_wrote_too() {
    let scene = Scene::new(FIRST);
    let check = ["-w=a", "--check", "cp code lock; git diff --quiet lock"];
    let first = scene.env.run(&scene.options(&[&check[..], &["--json"]].concat()), "echo 2 >code");
    let first = first.exits_with(1).json();
    let again = ["--continue", text(&first, "id")];
    scene.env.run(&again, "true").exits_with(1).says("check failed");
    scene.env.run(&again, "cp code lock; git commit -qam generate").success();
    assert_eq!(scene.file("work", "lock"), "2");
}

#[test]
fn work_that_git_cannot_store_is_not_lost_to_the_check() {
    let scene = Scene::new("echo 'notes filter=missing' >.gitattributes; echo 1 >notes");
    let record = scene.run(&["--check", "git checkout -q ."], "echo 2 >notes");
    assert_names(&record, "notes: has a git filter");
    let workspace = text(&record, "workspace");
    assert_eq!(scene.env.read(scene.env.project_file(workspace, "notes")), "2\n");
    let history = scene.env.stowbox(&["history", workspace, "--json"]).success().json();
    let is_before = |it: &&Value| text(it, "message").starts_with("before the check");
    let before = history.as_array().unwrap().iter().find(is_before).unwrap();
    let moment = format!("{workspace}@{}", text(before, "id"));
    assert_eq!(scene.env.stowbox(&["files", "get", &moment, "notes"]).success().stdout(), "2\n");
}

#[test]
fn an_edit_in_a_package_is_kept_though_a_later_install_renews_the_receipt() {
    let install = |name: &str| {
        format!(
            "mkdir -p node_modules/{name}; touch node_modules/{name}/package.json \
             node_modules/{name}/index.js node_modules/.package-lock.json"
        )
    };
    let (first, second) = (install("@acme/a"), install("b"));
    let earlier = format!("{first}; touch -d '1 hour ago' node_modules/@acme/a/*");
    let edit = "sleep 0.1; echo 1 >node_modules/@acme/a/index.js";
    for (setup, job, check, is_kept) in [
        ("true", format!("{earlier}; {second}"), "true", false),
        (&*format!("{earlier}; {edit}; {second}"), install("c"), "true", false),
        ("true", format!("{earlier}; {edit}; {second}"), "true", true),
        (&*first, format!("{edit}; {second}"), "true", true),
        ("true", format!("{first}; {edit}"), &*second, true),
    ] {
        let scene = Scene::new(FIRST).with_setup(setup);
        let record = scene.run(&["--check", check], &job);
        assert_eq!(scene.is_kept(&record), is_kept, "{job}: {record:#}");
    }
}
