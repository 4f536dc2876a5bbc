//! Pull requests on a real Gitea, and on fakes of GitHub Enterprise and GitLab.

use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Gitea, Remote, Server, TestEnv, http, text};

pub(crate) const TOKEN: &str = "made-up-forge-token-0123456789";

pub(crate) struct FakeForge {
    pub(crate) server: Server,
    pub(crate) remote: Remote,
    pub(crate) url: String,
    kind: &'static str,
}

impl FakeForge {
    pub(crate) fn start(env: &mut TestEnv, kind: &'static str) -> Self {
        let remote = Remote::with(env, "forge/acme/shop.git", "echo hello >README.md");
        let check = std::env::var("STOWBOX_TEST_GITHUB_CHECK").unwrap_or_default();
        let server = Server::start(
            "forge_server.py",
            &["--repos", env.path("forge").to_str().unwrap(), "--token", TOKEN, "--check", &check],
        );
        env.set(if kind == "github" { "GH_ENTERPRISE_TOKEN" } else { "GITLAB_TOKEN" }, TOKEN);
        Self { url: format!("{}/acme/shop.git", server.url()), server, remote, kind }
    }

    pub(crate) fn options<'a>(&'a self, more: &[&'a str]) -> Vec<&'a str> {
        [&["--repo", &self.url, "--forge", self.kind, "--branch", "work"], more].concat()
    }

    pub(crate) fn control(&self, what: &str, body: Option<Value>) -> Value {
        let method = if body.is_some() { Method::POST } else { Method::GET };
        http(method, &format!("{}/_fake/{what}", self.server.url()), "", body)
    }

    #[track_caller]
    pub(crate) fn pull_request(&self) -> Value {
        let all = self.control("pulls", None);
        assert_eq!(all.as_array().unwrap().len(), 1, "{all:#}");
        all[0].clone()
    }
}

#[test]
fn a_pull_request_opens_and_a_second_run_on_the_branch_updates_it() {
    for kind in ["github", "gitlab"] {
        let mut env = TestEnv::new();
        let forge = FakeForge::start(&mut env, kind);
        forge.remote.git(&env, "branch -m main trunk");
        let first = env.record_of(&forge.options(&["--task", "Add a"]), "touch a");
        let opened = forge.pull_request();
        assert_eq!((text(&opened, "title"), text(&opened, "base")), ("Add a", "trunk"));
        assert!(text(&opened, "body").contains(text(&first, "id")));

        let second = env.record_of(&forge.options(&["--task", "Add b"]), "touch b");
        assert_eq!(text(&second, "pull_request"), text(&first, "pull_request"));
        assert!(text(&forge.pull_request(), "body").contains(text(&second, "id")));
        assert_eq!(forge.remote.files(&env, "work"), ["README.md", "a", "b"]);
    }
}

#[test]
fn a_run_that_did_not_end_well_opens_a_draft_that_says_why() {
    let conflict = "git switch -qc other; echo 1 >README.md; git commit -qam 1; git switch -q -
                    echo 2 >README.md; git commit -qam 2; git merge other || true";
    let cases: [(&[&str], &str, i32, &str); 4] = [
        (&[], "touch a; exit 3", 3, "failed with exit code 3"),
        (&["--timeout", "5s"], "touch a; sleep 300", 124, "timed out"),
        (&[], conflict, 0, "in the middle of a merge"),
        (&["--draft"], "touch a", 0, ""),
    ];
    for (options, script, code, reason) in cases {
        let mut env = TestEnv::new();
        let forge = FakeForge::start(&mut env, "github");
        env.run(&forge.options(options), script).exits_with(code).says("(draft)");
        let opened = forge.pull_request();
        assert!(opened["draft"] == true && text(&opened, "body").contains(reason), "{opened:#}");
    }
}

#[test]
fn no_pull_request_opens_without_changes_or_when_none_is_wanted() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "gitlab");
    env.record_of(&forge.options(&[]), "true");
    let unpushed = env.record_of(&forge.options(&["--no-push"]), "touch a");
    assert_eq!(
        (forge.remote.refs(&env), &unpushed["pushed"]),
        (vec!["main".to_owned()], &json!(false))
    );
    env.record_of(&forge.options(&["--no-pr"]), "touch a");
    assert_eq!(forge.remote.refs(&env), ["main", "work"]);
    assert_eq!(forge.control("pulls", None), json!([]));
}

