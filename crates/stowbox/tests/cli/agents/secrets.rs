//! Stored secrets in a run: brokered, exposed, and the forge's own.

use serde_json::json;

use crate::network::echo_server;
use crate::pull_requests::{FakeForge, TOKEN};
use crate::support::{Remote, TestEnv, required, text};

const VALUE: &str = "made-up-secret-8f14e45fceea";

fn store(env: &TestEnv, name: &str, value: &str, how: &[&str]) {
    env.stowbox_with_input(&[&["secret", "set", name], how].concat(), format!("{value}\n"))
        .success();
}

#[test]
fn a_brokered_secret_reaches_its_own_host_alone_and_never_the_sandbox() {
    let (env, elsewhere) = (TestEnv::new(), TestEnv::new());
    let (own, other) = (echo_server(&env), echo_server(&elsewhere));
    store(&env, "API_KEY", VALUE, &["--host", &own.address()]);
    let script = format!(
        "for url in {} {}; do curl -sf -H \"Authorization: Bearer $API_KEY\" $url; done >answers; env >>answers; cat ~/.env >>answers",
        own.url(),
        other.url()
    );
    env.run(&["-w", "demo", "--secret", "API_KEY", "--allow", &other.address()], &script).success();
    assert!(env.read("echo.py.log").contains(&format!("Bearer {VALUE}")));
    assert!(
        elsewhere.read("echo.py.log").contains("Bearer")
            && !elsewhere.read("echo.py.log").contains(VALUE)
    );
    env.host(&format!("! grep -rl {VALUE} state"));
    assert_eq!(env.run(&[], "echo \"[$API_KEY]\"").success().stdout(), "[]\n");
    env.run(&["--secret", "MISSING"], "true").exits_with(125).says("stowbox secret set MISSING");
}

#[test]
fn an_exposed_secret_is_masked_even_when_it_is_written_in_two_parts() {
    let env = TestEnv::new();
    store(&env, "LOGIN", VALUE, &["--expose"]);
    let script =
        "echo ${#LOGIN}; printf %.10s $LOGIN; sleep 0.3; echo ${LOGIN#??????????}; echo $LOGIN >&2";
    let expected = format!("{}\n[masked:LOGIN]\n", VALUE.len());
    let id = env.create(&["--secret", "LOGIN"]);
    assert_eq!(env.exec(&id, script).success().says("[masked:LOGIN]").stdout(), expected);
    let record = env.record_of(&["--secret", "LOGIN"], script);
    assert_eq!(
        env.stowbox(&["logs", text(&record, "id")]).says("[masked:LOGIN]").stdout(),
        expected
    );
}

#[test]
fn an_exposed_secret_reaches_no_commit_and_no_pull_request_even_if_it_is_removed_meanwhile() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "gitlab");
    store(&env, "LOGIN", VALUE, &["--expose"]);
    let id = env.create(&forge.options(&[
        "--secret",
        "LOGIN",
        "--task",
        &format!("Log in with {VALUE}"),
    ]));
    let script = "echo $LOGIN >committed; touch fine; git add .; git commit -qm \"use $LOGIN\"; echo LOGIN=$LOGIN >.env; git push";
    env.exec(&id, script).exits_with(1).says("secret");
    env.stowbox(&["secret", "rm", "LOGIN"]).success();
    crate::lifecycle::signal_keeper(&env.show(&id), rustix::process::Signal::KILL);
    env.stowbox(&["sweep"]).success().says("committed").says(".env");

    assert_eq!(forge.remote.files(&env, "work"), ["README.md", "fine"]);
    assert!(!forge.remote.git(&env, "log --all -p").contains(VALUE));
    assert!(!forge.pull_request().to_string().contains(VALUE));
}

