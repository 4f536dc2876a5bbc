//! A pull request's URL in place of a run's id, and `--read-only` beside a forge.

use serde_json::json;

use crate::pull_requests::FakeForge;
use crate::support::{Gitea, Model, Served, TestEnv, text};

/// Opens a pull request as a colleague would, and returns its URL.
fn open_by_hand(gitea: &Gitea) -> String {
    let file =
        json!({"branch": "main", "new_branch": "theirs", "content": "", "message": "Add it"});
    gitea.api("contents/theirs", Some(file));
    let pull =
        json!({"head": "theirs", "base": "main", "title": "Their title", "body": "Their text"});
    text(&gitea.api("pulls", Some(pull)), "html_url").to_owned()
}

#[test]
fn a_pasted_url_names_the_thread_that_has_the_pull_request() {
    for (kind, tab) in [("github", "/files#diff-3f2a"), ("gitlab", "/diffs?view=inline")] {
        let mut env = TestEnv::new();
        let forge = FakeForge::start(&mut env, kind);
        let first = env.record_of(&forge.options(&[]), "echo a >a");
        let url = format!("{}{tab}", text(&first, "pull_request"));
        let second = env.record_of(&["--continue", &url], "echo b >b");
        assert_eq!((&second["thread"], &second["workspace"]), (&first["id"], &first["workspace"]));
        assert!(env.stowbox(&["diff", &url]).success().stdout().contains("+++ b/b"));

        env.lose_state();
        env.run(&["--continue", &url, "--forge", kind], "touch c").success();
        assert_eq!(forge.remote.files(&env, "work"), ["README.md", "a", "b", "c"]);
        forge.pull_request();

        let server = Served::start(&env);
        assert!(server.client().stowbox(&["diff", &url]).success().stdout().contains("b/c"));
    }
}

#[test]
fn a_url_earns_no_token_and_no_access_for_a_servers_caller() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "github");
    let url = format!("{}/acme/shop/pull/7", forge.server.url());
    env.run(&["--continue", &url], "true").exits_with(125).says("--forge");
    env.run(&["--continue", &url.replace("pull", "issues")], "true")
        .exits_with(125)
        .says("pull request's URL");
    let run = json!({"continue": url, "forge": "github", "command": ["true"]});
    Served::start(&env).post("/runs", run).fails(403, "private address");
}

#[test]
#[ignore = "needs Gitea and Claude Code: run scripts/test"]
fn a_colleagues_pull_request_is_reviewed_and_then_continued() {
    let mut env = TestEnv::new();
    let gitea = Gitea::new(&mut env);
    let model = Model::start(&mut env, "claude", &["echo line >>lines; git push"]);
    let url = format!("{}/files", open_by_hand(&gitea));
    gitea.api("issues/1/comments", Some(json!({"body": "MARK-PLEASE-RENAME"})));
    let comments = || gitea.api("issues/1/comments", None).as_array().unwrap().len();

    let on_it = ["run", "--continue", &url, "--forge", "gitea", "--agent", "claude"];
    let answer = env.stowbox(&[&on_it[..], &["--read-only", "MARK-QUESTION"]].concat()).success();
    assert_eq!(answer.says("edits to lines were undone").stdout(), "All done.\n");
    assert!(model.last_request().contains("This run is read-only"));
    assert_eq!(gitea.copy(&env).files(&env, "theirs"), ["README.md", "theirs"]);
    assert_eq!(comments(), 1);

    env.stowbox(&["run", "--continue", &url]).success().says("/pulls/1: 1");
    assert!(model.last_request().contains("MARK-QUESTION"), "the conversation goes on");
    assert_eq!(gitea.copy(&env).file(&env, "theirs", "lines"), "line");
    let pull_request = gitea.pull_request();
    assert_eq!(
        (text(&pull_request, "title"), text(&pull_request, "body")),
        ("Their title", "Their text")
    );

    let clone = gitea.url.replace("://", &format!("://x:{}@", gitea.token));
    env.host(&format!("git clone -q {clone} co; git -C co remote set-url origin {}", gitea.url));
    assert_eq!(env.host(&format!("cd co; {} checkout {url}; cat lines", env.binary())), "line\n");
}

#[test]
fn the_token_of_a_read_only_run_reads_and_does_not_write() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "github");
    let first = env.record_of(&forge.options(&[]), "touch a");
    let before = forge.pull_request();
    let script = format!(
        r#"call() {{ curl -s -o /dev/null -w '%{{http_code}} ' -H "Authorization: token $GITHUB_TOKEN" "$@"; }}
           api={}/api/v3/repos/acme/shop
           call $api/pulls/1; call $api/issues/1/comments -d '{{"body": "hello"}}'"#,
        forge.server.url()
    );
    let follow_up = ["--continue", text(&first, "id"), "--read-only"];
    assert_eq!(env.run(&follow_up, &script).success().stdout(), "200 403 ");
    assert_eq!(forge.pull_request(), before);
    assert_eq!(env.run(&follow_up[..2], &script).success().stdout(), "200 201 ");
}

#[test]
#[ignore = "needs Gitea: run scripts/test"]
fn a_pull_request_that_does_not_exist_is_not_blamed_on_the_token() {
    let mut env = TestEnv::new();
    let gitea = Gitea::new(&mut env);
    let url = format!("{}/pulls/99", gitea.url.trim_end_matches(".git"));
    let refused = env.run(&["--continue", &url, "--forge", "gitea"], "true").exits_with(125);
    assert!(!refused.says("has no pull request 99").stderr().contains("GITEA_TOKEN"));
}
