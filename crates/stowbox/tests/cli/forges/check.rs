//! What is found out before an agent spends a token.

use serde_json::json;

use super::addresses::serve_over_ssh;
use super::{Reader, assert_refused, change_repository, run_agent};
use crate::pull_requests::{FakeForge, TOKEN};
use crate::support::{Gitea, Model, TestEnv};

#[test]
#[ignore = "needs Gitea and Claude Code: run scripts/test"]
fn an_agent_that_could_not_deliver_to_gitea_is_refused_with_the_fix() {
    let mut env = TestEnv::new();
    let gitea = Gitea::new(&mut env);
    let model = Model::start(&mut env, "claude", &["touch a"]);
    let (reader, options) = (Reader::of(&env, &gitea), gitea.options());
    let (writing, reading) =
        (reader.token(&["write:repository", "write:issue"]), reader.token(&["read:repository"]));

    // Gitea itself lets such a push begin.
    env.set("GITEA_TOKEN", &writing);
    assert_refused(&env, &model, &options, &["cannot push", "may only read", "--via-fork"]);

    reader.grant(&gitea, "write");
    env.set("GITEA_TOKEN", &reading);
    assert_refused(&env, &model, &options, &["cannot push", "`write:repository`"]);

    env.set("GITEA_TOKEN", "made-up-and-revoked");
    change_repository(&gitea, json!({"private": false}));
    run_agent(&env, &options).exits_with(125).says("cannot push").says("expired or revoked");

    env.set("GITEA_TOKEN", &gitea.token);
    run_agent(&env, &[&options[..], &["--via-fork"]].concat())
        .exits_with(125)
        .says("If you own it");

    env.set("GITEA_TOKEN", &writing);
    change_repository(&gitea, json!({"archived": true}));
    assert_refused(&env, &model, &options, &["it is archived", "Unarchive"]);
    change_repository(&gitea, json!({"archived": false}));

    change_repository(&gitea, json!({"has_pull_requests": false}));
    assert_refused(&env, &model, &options, &["pull requests are turned off", "--no-pr"]);
    assert_eq!(gitea.copy(&env).refs(&env), ["main"]);
    env.assert_nothing_left();

    run_agent(&env, &[&options[..], &["--no-pr"]].concat()).success().says("none: --no-pr");
    change_repository(&gitea, json!({"has_pull_requests": true}));
    let report = env.stowbox(&[&["doctor"], &options[..]].concat()).success().stdout();
    assert!(report.contains("may push to") && report.contains("may open one"), "{report}");
    assert_eq!(gitea.api("pulls?state=all", None), json!([]));
}

#[test]
#[ignore = "needs Gitea and Claude Code: run scripts/test"]
fn a_token_that_cannot_comment_opens_a_pull_request_and_is_refused_a_follow_up() {
    let mut env = TestEnv::new();
    let gitea = Gitea::new(&mut env);
    let _model = Model::start(&mut env, "claude", &["touch a"]);
    let reader = Reader::of(&env, &gitea);
    reader.grant(&gitea, "write");
    env.set("GITEA_TOKEN", reader.token(&["write:repository"]));
    let options = [&gitea.options()[..], &["--branch", "work"]].concat();
    run_agent(&env, &options).success().says("`write:issue`");
    assert_eq!(gitea.pull_request()["head"]["ref"], "work");
    run_agent(&env, &options).exits_with(125).says("follow-ups need comments");
}

#[test]
#[ignore = "needs Gitea and Claude Code: run scripts/test"]
fn a_token_that_only_reads_serves_a_run_that_pushes_nothing() {
    let mut env = TestEnv::new();
    let gitea = Gitea::new(&mut env);
    let model = Model::start(&mut env, "claude", &["touch a"]);
    let token = Reader::of(&env, &gitea).token(&["read:repository"]);
    env.set("GITEA_TOKEN", token);
    env.run(&gitea.options(), "cat README.md").success().says("none: the run pushed no change");

    let id = env.create(&gitea.options());
    run_agent(&env, &["--in", &id]).exits_with(125).says("cannot push");
    assert_eq!(model.requests().len(), 0);
    env.stowbox(&["stop", &id]).success();

    let unpushed = run_agent(&env, &[&gitea.options()[..], &["--no-push", "--json"]].concat());
    assert_eq!(unpushed.success().json()["no_pull_request"], "--no-push was given");
}

