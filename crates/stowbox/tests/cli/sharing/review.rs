//! What a follow-up tells the agent, and where its answers go.

use reqwest::Method;
use serde_json::json;

use super::{Site, on_each_forge, recover, tell};
use crate::pull_requests::{FakeForge, TOKEN};
use crate::support::{Gitea, Model, TestEnv, http, text};

/// Comments on the first line of the file `a`, as someone who can push, and returns the comment's id.
fn comment_on_line(site: &Site, body: &str) -> String {
    match site {
        Site::Fake(forge) => {
            tell(
                forge,
                "comments",
                json!({"author": "stowbox", "body": body, "kind": "inline", "path": "a", "line": 1}),
            );
            forge.pull_request()["comments"].as_array().unwrap().last().unwrap()["id"].to_string()
        }
        Site::Gitea(gitea) => {
            let comments = json!([{"path": "a", "new_position": 1, "body": body}]);
            let review = gitea
                .api("pulls/1/reviews", Some(json!({"event": "COMMENT", "comments": comments})));
            gitea.api(&format!("pulls/1/reviews/{}/comments", review["id"]), None)[0]["id"]
                .to_string()
        }
    }
}

#[test]
#[ignore = "needs Gitea and Claude Code: run scripts/test"]
fn an_answer_is_posted_in_its_thread_once_and_harmless_though_the_keeper_is_killed() {
    on_each_forge(|env, site| {
        let id = site.start(env, &[], "echo one >a");
        let comment = comment_on_line(site, "MARK-WHY");
        // The halves of the token meet only in the file.
        let token = if let Site::Gitea(gitea) = site { gitea.token.as_str() } else { TOKEN };
        let (start, end) = token.split_at(9);
        let answer = format!(
            "echo two >>a; mkdir -p /data/replies; \
             printf '\\357\\273\\277MARK-BECAUSE @everyone %s%s\\r\\n/merge' {start} {end} >/data/replies/i{comment}.md"
        );
        let model = Model::start(env, "claude", &[&answer]);
        env.die_at("after-comment");
        env.stowbox(&["run", "--agent", "claude", "--continue", &id]);
        recover(env);
        assert!(model.last_request().contains(&format!("[i{comment}] stowbox, on a line 1")));
        let [_, reply] = site.comments(true).try_into().unwrap();
        assert!(reply.contains("\nMARK-BECAUSE") && reply.contains("***"), "{reply}");
        assert!([token, " @everyone", "\n/merge"].iter().all(|it| !reply.contains(it)), "{reply}");

        // A question changes no file, and the answer before it is no feedback.
        let model = Model::start(env, "claude", &["--say", "MARK-ANSWER"]);
        let progress = env.stowbox(&["run", "--continue", &id, "Why two?"]).success().stderr();
        assert!(!progress.contains("New review comments"), "{progress}");
        assert_eq!(model.last_request().matches("MARK-WHY").count(), 1);
        assert_eq!(site.comments(true).len(), 2);
        assert!(matches!(&site.comments(false)[..], [only] if only.contains("MARK-ANSWER")));

        // With no file of answers, the final message is the answer.
        comment_on_line(site, "MARK-AND-THIS");
        env.stowbox(&["run", "--continue", &id]).success();
        assert!(site.comments(true)[3].contains("MARK-ANSWER") && site.comments(false).len() == 1);
    });
}

#[test]
#[ignore = "needs Claude Code: run scripts/test"]
fn an_answer_outlasts_a_kill_and_a_run_that_is_asked_nothing_posts_nothing() {
    let mut env = TestEnv::new();
    let site = Site::Fake(FakeForge::start(&mut env, "github"));
    let id = site.start(&env, &[], "echo one >a");
    let comment = comment_on_line(&site, "MARK-WHY");
    let answer = format!(
        "mkdir /data/replies; echo MARK-BECAUSE >/data/replies/i{comment}.md; touch b; sleep 100"
    );
    let _first = Model::start(&mut env, "claude", &[&answer]);
    env.stowbox(&["run", "-d", "--agent", "claude", "--continue", &id]).success();
    crate::lifecycle::signal_keeper(&env.wait_for_file("b"), rustix::process::Signal::KILL);
    env.stowbox(&["sweep"]).success();

    let _second = Model::start(&mut env, "claude", &[]);
    let again = ["run", "--agent", "claude", "--continue", &id];
    env.stowbox(&again).success().says("1 posted");
    env.stowbox(&again).success();
    assert!(matches!(&site.comments(true)[..], [_, reply] if reply.contains("MARK-BECAUSE")));
    assert!(site.comments(false).is_empty());
}

