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

#[test]
fn a_repository_that_has_another_owner_now_keeps_its_one_pull_request() {
    for kind in ["github", "gitlab"] {
        let mut env = TestEnv::new();
        let mut forge = FakeForge::start(&mut env, kind);
        forge.control("access", Some(json!({"renamed": {"old/store": "acme/shop"}})));
        forge.url = forge.url.replace("acme/shop", "old/store");
        let first = env.record_of(&forge.options(&[]), "touch a");
        let second = env.record_of(&forge.options(&[]), "touch b");
        assert_eq!(second["pull_request"], first["pull_request"]);
        assert_eq!(forge.pull_request()["repo"], "acme/shop");
    }
}

#[test]
fn a_server_follows_the_redirect_of_a_url_with_no_dot_git_after_a_restart_too() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "gitlab");
    env.set("STOWBOX_SERVER_FORGES", format!("gitlab={}", forge.server.url()));
    let server = Served::start(&env);
    let client = server.client();
    let id = client.create(&["--repo", forge.url.trim_end_matches(".git")]);
    client.exec(&id, "touch a").success();
    forge.control("fail", Some(json!({"status": 503, "count": 1000})));
    client.stowbox(&["stop", &id]).exits_with(75);

    forge.control("fail", Some(json!({"count": 0})));
    client.stowbox(&["deliver", &id]).success();
    forge.pull_request();
}

#[test]
fn a_redirect_to_another_site_is_not_followed() {
    let (mut env, mut elsewhere) = (TestEnv::new(), TestEnv::new());
    let (forge, other) =
        (FakeForge::start(&mut env, "gitlab"), FakeForge::start(&mut elsewhere, "gitlab"));
    let redirect = |from: &str, to: String| {
        let failure =
            json!({"status": 301, "count": 9, "match": from, "headers": {"Location": to}});
        forge.control("fail", Some(failure));
    };
    redirect("/api/", format!("{}/api/v4/projects/acme%2Fshop/merge_requests", other.server.url()));
    env.run(&forge.options(&[]), "touch a").exits_with(75).says("301");
    assert_eq!(other.control("requests", None), json!([]));

    redirect("/info/refs", format!("{}/info/refs?service=git-upload-pack", other.url));
    let sites = [&forge, &other].map(|it| format!("gitlab={}", it.server.url()));
    let server = Served::start(env.set("STOWBOX_SERVER_FORGES", sites.join(",")));
    server.client().run(&["--repo", &forge.url], "true").exits_with(125).says("another site");
}

#[test]
fn gitlab_under_a_sub_path_is_recognised_and_used() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "gitlab");
    forge.control("access", Some(json!({"kind": "gitlab", "sub_path": "/tools/gitlab"})));
    let site = format!("{}/tools/gitlab", forge.server.url());
    let url = format!("{site}/acme/shop.git");
    let refused = env.run(&["--repo", &url], "true").exits_with(125);
    refused.says(&format!("{site} looks like GitLab")).says(&format!("GITLAB_HOST={site}"));

    let options = ["--repo", &url, "--branch", "work"];
    env.set("GITLAB_HOST", &site).run(&options, "touch a").success();
    env.unset("GITLAB_HOST").set("STOWBOX_FORGE_URL", &site);
    env.run(&[&options[..], &["--forge", "gitlab"]].concat(), "touch b").success();
    env.unset("STOWBOX_FORGE_URL").set("STOWBOX_SERVER_FORGES", format!("gitlab={site}"));
    let server = Served::start(&env);
    assert!(server.client().record_of(&options, "touch c")["pull_request"].is_string());
    forge.pull_request();
}
