//! What a server's callers cannot name, unless its settings let them.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc;

use serde_json::{Value, json};

use crate::support::{Remote, Served, TestEnv, text};

/// Listens on loopback, answers 401, and passes on each request's head.
pub(super) fn own_site() -> (u16, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, (sender, heads)) = (listener.local_addr().unwrap().port(), mpsc::channel());
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let lines = BufReader::new(&socket).lines().map_while(Result::ok);
            let _ = sender
                .send(lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n"));
            let _ = socket.write_all(
                b"HTTP/1.1 401 No\r\nWWW-Authenticate: Basic\r\nConnection: close\r\n\r\n",
            );
        }
    });
    (port, heads)
}

fn run(server: &Served, mut options: Value) -> crate::support::Answer {
    options["command"] = json!(["true"]);
    server.post("/runs", options)
}

#[test]
fn host_paths_are_refused_outside_the_listed_folders() {
    let env = TestEnv::new();
    let (open, closed, remote) =
        (env.make_folder("open"), env.make_folder("closed"), Remote::new(&env));
    env.host("ln -s ../closed open/link");
    env.write("state/config.toml", format!("[server]\nallow_paths = [{open:?}]\n"));
    let server = Served::start(&env);

    for options in [
        json!({"dir": closed}),
        json!({"dir": "open"}),
        json!({"dir": open.join("link/new")}),
        json!({"dir": open.join("../closed")}),
        json!({"home": closed}),
        json!({"attach": [closed]}),
        json!({"mounts": [format!("{}:/mnt", closed.display())]}),
        json!({"repo": remote.path}),
        json!({"repo": format!("file://{}", remote.path)}),
        json!({"repo": closed.join("missing")}),
    ] {
        run(&server, options).fails(403, "is a path on the server");
    }
    assert_eq!(env.ps(), Vec::<Value>::new());
    assert_eq!(
        server.wait_for(text(&run(&server, json!({"dir": open.join("new")})).ok(), "id"))["exit_code"],
        0
    );
}

#[test]
fn private_addresses_are_refused_unless_listed() {
    let env = TestEnv::new();
    let ((open, reached), (closed, never_reached)) = (own_site(), own_site());
    env.write("state/config.toml", format!("[server]\nallow_private = ['127.0.0.1:{open}']\n"));
    let server = Served::start(&env);

    for host in ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"] {
        run(&server, json!({"allow": [format!("{host}:{closed}")]})).fails(403, "private address");
        run(&server, json!({"repo": format!("http://{host}:{closed}/a/b")}))
            .fails(403, "private address");
    }
    let sandbox = server.post("/sandboxes", json!({"allow": [format!("127.0.0.1:{open}")]})).ok();
    let path = format!("/sandboxes/{}", text(&sandbox, "id"));
    server
        .post(&format!("{path}/allow"), json!({"host": format!("127.0.0.1:{closed}")}))
        .fails(403, "private address");
    server
        .post(
            &format!("{path}/exec"),
            json!({"command": ["curl", format!("http://127.0.0.1:{open}")]}),
        )
        .ok();
    assert!(reached.try_recv().is_ok() && never_reached.try_recv().is_err());
}

#[test]
fn a_link_that_is_planted_while_a_run_is_queued_is_not_followed() {
    let env = TestEnv::new();
    let (open, closed) = (env.make_folder("open"), env.make_folder("closed"));
    env.write(
        "state/config.toml",
        format!("[server]\nallow_paths = [{open:?}]\nmax_sandboxes = 1\n"),
    );
    let server = Served::start(&env);
    let occupant = env.create(&[]);
    env.make_folder("open/a");
    let queued = [
        json!({"mounts": [format!("{}/a:/mnt", open.display())]}),
        json!({"dir": open.join("a/new")}),
    ]
    .map(|options| run(&server, options).ok());

    env.host("rm -r open/a; ln -s ../closed open/a");
    env.stowbox(&["stop", &occupant]).success();
    for run in queued {
        assert_eq!(server.wait_for(text(&run, "id"))["error"]["kind"], "forbidden");
    }
    assert!(!closed.join("new").exists());
}

#[test]
fn a_repository_that_a_caller_could_write_runs_no_hook() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    env.write(
        format!("{}/hooks/pre-receive", remote.path),
        format!("#!/bin/sh\ntouch {:?}\n", env.path("ran")),
    );
    env.write("state/config.toml", format!("server.allow_paths = [{:?}]\n", remote.path));
    let server = Served::start(&env);
    let run = server.post("/runs", json!({"repo": remote.path, "command": ["touch", "new"]})).ok();
    assert_eq!(server.wait_for(text(&run, "id"))["pushed"], true);
    assert!(!env.path("ran").exists());

    env.record_of(&["--repo", &remote.path], "touch new");
    assert!(env.path("ran").exists());
}

#[test]
fn the_owners_own_sandbox_gives_a_caller_no_more() {
    let env = TestEnv::new();
    let server = Served::start(&env);
    let in_place = env.create(&["--dir", "folder"]);
    server
        .post(&format!("/sandboxes/{in_place}/exec"), json!({"command": ["ls"]}))
        .fails(403, "path on the server");

    // The keeper of such a sandbox knows no bounds, so the rule itself must carry them.
    let rule: stowbox_engine::HostRule = "db.example.test:5432".parse().unwrap();
    let sent =
        serde_json::from_value::<stowbox_engine::HostRule>(json!(rule.clone().public_only()))
            .unwrap();
    assert!(sent == rule.clone().public_only() && sent != rule);
}

#[test]
fn the_servers_forge_token_goes_only_to_its_own_forge() {
    let mut env = TestEnv::new();
    let ((own, at_own), (other, at_other)) = (own_site(), own_site());
    let settings = format!(
        "[server]\nforges = ['gitea=http://127.0.0.1:{own}']\nallow_private = ['127.0.0.1:{other}']\n"
    );
    env.write("state/config.toml", settings);
    env.set("GITEA_TOKEN", "made-up-token-0123456789");
    let server = Served::start(&env);
    let has_credential = |port: u16, heads: &mpsc::Receiver<String>| {
        let options = json!({"repo": format!("http://127.0.0.1:{port}/a/b"), "forge": "gitea", "no_pr": true});
        assert_eq!(
            server.wait_for(text(&run(&server, options).ok(), "id"))["ending"],
            "start_failed"
        );
        let heads: Vec<_> = heads.try_iter().collect();
        assert!(!heads.is_empty());
        heads.iter().any(|head| head.to_lowercase().contains("authorization:"))
    };
    assert!(has_credential(own, &at_own));
    assert!(!has_credential(other, &at_other));
}
