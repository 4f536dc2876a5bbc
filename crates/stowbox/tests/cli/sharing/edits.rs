//! What people do to a pull request outlasts a follow-up.

use serde_json::json;

use super::{Site, on_each_forge, recover};
use crate::pull_requests::FakeForge;
use crate::support::{TestEnv, text};

#[test]
#[ignore = "needs Gitea: run scripts/test"]
fn a_reviewers_title_text_and_hold_stay() {
    on_each_forge(|env, site| {
        let id = site.start(env, &["--task", "Add a"], "touch a");
        let inside = site.body().replace("<!-- stowbox:end", "Inside\n\n<!-- stowbox:end");
        let body = format!("Above\n\n{inside}\n\nBelow").replace('\n', "\r\n");
        site.edit(json!({"title": "WIP: do not merge", "draft": true, "body": body}));

        for file in ["b", "c"] {
            let record = env.record_of(&["--continue", &id], &format!("touch {file}"));
            let (pull, body) = (site.pull(), site.body());
            assert_eq!((text(&pull, "title"), &pull["draft"]), ("WIP: do not merge", &json!(true)));
            assert_eq!(record["draft"], true);
            assert!(body.starts_with("Above\r\n") && body.ends_with("\r\nBelow"), "{body}");
            assert!(body.contains(text(&record, "id")) && body.matches("Inside").count() == 1);
        }
    });
}

#[test]
#[ignore = "needs Gitea: run scripts/test"]
fn edits_in_the_block_stay_where_they_were_made_and_a_new_title_can_be_a_drafts() {
    on_each_forge(|env, site| {
        let task =
            "Add a\n\nIt does not round.\n\n| Land | Rate |\n|---|---|\n| US | 9 |\n\nFixes #7";
        let id = site.start(env, &["--task", task, "--check", "test ! -e b"], "touch a");
        let body = site.body().replace("It does not round.", "").replace("| 9 |", "| 12 |");
        site.edit(json!({"title": "SHOP-12", "body": body.replace("Fixes #7", "Part of #7")}));

        for (script, is_broken) in [("touch b", true), ("rm b", false)] {
            env.run(&["--continue", &id], script).exits_with(is_broken.into());
            let (pull, body) = (site.pull(), site.body());
            assert!(
                body.contains("|---|---|\n| US | 12 |\n") && body.ends_with("end -->"),
                "{body}"
            );
            assert!(["round", "| 9 |", "Fixes"].iter().all(|it| !body.contains(it)), "{body}");
            for once in ["Part of #7", "Follow-up", " Check "] {
                assert_eq!(body.matches(once).count(), 1, "{body}");
            }
            assert_eq!([body.contains("Not ready"), body.contains("Check failed")], [is_broken; 2]);
            assert!(pull["draft"] == is_broken && text(&pull, "title").ends_with("SHOP-12"));
        }
        assert_eq!(site.pull()["title"], "SHOP-12");
    });
}

#[test]
#[ignore = "needs Gitea: run scripts/test"]
fn another_thread_adds_to_the_description_and_takes_down_the_old_verdict() {
    on_each_forge(|env, site| {
        let id = site.start(env, &["--task", "Add a\n\nWith care.", "--check", "true"], "touch a");
        let before = site.body();
        site.start(env, &["--task", "Only look"], "true");
        assert_eq!(site.body(), before);

        site.start(env, &["--task", "Add b\n\nIn haste."], "touch b");
        let both = "With care.\n\n### Follow-up: Add b\n\nIn haste.\n";
        assert!(site.body().contains(both) && !site.body().contains("Check"), "{}", site.body());
        env.record_of(&["--continue", &id], "touch c");
        let body = site.body();
        assert!(body.contains(both) && body.contains("Check passed"), "{body}");
        assert_eq!(body.matches("Add b").count(), 1, "another's commit is listed: {body}");
        assert_eq!(site.pull()["title"], "Add a");
    });
}

#[test]
fn a_token_that_may_not_ask_who_it_is_keeps_its_threads_and_only_comments_on_anothers() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "github");
    forge.control("fail", Some(json!({"match": "/v3/user", "status": 403, "count": 1000})));
    let site = Site::Fake(forge);
    env.die_at("after-pull-request");
    env.run(&site.options(&["--draft", "--task", "Add a\n\nMine.", "--check", "true"]), "touch a");
    recover(&env);
    assert!(site.comments(false).is_empty());

    env.run(&site.options(&["--task", "Add b"]), "touch b").success().says("1 posted");
    let (pull, body) = (site.pull(), site.body());
    assert!(pull["title"] == "Add a" && pull["draft"] == true, "{pull}");
    assert!(body.contains("Mine.") && body.contains("Check not run"), "{body}");
    assert!(!body.contains("Add b") && site.comments(false)[0].contains("Add b"));
}

