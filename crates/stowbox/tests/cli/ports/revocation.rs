//! What a revoked token or an expired link had open is closed, whether or not anybody reads it.

use std::io::{Read, Write};
use std::net::TcpStream;

use reqwest::Method;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::{Value, json};

use super::start_site;
use crate::support::{Answer, Running, Served, TestEnv, text, wait_until};

const WEBSOCKET: &str = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
                         Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n";

fn connect(server: &Served) -> TcpStream {
    TcpStream::connect(server.url.trim_start_matches("http://")).unwrap()
}

/// Sends a `GET`, and reads no more than the head of its answer.
#[track_caller]
fn get(mut stream: TcpStream, path: &str, headers: &str) -> TcpStream {
    write!(stream, "GET {path} HTTP/1.1\r\n{headers}\r\n").unwrap();
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        let mut byte = [0];
        stream.read_exact(&mut byte).unwrap();
        head.extend(byte);
    }
    let head = String::from_utf8(head).unwrap();
    assert!(["101", "200"].contains(&&head[9..12]), "{path}: {head}");
    stream
}

fn is_closed(stream: &TcpStream) -> bool {
    poll(&mut [PollFd::new(stream, PollFlags::RDHUP)], Some(&Timespec::default())).unwrap() > 0
}

fn bearer(token: &str) -> String {
    format!("Host: localhost\r\nAuthorization: Bearer {token}\r\n")
}

/// Makes a link, and returns the headers that follow it.
fn preview(server: &Served, token: &str, id: &str, body: Value) -> String {
    let request = server.request_as(token, Method::POST, &format!("/sandboxes/{id}/previews"));
    let link = Answer::to(request.json(&body)).ok();
    let host = text(&link, "url").split('/').nth(2).unwrap();
    format!("Host: {host}\r\nStowbox-Preview: {}\r\n", text(&link, "token"))
}

#[test]
fn revoking_a_token_closes_all_that_it_holds_open_and_nothing_else() {
    let env = TestEnv::new();
    let (server, id) = (Served::start(&env), env.create(&["-w", "demo"]));
    start_site(&env, &id, "127.0.0.1");
    // Both are more than the sockets' buffers hold, so the server waits for its reader.
    env.exec(&id, "head -c 32M /dev/zero >large").success();
    let loud = env.stowbox(&["run", "--json", "--", "sh", "-c", "yes $(seq 200) | head -c 8M"]);
    let loud = text(&loud.success().json(), "id").to_owned();

    let open_all = |token: &str| {
        let (api, link) = (bearer(token), preview(&server, token, &id, json!({"port": 8000})));
        let sandbox = format!("/api/v1/sandboxes/{id}");
        let requests = [
            ("/socket".to_owned(), format!("{link}{WEBSOCKET}")),
            ("/stream".to_owned(), link),
            (format!("/api/v1/runs/{loud}/events"), api.clone()),
            (format!("{sandbox}/files?path=/workspace/large"), api.clone()),
            (format!("{sandbox}/terminal"), format!("{api}{WEBSOCKET}")),
            (format!("{sandbox}/ports/8000"), api + "Connection: Upgrade\r\nUpgrade: tcp\r\n"),
        ];
        requests.map(|(path, headers)| (get(connect(&server), &path, &headers), path))
    };
    let token = env.token(&["leaving"]);
    let (revoked, others) = (open_all(&token), open_all(&server.token));
    // A proxy in front would reuse a connection like this.
    let me = Answer::to(server.request_as(&token, Method::GET, "/me")).body;
    let shared = get(connect(&server), "/api/v1/me", &bearer(&token));
    (&shared).read_exact(&mut vec![0; me.len()]).unwrap();
    let shared = get(shared, &format!("/api/v1/runs/{id}/events"), &bearer(&server.token));

    env.stowbox(&["token", "rm", "leaving"]).success();
    env.token(&["leaving"]);
    for (stream, path) in &revoked {
        wait_until(&format!("{path} is closed"), || is_closed(stream));
    }
    for (stream, path) in &others {
        assert!(!is_closed(stream), "{path}");
    }
    assert!(!is_closed(&shared));
}

#[test]
fn a_previews_connections_close_when_its_link_expires() {
    let env = TestEnv::new();
    let (server, id) = (Served::start(&env), env.create(&[]));
    start_site(&env, &id, "127.0.0.1");
    let [lasting, brief] = ["1h", "8s"].map(|lifetime| {
        let body = json!({"port": 8000, "expires_in": lifetime});
        get(connect(&server), "/socket", &(preview(&server, &server.token, &id, body) + WEBSOCKET))
    });
    wait_until("the WebSocket is closed", || is_closed(&brief));
    assert!(!is_closed(&lasting));
}

#[test]
fn revoking_a_token_ends_a_previews_stream_over_http_2() {
    let env = TestEnv::new();
    let (server, id) = (Served::start(&env), env.create(&[]));
    start_site(&env, &id, "127.0.0.1");
    let headers = preview(&server, &env.token(&["leaving"]), &id, json!({"port": 8000}));
    let mut curl = env.program("curl");
    curl.args(["-sN", "--http2-prior-knowledge", &format!("{}/stream", server.url)]);
    curl.args(headers.lines().flat_map(|header| ["-H", header]));
    let mut curl = Running::start(curl);
    curl.wait_for("one");
    env.stowbox(&["token", "rm", "leaving"]).success();
    // This is curl's code for a connection that was reset.
    curl.finish().exits_with(56);
}

#[test]
fn revoking_a_token_closes_its_e2b_downloads() {
    let env = TestEnv::new();
    let server = Served::start(&env);
    let key = env.token(&["app", "--e2b"]);
    let create = server.bare(Method::POST, "/v2/sandboxes").header("X-API-KEY", key);
    let made = Answer::to(create.json(&json!({"templateID": "base"}))).ok();
    let (id, ticket) = (text(&made, "sandboxID"), text(&made, "envdAccessToken"));
    env.exec(id, "head -c 32M /dev/zero >/data/large").success();
    let headers =
        format!("Host: localhost\r\nE2b-Sandbox-Id: {id}\r\nX-Access-Token: {ticket}\r\n");
    let download = get(connect(&server), "/files?path=/data/large", &headers);
    env.stowbox(&["token", "rm", "app"]).success();
    wait_until("the download is closed", || is_closed(&download));
}