#[test]
#[ignore = "needs Claude Code: run scripts/test"]
fn each_kind_of_token_is_refused_with_its_own_fix() {
    let (fine_grained, of_actions) = ("github_pat_made-up-0123456789", "ghs_made-up-0123456789");
    let by_token = "Resource not accessible by personal access token";
    let by_setting = "GitHub Actions is not permitted to create or approve pull requests.";
    let no_write = json!({"push_denial": "Write access to repository not granted."});
    let github = [
        (fine_grained, no_write.clone(), "Edit the fine-grained token"),
        (fine_grained, json!({"pull_refusal": [403, by_token]}), "Edit the fine-grained token"),
        (of_actions, no_write, "`permissions: {contents: write, pull-requests: write}`"),
        (of_actions, json!({"pull_refusal": [403, by_setting]}), "Allow GitHub Actions to create"),
        (
            TOKEN,
            json!({"pull_refusal": [404, "Not Found"], "scopes": "gist"}),
            "This one has: gist",
        ),
        (TOKEN, json!({"is_reader": true}), "--via-fork"),
        (TOKEN, json!({"facts": {"archived": true}}), "it is archived"),
    ];
    let gitlab = [
        (TOKEN, json!({"pull_refusal": [403, "insufficient_scope"]}), "the `api` scope"),
        (TOKEN, json!({"push_denial": "You are not allowed to push code."}), "Developer role"),
        (TOKEN, json!({"facts": {"merge_requests_access_level": "disabled"}}), "turned off"),
    ];
    let mut env = TestEnv::new();
    let model = Model::start(&mut env, "claude", &["touch a"]);
    env.set("GITHUB_ACTIONS", "true");
    let cases =
        github.map(|case| ("github", case)).into_iter().chain(gitlab.map(|it| ("gitlab", it)));
    for (kind, (token, access, fix)) in cases {
        env.host("rm -rf forge");
        let forge = FakeForge::start(&mut env, kind);
        forge.control("settings", Some(json!({"token": token})));
        forge.control("access", Some(access));
        env.set("GH_ENTERPRISE_TOKEN", token);
        assert_refused(&env, &model, &forge.options(&[])[..4], &[fix]);
        assert_eq!(forge.control("pulls", None), json!([]));
        assert_eq!(forge.remote.refs(&env), ["main"]);
    }
    env.assert_nothing_left();
}

#[test]
#[ignore = "needs OpenSSH and Claude Code: run scripts/test"]
fn ssh_with_no_token_is_told_how_to_use_the_login_of_gh() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "github");
    let model = Model::start(&mut env, "claude", &["touch a"]);
    serve_over_ssh(&mut env, "");
    env.unset("GH_ENTERPRISE_TOKEN").set("STOWBOX_FORGE_URL", forge.server.url());
    let options = ["--repo", "git@ssh.example.test:acme/shop.git", "--forge", "github"];
    let fix = "export GH_ENTERPRISE_TOKEN=$(gh auth token -h 127.0.0.1)";
    assert_refused(&env, &model, &options, &["an SSH key can only push", fix]);

    run_agent(env.set("GH_ENTERPRISE_TOKEN", TOKEN), &options).success();
    forge.pull_request();
}

#[test]
#[ignore = "needs Claude Code: run scripts/test"]
fn a_run_that_would_work_is_not_refused() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "github");
    let _model = Model::start(&mut env, "claude", &["date +%N >>a"]);
    // The forge is down for the check alone.
    forge.control("fail", Some(json!({"status": 503, "match": "/api/"})));
    run_agent(&env, &forge.options(&[])).success().says("may not be able to open a pull request");
    forge.pull_request();

    // Actions may still update a pull request that is open.
    let by_setting = "GitHub Actions is not permitted to create or approve pull requests.";
    forge.control("access", Some(json!({"pull_refusal": [403, by_setting]})));
    run_agent(&env, &forge.options(&[])).success();
    assert_eq!(forge.remote.git(&env, "rev-list --count main..work"), "2");
}
