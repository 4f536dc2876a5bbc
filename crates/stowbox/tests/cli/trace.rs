//! stowbox's own log: `logs --trace`, `STOWBOX_LOG` and request ids.

use std::fs;

use reqwest::Method;
use serde_json::{Value, json};

use crate::pull_requests::{FakeForge, TOKEN};
use crate::support::{Answer, Remote, Served, TestEnv, text, wait_until};

fn trace(env: &TestEnv, id: &str) -> Vec<Value> {
    env.stowbox(&["logs", "--trace", id, "--json"]).success().json_lines()
}

/// Returns the first line that has all these fields.
#[track_caller]
fn line(lines: &[Value], fields: Value) -> &Value {
    let fits =
        |line: &&Value| fields.as_object().unwrap().iter().all(|(name, it)| &line[name] == it);
    lines.iter().find(fits).unwrap_or_else(|| panic!("no {fields} in {:#}", json!(lines)))
}

#[test]
fn a_failed_push_shows_its_cause_and_then_who_delivered() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    let hook = env
        .write("remote.git/hooks/pre-receive", "#!/bin/sh\nprintf 'frozen\\033[2J\\n'; exit 1\n");
    let record = env.run(&["--repo", &remote.path, "--json"], "touch a").exits_with(75).json();
    let id = text(&record, "id");
    fs::remove_file(hook).unwrap();
    env.stowbox(&["deliver", id]).success();

    let lines = trace(&env, id);
    line(&lines, json!({"process": "keeper", "step": "admit", "message": "finished"}));
    let failed = line(&lines, json!({"process": "keeper", "step": "push", "message": "failed"}));
    assert!(text(failed, "error").contains("frozen"), "{failed}");
    assert!(failed["seconds"].is_f64() && failed["level"] == "WARN", "{failed}");
    line(&lines, json!({"process": "cli", "message": "taking over", "state": "undelivered"}));
    line(&lines, json!({"process": "cli", "step": "push", "message": "finished"}));
    line(&lines, json!({"message": "the run is done", "ending": "exited", "exit_code": 0}));

    let shown = env.stowbox(&["logs", "--trace", id]).success().stdout();
    assert!(shown.contains("push failed in ") && !shown.contains('\x1b'), "{shown}");
    assert_eq!(shown.lines().count(), lines.len());
}

#[test]
fn a_sweeper_goes_on_with_the_trace_of_a_killed_keeper() {
    let mut env = TestEnv::new();
    let remote = Remote::new(&env);
    let id = env.create(&["--repo", &remote.path]);
    env.exec(&id, "touch a").success();
    env.host(&format!("kill -9 {}", env.show(&id)["keeper_pid"]));
    wait_until("the keeper is gone", || env.show(&id)["keeper_pid"].is_null());

    // Any run starts a sweeper, at its own level.
    env.set("STOWBOX_LOG", "debug").run(&[], "true").success();
    wait_until("the sweeper has ended", || {
        fs::read_to_string(env.state("stowbox.log")).is_ok_and(|log| log.contains("finished"))
    });
    let lines = trace(&env, &id);
    line(&lines, json!({"process": "keeper", "step": "checkout", "message": "finished"}));
    line(&lines, json!({"process": "sweeper", "message": "taking over"}));
    line(&lines, json!({"process": "sweeper", "level": "DEBUG", "message": "Pushing"}));
    line(&lines, json!({"process": "sweeper", "step": "push", "message": "finished"}));
    line(&lines, json!({"message": "the run is done", "ending": "keeper_died"}));
}

#[test]
fn the_level_is_checked_and_the_default_adds_nothing_to_a_runs_output() {
    let mut env = TestEnv::new();
    let output = env.run(&["--quiet"], "echo out; echo err >&2").success();
    assert_eq!((output.stdout(), output.stderr()), ("out\n".into(), "err\n".into()));

    let mut levels = |level| {
        let record = env.set("STOWBOX_LOG", level).record_of(&["--check", "true"], "true");
        let lines = trace(&env, text(&record, "id"));
        ["INFO", "DEBUG"].map(|level| lines.iter().any(|line| line["level"] == level))
    };
    assert_eq!(
        ["off", "", "debug"].map(&mut levels),
        [[false, false], [true, false], [true, true]]
    );
    env.set("STOWBOX_LOG", "loud").stowbox(&["ps"]).exits_with(2).says("not a level");
}

