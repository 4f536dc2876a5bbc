//! What a token that is bound to a project sees, and what no caller may name.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Answer, Served, TestEnv, text};

const VALUE: &str = "made-up-value-0123";

fn column(page: &Value, field: &str) -> Value {
    page["items"].as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

#[test]
fn a_bound_token_sees_only_its_projects_workspaces_secrets_and_learnings() {
    let env = TestEnv::new();
    let mut server = Served::start(&env);
    let mut learnings = Vec::new();
    for (name, project) in
        [("shop", json!("shop")), ("blog", json!("blog")), ("loose", json!(null))]
    {
        server.post("/workspaces", json!({"name": name, "project": project})).ok();
        server
            .put(
                &format!("/secrets/{name}"),
                json!({"value": VALUE, "exposed": true, "project": project}),
            )
            .ok();
        learnings.push(server.post("/learnings", json!({"text": name, "project": project})).ok());
        server.put(&format!("/projects/{name}"), json!({})).ok();
    }
    let theirs = server.post("/containers", json!({"workspace": "blog"})).ok();
    assert_eq!(theirs["project"], "blog");
    server
        .post("/containers", json!({"workspace": "shop", "project": "blog"}))
        .fails(409, "belongs to project shop");
    server.token = env.token(&["bound", "--project", "shop"]);

    assert_eq!(column(&server.get("/workspaces").ok(), "name"), json!(["shop"]));
    assert_eq!(column(&server.get("/projects").ok(), "name"), json!(["shop"]));
    assert_eq!(column(&server.get("/secrets").ok(), "name"), json!(["shop"]));
    assert_eq!(column(&server.get("/learnings").ok(), "text"), json!(["shop"]));
    for list in ["workspaces", "secrets", "learnings"] {
        server.get(&format!("/{list}?project=blog")).fails(404, "no project blog");
    }
    for (name, learning) in ["blog", "loose"].iter().zip(&learnings[1..]) {
        for route in ["", "/export", "/checkpoints", "/diff", "/patch", "/sessions"] {
            server.get(&format!("/workspaces/{name}{route}")).fails(404, "no workspace");
        }
        server.get(&format!("/containers/{name}/files")).fails(404, "no workspace");
        server
            .put(&format!("/containers/{name}/files"), json!({"path": "a", "content": ""}))
            .fails(404, "no workspace");
        server
            .post(&format!("/workspaces/{name}/fork"), json!({"name": "copy"}))
            .fails(404, "no workspace");
        server.post("/containers", json!({"workspace": name})).fails(404, "no workspace");
        server.delete(&format!("/workspaces/{name}?force=true")).fails(404, "no workspace");
        server.delete(&format!("/secrets/{name}")).fails(404, "no secret");
        server
            .post(&format!("/learnings/{}/approve", text(learning, "id")), json!({}))
            .fails(404, "no learning");
        server.put(&format!("/projects/{name}"), json!({})).fails(404, "no project");
    }
    assert_eq!(server.get(&format!("/containers/{}/files", text(&theirs, "id"))).status, 404);
    server.post("/containers", json!({"secrets": ["blog"]})).fails(404, "blog");

    // What it makes is its project's, though it does not say so.
    let made = [
        server.post("/workspaces", json!({"name": "new"})),
        server.post("/workspaces/shop/fork", json!({"name": "copy"})),
        server.put("/secrets/loose", json!({"value": VALUE, "exposed": true})),
        server.post("/learnings", json!({"text": "new"})),
    ];
    assert_eq!(made.map(|answer| answer.ok()["project"].clone()), ["shop"; 4]);
    server
        .client()
        .stowbox(&["secret", "rm", "loose", "--global"])
        .exits_with(1)
        .says("only for project shop");
    assert_eq!(env.show(text(&theirs, "id"))["state"], "running");
}

#[test]
fn a_caller_names_no_host_path_bucket_or_private_address_that_the_settings_do_not_open() {
    let mut env = TestEnv::new();
    let bystander = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let private = bystander.local_addr().unwrap();
    env.set("AWS_ENDPOINT_URL", format!("http://{private}"));
    env.set("AWS_ACCESS_KEY_ID", "made-up").set("AWS_SECRET_ACCESS_KEY", "made-up");
    let (open, closed) = (env.make_folder("open"), env.make_folder("closed"));
    env.write("open/a", "a");
    env.write("closed/key", "private");
    env.host("ln -s ../closed open/link");
    env.run(&["-w", "in-place", "--dir", "closed"], "true").success();
    env.write(
        "state/config.toml",
        format!("[server]\nallow_paths = [{open:?}]\nallow_buckets = ['s3://b/open']\n"),
    );
    let server = Served::start(&env);

    assert_eq!(server.post("/workspaces", json!({"name": "w", "from": open})).ok()["files"], 2);
    for path in [closed.clone(), open.join("link"), open.join("../closed"), "closed".into()] {
        server
            .post("/workspaces", json!({"name": "x", "from": path}))
            .fails(403, "path on the server");
        server.post("/workspaces/w/sync", json!({"place": path})).fails(403, "path on the server");
        server
            .put("/projects/p", json!({"settings": {"repo": path}}))
            .fails(403, "path on the server");
    }
    for place in ["s3://b", "s3://b/opener", "s3://b/open/../closed"] {
        server.post("/workspaces/w/sync", json!({"place": place})).fails(403, "the server's keys");
    }
    for route in ["files", "files/download?path=key", "files/archive"] {
        server.get(&format!("/containers/in-place/{route}")).fails(403, "path on the server");
    }
    let refused = [
        (json!({"repo": format!("http://{private}/a/b")}), 403, "private address"),
        (json!({"allow": [private]}), 403, "private address"),
        (
            json!({"agent": {"mcp": {"m": {"url": format!("http://{private}")}}}}),
            403,
            "private address",
        ),
        (json!({"image": closed.join("image.tar")}), 403, "path on the server"),
        (json!({"on_finish": "true"}), 403, "server's machine"),
        (json!({"store": closed}), 403, "server's machine"),
        (json!({"agent": {"instructions": closed.join("key")}}), 400, "cannot name a path"),
        (json!({"server": {"allow_paths": [closed]}}), 400, "cannot be set"),
    ];
    for (settings, status, words) in refused {
        server.put("/projects/p", json!({"settings": settings})).fails(status, words);
    }
    server
        .put("/secrets/KEY", json!({"value": VALUE, "hosts": [private]}))
        .fails(403, "private address");
    bystander.set_nonblocking(true).unwrap();
    assert!(bystander.accept().is_err());
}

#[test]
fn a_secret_cannot_be_read_back_or_pointed_elsewhere_without_its_value() {
    let env = TestEnv::new();
    let server = Served::start(&env);
    let stored = server.put("/secrets/KEY", json!({"value": VALUE, "hosts": ["a.test"]}));
    server.put("/secrets/KEY", json!({"hosts": ["b.test"]})).fails(400, "value");
    server.put("/secrets/KEY", json!({"value": "", "exposed": true})).fails(400, "empty");
    server.put("/secrets/KEY", json!({"value": VALUE, "hosts": ["public"]})).fails(400, "anyone");
    let listed = server.get("/secrets");
    assert_eq!(column(&listed.ok(), "hosts"), json!([["a.test"]]));
    let reader = env.token(&["reader", "--read-only"]);
    Answer::to(server.request_as(&reader, Method::DELETE, "/secrets/KEY")).fails(403, "read-only");
    let all = [
        stored.text(),
        listed.text(),
        server.delete("/secrets/KEY").text(),
        env.read("server.log"),
    ];
    assert!(!all.concat().contains(VALUE));
}
