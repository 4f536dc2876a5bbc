//! The unmodified SDKs, and the example.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{Gitea, Running, Served, TestEnv, required};

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

fn python(version: &str) -> String {
    format!("{}/{version}/bin/python", required("STOWBOX_TEST_E2B"))
}

/// Starts a server, and points the SDKs at it and at nothing else.
fn serve(env: &mut TestEnv) -> Served {
    let served = Served::start(env);
    let (key, binary) = (env.token(&["sdk", "--e2b"]), env.binary().to_owned());
    for name in ["E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL"] {
        env.set(name, &served.url);
    }
    env.set("E2B_API_KEY", key).set("E2B_DOMAIN", "localhost");
    env.set("STOWBOX", binary).set("PYTHONDONTWRITEBYTECODE", 1);
    served
}

fn suite(prepare: impl FnOnce(&TestEnv) -> Command) {
    let mut env = TestEnv::new();
    let gitea = Gitea::new(&mut env);
    let host = gitea.url.split('/').nth(2).unwrap();
    env.write("state/config.toml", format!("[server]\nallow_private = [\"{host}\"]\n"));
    env.set("REPOSITORY", &gitea.url);
    let served = serve(&mut env);
    let report = Running::start(prepare(&env)).finish();
    assert_eq!(report.code, Some(0), "{report}");
    drop(served);
    env.stowbox(&["sweep"]).success();
    env.assert_nothing_left();
}

fn python_suite(version: &str, flavour: &str) {
    suite(|env| {
        let mut command = env.program(python(version));
        command.args(["-m", "pytest", "--basetemp=pytest"]).arg(in_repository("tests/e2b"));
        command.env("FLAVOUR", flavour);
        command
    });
}

#[test]
#[ignore = "needs E2B's SDKs and Gitea"]
fn python_newest_sync() {
    python_suite("newest", "sync");
}

#[test]
#[ignore = "needs E2B's SDKs and Gitea"]
fn python_newest_async() {
    python_suite("newest", "async");
}

#[test]
#[ignore = "needs E2B's SDKs and Gitea"]
fn python_older_sync() {
    python_suite("older", "sync");
}

#[test]
#[ignore = "needs E2B's SDKs and Gitea"]
fn python_older_async() {
    python_suite("older", "async");
}

#[test]
#[ignore = "needs E2B's SDKs and Gitea"]
fn javascript() {
    suite(|env| {
        let mut command = env.program(format!("{}/node", required("STOWBOX_TEST_NODE")));
        command.arg(in_repository("tests/e2b/sdk.test.mjs"));
        command.env("SDKS", required("STOWBOX_TEST_E2B"));
        command
    });
}

#[test]
#[ignore = "needs E2B's SDKs"]
fn the_example_runs_and_its_file_is_kept() {
    let mut env = TestEnv::new();
    let _served = serve(&mut env);
    let example = in_repository("examples/e2b/hello.py");
    let printed = env.host(&format!("{} {}", python("newest"), example.display()));
    let (primes, command) = printed.split_once("Still there: stowbox ").unwrap();
    assert_eq!(primes, "[2, 3, 5, 7, 11, 13, 17, 19]\n");
    assert_eq!(env.stowbox(&Vec::from_iter(command.split_whitespace())).success().stdout(), primes);
}

#[test]
#[ignore = "needs E2B's SDKs"]
fn the_internet_is_open_and_rules_close_it_or_add_headers() {
    let mut env = TestEnv::new().on_sqlite();
    let (key, binary) = (env.token(&["sdk", "--e2b"]), env.binary().to_owned());
    env.set("E2B_API_KEY", key).set("E2B_DOMAIN", "localhost").set("STOWBOX", binary);
    env.write("hosts", "11.0.0.1 one.test\n11.1.0.1 other.test\n10.0.0.1 private.test\n");
    let isolate = "ip link set lo up; mount --bind hosts /etc/hosts
        for address in 11.0.0.1 11.1.0.1 10.0.0.1; do ip address add $address dev lo; done";
    let user = if rustix::process::geteuid().is_root() { "" } else { "-c --keep-caps" };
    let (python, script) = (python("newest"), in_repository("tests/e2b/internet.py"));
    env.host(&format!(
        "PATH=$PATH:/usr/sbin unshare {user} --net --mount sh -ec '{isolate}; {python} {}'",
        script.display()
    ));
}
