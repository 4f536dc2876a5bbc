//! What `/metrics` says of runs, whichever process had them.

use std::fs;

use reqwest::Method;
use serde_json::json;

use crate::support::{Answer, Remote, Served, TestEnv, text};

#[track_caller]
fn assert_metrics(server: &Served, expected: &[&str]) {
    let text = Answer::to(server.bare(Method::GET, "/metrics").bearer_auth(&server.token)).text();
    for line in expected {
        assert!(text.contains(&format!("\nstowbox_{line}\n")), "no {line} in {text}");
    }
}

#[test]
fn each_ending_delivery_wait_and_upload_is_counted_once() {
    let mut env = TestEnv::new();
    env.write("state/config.toml", "[server]\nmax_sandboxes = 1\n");
    let remote = Remote::new(&env);
    let hook = env.write("remote.git/hooks/pre-receive", "#!/bin/sh\nexit 1\n");
    env.set("STOWBOX_STORE", env.path("bucket").display());
    let refused = env.run(&["--repo", &remote.path, "--json"], "touch a").exits_with(75).json();
    env.unset("STOWBOX_STORE");

    let mut server = Served::start(&env);
    let sandbox = server.post("/sandboxes", json!({})).ok();
    let queued = server.post("/runs", json!({"command": ["true"]})).ok();
    assert_metrics(
        &server,
        &[
            "max_sandboxes 1",
            "run_endings_total{ending=\"exited\"} 1",
            "run_endings_total{ending=\"stopped\"} 0",
            "deliveries_total{result=\"failed\"} 1",
            "deliveries_total{result=\"delivered\"} 0",
            "queue_time_seconds_count 0",
            "upload_lag_seconds_count 1",
        ],
    );

    server.delete(&format!("/sandboxes/{}", text(&sandbox, "id"))).ok();
    server.wait_for(text(&queued, "id"));
    fs::remove_file(hook).unwrap();
    env.stowbox(&["deliver", text(&refused, "id")]).success();
    let totals = [
        "run_endings_total{ending=\"exited\"} 2",
        "run_endings_total{ending=\"stopped\"} 1",
        "deliveries_total{result=\"failed\"} 1",
        "deliveries_total{result=\"delivered\"} 1",
        "queue_time_seconds_count 1",
        "upload_lag_seconds_count 1",
    ];
    assert_metrics(&server, &totals);
    assert_metrics(&server, &totals);
    server.restart(&env);
    assert_metrics(&server, &totals);
    assert_metrics(
        &server,
        &[
            "http_request_duration_seconds_count{method=\"GET\",route=\"/metrics\",status=\"200\"} 1",
        ],
    );
}
