//! What is found out before an agent spends a token.

use serde_json::json;

use super::{Reader, assert_refused, change_repository, run_agent};
use crate::support::{Gitea, Model, TestEnv};

#[test]
#[ignore = "needs Gitea and Claude Code: run scripts/test"]
fn an_agent_that_could_not_deliver_to_gitea_is_refused_with_the_fix() {
    let mut env = TestEnv::new();
    let gitea = Gitea::new(&mut env);
    let model = Model::start(&mut env, "claude", &["touch a"]);
    let (reader, options) = (Reader::of(&env, &gitea), gitea.options());
    let (writing, reading) =
        (reader.token(&["write:repository"]), reader.token(&["read:repository"]));

    // Gitea itself lets such a push begin.
    env.set("GITEA_TOKEN", &writing);
    assert_refused(&env, &model, &options, &["cannot push", "may only read", "--via-fork"]);

    reader.grant(&gitea, "write");
    env.set("GITEA_TOKEN", &reading);
    assert_refused(&env, &model, &options, &["cannot push", "`write:repository`"]);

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
