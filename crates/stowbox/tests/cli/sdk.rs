//! The TypeScript SDK, its sandbox for the AI SDK harness, and MCP. The cases are in
//! `sdk/typescript/test`.

use std::env;
use std::path::PathBuf;

use crate::support::{MODEL_KEY, Model, Remote, Running, Served, Server, TestEnv, required};

fn sdk(relative: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../sdk/typescript").join(relative)
}

/// Returns a machine with Node, and a repository in `remote.git`.
fn machine() -> TestEnv {
    let mut env = TestEnv::new();
    let binary = env.binary().to_owned();
    env.set("PATH", format!("{}:/usr/local/bin:/usr/bin:/bin", required("STOWBOX_TEST_NODE")));
    env.set("STOWBOX_BIN", binary);
    Remote::new(&env);
    env
}

fn serve(env: &mut TestEnv) -> Served {
    let server = Served::start(env);
    env.set("STOWBOX_URL", &server.url).set("STOWBOX_TOKEN", &server.token);
    server
}

#[track_caller]
fn passes(mut env: TestEnv, server: Option<Served>, file: &str) {
    let mut node = env.program("node");
    node.arg("--test-reporter=spec").arg(sdk("test").join(file));
    println!("{}", Running::start(node).finish().success().stdout());
    drop(server);
    env.unset("STOWBOX_URL");
    crate::support::wait_until("every sandbox has ended", || env.ps().is_empty());
    env.assert_nothing_left();
}

#[test]
#[ignore = "needs Node: run scripts/test"]
fn the_official_mcp_client_drives_stowbox_mcp() {
    passes(machine(), None, "mcp.test.mjs");
}

#[test]
#[ignore = "needs Node: run scripts/test"]
fn the_client_works_with_no_server() {
    passes(machine(), None, "client.test.mjs");
}

#[test]
#[ignore = "needs Node: run scripts/test"]
fn the_client_works_through_a_server() {
    let mut env = machine();
    let server = serve(&mut env);
    passes(env, Some(server), "client.test.mjs");
}

#[test]
#[ignore = "needs Node and an agent: run scripts/test"]
fn packed_and_installed_it_runs_an_agent_and_replaces_its_container() {
    let mut env = machine();
    let script = "mkdir out; awk -F, '{ n += $2 } END { print n }' sales.csv > out/total.txt";
    let _model = Model::start(&mut env, "claude", &[script]);
    let _server = serve(&mut env);
    env.set("SDK", sdk("").display());

    let printed = env.host(
        r#"mkdir project; cd project; echo '{"type": "module"}' > package.json
        npm install --silent --offline "./$(npm pack --silent --ignore-scripts "$SDK")"
        ls node_modules
        cp "$SDK/examples/containers.ts" .
        "$SDK/node_modules/.bin/tsc" --strict --target es2023 --module nodenext --types node \
            --typeRoots "$SDK/node_modules/@types" containers.ts >&2
        node containers.js"#,
    );
    insta::assert_snapshot!(printed, @r"
    stowbox
    tool: Bash
    agent: All done.
    total.txt: 7
    the replacement sees:
    out/total.txt
    sales.csv
    ");
    assert_eq!(env.ps().len(), 0);
}

/// Returns a machine whose scripted model adds a line to `README.md` in each turn.
fn machine_for_the_harness() -> (TestEnv, Server) {
    let mut env = machine();
    let script = r#"echo "edited in $PWD" >> README.md"#;
    let model = Server::start("model_server.py", &["0", "--key", MODEL_KEY, script]);
    env.set("ANTHROPIC_BASE_URL", model.url()).set("ANTHROPIC_API_KEY", MODEL_KEY);
    // The harness installs Claude Code from this machine's registry.
    for name in ["HTTPS_PROXY", "https_proxy", "NODE_EXTRA_CA_CERTS", "npm_config_registry"] {
        if let Ok(value) = env::var(name) {
            env.set(name, value);
        }
    }
    (env, model)
}

#[test]
#[ignore = "needs Node and npm's registry: run scripts/test"]
fn the_harness_works_with_no_server() {
    let (env, _model) = machine_for_the_harness();
    passes(env, None, "harness.test.mjs");
}

#[test]
#[ignore = "needs Node and npm's registry: run scripts/test"]
fn the_harness_works_through_a_server() {
    let (mut env, model) = machine_for_the_harness();
    let node = PathBuf::from(required("STOWBOX_TEST_NODE"));
    let registry = env::var("npm_config_registry").unwrap_or("https://registry.npmjs.org".into());
    let registry = reqwest::Url::parse(&registry).unwrap();
    let settings = format!(
        "[server]\nallow_paths = [{:?}, {:?}]\nallow_private = [{:?}, {:?}]\n",
        env.path("remote.git"),
        node.parent().unwrap(),
        model.address(),
        registry.authority(),
    );
    env.write(env.state("config.toml"), settings);
    let server = serve(&mut env);
    passes(env, Some(server), "harness.test.mjs");
}
