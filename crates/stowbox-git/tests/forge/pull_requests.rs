//! Opening and updating pull requests on GitHub and GitLab.

use std::sync::{Arc, Mutex};

use serde_json::json;
use stowbox_git::forge::ForgeKind::{GitHub, GitLab};
use stowbox_git::forge::{Forge, ForgeError, PullRequestSpec};

use crate::support::{BRANCH, FAKED, Fake, TOKEN, WANTED, client};

#[test]
fn a_second_delivery_updates_the_first_pull_request() {
    for kind in FAKED {
        let fake = Fake::start(kind);
        assert_eq!(fake.forge.find(BRANCH).unwrap(), None);
        let first = fake.forge.open_or_update(&WANTED).unwrap();
        assert_eq!(first.number, 1);
        assert!(first.url.starts_with(&format!("{}/{}/", fake.url, fake.path)));

        let changed = PullRequestSpec { title: "New", body: "Newer", base: "release", ..WANTED };
        assert_eq!(fake.forge.open_or_update(&changed).unwrap().url, first.url);
        assert_eq!(fake.forge.find(BRANCH).unwrap().unwrap().url, first.url);
        let pull = fake.only_pull();
        let fields = ["head", "title", "base"].map(|field| pull[field].as_str().unwrap());
        assert_eq!(fields, [BRANCH, "New", "release"]);
        assert!(pull["body"].as_str().unwrap().contains("-->\n\nNewer\n\n<!--"));
    }
}

#[test]
fn draft_goes_on_and_off_whatever_the_title_says() {
    for kind in FAKED {
        let fake = Fake::start(kind);
        for draft in [true, false, true, true, false] {
            let wanted = PullRequestSpec { title: "[Draft] WIP: a \u{202e}plan", draft, ..WANTED };
            fake.forge.open_or_update(&wanted).unwrap();
            let title = if draft && kind == GitLab { "Draft: a plan" } else { "a plan" };
            let pull = fake.only_pull();
            assert_eq!((&pull["draft"], &pull["title"]), (&json!(draft), &json!(title)));
        }
    }
}

#[test]
fn the_title_marks_a_draft_where_github_has_none() {
    let fake = Fake::start(GitHub);
    fake.tell("settings", json!({"drafts": false}));
    for (draft, title) in [(true, "[Draft] A title"), (false, "A title"), (true, "[Draft] A title")]
    {
        fake.forge.open_or_update(&PullRequestSpec { draft, ..WANTED }).unwrap();
        assert_eq!(fake.only_pull()["title"], title);
    }
}

#[test]
fn long_text_is_cut_to_the_forges_limits() {
    let long = "🙂".repeat(300);
    let body = format!("{long}\n\n").repeat(1000);
    for kind in FAKED {
        let fake = Fake::start(kind);
        let wanted = PullRequestSpec { title: &long, body: &body, draft: true, ..WANTED };
        fake.forge.open_or_update(&wanted).unwrap();
        let pull = fake.only_pull();
        assert!(pull["title"].as_str().unwrap().ends_with("🙂…"));
        assert!(pull["body"].as_str().unwrap().ends_with("🙂\n\n…\n\n<!-- stowbox:end -->"));
    }
}

#[test]
fn a_closed_pull_request_and_a_forks_branch_of_the_same_name_are_left_alone() {
    for kind in FAKED {
        let fake = Fake::start(kind);
        for (state, from_fork) in [("closed", false), ("open", true)] {
            let other = json!({"repo": fake.path, "head": BRANCH, "base": "trunk", "state": state, "from_fork": from_fork});
            fake.tell("pulls", other);
        }
        let before = fake.read("pulls");
        assert_eq!(fake.forge.open_or_update(&WANTED).unwrap().number, 3);
        assert_eq!(fake.read("pulls")[..2], before);
    }
}

#[test]
fn a_lost_answer_gives_the_pull_request_that_was_made() {
    for kind in FAKED {
        let fake = Fake::start(kind);
        fake.tell("fail", json!({"match": "POST", "drop": true}));
        assert_eq!(fake.forge.open_or_update(&WANTED).unwrap().number, 1);
        assert_eq!(fake.only_pull()["title"], "A title");
    }
}

