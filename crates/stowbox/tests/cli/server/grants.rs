//! A project's token reaches what that project's settings grant, and cannot widen it.

use reqwest::Method;
use serde_json::{Value, json};

use crate::pull_requests::FakeForge;
use crate::submodules::declare;
use crate::support::{Answer, Remote, Served, TestEnv, text};

const VALUE: &str = "made-up-global-value";

/// Starts a server that has the project `shop`, and two exposed secrets for every project.
fn serve(env: &TestEnv, settings: Value) -> Served {
    env.write("state/config.toml", format!("server.allow_paths = [{:?}]\n", env.path("repos")));
    let server = Served::start(env);
    server.put("/projects/shop", json!({"settings": settings})).ok();
    for name in ["NAMED", "OTHER"] {
        server.put(&format!("/secrets/{name}"), json!({"value": VALUE, "exposed": true})).ok();
    }
    server
}

fn patch(server: &Served, settings: Value) -> Answer {
    let request = server.request(Method::PATCH, "/projects/shop");
    Answer::to(request.json(&json!({"settings": settings})))
}

fn run(server: &Served, mut options: Value) -> Answer {
    options["command"] = json!(["sh", "-c", "mkdir -p docs; touch docs/new"]);
    server.post("/runs", options)
}

#[test]
fn a_projects_token_reaches_no_other_repository_and_lifts_no_guard() {
    let env = TestEnv::new();
    let [shop, other] =
        ["repos/shop.git", "repos/other.git"].map(|it| Remote::with(&env, it, "touch a"));
    let mut server = serve(&env, json!({"repo": shop.path, "git": {"only": ["docs"]}}));
    let elsewhere = json!({"project": "shop", "repo": other.path, "no_push": true});
    let theirs = server.wait_for(text(&run(&server, elsewhere.clone()).ok(), "id"));
    let sandbox = server.post("/sandboxes", elsewhere).ok();
    server.token = env.token(&["bound", "--project", "shop"]);

    for (options, words) in [
        (json!({"repo": other.path}), "another repository"),
        (json!({"repo": other.path, "bare": true}), "another repository"),
        (json!({"continue": theirs["id"]}), "another repository"),
        (json!({"allow_ci_changes": true}), "CI definitions"),
        (json!({"branch": "main", "allow_default_branch": true}), "default branch"),
        (json!({"allow_secrets_in": ["docs"]}), "secrets in docs"),
        (json!({"only": ["."]}), "git.only"),
    ] {
        run(&server, options).fails(403, words);
    }
    let attempts = json!({"run": {"repo": other.path, "command": ["true"]}, "attempts": 2});
    server.post("/attempts", attempts).fails(403, "another repository");
    let exec = format!("/sandboxes/{}/exec", text(&sandbox, "id"));
    server.post(&exec, json!({"command": ["ls"]})).fails(403, "another repository");

    for (settings, words) in [
        (json!({"repo": other.path}), "another repository"),
        (json!({"base": "work"}), "`base`"),
        (json!({"git": {"only": null}}), "git.only"),
        (json!({"git": {"allow_secrets_in": ["docs"]}}), "secrets in docs"),
        (json!({"git": {"submodule_hosts": ["a.test"]}}), "git.submodule_hosts"),
        (json!({"pr": {"labels": ["automerge"]}}), "pr.labels"),
        (json!({"pr": {"trusted": ["anyone"]}}), "pr.trusted"),
    ] {
        patch(&server, settings).fails(403, words);
    }
    patch(&server, json!({"allow": ["a.test"], "git": {"only": ["docs/new"]}})).ok();
    let own = run(&server, json!({"repo": shop.path, "branch": "work"})).ok();
    assert_eq!(server.wait_for(text(&own, "id"))["pushed"], true);
    assert_eq!(other.refs(&env), ["main"]);
}

