//! A pull request that people edit too, on GitHub and GitLab.

use serde_json::{Value, json};
use stowbox_git::forge::ForgeKind::{GitHub, GitLab};
use stowbox_git::forge::{Published, PullRequestSpec};

use crate::support::{BRANCH, FAKED, Fake, WANTED};

const DRAFT: PullRequestSpec = PullRequestSpec { draft: true, ..WANTED };

fn edit(fake: &Fake, mut fields: Value) {
    (fields["repo"], fields["number"]) = (json!(fake.path), json!(1));
    fake.tell("pulls", fields);
}

fn publish(fake: &Fake, wanted: PullRequestSpec) -> Published {
    fake.forge.open_or_update(&wanted).unwrap()
}

fn body(fake: &Fake) -> String {
    fake.only_pull()["body"].as_str().unwrap().into()
}

#[test]
fn a_hold_outlasts_runs_that_fail_and_runs_that_pass() {
    for (kind, title) in [(GitHub, "A title"), (GitLab, "Draft: A title")] {
        let fake = Fake::start(kind);
        publish(&fake, WANTED);
        edit(&fake, json!({"draft": true, "title": title}));
        for wanted in [WANTED, DRAFT, WANTED] {
            assert!(publish(&fake, wanted).draft && fake.only_pull()["draft"] == true);
        }
        // Once it is lifted, the state is stowbox's again.
        edit(&fake, json!({"draft": false, "title": "A title"}));
        assert!(publish(&fake, DRAFT).draft && !publish(&fake, WANTED).draft);
    }
}

#[test]
fn a_persons_title_on_stowboxs_own_draft_is_a_hold() {
    for kind in FAKED {
        let fake = Fake::start(kind);
        publish(&fake, DRAFT);
        edit(&fake, json!({"title": "Draft: do not merge"}));
        assert!(publish(&fake, WANTED).warnings[0].contains("stays a draft"));
        let pull = fake.only_pull();
        assert_eq!((&pull["title"], &pull["draft"]), (&json!("Draft: do not merge"), &json!(true)));
    }
}

#[test]
fn a_draft_that_a_person_made_ready_and_a_draft_again_is_theirs() {
    let fake = Fake::start(GitHub);
    publish(&fake, DRAFT);
    edit(&fake, json!({"draft": false}));
    assert!(!publish(&fake, DRAFT).draft);
    edit(&fake, json!({"draft": true}));
    assert!(publish(&fake, WANTED).draft);
}

#[test]
fn a_change_of_state_whose_answer_was_lost_is_not_taken_for_a_persons() {
    let fake = Fake::start(GitHub);
    publish(&fake, WANTED);
    for wanted in [DRAFT, WANTED, DRAFT, WANTED] {
        fake.tell("fail", json!({"match": "graphql", "drop": true}));
        publish(&fake, wanted);
        assert_eq!(fake.only_pull()["draft"], wanted.draft);
        assert!(!body(&fake).contains("changing"));
    }
}

#[test]
fn a_run_with_nothing_new_to_say_writes_nothing() {
    for kind in FAKED {
        let fake = Fake::start(kind);
        publish(&fake, WANTED);
        edit(&fake, json!({"body": format!("{}\n\nMine", body(&fake)).replace('\n', "\r\n")}));
        let before = fake.read("requests").len();
        publish(&fake, WANTED);
        assert!(fake.read("requests")[before..].iter().all(|it| it["method"] == "GET"));
    }
}

#[test]
fn only_the_thread_knows_its_pull_request_once_the_markers_are_gone() {
    let fake = Fake::start(GitLab);
    let authorship = publish(&fake, WANTED).authorship;
    edit(&fake, json!({"body": "Mine"}));
    assert_eq!((publish(&fake, DRAFT).authorship, body(&fake)), (None, "Mine".into()));
    assert!(publish(&fake, PullRequestSpec { authorship: authorship.as_ref(), ..DRAFT }).draft);
    assert!(body(&fake).starts_with("Mine\n\n<!-- stowbox:begin"));
}

#[test]
fn one_that_a_colleagues_stowbox_opened_is_theirs() {
    for kind in FAKED {
        let fake = Fake::start(kind);
        publish(&fake, WANTED);
        edit(&fake, json!({"author": "colleague"}));
        let before = fake.only_pull();
        assert_eq!(
            publish(&fake, PullRequestSpec { body: "Other", runs: &["other"], ..DRAFT }).authorship,
            None
        );
        assert_eq!(fake.only_pull(), before);
    }
}

#[test]
fn the_first_releases_body_becomes_a_block_and_peoples_lines_stay() {
    let old = "Above\n\n> **This is a draft.** This is a draft, because it failed.\n\n### Task\n\n\
               ````text\nAdd a\n```\n````\n\nBetween\n\n### The agent's last words\n\n```text\nDone\n```\n\n\
               ### Check failed\n\n```text\nmake\n```\n\n\
               ### Notes\n\n- a note\n\n---\nstowbox run 7903b5c1a960\n\nBelow";
    for saved in [old.to_owned(), old.replace('\n', "\r\n")] {
        let fake = Fake::start(GitLab);
        fake.tell("pulls", json!({"repo": fake.path, "head": BRANCH, "base": "release", "title": "Draft: Add a", "draft": true, "body": saved}));
        publish(&fake, WANTED);
        let (pull, body) = (fake.only_pull(), body(&fake));
        assert_eq!([&pull["title"], &pull["base"]], ["A title", "release"]);
        let lines = body.lines().filter(|line| !line.is_empty() && !line.starts_with("<!--"));
        assert_eq!(Vec::from_iter(lines), ["Above", "A body", "Between", "Below"]);
    }
}

#[test]
fn labels_and_reviewers_are_finished_by_a_retry_and_never_added_again() {
    for (kind, asked) in [(GitHub, ["ann", "acme/web"]), (GitLab, ["ann", "bob"])] {
        let fake = Fake::start(kind);
        let roles = json!({"ann": "write", "bob": "write"});
        fake.tell("settings", json!({"roles": roles, "teams": {"acme/web": ["bob"]}}));
        let (labels, reviewers) =
            (&["agent".into()], &["nobody".into(), "@ann".into(), "web".into()]);
        let wanted = PullRequestSpec { labels, reviewers, ..WANTED };
        fake.tell("fail", json!({"match": "POST", "drop": true}));
        let warnings = publish(&fake, wanted).warnings;
        assert!(
            matches!(&warnings[..], [only] if only.starts_with("nobody was not")),
            "{warnings:?}"
        );
        let pull = fake.only_pull();
        assert_eq!([&pull["labels"], &pull["reviewers"]], [&json!(["agent"]), &json!(asked)]);

        edit(&fake, json!({"labels": [], "reviewers": []}));
        publish(&fake, PullRequestSpec { body: "Other", ..wanted });
        let pull = fake.only_pull();
        assert_eq!([&pull["labels"], &pull["reviewers"]], [&json!([]); 2]);
    }
}