#[test]
fn a_trace_goes_with_the_log_and_one_that_cannot_be_written_stops_nothing() {
    let mut env = TestEnv::new();
    let kept = env.record_of(&[], "true");
    env.set("STOWBOX_KEEP", "1s").record_of(&[], "true");
    wait_until("one trace has expired", || {
        env.stowbox(&["sweep"]).success();
        fs::read_dir(env.state("traces")).unwrap().count() == 1
    });
    assert!(!trace(&env, text(&kept, "id")).is_empty());

    // A write to a pipe with no reader would wait for ever.
    let id = env.create(&[]);
    env.host(&format!("cd state/traces; rm {id}; mkfifo {id}"));
    env.stowbox(&["stop", &id]).success();
    env.host("rm -r state/traces; touch state/traces");
    assert_eq!(env.run(&[], "echo fine").success().stdout(), "fine\n");
}

#[test]
fn a_requests_id_is_in_its_answer_the_servers_log_and_its_runs_trace() {
    let env = TestEnv::new();
    let server = Served::start(&env);
    let answer = server.post("/runs", json!({"command": ["true"]}));
    let (request_id, record) = (answer.headers["x-request-id"].to_str().unwrap(), answer.ok());
    let id = text(&record, "id");
    server.wait_for(id);

    let client = server.client();
    line(&trace(&client, id), json!({"step": "admit", "request_id": request_id}));
    let attached = client.record_of(&[], "true");
    let lines = trace(&client, text(&attached, "id"));
    let other = text(line(&lines, json!({"step": "admit"})), "request_id");
    let log = env.read("server.log");
    let log: Vec<Value> = log.lines().filter_map(|line| line.parse().ok()).collect();
    line(&log, json!({"request_id": request_id, "path": "/api/v1/runs", "method": "POST"}));
    line(&log, json!({"request_id": other, "path": "/api/v1/attach"}));
}

#[test]
fn no_secret_is_logged_at_the_highest_level() {
    const STORED: &str = "planted-stored-3c1f9a7e52";
    const GIVEN: &str = "planted-given-8d02b6f471";
    let mut env = TestEnv::new();
    env.set("STOWBOX_LOG", "trace");
    let forge = FakeForge::start(&mut env, "github");
    env.stowbox_with_input(&["secret", "set", "KEY", "--host", "a.example.test"], STORED).success();
    // The remote and `on_finish` quote every value, so that the errors do.
    let quote = format!("#!/bin/sh\necho quoted {STORED} {GIVEN} {TOKEN} >&2; exit 1\n");
    env.write("forge/acme/shop.git/hooks/pre-receive", &quote);
    let on_finish = env.write("on-finish", &quote);
    env.set("STOWBOX_ON_FINISH", on_finish.display());
    let given = format!("API_TOKEN={GIVEN}");
    let check = format!("true {STORED} {GIVEN}");
    let more = ["--secret", "KEY", "-e", &given, "--check", &check, "--json"];

    let by_variable = env.run(&forge.options(&more), "touch a").exits_with(75).json();
    env.unset("GH_ENTERPRISE_TOKEN");
    let url = forge.url.replace("://", &format!("://user:{TOKEN}@"));
    let options = [&["--repo", &url, "--forge", "github"], &more[..]].concat();
    let by_url = env.run(&options, "touch a").exits_with(75).json();

    let server = Served::start(&env);
    let sandbox = env.create(&[]);
    let link = server.post(&format!("/sandboxes/{sandbox}/previews"), json!({"port": 8000})).ok();
    let (preview, host) = (text(&link, "token"), text(&link, "url").split('/').nth(2).unwrap());
    let visit = || server.bare(Method::GET, &format!("/page?stowbox-preview={preview}"));
    Answer::to(visit().header("host", host));
    Answer::to(visit());
    for record in [&by_variable, &by_url] {
        // The server has neither token in its environment.
        Answer::to(server.request(Method::POST, &format!("/runs/{}/deliver", text(record, "id"))));
        let lines = trace(&env, text(record, "id"));
        for (process, step) in [("keeper", "push"), ("keeper", "on-finish"), ("server", "push")] {
            let failed = line(&lines, json!({"process": process, "step": step, "level": "WARN"}));
            assert!(text(failed, "error").contains("quoted [masked:"), "{failed}");
        }
    }

    let logs = env.host("cat server.log state/traces/*; cat state/stowbox.log || true");
    // The records quote the same errors.
    let logs =
        format!("{logs}{by_variable}{by_url}{}", env.stowbox(&["ps", "--all", "--json"]).json());
    for secret in [STORED, GIVEN, TOKEN, &server.token, preview] {
        assert!(!logs.contains(secret), "{secret} is in {logs}");
    }
}
