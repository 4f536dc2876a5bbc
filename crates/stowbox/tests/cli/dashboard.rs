//! The dashboard in Chromium. Each test sets up a server for a script of `tests/browser`.

use std::net::TcpListener;
use std::path::Path;

use reqwest::Method;

use crate::support::{Answer, Model, Remote, Running, Served, TestEnv, required};

/// The same as in `launch.mjs`.
pub(crate) const MARKUP: &str = "<img data-planted src=x onerror=alert(1)>";

#[track_caller]
pub(crate) fn browse(env: &TestEnv, served: &Served, script: &str) {
    let mut command = env.program(Path::new(&required("STOWBOX_TEST_NODE")).join("node"));
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/browser").join(script));
    command.env("STOWBOX_URL", &served.url).env("STOWBOX_TOKEN", &served.token);
    command.envs(std::env::vars().filter(|(name, _)| name.starts_with("STOWBOX_TEST_")));
    Running::start(command).finish().success();
}

#[test]
#[ignore = "needs Chromium, Node and Claude Code"]
fn an_agents_run_is_started_watched_rewound_and_forked() {
    let mut env = TestEnv::new();
    let not_allowed = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = not_allowed.local_addr().unwrap().port();
    let first =
        format!("echo first > notes.txt; curl -s --noproxy '' -x $HTTP_PROXY localhost:{port}");
    let second = format!("until test -e go; do sleep 0.1; done; echo '{MARKUP}' | tee notes.txt");
    let model =
        Model::start(&mut env, "claude", &[&first, &second, "--say", &format!("Done {MARKUP}")]);
    // It outlasts the sandbox's first checkpoint, and must still be in no call's diff.
    let setup = "setup = ['sleep 1; echo x > installed.txt']";
    env.write(
        env.state("config.toml"),
        format!("{setup}\nserver.allow_private = ['localhost:{port}']"),
    );
    browse(&env, &Served::start(&env), "run.mjs");

    let mut bodies = model.requests().into_iter().map(|request| request["body"].to_string());
    let follow_up = bodies.find(|body| body.contains("Try again") && body.contains("echo first"));
    assert!(!follow_up.unwrap().contains("until test"), "the conversation was not rewound");
    env.assert_nothing_left();
}

#[test]
#[ignore = "needs Chromium and Node"]
fn files_are_browsed_at_any_checkpoint_and_never_run() {
    let env = TestEnv::new();
    browse(&env, &Served::start(&env), "workspace.mjs");
}

#[test]
#[ignore = "needs Chromium and Node"]
fn a_project_is_set_up_and_its_undelivered_run_comes_first() {
    let mut env = TestEnv::new();
    let remote = Remote::new(&env);
    // The remote refuses the run's branch for as long as this file is there.
    env.write("remote.git/closed", "[receive]\nhideRefs = refs/heads/stowbox\n");
    remote.git(&env, "config include.path closed");
    env.write(env.state("config.toml"), format!("[server]\nallow_paths = [{:?}]\n", remote.path));
    env.set("REMOTE", &remote.path);
    browse(&env, &Served::start(&env), "project.mjs");

    let branch = remote.refs(&env).into_iter().find(|name| name != "main").unwrap();
    assert_eq!(remote.git(&env, &format!("log -1 --format=%an {branch}")), "Shop bot");
}

#[test]
fn its_own_files_need_no_token_and_are_sent_once() {
    let env = TestEnv::new();
    let served = Served::start(&env);
    let get = |path| served.bare(Method::GET, path);

    let page = Answer::to(get("/"));
    assert!(page.text().contains("/assets/main.js"));
    let policy = page.headers["content-security-policy"].to_str().unwrap();
    assert!(policy.contains("default-src 'none'; script-src 'self';"), "{policy}");
    assert!(policy.contains("frame-ancestors 'none'") && !policy.contains("unsafe"), "{policy}");

    let tag = &Answer::to(get("/assets/main.js")).headers["etag"];
    assert_eq!(Answer::to(get("/assets/main.js").header("If-None-Match", tag)).status, 304);
    assert_eq!(Answer::to(get("/assets/router.js").header("If-None-Match", tag)).status, 200);
    for path in ["/assets/api/types.d.ts", "/assets/..%2Fbuild.rs"] {
        assert_eq!(Answer::to(get(path)).status, 404, "{path}");
    }
}
