//! Opens the state directory and the store that each release made with `scripts/make-fixture`.

use std::fs;
use std::path::Path;

use reqwest::Method;

use crate::support::{Answer, Served, TestEnv, text};

#[test]
fn what_each_release_stored_opens_whole() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/compatibility/fixtures");
    let archives: Vec<_> =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!archives.is_empty());
    for archive in archives {
        let mut env = TestEnv::new().on_sqlite();
        env.host(&format!("tar --no-same-owner -xzf {}", archive.display()));
        check_state(&env);

        let (home, store) = (env.path("new"), env.path("store"));
        env.set("STOWBOX_HOME", home.display()).set("STOWBOX_STORE", store.display());
        check_history(&env, "uploaded");
    }
}

fn check_state(env: &TestEnv) {
    let json =
        |arguments: &[&str]| env.stowbox(&[arguments, &["--json"]].concat()).success().json();
    let run = env.show("shop");
    assert_eq!((&run["exit_code"], text(&run, "task")), (&3.into(), "Second"));
    assert_eq!(env.stowbox(&["logs", text(&run, "id")]).success().stdout(), "said\n");
    assert_eq!(json(&["learnings", "ls", "--all"])[0]["text"], "Tests need a database");
    assert_eq!(
        env.run(&["--secret", "KEY"], r#"echo "$KEY" | rev"#).success().stdout(),
        "eulav-pu-edam-a\n"
    );
    assert_eq!(env.run(&["--project", "shop"], "echo $COLOUR").success().stdout(), "green\n");
    check_history(env, "shop");

    let server = Served::start(env);
    let me = Answer::to(server.request_as(env.read("token").trim(), Method::GET, "/me")).ok();
    assert_eq!((text(&me, "name"), text(&me, "project")), ("ci", "shop"));
}

fn check_history(env: &TestEnv, workspace: &str) {
    let read = || {
        env.run(&["-w", workspace], "./show; readlink link; cat ~/note /data/note")
            .success()
            .stdout()
    };
    assert_eq!(read(), "two\nshow\nhome\ndata\n");
    let history = env.stowbox(&["history", workspace, "--json"]).success().json();
    let first = history.as_array().unwrap().iter().find(|it| it["message"] == "first").unwrap();
    env.stowbox(&["rewind", workspace, text(first, "id")]).success();
    assert_eq!(read(), "one\nshow\nhome\ndata\n");
    env.stowbox(&["workspace", "verify", workspace]).success();
}
