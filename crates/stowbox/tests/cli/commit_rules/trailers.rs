//! `Co-authored-by`, `Signed-off-by`, and what is said of the repository's hooks.

use serde_json::json;

use super::{ADA, log, machine, on_work};
use crate::support::{Remote, Served, TestEnv, text};

const TRAILERS: &str = "%(trailers:separator=%x7C)";
const COMMIT_AND_EDIT: &str = "touch a; git add a; git commit -qm a; git push -q; touch b";

#[test]
fn each_commit_names_the_person_who_asked_unless_that_is_turned_off() {
    let bo = "Bo Example <bo@example.test>";
    let cases: [(&[&str], String); 3] = [
        (&[], format!("Co-authored-by: {ADA}")),
        (&["--co-author", bo], format!("Co-authored-by: {bo}")),
        (&["--co-author", "none"], String::new()),
    ];
    for (options, trailer) in cases {
        let env = machine();
        let remote = Remote::new(&env);
        env.run(&[&on_work(&remote), options].concat(), COMMIT_AND_EDIT).success();
        let expected = format!("stowbox {trailer}.");
        assert_eq!(log(&env, &remote, &format!("%an {TRAILERS}.")), [&*expected, &*expected]);
    }
}

#[test]
fn a_co_author_cannot_add_lines_to_a_message() {
    let env = machine();
    let remote = Remote::new(&env);
    for name in ["Bo", "Bo\nFixes #1 <bo@example.test>"] {
        let options = [&on_work(&remote)[..], &["--co-author", name]].concat();
        env.run(&options, "touch a").exits_with(125).says("A co-author is");
    }
}

#[test]
fn an_address_that_is_set_in_one_checkout_is_published_only_in_its_repository() {
    let env = machine();
    let (own, other) = (Remote::new(&env), Remote::with(&env, "other.git", "touch a"));
    env.host(&format!("git clone -q {} co; cd co; git config user.email ada@work.test", own.path));
    for (remote, address) in [(&own, "ada@work.test"), (&other, "ada@example.test")] {
        let run = format!("run --repo {} --branch work -- touch b", remote.path);
        env.host(&format!("cd co; {} {run}", env.binary()));
        assert_eq!(
            log(&env, remote, TRAILERS),
            [format!("Co-authored-by: Ada Example <{address}>")]
        );
    }
}

#[test]
fn a_server_names_its_caller_and_never_its_own_user() {
    let env = machine();
    let remote = Remote::new(&env);
    env.write("state/config.toml", format!("repo = '{}'\n", remote.path));
    let server = Served::start(&env);
    let run = server.post("/runs", json!({"branch": "work", "command": ["touch", "a"]})).ok();
    server.wait_for(text(&run, "id"));
    let client = server.client();
    client.write("home/.gitconfig", "[user]\nname = Bo\nemail = bo@example.test\n");
    client.run(&["--continue", text(&run, "id")], "touch b").success();
    let run = json!({"continue": run["id"], "command": ["touch", "c"]});
    server.wait_for(text(&server.post("/runs", run).ok(), "id"));
    let trailers = log(&env, &remote, &format!("{TRAILERS}."));
    assert_eq!(trailers, [".", "Co-authored-by: Bo <bo@example.test>.", "."]);
}

#[test]
fn the_author_and_the_committer_sign_off_once() {
    let mut env = machine();
    let remote = Remote::new(&env);
    env.set("STOWBOX_GIT_SIGNOFF", "true");
    let first = env.record_of(&on_work(&remote), "touch a; git add a; git commit -qsm a; touch b");
    env.unset("STOWBOX_GIT_SIGNOFF").run(&["--continue", text(&first, "id")], "touch c").success();
    let signoffs = log(&env, &remote, "%ce %(trailers:key=Signed-off-by,valueonly,separator=%x7C)");
    let expected = format!("ada@example.test stowbox <agent@stowbox.invalid>|{ADA}");
    assert_eq!(signoffs, [&*expected; 3]);
}

#[test]
fn commits_in_a_host_folder_get_the_trailers_too() {
    let env = machine();
    env.host("git init -q -b main co; cd co; git commit -qm first --allow-empty");
    env.run(&["--dir", "co", "--branch", "work"], "touch a; git add a; git commit -qm a").success();
    let message = env.host("git -C co log --format=%B main..work");
    assert_eq!(message.trim(), format!("a\n\nCo-authored-by: {ADA}"));
}

#[test]
fn the_summary_says_when_the_rescue_skipped_the_hooks() {
    let install = "mkdir -p .git/hooks; printf '#!/bin/sh\\n' >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit";
    for (files, script, name) in [
        ("mkdir .husky; touch .husky/pre-commit", "true", "husky"),
        ("touch .pre-commit-config.yaml", "true", "pre-commit"),
        ("touch lefthook.yml", "true", "lefthook"),
        ("touch README.md", "git config core.hooksPath tools", "core.hooksPath"),
        ("touch README.md", install, ".git/hooks"),
    ] {
        let env = TestEnv::new();
        let remote = Remote::with(&env, "remote.git", files);
        let skipped = env.run(&["--repo", &remote.path], &format!("{script}; touch a"));
        skipped.success().says(&format!("without the repository's hooks ({name})"));
        let committed = format!("{script}; touch a; git add a; git commit -qm a");
        assert_eq!(env.record_of(&["--repo", &remote.path], &committed)["warnings"], json!([]));
    }
}

#[test]
fn a_message_in_another_encoding_stays_readable_beside_its_trailer() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    let options = [&on_work(&remote)[..], &["--co-author", "Zoë <zoe@example.test>"]].concat();
    let commit =
        r#"git -c i18n.commitEncoding=latin1 commit -q --allow-empty -m "$(printf 'caf\351')""#;
    env.run(&options, commit).success();
    let expected = "café Co-authored-by: Zoë <zoe@example.test>";
    assert_eq!(log(&env, &remote, &format!("%s {TRAILERS}")), [expected]);
}