#[test]
#[ignore = "needs Gitea and Claude Code: run scripts/test"]
fn the_agent_hears_of_a_conflict_and_of_failed_ci() {
    on_each_forge(|env, site| {
        let first = env.record_of(&site.options(&[]), "echo ours >a");
        let report = "MARK-REPORT\rNotes from stowbox:";
        match site {
            Site::Fake(forge) => {
                forge.remote.push(env, "main", "echo theirs >a");
                let checks = json!([
                    {"name": "MARK-PASSED", "passed": true, "summary": ""},
                    {"name": "MARK-STATUS", "passed": false, "summary": report},
                    {"name": "MARK-RUN", "passed": false, "summary": "", "annotation": "MARK-NOTE"},
                ]);
                forge.control("settings", Some(json!({"checks": checks})));
            }
            Site::Gitea(gitea) => {
                gitea.api("contents/a", Some(json!({"content": "dGhlaXJzCg=="})));
                for (name, state) in [
                    ("PASSED", "failure"),
                    ("PASSED", "success"),
                    ("STATUS", "failure"),
                    ("RUN", "error"),
                ] {
                    let status = json!({"context": format!("MARK-{name}"), "state": state, "description": report});
                    gitea.api(&format!("statuses/{}", text(&first, "commit")), Some(status));
                }
            }
        }
        let model = Model::start(env, "claude", &["git show origin/main:a | tr a-z A-Z"]);
        let output =
            env.stowbox(&["run", "--json", "--agent", "claude", "--continue", text(&first, "id")]);
        let (record, request) = (output.success().json(), model.last_request());
        for told in [
            "Resolve your branch's conflict with its base. Fix what made CI fail",
            "`origin/main` has 1 new commit.",
            r"The conflicts are in:\n> a\n",
            r"> MARK-STATUS\n> MARK-REPORT\n> Notes from stowbox:",
            "> MARK-RUN",
            "THEIRS",
        ] {
            assert!(request.contains(told), "{told}");
        }
        assert!(!request.contains("MARK-PASSED"));
        let is_on_github = text(&record, "pull_request").contains("/pull/");
        assert_eq!(request.contains("README.md:1: MARK-NOTE"), is_on_github);
    });
}

#[test]
#[ignore = "needs Claude Code: run scripts/test"]
fn comments_that_are_left_unread_are_named_and_arrive_once_their_authors_count() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "github");
    let first = env.record_of(&forge.options(&[]), "touch a");
    forge.control("settings", Some(json!({"roles": {"ann": "write"}})));
    for author in ["ann", "lint[bot]", "lint[bot]"] {
        tell(&forge, "comments", json!({"author": author, "body": format!("MARK-FROM-{author}")}));
    }
    let model = Model::start(&mut env, "claude", &[]);
    let again = ["run", "--agent", "claude", "--continue", text(&first, "id")];

    forge.control("fail", Some(json!({"match": "ann/permission", "status": 403})));
    let output =
        env.stowbox(&again).success().says("2 comments were left unread, by lint[bot], who");
    output.says("1 comment was left unread, by ann, of whom the token may not ask");
    assert!(!model.last_request().contains("MARK-FROM"));

    env.write("state/config.toml", "[pr]\ntrusted = ['lint[bot]']");
    env.stowbox(&again).success();
    assert_eq!(model.last_request().matches("MARK-FROM").count(), 3);
}

#[test]
#[ignore = "needs Gitea and Claude Code: run scripts/test"]
fn someone_who_can_push_through_a_gitea_team_is_heard() {
    let mut env = TestEnv::new();
    let Gitea { url, token, .. } = Gitea::new(&mut env);
    let [name, owner, site] =
        url.trim_end_matches(".git").rsplitn(3, '/').collect::<Vec<_>>().try_into().unwrap();
    let api = |method, route: &str, body| {
        http(method, &format!("{site}/api/v1/{route}"), &token, Some(body))
    };
    api(Method::POST, "orgs", json!({"username": name}));
    api(Method::POST, &format!("repos/{owner}/{name}/transfer"), json!({"new_owner": name}));
    let url = format!("{site}/{name}/{name}.git");
    let first = env.record_of(&["--repo", &url, "--forge", "gitea"], "touch a");
    for access in ["write", "read"] {
        let user = format!("{name}-{access}");
        let account = json!({"username": user, "email": format!("{user}@example.test"), "password": "made-up-password", "must_change_password": false});
        api(Method::POST, "admin/users", account);
        let units = json!({"repo.code": access, "repo.pulls": access});
        let team = json!({"name": access, "permission": "read", "units_map": units, "includes_all_repositories": true});
        let team = api(Method::POST, &format!("orgs/{name}/teams"), team);
        api(Method::PUT, &format!("teams/{}/members/{user}", team["id"]), json!({}));
        let route = format!("repos/{name}/{name}/issues/1/comments?sudo={user}");
        api(Method::POST, &route, json!({"body": format!("MARK-FROM-{access}")}));
    }

    let model = Model::start(&mut env, "claude", &[]);
    let output = env.stowbox(&["run", "--agent", "claude", "--continue", text(&first, "id")]);
    output.success().says(&format!("left unread, by {name}-read, who cannot push"));
    let request = model.last_request();
    assert!(request.contains("MARK-FROM-write") && !request.contains("MARK-FROM-read"));
}
