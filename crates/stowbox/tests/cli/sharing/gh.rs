//! What a job does to the pull request by itself, with the token that `gh` has on GitHub.

use serde_json::json;

use super::tell;
use crate::pull_requests::FakeForge;
use crate::support::{Model, TestEnv, text};

const OPEN: &str = r#"{"head": "work", "base": "main", "title": "By the job", "body": "Its text"}"#;

fn call(forge: &FakeForge, method: &str, route: &str, body: &str) -> String {
    let url = format!("{}/api/v3/repos/acme/shop/{route}", forge.server.url());
    format!(r#"curl -s -X {method} -H "Authorization: Bearer $GITHUB_TOKEN" {url} -d '{body}'"#)
}

#[test]
#[ignore = "needs Claude Code: run scripts/test"]
fn one_that_the_job_opened_is_the_threads_and_its_comments_are_not_feedback() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "github");
    let script = [
        "touch a; git add a; git commit -qm a; git push -q origin HEAD".into(),
        call(&forge, "POST", "pulls", OPEN),
        call(&forge, "PATCH", "pulls/1", r#"{"title": "Retitled"}"#),
        call(&forge, "POST", "issues/1/comments", r#"{"body": "MARK-BY-THE-JOB"}"#),
        "exit 3".into(),
    ];
    let record = env.run(&forge.options(&["--json"]), &script.join("\n")).exits_with(3).json();
    let pull = forge.pull_request();
    assert_eq!((text(&pull, "title"), &pull["draft"]), ("Retitled", &json!(true)));
    assert!(text(&pull, "body").starts_with("Its text\n\n<!-- stowbox:begin"));

    tell(&forge, "comments", json!({"author": "stowbox", "body": "MARK-BY-THE-TOKENS-OWNER"}));
    let model = Model::start(&mut env, "claude", &["touch b"]);
    env.stowbox(&["run", "--agent", "claude", "--continue", text(&record, "id"), "Go on"])
        .success();
    let request = model.last_request();
    assert!(request.contains("MARK-BY-THE-TOKENS-OWNER") && !request.contains("> MARK-BY-THE-JOB"));
    assert_eq!(forge.pull_request()["draft"], false);
}

#[test]
fn a_job_cannot_take_over_or_edit_a_colleagues() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "github");
    env.record_of(&forge.options(&["--no-pr"]), "touch theirs");
    let theirs = json!({"repo": "acme/shop", "head": "work", "base": "main", "title": "Theirs", "body": "Theirs"});
    forge.control("pulls", Some(theirs));
    let script =
        [call(&forge, "POST", "pulls", OPEN), call(&forge, "PATCH", "pulls/1", r#"{"body": ""}"#)];
    let output = env.run(&forge.options(&[]), &format!("touch a; {}", script.join("; "))).success();
    assert!(output.stdout().contains("only comments"), "{output}");
    let pull = forge.pull_request();
    assert_eq!([&pull["title"], &pull["body"]], ["Theirs"; 2]);
}

#[test]
fn a_job_edits_the_threads_own_until_a_person_has() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "github");
    let first = env.record_of(&forge.options(&[]), "touch a");
    let again = ["--continue", text(&first, "id")];
    env.run(&again, &call(&forge, "PATCH", "pulls/1", r#"{"title": "By the job"}"#)).success();
    assert_eq!(forge.pull_request()["title"], "By the job");

    tell(
        &forge,
        "pulls",
        json!({"body": format!("{}\n\nMine", text(&forge.pull_request(), "body"))}),
    );
    env.run(&again, &call(&forge, "PATCH", "pulls/1", r#"{"body": ""}"#)).success();
    assert!(text(&forge.pull_request(), "body").ends_with("Mine"));
}