#[test]
fn a_projects_token_gets_only_the_global_secrets_that_are_named_for_its_project() {
    let env = TestEnv::new();
    let mut server = serve(&env, json!({"secrets": ["NAMED"]}));
    let theirs = server.post("/sandboxes", json!({"project": "shop", "secrets": ["OTHER"]})).ok();
    server.token = env.token(&["bound", "--project", "shop"]);
    let exec = |sandbox: &Value| {
        let script = json!({"command": ["sh", "-c", "echo ${#NAMED} ${#OTHER}"]});
        server.post(&format!("/sandboxes/{}/exec", text(sandbox, "id")), script)
    };

    run(&server, json!({"secrets": ["OTHER"]})).fails(403, "OTHER is not this token's");
    let mcp = json!({"m": {"command": "true", "env": {"KEY": "${OTHER}"}}});
    for settings in [
        json!({"secrets": ["NAMED", "OTHER"]}),
        json!({"setup_secrets": ["OTHER"]}),
        json!({"agent": {"mcp": mcp}}),
    ] {
        patch(&server, settings).fails(403, "add the secret OTHER");
    }
    assert!(!server.get("/secrets").text().contains("OTHER"));

    server.put("/secrets/OTHER", json!({"value": "our own.", "exposed": true})).ok();
    exec(&theirs).fails(403, "OTHER is not this token's");
    let own = server.post("/sandboxes", json!({"secrets": ["OTHER"]})).ok();
    assert_eq!(exec(&own).ok()["stdout"], format!("{} 8\n", VALUE.len()));
}

#[test]
fn a_projects_token_cannot_delete_its_way_to_the_machines_settings() {
    let env = TestEnv::new();
    env.write("state/config.toml", "secrets = ['OTHER']\n");
    let mut server = Served::start(&env);
    server.put("/projects/shop", json!({"settings": {"secrets": []}})).ok();
    server.token = env.token(&["bound", "--project", "shop"]);
    server.delete("/projects/shop").fails(403, "add the secret OTHER");
    server.put("/projects/shop", json!({})).fails(403, "add the secret OTHER");
}

#[test]
fn a_submodule_on_a_branch_that_a_projects_token_could_push_gets_no_credential() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "gitlab");
    for (name, branch) in [("lib", "main"), ("payroll", "theirs")] {
        let remote = Remote::with(&env, &format!("forge/acme/{name}.git"), "touch f");
        let commit = remote.git(&env, "rev-parse main");
        forge.remote.push(&env, branch, &declare(name, &format!("../{name}.git"), &commit));
    }
    env.write("state/config.toml", format!("server.forges = ['gitlab={}']", forge.server.url()));
    let mut server = Served::start(&env);
    server.put("/projects/shop", json!({"settings": {"repo": forge.url}})).ok();
    let list = |server: &Served| {
        let options = ["--project", "shop", "--base", "theirs"];
        server.client().run(&options, "echo */f").success().stdout()
    };

    assert_eq!(list(&server), "lib/f payroll/f\n");
    server.token = env.token(&["bound", "--project", "shop"]);
    assert_eq!(list(&server), "lib/f\n");
}

#[test]
fn a_projects_token_has_only_its_own_part_of_the_servers_folders_and_buckets() {
    let mut env = TestEnv::new();
    let bucket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (all, theirs) = (env.make_folder("open"), env.make_folder("open/blog"));
    let settings = format!("[server]\nallow_paths = [{all:?}]\nallow_buckets = ['s3://b/open']\n");
    env.write("state/config.toml", settings);
    env.set("AWS_ENDPOINT_URL", format!("http://{}", bucket.local_addr().unwrap()));
    env.set("AWS_ACCESS_KEY_ID", "made-up").set("AWS_SECRET_ACCESS_KEY", "made-up");
    let mut server = Served::start(&env);
    server.put("/projects/shop", json!({})).ok();
    server.token = env.token(&["bound", "--project", "shop"]);
    server.post("/workspaces", json!({"name": "w"})).ok();

    for path in [&all, &theirs, &all.join("shop2")] {
        for options in [
            json!({"dir": path}),
            json!({"attach": [path]}),
            json!({"image": path.join("image.tar")}),
        ] {
            run(&server, options).fails(403, "path on the server");
        }
        server.post("/workspaces", json!({"name": "x", "from": path})).fails(403, "path on the");
        server.post("/workspaces/w/sync", json!({"place": path})).fails(403, "path on the");
    }
    let sync = server.post("/workspaces/w/sync", json!({"place": "s3://b/open/blog"}));
    sync.fails(403, "the server's keys");
    let own = run(&server, json!({"dir": all.join("shop/app")})).ok();
    server.wait_for(text(&own, "id"));
    assert!(all.join("shop/app/docs/new").exists());
}
