//! The `standard` image, built by an ordinary user on a Debian from debootstrap. It takes minutes
//! to build, so one test makes all the use of it.

use std::{env, fs};

use stowbox_engine::images::STANDARD_TOOLS;

use crate::support::{Gitea, Model, Running, TestEnv, required, text};

/// Where a machine has a cache in place of these, they are at a private address.
const SOURCES: [&str; 4] =
    ["deb.debian.org", "pypi.org", "files.pythonhosted.org", "conda.anaconda.org"];

/// Returns what this machine needs in order to reach them.
fn way_out() -> impl Iterator<Item = (String, String)> {
    let names = [
        "HTTPS_PROXY",
        "https_proxy",
        "HTTP_PROXY",
        "http_proxy",
        "SSL_CERT_FILE",
        "NODE_EXTRA_CA_CERTS",
    ];
    env::vars().filter(move |(name, _)| names.contains(&name.as_str()))
}

#[test]
#[ignore = "needs Debian, Gitea and Claude Code: run scripts/test"]
fn an_ordinary_user_builds_it_every_tool_runs_and_claude_code_does_the_main_job() {
    let mut env = TestEnv::ordinary();
    env.write("debian.tar", fs::read(required("STOWBOX_TEST_DEBIAN")).unwrap());
    let mut build = env.command(&["image", "build", "standard", "--from", "debian.tar"]);
    build.args(SOURCES.iter().flat_map(|host| ["--allow", host]));
    build.envs(way_out());
    Running::start(build).finish().success();

    let script = format!(
        "for tool in {}; do $tool --version; done
         test $(node -p 'parseInt(process.versions.node)') -ge 22
         test $(npm prefix -g) = /usr/local; test $(echo 'a: 1' | yq .a) = 1; python3 -m venv /tmp/venv",
        STANDARD_TOOLS.join(" ")
    );
    env.run(&["--image", "standard"], &script).success();

    let install = "sudo apt-get update; sudo apt-get install -y hello cron; hello; sudo npm install -g is-odd";
    let mut run = env.command(&["run", "--image", "standard", "--allow", SOURCES[0]]);
    run.args(["--allow", "registry.npmjs.org", "--", "sh", "-ec", install]).envs(way_out());
    Running::start(run).finish().success();

    let gitea = Gitea::new(&mut env);
    let commit = "ls /opt/node/bin/node >login.txt && git add . && git commit -m Fix && git push";
    let _model = Model::start(&mut env, "claude", &[commit, "echo later >notes.txt"]);
    let job = ["--image", "standard", "-w", "demo", "--agent", "claude", "fix the login bug"];
    let output = env.stowbox(&[&["run", "--json"], &gitea.options()[..], &job].concat());
    let (record, copy) = (output.success().json(), gitea.copy(&env));
    let branch = text(&record, "branch");
    assert_eq!(gitea.pull_request()["html_url"], record["pull_request"]);
    assert_eq!(copy.git(&env, &format!("log --format=%s main..{branch}")), "Update notes.txt\nFix");
    assert_eq!(copy.files(&env, branch), ["README.md", "login.txt", "notes.txt"]);
    assert_eq!(copy.file(&env, branch, "login.txt"), "/opt/node/bin/node");
    let history = env.stowbox(&["history", "demo"]).success().stdout();
    assert!(history.contains("echo later"), "the hook took no checkpoint:\n{history}");
    env.assert_nothing_left();
}
