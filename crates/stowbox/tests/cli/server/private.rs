//! `serve --private`, which the SDK starts.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Answer, Served, TestEnv, text};

#[test]
fn a_private_server_takes_no_stored_token_and_no_ticket() {
    let env = TestEnv::new();
    let public = Served::start(&env);
    let ticket = public.post("/tickets", json!({"path": "/runs"})).ok();
    let mut private = env.spawn(&["serve", "--private"]);
    let greeting: Value = serde_json::from_str(&private.wait_for("}\n")).unwrap();
    let status = |url: &str, path: &str, token: Option<&str>| {
        let (client, _) = public.bare(Method::GET, "/").build_split();
        let request = token.iter().fold(client.get(format!("{url}{path}")), |request, token| {
            request.bearer_auth(token).header("x-api-key", *token)
        });
        Answer::to(request).status
    };

    let url = text(&greeting, "url");
    assert_eq!(status(url, "/api/v1/runs", Some(text(&greeting, "token"))), 200);
    let stored = Some(public.token.as_str());
    for (path, token, refusal) in [
        ("/api/v1/runs", stored, 401),
        ("/v2/sandboxes", stored, 404),
        (text(&ticket, "url"), None, 401),
    ] {
        assert_eq!(
            [status(&public.url, path, token), status(url, path, token)],
            [200, refusal],
            "{path}"
        );
    }
    private.finish().success();
}
