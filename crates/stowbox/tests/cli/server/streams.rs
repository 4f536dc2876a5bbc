//! Events, and the terminal.

use std::io::{BufRead, BufReader};

use reqwest::Method;
use reqwest::blocking::RequestBuilder;
use serde_json::{Value, json};
use tungstenite::{ClientRequestBuilder, Message};

use crate::support::{Gitea, Model, Served, TestEnv, text};

#[derive(Debug, Default)]
struct Event {
    id: String,
    name: String,
    data: Value,
}

fn events(request: RequestBuilder) -> impl Iterator<Item = Event> {
    let response = request.send().unwrap();
    assert_eq!(response.headers()["content-type"], "text/event-stream");
    let mut event = Event::default();
    BufReader::new(response).lines().map_while(Result::ok).filter_map(move |line| {
        match line.split_once(": ") {
            Some(("id", id)) => event.id = id.into(),
            Some(("event", name)) => event.name = name.into(),
            Some(("data", data)) => event.data = serde_json::from_str(data).unwrap(),
            _ if line.is_empty() && !event.data.is_null() => {
                return Some(std::mem::take(&mut event));
            }
            _ => {}
        }
        None
    })
}

#[test]
#[ignore = "needs Gitea and Claude Code: run scripts/test"]
fn a_kill_of_the_server_in_mid_run_loses_no_event() {
    let mut env = TestEnv::new();
    let gitea = Gitea::new(&mut env);
    let steps = ["echo 1 >a", "until test -e go; do sleep 0.1; done", "echo 3 >c", "touch last"];
    let _model = Model::start(&mut env, "claude", &steps);
    env.write("state/config.toml", format!("server.forges = ['gitea={}']\n", gitea.url));
    let mut server = Served::start(&env);
    let body = json!({"repo": gitea.url, "agent": "claude", "task": "count", "workspace": "w"});
    let id = text(&server.post("/runs", body).ok(), "id").to_owned();
    let path = format!("/runs/{id}/events");

    let (mut stream, mut seen) = (events(server.request(Method::GET, &path)), Vec::<Event>::new());
    while !seen.last().is_some_and(|event| event.data.to_string().contains("until test")) {
        seen.push(stream.next().unwrap());
    }
    server.kill();
    seen.extend(stream);
    env.write(env.project_file("w", "go"), "");
    crate::support::wait_until("the agent has gone on", || env.project_file("w", "last").exists());

    server.restart(&env);
    seen.extend(events(
        server.request(Method::GET, &path).header("Last-Event-ID", &seen.last().unwrap().id),
    ));
    let end = seen.pop().unwrap();
    assert_eq!(
        (end.name.as_str(), &end.data["pull_request"]),
        ("end", &gitea.pull_request()["html_url"])
    );
    let seen: Vec<_> = seen.into_iter().map(|event| event.data).collect();
    assert_eq!(seen, env.stowbox(&["logs", "--json", &id]).success().json_lines());
    assert_eq!(seen.iter().filter(|line| line["type"] == "tool_result").count(), steps.len());

    // The same job from the command line, which shows the steps and ends with the record.
    let options = ["run", "--json", "--repo", &gitea.url, "--agent", "claude", "again"];
    let _model = Model::start(&mut env, "claude", &["echo 2 >b"]);
    server.restart(&env);
    let record = server.client().stowbox(&options).success().says("> Bash: echo 2 >b").json();
    assert!(record["pull_request"].is_string(), "{record:#}");
}

#[test]
fn a_task_streams_and_a_stream_ends_with_its_token() {
    let env = TestEnv::new();
    let server = Served::start(&env);
    let id = env.create(&[]);
    let task = json!({"command": ["sh", "-c", r"printf 'a\342'; sleep 0.1; printf '\202\254\n\nb'; exit 2"]});
    let mut all: Vec<_> =
        events(server.request(Method::POST, &format!("/sandboxes/{id}/tasks")).json(&task))
            .collect();
    assert_eq!(all.pop().unwrap().data["exit_code"], 2);
    assert_eq!(all.iter().map(|event| text(&event.data, "text")).collect::<String>(), "a€\n\nb");
    server
        .post(&format!("/sandboxes/{id}/tasks"), json!({"allow": ["public"]}))
        .fails(400, "options of the job");

    let path = format!("/runs/{id}/events");
    assert_eq!(
        events(server.request(Method::GET, &format!("{path}?follow=false&after=99"))).count(),
        1
    );
    let stream = events(server.request_as(&env.token(&["viewer"]), Method::GET, &path));
    env.stowbox(&["token", "rm", "viewer"]).success();
    let last = stream.last().unwrap();
    assert_eq!((last.name.as_str(), &last.data["status"]), ("error", &json!(401)));
}

#[test]
fn a_websocket_carries_a_terminal() {
    let env = TestEnv::new();
    let server = Served::start(&env);
    let id = env.create(&[]);
    let url = format!(
        "{}/api/v1/sandboxes/{id}/terminal?cols=100&rows=30",
        server.url.replace("http", "ws")
    );
    let open = || {
        let request = ClientRequestBuilder::new(url.parse().unwrap()).with_sub_protocol("stowbox");
        tungstenite::connect(request.with_sub_protocol(format!("bearer.{}", server.token)))
            .unwrap()
            .0
    };
    let mut socket = open();
    let mut screen = String::new();
    for (keys, shown) in [("stty size\n", "30 100"), ("stty size; exit 5\n", "\"exit_code\":5")] {
        socket.send(Message::binary(keys)).unwrap();
        while !screen.contains(shown) {
            screen += &String::from_utf8_lossy(&socket.read().unwrap().into_data());
        }
        let _ = socket.send(Message::text(r#"{"type":"resize","cols":50,"rows":10}"#));
    }
    assert!(screen.contains("10 50"), "{screen}");

    let mut socket = open();
    socket.send(Message::binary("trap '' HUP; echo $$ >pid; exec sleep 999\n")).unwrap();
    env.exec(&id, "until test -s pid; do sleep 0.05; done").success();
    drop(socket);
    env.exec(&id, "timeout 60 sh -c 'while kill -0 $(cat pid); do sleep 0.1; done'").success();
}