#[test]
#[ignore = "needs Gitea: run scripts/test"]
fn a_body_that_a_person_replaced_gains_a_new_block() {
    on_each_forge(|env, site| {
        let id = site.start(env, &[], "touch a");
        site.edit(json!({"body": "All mine"}));
        env.run(&["--continue", &id], "touch b; exit 3").exits_with(3);
        assert!(site.body().starts_with("All mine\n\n<!-- stowbox:begin"));
        // A look at the work does not finish it.
        env.record_of(&["--continue", &id], "ls");
        assert!(site.pull()["draft"] == true && site.body().contains("exit code 3"));
        env.record_of(&["--continue", &id], "touch c");
        assert!(site.pull()["draft"] == false && !site.body().contains("exit code 3"));
    });
}

#[test]
#[ignore = "needs Gitea: run scripts/test"]
fn a_colleagues_pull_request_gets_one_comment_for_each_run_even_one_that_is_killed() {
    on_each_forge(|env, site| {
        site.start(env, &["--no-pr"], "touch theirs");
        site.open_by_hand("Their title", "Their text");
        let id = site.start(env, &["--task", "Add a"], "touch a");
        assert!(matches!(&site.comments(false)[..], [only] if only.contains(&id)));

        env.die_at("after-comment");
        env.run(&["--continue", &id], "touch b; exit 3");
        recover(env);
        let pull = site.pull();
        assert_eq!([&pull["title"], &pull["body"]], ["Their title", "Their text"]);
        assert_eq!((&pull["draft"], site.comments(false).len()), (&json!(false), 2));
    });
}

#[test]
#[ignore = "needs Gitea: run scripts/test"]
fn a_pull_request_that_was_opened_just_before_a_kill_is_still_the_threads() {
    on_each_forge(|env, site| {
        env.die_at("after-pull-request");
        env.run(&site.options(&["--draft"]), "touch a");
        recover(env);
        assert_eq!(site.pull()["draft"], true);
        site.start(env, &[], "touch b");
        assert_eq!((&site.pull()["draft"], site.comments(false).len()), (&json!(false), 0));
    });
}

#[test]
#[ignore = "needs Gitea: run scripts/test"]
fn a_follow_up_that_changes_no_file_updates_the_verdict_but_opens_no_second_pull_request() {
    on_each_forge(|env, site| {
        let id = site.start(env, &["--check", "test ! -e /data/broken"], "touch a");
        env.run(&["--continue", &id], "touch /data/broken").exits_with(1);
        assert!(site.pull()["draft"] == true && site.body().contains("failed"));
        let record = env.record_of(&["--continue", &id], "rm /data/broken");
        assert!(site.pull()["draft"] == false && !site.body().contains("failed"));
        assert!(record["pull_request"].is_string());

        site.edit(json!({"state": "closed"}));
        let before = site.body();
        env.run(&["--continue", &id], "true").success().says("merged or closed");
        assert_eq!(site.body(), before);
    });
}

#[test]
#[ignore = "needs Gitea: run scripts/test"]
fn the_base_is_sent_only_when_the_user_changes_it() {
    on_each_forge(|env, site| {
        for name in ["release", "next"] {
            match site {
                Site::Fake(forge) => drop(forge.remote.git(env, &format!("branch {name} main"))),
                Site::Gitea(gitea) => {
                    drop(gitea.api("branches", Some(json!({"new_branch_name": name}))))
                }
            }
        }
        let id = site.start(env, &["--base", "main"], "touch a");
        site.edit(json!({"base": "release"}));
        env.record_of(&["--continue", &id], "touch b");
        assert_eq!(site.base(), "release");
        env.record_of(&["--continue", &id, "--base", "next"], "touch c");
        assert_eq!(site.base(), "next");
    });
}

#[test]
#[ignore = "needs Gitea: run scripts/test"]
fn labels_and_reviewers_come_from_the_settings_and_only_at_the_opening() {
    on_each_forge(|env, site| {
        if let Site::Gitea(gitea) = site {
            gitea.api("labels", Some(json!({"name": "agent", "color": "#ffffff"})));
        }
        env.write("state/config.toml", "[pr]\nlabels = ['agent']\nreviewers = ['nobody']");
        let output = env.run(&site.options(&["--json"]), "touch a").success();
        let record = output.json();
        assert!(record["warnings"].to_string().contains("nobody was not asked"), "{record}");
        assert!(site.pull()["labels"].to_string().contains("agent"));

        site.edit(json!({"labels": []}));
        env.record_of(&["--continue", text(&record, "id")], "touch b");
        assert_eq!(site.pull()["labels"], json!([]));
    });
}
