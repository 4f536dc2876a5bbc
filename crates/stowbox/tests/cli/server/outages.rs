//! What goes on while a connection, the server or its database is away.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Served, TestEnv, text, wait_until};

/// Stands in front of a server, as a proxy does.
struct Proxy {
    url: String,
    sockets: Arc<Mutex<Vec<TcpStream>>>,
}

impl Proxy {
    fn start(server: &Served) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let sockets = Arc::<Mutex<Vec<TcpStream>>>::default();
        let (address, all) = (server.url.replace("http://", ""), Arc::clone(&sockets));
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let far = TcpStream::connect(&address).unwrap();
                for pair in [[&near, &far], [&far, &near]] {
                    let [mut from, mut to] = pair.map(|socket| socket.try_clone().unwrap());
                    thread::spawn(move || {
                        let _ = io::copy(&mut from, &mut to);
                        to.shutdown(Shutdown::Both)
                    });
                }
                all.lock().unwrap().extend([near, far]);
            }
        });
        Self { url, sockets }
    }

    fn cut(&self) {
        for socket in self.sockets.lock().unwrap().drain(..) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

/// Makes every query of `table` fail while `work` is done.
fn without_table(env: &TestEnv, table: &str, work: impl FnOnce()) {
    let rename = |from: &str, to: &str| {
        let sql = format!("ALTER TABLE {from} RENAME TO {to}");
        let python = "import sqlite3, sys; sqlite3.connect(sys.argv[1], 60).execute(sys.argv[2])";
        env.host(&format!("python3 -c '{python}' state/state.db '{sql}'"));
    };
    rename(table, "away");
    work();
    rename("away", table);
}

#[test]
fn a_command_outlasts_a_dropped_connection_but_not_its_client() {
    let env = TestEnv::new();
    let server = Served::start(&env);
    let proxy = Proxy::start(&server);
    let mut laptop = server.client();
    laptop.set("STOWBOX_URL", &proxy.url);
    // That is longer than a server waits for a client.
    let script = "touch up; echo before; sleep 14; echo after; sleep 999";
    let mut running = laptop.start_run(&[], script);
    running.wait_for("before\n");
    let id = text(&env.wait_for_file("up"), "id").to_owned();

    proxy.cut();
    running.wait_for("the run goes on");
    assert_eq!(running.wait_for("after\n"), "before\nafter\n");
    running.signal(Signal::KILL);
    assert_eq!(server.wait_for(&id)["ending"], "interrupted");
}

#[test]
fn a_dropped_connection_does_not_pass_half_of_stdin_off_as_the_whole() {
    let env = TestEnv::new();
    let server = Served::start(&env);
    let proxy = Proxy::start(&server);
    let mut laptop = server.client();
    laptop.set("STOWBOX_URL", &proxy.url);
    let script = "read -r line; touch up; cat >rest; touch whole";
    let mut command = laptop.command(&["run", "-w", "demo", "--", "sh", "-c", script]);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    let mut client = command.spawn().unwrap();
    let mut input = client.stdin.take().unwrap();
    writeln!(input, "the first half").unwrap();
    let id = text(&env.wait_for_file("up"), "id").to_owned();

    proxy.cut();
    assert!(!client.wait().unwrap().success());
    assert_eq!(server.wait_for(&id)["ending"], "interrupted");
    assert!(!env.project_file("demo", "whole").exists());
}

#[test]
fn ctrl_c_waits_for_a_server_that_is_away_and_a_second_does_not() {
    let env = TestEnv::new();
    let mut server = Served::start(&env);
    let laptop = server.client();
    let mut clients = ["patient", "hasty"].map(|name| {
        let mut running = laptop.start_run(&["-w", name], "echo ready; sleep 999");
        running.wait_for("ready\n");
        running
    });
    server.kill();
    for running in &mut clients {
        running.wait_for("the run goes on");
        running.signal(Signal::INT);
        running.wait_for("The run is not stopped yet");
    }
    let [patient, hasty] = clients;
    hasty.signal(Signal::INT);
    hasty.wait().exits_with(125).says("may still be running");

    server.restart(&env);
    patient.wait();
    assert_eq!(env.show("patient")["ending"], "stopped");
    assert_eq!(env.stowbox(&["stop", "hasty", "--json"]).json()["ending"], "stopped");
}

#[test]
fn a_database_that_fails_revokes_no_token() {
    let env = TestEnv::new().on_sqlite();
    let server = Served::start(&env);
    let laptop = server.client();
    let id = laptop.create(&[]);
    let mut running = laptop.spawn(&["exec", &id, "--", "sh", "-c", "echo ready; cat"]);
    running.wait_for("ready\n");
    // Tokens are checked several times in this while.
    without_table(&env, "tokens", || thread::sleep(Duration::from_secs(3)));
    assert_eq!(running.finish_with_input(b"still\n").success().stdout(), "ready\nstill\n");
}

#[test]
fn a_database_that_fails_is_not_the_callers_fault() {
    let env = TestEnv::new().on_sqlite();
    let server = Served::start(&env);
    without_table(&env, "runs", || {
        let answer = server.post("/sandboxes/beef/exec", json!({"command": ["true"]}));
        answer.fails(503, "the state database failed");
        assert_eq!(answer.headers["retry-after"], "1");
        let problem: Value = serde_json::from_slice(&answer.body).unwrap();
        assert_eq!([text(&problem, "kind"), text(&problem, "error")], ["temporary"; 2]);
    });
}

#[test]
fn a_database_that_fails_ends_no_sandbox_of_mcp() {
    let env = TestEnv::new().on_sqlite();
    let mut command = env.command(&["mcp"]);
    let mut mcp = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut answers = BufReader::new(mcp.stdout.take().unwrap()).lines();
    let mut number = 0;
    let mut ask = |method: &str, params: Value| {
        number += 1;
        let request = json!({"jsonrpc": "2.0", "id": number, "method": method, "params": params});
        let mut input = mcp.stdin.as_ref().unwrap();
        writeln!(input, "{request}").unwrap();
        let mut answer: Value = serde_json::from_str(&answers.next().unwrap().unwrap()).unwrap();
        if method == "initialize" {
            writeln!(input, r#"{{"jsonrpc": "2.0", "method": "notifications/initialized"}}"#)
                .unwrap();
        }
        answer["result"].take()
    };
    let client = json!({"name": "test", "version": "1"});
    ask(
        "initialize",
        json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}),
    );
    ask("tools/call", json!({"name": "create"}));
    without_table(&env, "runs", || {
        assert_eq!(ask("tools/call", json!({"name": "create"}))["isError"], true);
    });
    let result = ask("tools/call", json!({"name": "exec", "arguments": {"command": "echo alive"}}));
    assert_eq!(result["content"][0]["text"], "alive\n[exit code 0]");
    mcp.wait().unwrap();
    wait_until("its sandbox has ended", || env.ps().is_empty());
}
