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
