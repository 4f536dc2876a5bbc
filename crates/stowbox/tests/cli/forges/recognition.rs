//! Self-hosted forges that `--forge` does not name.

use serde_json::json;

use super::change_repository;
use crate::pull_requests::FakeForge;
use crate::support::{Gitea, Remote, TestEnv, required, text};
use crate::terminal::Terminal;

#[test]
#[ignore = "needs Gitea: run scripts/test"]
fn a_terminal_is_asked_once_before_a_forge_gets_the_token() {
    let mut env = TestEnv::new();
    let gitea = Gitea::new(&mut env);
    let run = ["run", "--repo", &gitea.url, "--", "touch", "a"];
    // The repository is private, so the clone shows whether the token was sent.
    env.stowbox(&run).exits_with(125).says("looks like Gitea").says("--forge gitea");

    for (answer, code) in [("\n", 125), ("y\n", 0)] {
        env.host("rm -f state/forges.json");
        let mut terminal = Terminal::open(&env, &run);
        terminal.expect("looks like Gitea. Send it your Gitea token");
        terminal.expect("[y/N]");
        terminal.types(answer);
        assert_eq!(terminal.exit_code(), Some(code));
        assert_eq!(Terminal::open(&env, &run).exit_code(), Some(code));
    }
    env.stowbox(&run).success();
    assert_eq!(gitea.api("pulls", None).as_array().unwrap().len(), 3);
}

#[test]
#[ignore = "needs Gitea: run scripts/test"]
fn a_push_to_a_forge_that_nobody_named_says_why_it_has_no_pull_request() {
    let mut env = TestEnv::new();
    let gitea = Gitea::new(&mut env);
    change_repository(&gitea, json!({"private": false}));
    let url = gitea.url.replace("://", &format!("://x:{}@", gitea.token));
    let record = env.record_of(&["--repo", &url], "touch a");
    let why = text(&record, "no_pull_request");
    assert!(record["pushed"] == true && why.contains("looks like Gitea"), "{record:#}");
    assert!(env.stowbox(&["show", text(&record, "id")]).stdout().contains(why));

    env.set("GITEA_INSTANCE_URL", required("GITEA_URL"));
    let record = env.record_of(&["--repo", &gitea.url], "touch a");
    assert_eq!(record["pull_request"], gitea.pull_request()["html_url"]);
    assert!(record["no_pull_request"].is_null());
}

#[test]
fn a_run_on_a_folder_says_why_it_has_no_pull_request() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    let on_main = ["--branch", "main", "--allow-default-branch"];
    for (options, script, why) in [
        (&[][..], "touch a", "the repository is a folder, on no forge"),
        (&[], "true", "the run pushed no change"),
        (&on_main, "touch a", "the work was pushed straight to its base"),
    ] {
        let output = env.run(&[&["--json", "--repo", &remote.path], options].concat(), script);
        assert_eq!(output.success().says(&format!("none: {why}")).json()["no_pull_request"], why);
    }
}

#[test]
fn github_enterprise_and_gitlab_are_recognised_with_no_token() {
    for (kind, name) in [("github", "GitHub"), ("gitlab", "GitLab")] {
        let mut env = TestEnv::new();
        let forge = FakeForge::start(&mut env, kind);
        forge.control("access", Some(json!({"kind": kind})));
        let refused = env.run(&["--repo", &forge.url], "true").exits_with(125);
        refused.says(&format!("looks like {name}")).says(&format!("--forge {kind}"));
        // It lists the requests that had a token.
        assert_eq!(forge.control("requests", None), json!([]));
    }
}

#[test]
#[ignore = "needs Gitea: run scripts/test"]
fn work_is_delivered_to_a_forge_that_is_named_after_the_run() {
    let mut env = TestEnv::new();
    let gitea = Gitea::new(&mut env);
    change_repository(&gitea, json!({"private": false}));
    let site = required("GITEA_URL");
    let run = env.run(&["--json", "--repo", &gitea.url], "touch a").exits_with(75);
    let record = run.says("looks like Gitea").says(&format!("GITEA_INSTANCE_URL={site}")).json();
    let deliver = ["deliver", text(&record, "id")];
    env.stowbox(&deliver).says("looks like Gitea");
    assert_eq!(gitea.copy(&env).refs(&env), ["main"]);

    env.set("GITEA_INSTANCE_URL", site);
    env.stowbox(&deliver).success();
    assert_eq!(gitea.pull_request()["head"]["ref"], record["branch"]);
}
