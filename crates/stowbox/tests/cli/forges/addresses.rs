//! Repositories that have moved, and forges that are not where the remote's address says.

use serde_json::json;

use super::change_repository;
use crate::pull_requests::{FakeForge, TOKEN};
use crate::support::{Gitea, Served, TestEnv, required, text};

#[test]
#[ignore = "needs Gitea: run scripts/test"]
fn a_renamed_repository_gets_its_pull_request_through_a_server_too() {
    let mut env = TestEnv::new();
    let gitea = Gitea::new(&mut env);
    let name = gitea.url.trim_end_matches(".git").rsplit('/').next().unwrap();
    change_repository(&gitea, json!({"name": format!("{name}-renamed")}));
    env.set("STOWBOX_SERVER_FORGES", format!("gitea={}", required("GITEA_URL")));
    let server = Served::start(&env);

    let options = [&gitea.options()[..], &["--branch", "work"]].concat();
    let first = env.record_of(&options, "touch a");
    let second = server.client().record_of(&["--repo", &gitea.url, "--branch", "work"], "touch b");
    assert!(text(&first, "pull_request").ends_with("-renamed/pulls/1"), "{first:#}");
    assert_eq!(second["pull_request"], first["pull_request"]);
    assert_eq!(gitea.copy(&env).files(&env, "work"), ["README.md", "a", "b"]);
}

/// Makes git's `ssh` run its command here, in the fake's folder. Its settings are read by the real one.
pub(super) fn serve_over_ssh(env: &mut TestEnv, settings: &str) {
    let (ssh, folder) = (required("STOWBOX_TEST_OPENSSH"), env.path("forge"));
    let config = env.write("ssh_config", settings);
    let script = format!(
        "#!/bin/sh\ncase \" $* \" in *' -G '*) exec {ssh}/ssh -F {} \"$@\";; esac
         for command; do :; done; cd {}; eval \"$command\"",
        config.display(),
        folder.display()
    );
    let program = env.write("bin/ssh", script);
    env.set("GIT_SSH_COMMAND", program.display());
}

#[test]
#[ignore = "needs OpenSSH: run scripts/test"]
fn the_forge_is_found_behind_an_ssh_alias_and_beside_a_separate_ssh_host() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "gitlab");
    serve_over_ssh(&mut env, "Host work\n  HostName 127.0.0.1\n");
    env.set("GITLAB_HOST", forge.server.url());
    let aliased = env.record_of(&["--repo", "git@work:acme/shop.git"], "touch a");
    assert!(text(&aliased, "pull_request").ends_with("/merge_requests/1"));

    let site = forge.server.url();
    let settings = "repo = 'git@ssh.example.test:acme/shop.git'\nforge = 'gitlab'";
    env.unset("GITLAB_HOST").write("shop.toml", format!("{settings}\nforge_url = '{site}'"));
    let separate = env.record_of(&["--config", "shop.toml"], "touch b");
    assert!(text(&separate, "pull_request").ends_with("/merge_requests/2"));
}

#[test]
fn a_forge_url_does_not_lead_its_token_to_a_remote_on_another_site() {
    let (mut env, mut elsewhere) = (TestEnv::new(), TestEnv::new());
    let (own, other) =
        (FakeForge::start(&mut env, "gitlab"), FakeForge::start(&mut elsewhere, "gitlab"));
    env.write("state/config.toml", format!("forge = 'gitlab'\nforge_url = '{}'", own.server.url()));
    // Both accept the token, so a clone shows that it was sent.
    env.set("GITLAB_TOKEN", TOKEN).run(&["--repo", &other.url], "true").exits_with(125);
    env.run(&["--repo", &own.url], "touch a").success();
    own.pull_request();
}
