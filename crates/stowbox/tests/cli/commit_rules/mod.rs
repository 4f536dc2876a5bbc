//! Trailers and signatures, on the commits of the agent, of the rescue and of merges.

mod keys;
mod signatures;
mod trailers;

use crate::support::{Remote, TestEnv};

const ADA: &str = "Ada Example <ada@example.test>";

/// Returns a machine whose user has a git identity.
fn machine() -> TestEnv {
    let env = TestEnv::new();
    env.write("home/.gitconfig", "[user]\nname = Ada Example\nemail = ada@example.test\n");
    env
}

/// Returns such a machine that signs with a new SSH key. ECDSA never gives one signature twice.
fn signing_machine() -> TestEnv {
    let env = machine();
    env.host(
        "ssh-keygen -q -t ecdsa -N '' -f ~/key; echo \"ada@example.test $(cat ~/key.pub)\" >~/signers
         git config --global gpg.ssh.allowedSignersFile ~/signers",
    );
    env.write("state/config.toml", "[git]\nsigning_key = '~/key'\n");
    env
}

fn on_work(remote: &Remote) -> Vec<&str> {
    vec!["--repo", &remote.path, "--branch", "work"]
}

/// Returns a line in `format` for each commit that `work` adds, oldest first.
#[track_caller]
fn log(env: &TestEnv, remote: &Remote, format: &str) -> Vec<String> {
    let log =
        remote.git(env, &format!("log --reverse --topo-order --format='{format}' main..work"));
    log.lines().map(Into::into).collect()
}
