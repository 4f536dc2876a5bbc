//! The signed call that tells of a run's end.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use reqwest::header::{HeaderMap, HeaderName};
use serde_json::{Value, json};

use crate::support::{Served, TestEnv, text, wait_until};

fn receive(listener: &TcpListener, status: u16) -> (HeaderMap, String) {
    let mut socket = BufReader::new(listener.accept().unwrap().0);
    let lines =
        (&mut socket).lines().map(Result::unwrap).skip(1).take_while(|line| !line.is_empty());
    let header = |line: String| {
        let (name, value) = line.split_once(": ").unwrap();
        (name.parse::<HeaderName>().unwrap(), value.parse().unwrap())
    };
    let headers: HeaderMap = lines.map(header).collect();
    let mut body = vec![0; headers["content-length"].to_str().unwrap().parse().unwrap()];
    socket.read_exact(&mut body).unwrap();
    write!(
        socket.get_mut(),
        "HTTP/1.1 {status} X\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
    )
    .unwrap();
    (headers, String::from_utf8(body).unwrap())
}

#[test]
fn an_end_is_told_though_no_server_was_up_and_the_first_call_fails() {
    let mut env = TestEnv::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    env.write(
        "state/config.toml",
        format!("server.webhook = 'http://{}/'\n", listener.local_addr().unwrap()),
    );
    env.stowbox(&["serve", "--listen", "127.0.0.1:0"])
        .exits_with(2)
        .says("needs STOWBOX_WEBHOOK_SECRET");
    env.set("STOWBOX_WEBHOOK_SECRET", "whsec_bWFkZS11cA==");
    let mut server = Served::start(&env);
    let body = json!({"workspace": "w", "command": ["sh", "-c", "touch up; until test -e go; do sleep 0.05; done; exit 4"]});
    let id = text(&server.post("/runs", body).ok(), "id").to_owned();
    env.wait_for_file("up");
    server.kill();
    env.write(env.project_file("w", "go"), "");
    wait_until("the run is done", || env.show(&id)["state"] == "done");

    server.restart(&env);
    let ((first, _), (headers, body)) = (receive(&listener, 500), receive(&listener, 204));
    assert_eq!(first["webhook-id"], headers["webhook-id"]);
    let told: Value = serde_json::from_str(&body).unwrap();
    assert_eq!((text(&told, "type"), &told["data"]), ("run.ended", &env.show(&id)));

    let [id, time, signature] = ["id", "timestamp", "signature"]
        .map(|name| headers[format!("webhook-{name}")].to_str().unwrap());
    env.write("signed", format!("{id}.{time}.{body}"));
    let expected = env.host("openssl dgst -sha256 -hmac made-up -binary signed | base64");
    assert_eq!(signature, format!("v1,{}", expected.trim()));
}
