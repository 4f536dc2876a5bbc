//! Paths that have a git filter, with the real git-crypt.

use super::{Scene, assert_names};
use crate::support::{TestEnv, text};

const ENCRYPT: &str = "git-crypt init >/dev/null; git-crypt export-key ../key
    echo 'secrets/* filter=git-crypt diff=git-crypt' >.gitattributes
    mkdir secrets; echo PLAIN-OLD >secrets/prod.txt; echo hello >README.md";
const UNLOCK: &str = "git-crypt unlock /inbox/attachments/key; grep -q PLAIN-OLD secrets/prod.txt";
const KEY: &str = "--attach=key";

#[test]
#[ignore = "needs git-crypt: run scripts/test"]
fn unlocking_changes_no_file() {
    let in_setup = (Scene::new(ENCRYPT).with_setup(UNLOCK), "true");
    for (scene, unlock) in [in_setup, (Scene::new(ENCRYPT), UNLOCK)] {
        let record = scene.run(&[KEY], &format!("{unlock}; echo more >>README.md"));
        assert_eq!(scene.changes("work"), "MREADME.md");
        assert!(!scene.published().contains("PLAIN") && !scene.is_kept(&record), "{record:#}");
    }
}

#[test]
#[ignore = "needs git-crypt: run scripts/test"]
fn an_edit_is_pushed_encrypted() {
    for ending in ["", "git add -A; git commit -qm edit"] {
        let scene = Scene::new(ENCRYPT).with_setup(UNLOCK);
        scene
            .run(&[KEY], &format!("echo PLAIN-NEW | tee -a secrets/prod.txt >secrets/b; {ending}"));
        assert!(!scene.published().contains("PLAIN"));
        let read =
            "git clone -qb work remote.git copy; cd copy; git-crypt unlock ../key; cat secrets/*";
        assert_eq!(scene.env.host(read), "PLAIN-NEW\nPLAIN-OLD\nPLAIN-NEW\n");
    }
}

#[test]
#[ignore = "needs git-crypt: run scripts/test"]
fn without_the_filter_a_file_is_held_back_at_the_gateway_and_in_the_rescue() {
    let commit = "git add -A; git commit -qm edit; if git push; then exit 1; fi";
    let drop_rule = "rm .gitattributes; git add -A; git commit -qm edit";
    for ending in ["", commit, drop_rule] {
        let scene = Scene::new(ENCRYPT);
        let script = format!("echo PLAIN-NEW >secrets/b; echo more >>README.md; {ending}");
        let record = scene.run(&[], &script);
        assert_eq!(scene.file("work", "README.md"), "hello\nmore");
        assert!(!scene.published().contains("PLAIN"), "{ending}");
        assert_names(&record, "secrets/b: has a git filter");
        assert!(scene.env.project_file(text(&record, "workspace"), "secrets/b").exists());
    }
}

#[test]
#[ignore = "needs git-crypt: run scripts/test"]
fn in_place_an_unlocked_file_reaches_no_commit() {
    let env = TestEnv::new();
    env.host(&format!("git init -q -b main app; cd app; {ENCRYPT}; git add -A; git commit -qm a"));
    let script = "echo PLAIN-NEW >>secrets/prod.txt; echo more >>README.md; git commit -qam edit";
    let record = env.record_of(&["--dir=app", "--branch=work"], script);
    assert_names(&record, "secrets/prod.txt: has a git filter");
    assert_eq!(env.host("git -C app diff --name-only main work"), "README.md\n");
    assert_eq!(env.read("app/secrets/prod.txt"), "PLAIN-OLD\nPLAIN-NEW\n");
}

/// Adds a file with ordinary lines, one of which the README has too.
fn with_settings() -> String {
    format!(
        "{ENCRYPT}; echo SITE=shop7.corp.internal >>README.md; echo A=1 >secrets/short
        printf 'DEBUG=false\\nSITE=shop7.corp.internal\\nOWNER=PLAIN-OWNER-7\\n' >secrets/settings"
    )
}

const ORDINARY: &str = "printf 'DEBUG=false\\nSITE=shop7.corp.internal\\n' >example";
const COMMIT: &str = "git add -A; git commit -qm edit";

