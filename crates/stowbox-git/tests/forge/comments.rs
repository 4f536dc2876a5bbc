//! Reading new comments on GitHub and GitLab.

use serde_json::json;
use stowbox_git::forge::ForgeKind::{self, GitHub, GitLab};
use stowbox_git::forge::{
    CommentCursor, CommentFilter, CommentKind, ForgeError, NewComments, Reply,
};

use crate::support::{FAKED, Fake, WANTED};

fn with_pull_request(kind: ForgeKind) -> Fake {
    let fake = Fake::start(kind);
    fake.forge.open_or_update(&WANTED).unwrap();
    fake.tell("settings", json!({"roles": {"writer": "write", "reader": "read"}}));
    fake
}

fn from_the_start(fake: &Fake) -> NewComments {
    fake.forge.new_comments(1, &CommentCursor::default(), &Default::default()).unwrap()
}

pub(crate) fn bodies(new: &NewComments) -> Vec<&str> {
    new.comments.iter().map(|comment| comment.body.as_str()).collect()
}

#[test]
fn only_comments_by_people_with_write_access_are_read() {
    for kind in FAKED {
        let fake = with_pull_request(kind);
        for author in ["writer", "reader", "stranger", "helpful[bot]"] {
            fake.comment(json!({"author": author, "body": "Inline", "kind": "inline", "path": "a.rs", "line": 7}));
            fake.comment(json!({"author": author, "body": "Review", "kind": "review"}));
            fake.comment(json!({"author": author, "body": "Talk"}));
        }
        let new = from_the_start(&fake);
        assert_eq!(bodies(&new), ["Inline", "Review", "Talk"]);
        assert!(new.comments.iter().all(|comment| comment.author == "writer"));
        assert_eq!(
            Vec::from_iter(new.without_access.keys()),
            ["helpful[bot]", "reader", "stranger"]
        );
        assert_eq!(
            new.comments[0].kind,
            CommentKind::Inline { path: "a.rs".into(), line: Some(7) }
        );
    }
}

#[test]
fn what_nobody_published_is_left_out() {
    for (kind, unpublished) in [(GitHub, &["pending"][..]), (GitLab, &["system", "internal"])] {
        let fake = with_pull_request(kind);
        for kind in unpublished {
            fake.comment(json!({"author": "writer", "body": "Hidden", "kind": kind}));
        }
        fake.comment(json!({"author": "writer", "body": "", "kind": "review"}));
        assert_eq!(from_the_start(&fake).comments, []);
    }
}

#[test]
fn a_stored_cursor_gives_each_comment_once_even_if_it_was_drafted_earlier() {
    let fake = with_pull_request(GitHub);
    fake.comment(json!({"author": "writer", "body": "First"}));
    let stored = serde_json::to_string(&from_the_start(&fake).cursor).unwrap();

    fake.comment(
        json!({"author": "writer", "body": "Late", "id": 1, "time": "2001-01-01T00:00:00Z"}),
    );
    let new = fake
        .forge
        .new_comments(1, &serde_json::from_str(&stored).unwrap(), &Default::default())
        .unwrap();
    assert_eq!(bodies(&new), ["Late"]);
    assert_eq!(fake.forge.new_comments(1, &new.cursor, &Default::default()).unwrap().comments, []);
}

#[test]
fn many_comments_come_in_batches_with_one_question_about_their_author() {
    for kind in FAKED {
        let fake = with_pull_request(kind);
        let written: Vec<String> = (0..230).map(|number| number.to_string()).collect();
        for body in &written {
            fake.comment(json!({"author": "writer", "body": body}));
        }
        let first = from_the_start(&fake);
        let about_access = |request: &&serde_json::Value| {
            ["/members/", "/permission"].iter().any(|it| request["target"].to_string().contains(it))
        };
        assert_eq!(fake.read("requests").iter().filter(about_access).count(), 1);
        let second = fake.forge.new_comments(1, &first.cursor, &Default::default()).unwrap();
        assert!(first.more && !second.more);
        assert_eq!([bodies(&first), bodies(&second)].concat(), written);
    }
}

#[test]
fn a_token_that_may_not_ask_hears_the_owner_and_trusted_accounts_and_leaves_the_rest_for_later() {
    let fake = with_pull_request(GitHub);
    for author in ["writer", "acme", "Lint[bot]", "writer"] {
        fake.comment(json!({"author": author, "body": author}));
    }
    fake.tell("fail", json!({"match": "/permission", "status": 403, "count": 2}));
    let filter = CommentFilter { trusted: &["lint[bot]".into()], authorship: None };
    let new = fake.forge.new_comments(1, &CommentCursor::default(), &filter).unwrap();
    assert_eq!(bodies(&new), ["acme", "Lint[bot]"]);
    assert_eq!(new.unknown_access, [("writer".into(), 2)].into());
    let later = fake.forge.new_comments(1, &new.cursor, &filter).unwrap();
    assert_eq!(bodies(&later), ["writer", "writer"]);
}

#[test]
fn a_resolved_thread_is_skipped_with_its_replies() {
    for kind in FAKED {
        let fake = with_pull_request(kind);
        for (id, body, reply_to) in [(1, "Done", None), (2, "Yes", Some(1)), (3, "Open", None)] {
            fake.comment(json!({"id": id, "author": "writer", "body": body, "kind": "inline", "path": "a", "line": 1, "reply_to": reply_to, "resolved": id == 1}));
        }
        assert_eq!(bodies(&from_the_start(&fake)), ["Open"]);
    }
}

#[test]
fn a_reply_goes_to_its_thread_once_though_the_answer_is_lost_and_is_not_read_back() {
    for kind in FAKED {
        let fake = with_pull_request(kind);
        for (id, reply_to) in [(1, None), (2, Some(1))] {
            fake.comment(json!({"id": id, "author": "writer", "body": "Why?", "kind": "inline", "path": "a", "line": 1, "reply_to": reply_to}));
        }
        let new = from_the_start(&fake);
        let to = Some(new.comments[1].reply_to.clone());
        let replies = [Reply { key: "key".into(), to, text: "Because.".into() }];
        let route = if kind == GitHub { "/replies" } else { "/notes" };
        fake.tell("fail", json!({"match": route, "drop": true}));
        for _ in 0..2 {
            fake.forge.post(1, &replies).unwrap();
        }
        let comments = fake.only_pull()["comments"].as_array().unwrap().clone();
        assert_eq!((comments.len(), &comments[2]["reply_to"]), (3, &json!(1)));
        assert_eq!(
            fake.forge.new_comments(1, &new.cursor, &Default::default()).unwrap().comments,
            []
        );
    }
}

#[test]
fn a_newer_cursor_is_refused() {
    let cursor = serde_json::from_value(json!({"version": 2})).unwrap();
    let error =
        with_pull_request(GitHub).forge.new_comments(1, &cursor, &Default::default()).unwrap_err();
    assert!(matches!(error, ForgeError::NewerCursor { version: 2 }));
}
