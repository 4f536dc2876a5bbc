//! Tokens, tickets, and requests that come from other sites.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use reqwest::Method;
use serde_json::json;

use crate::support::{Answer, Served, TestEnv, text};

#[test]
fn only_the_first_start_prints_a_link_and_no_token_is_stored() {
    let env = TestEnv::new();
    let mut first = env.spawn(&["serve", "--listen", "127.0.0.1:0"]);
    let said = first.wait_for("#token=");
    let token = said.split_once("#token=").unwrap().1.trim();
    first.signal(rustix::process::Signal::TERM);
    first.wait().success();

    let server = Served::start(&env);
    assert_ne!(server.token, token);
    assert_eq!(Answer::to(server.request_as(token, Method::GET, "/me")).ok()["name"], "dashboard");
    assert_eq!(
        env.host(&format!("grep -rlF -e {token} -e {} state server.log || true", server.token)),
        ""
    );

    let e2b = env.token(&["sdk", "--e2b", "--read-only", "--project", "shop"]);
    assert!(e2b.strip_prefix("e2b_").unwrap().chars().all(|next| next.is_ascii_hexdigit()));
    env.stowbox(&["token", "create", "sdk"]).exits_with(1).says("the token sdk exists");
    assert!(
        server.client().stowbox(&["token", "ls"]).success().stdout().contains("read-only  shop")
    );
}

#[test]
fn a_ticket_is_good_for_one_link_and_dies_with_its_token() {
    let env = TestEnv::new();
    let server = Served::start(&env);
    let token = env.token(&["viewer", "--read-only"]);
    let asked =
        server.request_as(&token, Method::POST, "/tickets").json(&json!({"path": "/runs?limit=1"}));
    let url = text(&Answer::to(asked).ok(), "url").to_owned();

    Answer::to(server.bare(Method::GET, &url)).ok();
    Answer::to(server.bare(Method::POST, &url)).fails(401, "no token");
    for (part, other) in
        [("limit=1", "limit=2"), ("/runs", "/tokens"), ("viewer", "dashboard"), ("~1", "~2")]
    {
        Answer::to(server.bare(Method::GET, &url.replacen(part, other, 1))).fails(401, "wrong");
    }
    env.stowbox(&["token", "rm", "viewer"]).success();
    env.token(&["viewer"]);
    Answer::to(server.bare(Method::GET, &url)).fails(401, "revoked");
    assert!(!env.read("server.log").contains("ticket="));
}

#[test]
fn other_sites_and_foreign_host_names_are_refused() {
    let env = TestEnv::new();
    env.write("state/config.toml", "[server]\nhosts = ['box.example.test']\n");
    let server = Served::start(&env);
    let with = |name: &str, value: &str| {
        Answer::to(server.request(Method::POST, "/sweep").header(name, value))
    };

    with("Host", "rebound.example.test:7700").fails(403, "not known as");
    with("Origin", "https://other.example.test").fails(403, "other sites");
    with("Origin", "null").fails(403, "other sites");
    with("Sec-Fetch-Site", "same-site").fails(403, "other sites");
    with("Host", "box.example.test").ok();
    with("Origin", &server.url).ok();
    for path in ["/", "/healthz", "/openapi.json", "/nothing"] {
        Answer::to(server.bare(Method::GET, path).header("Host", "rebound.example.test"))
            .fails(403, "not known as");
    }
}

#[test]
fn a_bad_request_is_a_problem_that_names_its_cause() {
    let env = TestEnv::new();
    let server = Served::start(&env);
    let post = |body: String| Answer::to(server.request(Method::POST, "/runs").body(body));

    post("{".into()).fails(400, "EOF");
    post(format!("{{\"timeout\": {}", "[".repeat(1000))).fails(400, "recursion limit");
    post(" ".repeat((32 << 20) + 1)).fails(413, "over the limit");
    post(r#"{"command": ["true"], "timeout": "soon"}"#.into()).fails(400, "not a duration");
    post("\u{feff}{\"command\": [\"true\"]}\r\n".into()).ok();
    server.get("/nothing").fails(404, "no route");
    server.delete("/runs").fails(405, "no DELETE");
    server.get("/runs/%00").fails(404, "no sandbox or run");
}

#[test]
fn a_connection_outlives_a_request_that_was_refused_before_its_body_came() {
    let env = TestEnv::new();
    let server = Served::start(&env);
    let mut socket = TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
    let mut answers = BufReader::new(socket.try_clone().unwrap());
    write!(socket, "POST /api/v1/runs HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n")
        .unwrap();
    let mut text = String::new();
    answers.read_line(&mut text).unwrap();
    assert!(text.contains("401"), "{text}");

    write!(socket, "{{}}GET /healthz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
        .unwrap();
    answers.read_to_string(&mut text).unwrap();
    assert!(text.contains("200 OK"), "{text}");
}