#[test]
#[ignore = "needs git-crypt: run scripts/test"]
fn filtered_content_is_held_back_at_any_path_at_the_gateway_and_in_the_rescue() {
    let refused = format!("{COMMIT}; if git push; then exit 1; fi");
    for (script, held) in [
        ("mv secrets config", "config/settings"),
        ("git mv secrets/settings moved; git rm -q .gitattributes; echo B=2 >>moved", "moved"),
        ("cp secrets/short short.bak", "short.bak"),
        ("echo B=2 >>secrets/settings; git diff >change.patch", "change.patch"),
        ("echo PLAIN-NEW >secrets/b; grep -r NEW secrets >found", "found"),
    ] {
        for ending in ["", &refused] {
            let scene = Scene::new(&with_settings()).with_setup(UNLOCK);
            let record = scene.run(&[KEY], &format!("set -e; {script}; {ORDINARY}; {ending}"));
            assert_names(&record, &format!("{held}: seems to hold a secret"));
            assert!(!scene.published().contains("PLAIN"), "{script}; {ending}");
            assert!(!scene.changes("work").contains(held), "{script}; {ending}");
            assert!(scene.changes("work").contains("Aexample"), "{record:#}");
            assert!(record["exit_code"] == 0 && scene.is_kept(&record), "{record:#}");
        }
    }
}

#[test]
#[ignore = "needs git-crypt: run scripts/test"]
fn the_gateway_accepts_ordinary_and_encrypted_changes_of_an_unlocked_repository() {
    let scene = Scene::new(&with_settings()).with_setup(UNLOCK);
    let script = format!(
        "set -e; echo more >>README.md; {ORDINARY}; {COMMIT}; git push
        echo PLAIN-NEW >>secrets/prod.txt; {COMMIT}; git push"
    );
    let record = scene.run(&[KEY], &script);
    assert!(record["exit_code"] == 0 && !scene.is_kept(&record), "{record:#}");
    assert_eq!(scene.changes("work"), "MREADME.md Aexample Msecrets/prod.txt");
    assert!(!scene.published().contains("PLAIN"));
}

#[test]
#[ignore = "needs git-crypt: run scripts/test"]
fn moved_content_stays_held_back_in_later_runs_until_a_flag_admits_it() {
    let scene = Scene::new(ENCRYPT);
    scene.run(&["-wkept", KEY], &format!("{UNLOCK}; mv secrets/prod.txt moved"));
    let record = scene.run(&["-wkept"], "git add -A; git commit -qm 'Move PLAIN-OLD'; touch a");
    assert_names(&record, "content of secrets/prod.txt, which has a git filter");
    assert!(!scene.published().contains("PLAIN"));
    scene.run(&["-wkept", "--allow-secrets-in=moved"], "true");
    assert_eq!(scene.file("work", "moved"), "PLAIN-OLD");
}

#[test]
#[ignore = "needs git-crypt: run scripts/test"]
fn in_place_filtered_content_reaches_no_commit_at_another_path() {
    for (before, script, held) in [
        ("", "mv secrets/settings moved; echo B=2 >>moved", "moved"),
        ("", "echo PLAIN-NEW >>secrets/short; tail -1 secrets/short >copy", "copy"),
        ("mv secrets config", "true", "config/settings"),
    ] {
        let env = TestEnv::new();
        env.host(&format!(
            "git init -q -b main app; cd app; {}; {COMMIT}; {before}",
            with_settings()
        ));
        let script = format!("{script}; {ORDINARY}; {COMMIT}");
        let record = env.record_of(&["--dir=app", "--branch=work"], &script);
        assert_names(&record, &format!("{held}: seems to hold a secret"));
        let written =
            env.host("git -C app diff --no-renames --name-only --diff-filter=AM main work");
        assert_eq!(written, "example\n");
    }
}

#[test]
fn a_flag_admits_a_file_whose_filter_guards_no_secret() {
    let scene = Scene::new("echo '*.ipynb filter=nbstripout' >.gitattributes");
    assert_names(&scene.run(&[], "echo {} >a.ipynb"), "--allow-secrets-in a.ipynb");
    scene.run(&["--allow-secrets-in=a.ipynb"], "echo {} >a.ipynb");
    assert_eq!(scene.changes("work"), "Aa.ipynb");
}

#[test]
fn line_endings_that_a_checkout_converts_are_no_change() {
    let scene = Scene::new(
        "printf 'a\\r\\n' >dos; touch -d yesterday dos; git add dos; echo '* text' >.gitattributes",
    );
    scene.run(&[], "touch dos; echo 1 >new");
    assert_eq!(scene.changes("work"), "Anew");
}
