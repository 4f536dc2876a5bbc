//! `secret set`, `ls` and `rm`.

use std::fs;

use super::{list, trusted};
use crate::support::{Output, TestEnv, text};
use crate::terminal::Terminal;

const VALUE: &str = "made-up-value-0123";

fn set(env: &TestEnv, arguments: &[&str], value: impl AsRef<[u8]>) -> Output {
    env.stowbox_with_input(&[&["secret", "set"], arguments].concat(), value)
}

/// Returns each listed secret as `PROJECT/NAME`.
fn names(env: &TestEnv, options: &[&str]) -> Vec<String> {
    let secrets = list(env, &[&["secret", "ls"], options].concat());
    let name = |secret| format!("{}/{}", secret_project(secret), text(secret, "name"));
    secrets.iter().map(name).collect()
}

fn secret_project(secret: &serde_json::Value) -> &str {
    secret["project"].as_str().unwrap_or("*")
}

#[test]
fn a_value_is_never_shown_again_nor_stored_in_the_clear() {
    let env = TestEnv::new().on_sqlite();
    let stored = set(&env, &["KEY", "--host", "a.test", "--host", "b.test:8443", "--json"], VALUE);
    assert_eq!(stored.json()["hosts"], serde_json::json!(["a.test", "b.test:8443"]));
    let listed = env.stowbox(&["secret", "ls"]).success();
    assert!(listed.stdout().contains("KEY   (all)    a.test, b.test:8443"), "{listed}");
    for output in [stored, listed, env.stowbox(&["secret", "ls", "--json"])] {
        assert!(!output.to_string().contains(VALUE));
    }
    let files =
        fs::read_dir(env.state("")).unwrap().filter_map(|it| fs::read(it.unwrap().path()).ok());
    let state = String::from_utf8_lossy(&files.collect::<Vec<_>>().concat()).into_owned();
    assert!(state.contains("b.test:8443") && !state.contains(VALUE));
}

#[test]
fn secrets_belong_to_the_settings_project_unless_told_otherwise() {
    let env = TestEnv::new();
    trusted(&env, "name = 'shop'");
    for options in [&["A"][..], &["A", "--global"], &["B", "--global"], &["C", "--project", "blog"]]
    {
        set(&env, &[options, &["--expose"]].concat(), VALUE).success();
    }
    assert_eq!(names(&env, &[]), ["shop/A", "*/B"]);
    assert_eq!(names(&env, &["--global"]), ["*/A", "*/B"]);
    assert_eq!(names(&env, &["--all"]), ["*/A", "shop/A", "*/B", "blog/C"]);

    env.stowbox(&["secret", "rm", "A"]).success();
    env.stowbox(&["secret", "rm", "A"]).exits_with(1).says("add `--global`");
    env.stowbox(&["secret", "rm", "C"]).exits_with(1).says("add `--project blog`");
    env.stowbox(&["secret", "rm", "A", "--project", ""]).exits_with(2);
    assert_eq!(names(&env, &["--all"]), ["*/A", "*/B", "blog/C"]);
}

#[test]
fn a_secret_that_could_not_work_is_refused_and_the_old_one_stays() {
    let env = TestEnv::new();
    set(&env, &["KEY", "--host", "old.test"], VALUE).success();
    let before = list(&env, &["secret", "ls"]);
    let brokered = ["KEY", "--host", "a.test"];
    let refusals: [(&[&str], &[u8], &str); 13] = [
        (&["KEY"], b"hunter22", "--host <HOST[:PORT]>...|--expose"),
        (&["KEY", "--host", "a.test", "--expose"], b"hunter22", "cannot be used with"),
        (&["KEY", "--host", "public"], b"hunter22", "`public` cannot be a secret's host"),
        (&["KEY=hunter22", "--expose"], b"", "must be a variable's"),
        (&["1KEY", "--expose"], b"hunter22", "must be a variable's"),
        (&["KEY", "--expose", "--project", "../x"], b"hunter22", "cannot name a project"),
        (&brokered, b"\n", "is empty"),
        (&brokered, b"abc\n", "too short to mask"),
        (&brokered, b"hunter22\n\n", "cannot stand in an HTTP header"),
        (&brokered, b"hunter22\r\nHost: x", "cannot stand in an HTTP header"),
        (&["KEY", "--expose"], b"hunter22\0", "NUL"),
        (&["KEY", "--expose"], b"hunter22\xff", "not UTF-8"),
        (&["KEY", "--expose"], &[b'x'; 200_000], "longer than 64 KiB"),
    ];
    for (arguments, value, reason) in refusals {
        let refusal = set(&env, arguments, value).exits_with(2).says(reason);
        assert!(!refusal.to_string().contains("hunter22"), "{refusal}");
    }
    assert_eq!(list(&env, &["secret", "ls"]), before);
}

#[test]
fn a_saved_file_or_a_short_or_long_value_is_taken() {
    let env = TestEnv::new();
    set(&env, &["NOTEPAD", "--host", "a.test"], format!("\u{feff}{VALUE}\r\n")).success();
    set(&env, &["PEM", "--expose"], "first line\nsecond line\n").success();
    set(&env, &["PIN", "--expose"], "1234").success().says("PIN is short");
}

#[test]
fn a_terminal_does_not_echo_the_value() {
    let env = TestEnv::new();
    let answer = |keys: &str, outcome: &str| {
        let mut terminal = Terminal::open(&env, &["secret", "set", "KEY", "--host", "a.test"]);
        terminal.expect("(not shown)");
        terminal.types(keys);
        terminal.expect(": \r\n");
        terminal.expect(outcome);
        terminal.exit_code()
    };
    assert_eq!(answer("half\x03", "no value was given"), Some(1));
    assert_eq!(answer("first line\nsecond line\n", "more than one line"), Some(2));
    assert_eq!(names(&env, &[]), [""; 0]);
    // A header could not hold the `é`, had it not been erased.
    assert_eq!(answer(&format!("{VALUE}é\x7f\r"), "Stored KEY"), Some(0));
}