#[test]
fn deliveries_that_race_share_one_pull_request() {
    for kind in FAKED {
        let fake = Fake::start(kind);
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| assert_eq!(fake.forge.open_or_update(&WANTED).unwrap().number, 1));
            }
        });
        assert_eq!(fake.read("pulls").len(), 1);
    }
}

#[test]
fn a_brief_outage_is_retried() {
    let fake = Fake::start(GitHub);
    for failure in [
        json!({"status": 502}),
        json!({"status": 429, "headers": {"Retry-After": "1"}}),
        json!({"status": 403, "headers": {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "1"}}),
    ] {
        fake.tell("fail", failure);
        assert_eq!(fake.forge.open_or_update(&WANTED).unwrap().number, 1);
    }
}

#[test]
fn a_long_outage_is_a_temporary_error() {
    let fake = Fake::start(GitLab);
    fake.tell("fail", json!({"status": 503, "count": 100}));
    assert!(fake.forge.open_or_update(&WANTED).unwrap_err().is_temporary());

    // A second request would succeed, so the error shows that none was made.
    fake.tell("fail", json!({"status": 429, "headers": {"Retry-After": "3600"}}));
    let error = fake.forge.open_or_update(&WANTED).unwrap_err();
    assert!(matches!(error, ForgeError::RateLimited { wait, .. } if wait.as_secs() == 3600));
    assert!(error.is_temporary());

    let date = "Fri, 01 Jan 2100 00:00:00 GMT";
    fake.tell("fail", json!({"status": 503, "headers": {"Retry-After": date}}));
    let wait = fake.forge.open_or_update(&WANTED).unwrap_err().retry_after().unwrap();
    assert!(wait.as_secs() > 3600);
}

#[test]
fn a_refusal_is_permanent_and_gives_the_forges_reason() {
    let fake = Fake::start(GitHub);
    let error =
        fake.forge.open_or_update(&PullRequestSpec { branch: "release", ..WANTED }).unwrap_err();
    assert!(!error.is_temporary());
    assert_eq!(
        error.to_string(),
        "GitHub answered 422 to POST /api/v3/repos/acme/shop/pulls: \
         Validation Failed: No commits between trunk and release"
    );

    for status in [301, 403, 404] {
        fake.tell("fail", json!({"status": status, "message": format!("not for {TOKEN}")}));
        let error = fake.forge.open_or_update(&WANTED).unwrap_err();
        assert!(!error.is_temporary() && error.hint().is_some(), "{error}");
        assert!(error.to_string().ends_with("not for ***"), "{error}");
    }

    fake.tell(
        "fail",
        json!({"status": 403, "message": "Repository was archived so is read-only."}),
    );
    assert_eq!(fake.forge.open_or_update(&WANTED).unwrap_err().hint(), None);
    let error = fake.forge.open_or_update(&PullRequestSpec { base: "gone", ..WANTED }).unwrap_err();
    assert_eq!(error.to_string(), "GitHub has no branch gone to merge into");

    fake.tell("fail", json!({"status": 200}));
    let error = fake.forge.open_or_update(&WANTED).unwrap_err();
    assert!(matches!(error, ForgeError::UnexpectedAnswer { .. }), "{error}");
}

#[test]
fn the_token_is_read_at_each_use() {
    let fake = Fake::start(GitLab);
    let current = Arc::new(Mutex::new(None::<&str>));
    let source = Arc::clone(&current);
    let forge =
        Forge::new(&fake.repository, move || Ok(source.lock().unwrap().map(Into::into)), client());
    for token in [None, Some(""), Some("two\nlines"), Some("expired")] {
        *current.lock().unwrap() = token;
        let error = forge.open_or_update(&WANTED).unwrap_err();
        assert!(!error.is_temporary() && error.hint().unwrap().contains("GITLAB_TOKEN"), "{error}");
    }
    fake.tell("settings", json!({"token": "renewed"}));
    *current.lock().unwrap() = Some("renewed\r\n");
    assert_eq!(forge.open_or_update(&WANTED).unwrap().number, 1);
}
