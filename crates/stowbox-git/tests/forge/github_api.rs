//! The check of the fake GitHub against GitHub's own descriptions of its APIs. Under `scripts/test`
//! every test's exchanges go through it; these show that it can fail.

use serde_json::{Value, json};
use stowbox_git::forge::ForgeKind::GitHub;

use crate::support::{BRANCH, Fake, client};

const PULLS: &str = "/api/v3/repos/acme/shop/pulls";

fn check_url() -> String {
    std::env::var("STOWBOX_TEST_GITHUB_CHECK").expect("needs the check: run scripts/test")
}

/// Asserts that `good` passes, and that each change to it is found for its reason.
fn assert_faults(good: &Value, changes: &[(&str, Value, &str)]) {
    let faults = |exchange: &Value| {
        client().post(check_url()).json(exchange).send().unwrap().text().unwrap()
    };
    assert_eq!(faults(good), "[]");
    for (part, value, reason) in changes {
        let mut exchange = good.clone();
        exchange[part] = value.clone();
        let found = faults(&exchange);
        assert!(found.contains(reason), "{part} = {value}: {found}");
    }
}

#[test]
#[ignore = "needs GitHub's descriptions: run scripts/test"]
fn each_departure_from_the_rest_api_is_found() {
    let good = json!({"method": "POST", "target": PULLS, "request": {"head": "a", "base": "b"}, "status": 201, "answer": {"number": 1}});
    let changes = [
        ("method", json!("PUT"), "no such operation"),
        ("target", json!(format!("{PULLS}?limit=1")), "no parameter limit"),
        ("request", json!({"head": "a"}), "'base' is a required property"),
        ("request", json!({"head": "a", "base": "b", "wip": true}), "'wip' was unexpected"),
        ("status", json!(200), "status 200"),
        ("answer", json!({"number": "1"}), "answer.number"),
        ("answer", json!({"state": "opened"}), "answer.state"),
        ("answer", json!({"head": {"branch": "a"}}), "'branch' was unexpected"),
    ];
    assert_faults(&good, &changes);
}

#[test]
#[ignore = "needs GitHub's descriptions: run scripts/test"]
fn each_departure_from_the_graphql_api_is_found() {
    let query = "query($id: ID!) { node(id: $id) { ... on PullRequest { state } } }";
    let good = json!({"method": "POST", "target": "/api/graphql", "request": {"query": query, "variables": {"id": "a"}}, "status": 200, "answer": {"data": {"node": null}}});
    let node = json!({"__typename": "PullRequest", "state": "open"});
    let changes = [
        ("request", json!({"query": "{ viewer { username } }"}), "Cannot query field 'username'"),
        ("request", json!({"query": query}), "$id"),
        ("answer", json!({"data": {"node": node}}), "PullRequestState"),
    ];
    assert_faults(&good, &changes);
}

#[test]
#[ignore = "needs GitHub's descriptions: run scripts/test"]
fn a_wrong_answer_stops_the_fake_for_good() {
    check_url();
    let fake = Fake::start(GitHub);
    fake.tell("pulls", json!({"repo": fake.path, "head": BRANCH, "base": "trunk", "draft": "no"}));
    let error = fake.forge.find(BRANCH).unwrap_err().to_string();
    assert!(error.contains("not GitHub's API") && error.contains("draft"), "{error}");
    let control = client().get(format!("{}/_fake/requests", fake.url)).send().unwrap();
    assert_eq!(control.status(), 400);
}
