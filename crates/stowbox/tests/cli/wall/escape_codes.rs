//! What others wrote cannot drive the terminal when stowbox itself prints it.

use super::{binary, on_terminal};
use crate::support::{Remote, TestEnv, text};

/// Sets the window's title, then starts a control sequence with the 8-bit code.
const CODES: &str = "\x1b]0;title\x07\u{9b}";

/// Runs stowbox on a terminal, which must be shown `mark` and be sent none of the codes.
#[track_caller]
fn assert_harmless(env: &TestEnv, arguments: &[&str], mark: &str) {
    let shown = on_terminal(env, &[&[&*binary(env)], arguments].concat());
    assert!(shown.contains(mark), "{arguments:?} lacks {mark:?}: {shown:?}");
    assert!(
        !shown.contains("\x1b]") && !shown.contains(['\x07', '\u{9b}']),
        "{arguments:?}: {shown:?}"
    );
}

#[test]
fn in_file_names_contents_and_checkpoint_messages() {
    for env in TestEnv::for_each_user() {
        env.stowbox(&["workspace", "create", "demo"]).success();
        let note = format!("note{CODES}");
        let first = env.stowbox(&["checkpoint", "demo", "-m", &note]).success().stdout();
        let script = format!("echo 'text{CODES}' >'name{CODES}'; ln -s 'to{CODES}' link");
        env.run(&["-w", "demo"], &script).success();
        assert_harmless(&env, &["files", "ls", "demo"], "name");
        assert_harmless(&env, &["files", "get", "demo", &format!("missing{CODES}")], "missing");
        assert_harmless(&env, &["history", "demo"], "note");
        assert_harmless(&env, &["diff", "demo", first.trim()], "name");
        assert_harmless(&env, &["workspace", "sync", "demo", "copy"], "");
    }
}

#[test]
fn in_a_task_a_branch_a_warning_and_a_remotes_words() {
    for env in TestEnv::for_each_user() {
        let remote = Remote::new(&env);
        let hook = format!("#!/bin/sh\necho 'words{CODES}'; exit 1");
        env.write("remote.git/hooks/pre-receive", hook);
        let (task, branch) = (format!("chore{CODES}"), "topic\u{9b}");
        let options =
            ["--repo", &remote.path, "--only", "src", "--task", &task, "--branch", branch];
        let id = env.create(&options);
        env.exec(&id, &format!("mkdir src; touch src/a 'stray{CODES}'")).success();
        assert_harmless(&env, &["ps"], "chore");
        assert_harmless(&env, &["stop", &id], "words");
        assert_harmless(&env, &["deliver", &id], "words");
        for mark in ["chore", "topic", "stray", "words"] {
            assert_harmless(&env, &["show", &id], mark);
        }
    }
}

#[test]
fn in_a_command_and_a_refused_host() {
    let script = format!(
        "for host in 'a{CODES}.invalid' 'a%1b]0%07.invalid' plain.invalid; do
             printf 'CONNECT %s:443 HTTP/1.1\\r\\n\\r\\n' \"$host\" | bash -c 'exec 3<>/dev/tcp/127.0.0.1/${{HTTP_PROXY##*:}}; cat >&3; read <&3'
         done"
    );
    for env in TestEnv::for_each_user() {
        assert_harmless(&env, &["run", "--", "sh", "-c", &script], "plain.invalid");
        assert_harmless(&env, &["run", "--", &format!("absent{CODES}")], "absent");
        let record = env.record_of(&[], &script);
        assert_harmless(&env, &["show", text(&record, "id")], "plain.invalid");
    }
}

#[test]
fn a_command_can_draw_on_your_terminal_but_not_use_its_clipboard() {
    const OUTPUT: &str = "\x1b[31mred\x1b]52;c;ZXZpbA==\x07\x1b[0m";
    let (env, script) = (TestEnv::new(), format!("printf '{OUTPUT}' | tee file"));
    assert_eq!(env.run(&["-w", "demo"], &script).success().stdout(), OUTPUT);
    let id = env.create(&[]);
    for arguments in [
        &["run", "--", "sh", "-c", &script][..],
        &["run", "-T", "--", "sh", "-c", &format!("{script} >&2")],
        &["exec", &id, "--", "sh", "-c", &script],
        &["logs", "demo"],
        &["files", "get", "demo", "file"],
    ] {
        let shown = on_terminal(&env, &[&[&*binary(&env)], arguments].concat());
        assert!(shown.contains("\x1b[31mred\x1b[0m"), "{arguments:?}: {shown:?}");
    }
}