#[test]
fn a_stored_forge_token_is_read_at_each_use_and_cannot_push_round_the_gateway() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "gitlab");
    let (address, direct) = (
        forge.server.address(),
        format!("http://x:$GITLAB_TOKEN@{}/acme/shop.git", forge.server.address()),
    );
    env.unset("GITLAB_TOKEN");
    store(&env, "GITLAB_TOKEN", TOKEN, &["--host", &address]);
    let id = env.create(&forge.options(&["--secret", "GITLAB_TOKEN"]));
    env.exec(
        &id,
        &format!("git ls-remote {direct} | grep main; touch a; git add a; git commit -qm a"),
    )
    .success();
    env.exec(&id, &format!("git push {direct} HEAD:main")).exits_with(128);
    assert_eq!(forge.remote.files(&env, "main"), ["README.md"]);

    forge.control("settings", Some(json!({"token": "a-newer-token"})));
    store(&env, "GITLAB_TOKEN", "a-newer-token", &["--host", &address]);
    env.stowbox(&["stop", &id]).success();
    forge.pull_request();
}

#[test]
fn the_github_token_inside_covers_this_repository_and_its_pull_request_alone() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "github");
    Remote::with(&env, "forge/acme/other.git", "touch private");
    let id = env.create(&forge.options(&[]));
    let status = |method: &str, path: &str, body: &str| {
        let curl =
            "curl -s -o /dev/null -w '%{http_code}' -H \"Authorization: Bearer $GITHUB_TOKEN\"";
        env.exec(&id, &format!("{curl} -X {method} {body} {}/api/{path}", forge.server.url()))
            .success()
            .stdout()
    };
    env.exec(
        &id,
        &format!("test $GITHUB_TOKEN != {TOKEN}; touch a; git add a; git commit -qm a; git push"),
    )
    .success();
    assert_eq!(status("GET", "v3/repos/acme/shop/pulls", ""), "200");
    assert_eq!(
        status(
            "POST",
            "v3/repos/acme/shop/pulls",
            r#"--json '{"title": "a", "head": "work", "base": "main"}'"#
        ),
        "201"
    );
    assert_eq!(status("GET", "v3/repos/acme/other/pulls", ""), "403");
    assert_eq!(status("PUT", "v3/repos/acme/shop/pulls/1/merge", ""), "403");
    assert_eq!(status("PUT", "v3/repos/acme/shop/contents/a", "--json {}"), "403");
    let commit = r#"--json '{"query": "mutation { createCommitOnBranch(input: {}) { clientMutationId } }"}'"#;
    assert_eq!(status("POST", "graphql", commit), "403");
    env.exec(
        &id,
        &format!(
            "git push http://x:$GITHUB_TOKEN@{}/acme/shop.git HEAD:main",
            forge.server.address()
        ),
    )
    .exits_with(128);
    env.stowbox(&["stop", &id]).success();
    forge.pull_request();
}

#[test]
#[ignore = "needs gh: run scripts/test"]
fn gh_uses_a_brokered_secret_over_https_with_no_setup() {
    let mut env = TestEnv::new();
    env.host(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem -subj /CN=test \
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE 2>/dev/null",
    );
    let server = crate::network::echo_server_over_tls(&env, "cert.pem", "key.pem");
    env.set("SSL_CERT_FILE", env.path("cert.pem").display());
    store(&env, "GH_ENTERPRISE_TOKEN", VALUE, &["--host", &server.address()]);
    let mount = format!("{}:/opt/gh", required("STOWBOX_TEST_GH"));
    let script = format!("GH_HOST={} /opt/gh/gh api user", server.address());
    let output =
        env.run(&["--secret", "GH_ENTERPRISE_TOKEN", "--mount", &mount], &script).success();
    assert!(env.read("echo.py.log").contains(VALUE) && !output.stdout().contains(VALUE));
}

#[test]
fn what_one_run_withheld_no_later_run_on_the_workspace_or_a_fork_shows_or_pushes() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    store(&env, "LOGIN", VALUE, &["--expose"]);
    env.run(&["-w", "demo", "--repo", &remote.path, "--secret", "LOGIN"], "echo $LOGIN >conf")
        .success();
    store(&env, "LOGIN", "a-rotated-value", &["--expose"]);
    env.stowbox(&["fork", "demo", "copy"]).success();
    for workspace in ["demo", "copy"] {
        let output = env
            .run(&["-w", workspace, "--repo", &remote.path], "cat conf; touch more")
            .success()
            .says("conf");
        assert_eq!(output.stdout(), "[masked:secret]\n");
    }
    assert_eq!(remote.refs(&env).len(), 3);
    assert!(!remote.git(&env, "log --all -p").contains(VALUE));
}