#[test]
fn a_sweep_with_no_environment_opens_the_pull_request_that_the_forge_was_down_for() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "github");
    forge.control("fail", Some(json!({"status": 503, "count": 1000, "match": "/api/"})));
    let record = env.run(&forge.options(&["--json"]), "touch a").exits_with(75).json();
    env.host(&format!("! grep -rl {TOKEN} state"));

    forge.control("fail", Some(json!({"status": 503, "count": 0})));
    env.unset("GH_ENTERPRISE_TOKEN").stowbox(&["sweep"]).success();
    assert!(env.show(text(&record, "id"))["pull_request"].is_string());
    forge.pull_request();
    env.assert_nothing_left();
}

#[test]
fn deliver_uses_its_callers_token_when_the_runs_has_expired() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "github");
    let id = env.create(&forge.options(&[]));
    env.exec(&id, "touch a").success();
    forge.control("settings", Some(json!({"token": "a-newer-token"})));
    env.stowbox(&["stop", &id]).exits_with(75);
    env.unset("GH_ENTERPRISE_TOKEN").set("GITHUB_ENTERPRISE_TOKEN", "a-newer-token");
    env.stowbox(&["deliver", &id]).success();
    forge.pull_request();
}

#[test]
fn a_token_goes_only_to_its_own_forge() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "github");
    env.run(&["--repo", &forge.url], "true").exits_with(125);
    env.run(&["--repo", &forge.url, "--forge", "gitlab"], "true").exits_with(125);
    env.run(&forge.options(&[]), "true").success();
}

#[test]
fn a_token_may_come_from_the_url_or_the_credential_helper_and_is_never_shown() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "github");
    env.unset("GH_ENTERPRISE_TOKEN");
    let url = forge.url.replace("://", &format!("://x:{TOKEN}@"));
    let output = env.run(
        &["--repo", &url, "--forge", "github", "--branch", "work", "--json"],
        "git remote -v; touch a",
    );
    assert!(!output.success().to_string().contains(TOKEN));
    env.host(&format!("! grep -rl {TOKEN} state"));

    env.write("home/.git-credentials", format!("{url}\n"));
    env.write("home/.gitconfig", "[credential]\nhelper = store\n");
    assert!(env.record_of(&forge.options(&[]), "touch b")["pull_request"].is_string());
}

#[test]
#[ignore = "needs Gitea: run scripts/test"]
fn a_killed_keepers_work_becomes_a_draft_on_gitea() {
    let mut env = TestEnv::ordinary();
    let gitea = Gitea::new(&mut env);
    env.run(&[&gitea.options()[..], &["-d"]].concat(), "echo unsaved >work; sleep 300").success();
    let record = env.wait_for_file("work");
    crate::lifecycle::signal_keeper(&record, Signal::KILL);

    env.unset("GITEA_TOKEN").stowbox(&["sweep"]).success();
    assert!(text(&gitea.pull_request(), "title").starts_with("WIP:"));
    assert_eq!(gitea.copy(&env).files(&env, text(&record, "branch")), ["README.md", "work"]);
    env.assert_nothing_left();
}

#[test]
fn an_enterprise_host_gets_the_token_that_gh_would_send_it_and_never_github_coms() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "github");
    env.unset("GH_ENTERPRISE_TOKEN").set("GH_TOKEN", TOKEN).set("GITHUB_TOKEN", TOKEN);
    env.run(&forge.options(&[]), "true").exits_with(125).says("GH_ENTERPRISE_TOKEN");

    env.set("GH_TOKEN", "another").set("GITHUB_SERVER_URL", forge.server.url());
    env.run(&forge.options(&[]), "true").success();

    env.set("GITHUB_TOKEN", "another").set("GITHUB_ENTERPRISE_TOKEN", "another");
    env.set("GH_ENTERPRISE_TOKEN", TOKEN).run(&forge.options(&[]), "touch a").success();
    forge.pull_request();
}

