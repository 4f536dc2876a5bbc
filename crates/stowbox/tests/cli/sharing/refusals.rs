//! Refusals that pass by themselves.

use serde_json::json;

use crate::pull_requests::FakeForge;
use crate::support::{TestEnv, text};

#[test]
fn a_forge_that_has_not_seen_the_push_yet_is_asked_again() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "gitlab");
    let message = json!({"source_branch": ["does not exist"]});
    let route = "POST /api/v4/projects/acme%2Fshop/merge_requests";
    forge.control(
        "fail",
        Some(json!({"match": route, "status": 400, "count": 3, "message": message})),
    );
    assert!(env.record_of(&forge.options(&[]), "touch a")["pull_request"].is_string());
}

#[test]
fn a_push_that_github_could_not_check_in_time_is_sent_again() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "github");
    let hook = format!("{}/hooks/pre-receive", forge.remote.path);
    let words = "Unable to determine if workflow can be created or updated due to timeout";
    env.write(&hook, format!("#!/bin/sh\nrm \"$0\"; echo {words}; exit 1\n"));
    env.host(&format!("chmod +x {hook}"));
    let record = env.run(&forge.options(&["--json"]), "touch a").exits_with(75).json();
    assert_eq!(record["delivery_error"]["kind"], "temporary");
    env.stowbox(&["sweep"]).success();
    forge.pull_request();
}

#[test]
fn a_wait_that_the_forge_asks_for_holds_the_next_try_back() {
    let mut env = TestEnv::new().on_sqlite();
    let forge = FakeForge::start(&mut env, "github");
    let failure = json!({"match": "/pulls", "status": 503, "headers": {"Retry-After": "86400"}});
    forge.control("fail", Some(failure));
    let record = env.run(&forge.options(&["--json"]), "touch a").exits_with(75).json();
    let python = "import sqlite3, json; rows = sqlite3.connect('state/state.db').execute('SELECT progress FROM runs'); \
                  print(json.loads(rows.fetchone()[0])['due_at'])";
    let due: jiff::Timestamp =
        env.host(&format!("python3 -c \"{python}\"")).trim().parse().unwrap();
    let ended: jiff::Timestamp = text(&record, "ended_at").parse().unwrap();
    assert!(due.duration_since(ended).as_secs() >= 86_400);
}