#[test]
fn a_token_that_is_named_for_one_host_goes_to_no_other() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "gitlab");
    env.set("GITLAB_HOST", "git.example.test").run(&forge.options(&[]), "true").exits_with(125);
    env.set("GITLAB_HOST", forge.server.url()).run(&forge.options(&[]), "true").success();

    env.unset("GITLAB_TOKEN");
    for (host, code) in [("git.example.test", 125), (&forge.server.address(), 0)] {
        env.stowbox_with_input(&["secret", "set", "GITLAB_TOKEN", "--host", host], TOKEN).success();
        env.run(&forge.options(&[]), "true").exits_with(code);
    }
}

#[test]
fn a_token_that_stands_as_the_urls_user_name_opens_the_pull_request_and_is_masked() {
    let token = "made-up-token-that-has-forty-characters0";
    for login in [format!("{token}:x-oauth-basic"), token.to_owned()] {
        let mut env = TestEnv::new();
        let forge = FakeForge::start(&mut env, "github");
        forge.control("settings", Some(json!({"token": token})));
        let url = forge.url.replace("://", &format!("://{login}@"));
        let script = format!("touch a; printf %s {} {}", &token[..9], &token[9..]);
        let output = env.run(&["--repo", &url, "--forge", "github"], &script).success();
        assert!(!output.to_string().contains(token));
        forge.pull_request();
    }
}

#[test]
fn a_database_that_fails_while_the_token_is_looked_up_is_waited_for() {
    let mut env = TestEnv::new().on_sqlite();
    let forge = FakeForge::start(&mut env, "gitlab");
    let store = ["secret", "set", "GITLAB_TOKEN", "--host", &forge.server.address()];
    env.unset("GITLAB_TOKEN").stowbox_with_input(&store, TOKEN).success();
    let id = env.create(&forge.options(&[]));
    env.exec(&id, "touch a").success();
    let alter = |change: &str| {
        let python = "import sqlite3, sys; sqlite3.connect(sys.argv[1], 60).execute(sys.argv[2])";
        env.host(&format!("python3 -c '{python}' state/state.db 'ALTER TABLE {change}'"));
    };

    alter("secrets RENAME TO away");
    env.stowbox(&["stop", &id]).exits_with(75).says("the state database failed");
    assert_eq!(env.show(&id)["delivery_error"]["kind"], "temporary");
    alter("away RENAME TO secrets");
    env.stowbox(&["sweep"]).success();
    forge.pull_request();
    env.assert_nothing_left();
}

#[test]
fn a_forge_setting_with_no_repository_sends_its_token_only_to_the_named_site() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "gitlab");
    env.write("state/config.toml", "forge = 'gitlab'");
    env.write("repo.toml", format!("repo = '{}'", forge.url));
    env.write("both.toml", format!("repo = '{}'\nforge = 'gitlab'", forge.url));
    let on_it = ["--repo", forge.url.as_str()];
    for options in [&on_it, &["--config", "repo.toml"]] {
        env.run(options, "true").exits_with(125).says("GITLAB_TOKEN is for").says("GITLAB_HOST");
    }
    env.run(&forge.options(&[]), "true").success();
    env.run(&["--config", "both.toml"], "true").success();
    env.set("GITLAB_HOST", forge.server.url()).run(&on_it, "touch a").success();
    forge.pull_request();

    // `gh` itself sends an Enterprise token to any host.
    env.unset("GITLAB_HOST").write("state/config.toml", "forge = 'github'");
    env.set("GH_ENTERPRISE_TOKEN", TOKEN).set("GH_HOST", "git.example.test");
    env.run(&on_it, "true").exits_with(125);
    env.set("GH_HOST", forge.server.url()).run(&on_it, "true").success();
}
