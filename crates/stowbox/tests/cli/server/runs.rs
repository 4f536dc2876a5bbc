//! Runs and sandboxes over REST.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Answer, Remote, Served, TestEnv, text, wait_until};

fn shell(script: &str) -> Value {
    json!({"command": ["sh", "-ec", script]})
}

fn ids(page: &Value) -> Vec<&str> {
    page["items"].as_array().unwrap().iter().map(|record| text(record, "id")).collect()
}

#[test]
fn of_several_attempts_the_smallest_change_is_delivered() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    env.write("state/config.toml", format!("[server]\nallow_paths = [{:?}]\n", remote.path));
    let server = Served::start(&env);
    let mut run = shell("seq $STOWBOX_ATTEMPT 2 >lines");
    run["repo"] = json!(remote.path);
    server.post("/attempts", json!({"run": run})).fails(400, "a plain run");

    let ended = server.post("/attempts", json!({"run": run, "attempts": 2})).ok();
    assert_eq!(ended["chosen"], ended["attempts"][1]);
    assert_eq!(remote.file(&env, text(&ended["chosen"], "branch"), "lines"), "2");
}

#[test]
fn a_sandbox_takes_commands_and_outlives_its_server() {
    let env = TestEnv::new();
    let mut server = Served::start(&env);
    let sandbox = server.post("/sandboxes", json!({"env": {"A": "1"}, "labels": {"k": "v"}})).ok();
    assert_eq!((&sandbox["state"], &sandbox["labels"]), (&json!("running"), &json!({"k": "v"})));
    let path = format!("/sandboxes/{}", text(&sandbox, "id"));
    let exec = |server: &Served, body| server.post(&format!("{path}/exec"), body);

    let body = json!({"command": ["sh", "-c", "cat >/tmp/x; echo $A$B; echo no >&2; exit 3"], "env": {"B": "2"}, "stdin": "in"});
    let expected = json!({"exit_code": 3, "signal": null, "timed_out": false, "stdout": "12\n", "stderr": "no\n", "truncated": false});
    assert_eq!(exec(&server, body).ok(), expected);

    server.restart(&env);
    assert_eq!(exec(&server, shell("cat /tmp/x")).ok()["stdout"], "in");
    assert_eq!(
        exec(&server, json!({"command": ["sleep", "99"], "timeout": "0.1"})).ok()["exit_code"],
        124
    );
    let flood = exec(&server, shell("yes | head -c 9000000")).ok();
    assert_eq!((text(&flood, "stdout").len(), &flood["truncated"]), (8 << 20, &json!(true)));
    exec(&server, json!({"command": ["no-such-program"]})).fails(422, "no-such-program");
    exec(&server, json!({"comand": ["true"]})).fails(400, "comand");

    let extended = server.post(&format!("{path}/extend"), json!({"duration": "1h"})).ok();
    assert!(text(&extended, "deadline") > text(&sandbox, "deadline"));
    assert_eq!(ids(&server.get("/sandboxes").ok()), [text(&sandbox, "id")]);
    assert_eq!(server.delete(&path).ok()["state"], "done");
    exec(&server, shell("true")).fails(409, "is not running");
    server.kill();
    env.assert_nothing_left();
}

#[test]
fn one_idempotency_key_starts_one_run() {
    let env = TestEnv::new();
    let server = Served::start(&env);
    let post = |key: &str, body: Value| {
        Answer::to(server.request(Method::POST, "/runs").header("Idempotency-Key", key).json(&body))
    };
    post("k", json!({"command": ["true"], "workdir": "/etc"})).fails(400, "workdir");

    let made: Vec<Value> = std::thread::scope(|scope| {
        let all: Vec<_> =
            (0..4).map(|_| scope.spawn(|| post("k", shell("true")).ok()["id"].clone())).collect();
        all.into_iter().map(|one| one.join().unwrap()).collect()
    });
    assert!(made.iter().all(|id| *id == made[0]), "{made:?}");
    post("k", shell("false")).fails(409, "another request");
    assert_eq!(ids(&server.get("/runs").ok()).len(), 1);
    assert_ne!(post("other", shell("true")).ok()["id"], made[0]);
}

#[test]
fn past_the_limit_runs_queue_in_order_and_across_a_restart() {
    let env = TestEnv::new();
    env.write("state/config.toml", "[server]\nmax_sandboxes = 1\n");
    let mut server = Served::start(&env);
    let sandbox = server.post("/sandboxes", json!({})).ok();
    server.post("/sandboxes", json!({})).fails(429, "limit of 1 sandboxes");

    let queued = ["a", "b", "c"].map(|word| {
        let body = json!({"command": ["sh", "-c", "echo $WORD >>order"], "env": {"WORD": word}, "workspace": "w"});
        let run = server.post("/runs", body).ok();
        assert_eq!(run["state"], "queued");
        text(&run, "id").to_owned()
    });
    assert_eq!(
        server.post(&format!("/runs/{}/stop", queued[1]), json!({})).ok()["ending"],
        "stopped"
    );
    let metrics =
        Answer::to(server.bare(Method::GET, "/metrics").bearer_auth(&server.token)).text();
    assert!(metrics.contains("stowbox_runs{state=\"queued\"} 2\n"), "{metrics}");

    server.restart(&env);
    server.delete(&format!("/sandboxes/{}", text(&sandbox, "id"))).ok();
    assert_eq!(server.wait_for(&queued[2])["exit_code"], 0);
    assert_eq!(env.read(env.project_file("w", "order")), "a\nc\n");
}

#[test]
fn lists_come_in_pages_newest_first() {
    let env = TestEnv::new();
    let mut made: Vec<_> =
        (0..5).map(|_| text(&env.record_of(&[], "true"), "id").to_owned()).collect();
    made.reverse();
    let server = Served::start(&env);

    let (mut seen, mut path) = (Vec::new(), "/runs?limit=2".to_owned());
    loop {
        let page = server.get(&path).ok();
        assert!(ids(&page).len() <= 2);
        seen.extend(ids(&page).into_iter().map(str::to_owned));
        let Some(next) = page["next"].as_str() else { break };
        path = format!("/runs?limit=2&cursor={next}");
    }
    assert_eq!(seen, made);
    assert!(ids(&server.get("/runs?state=running,queued").ok()).is_empty());
    server.get("/runs?state=asleep").fails(400, "asleep");
    server.get("/runs?limit=0").fails(400, "limit");
}

#[test]
fn the_server_finishes_the_run_of_a_dead_keeper() {
    let env = TestEnv::new();
    let server = Served::start(&env);
    let run = server.post("/runs", shell("echo work >file; sleep 999")).ok();
    let keeper = env.wait_for_file("file")["keeper_pid"].clone();
    env.host(&format!("kill -9 {keeper}"));

    let record = server.wait_for(text(&run, "id"));
    assert_eq!(record["ending"], "keeper_died");
    assert!(record["checkpoint"].is_string());
    wait_until("the log tells of it", || env.read("server.log").contains("\"message\":\"swept\""));
}

#[test]
fn both_ways_to_run_a_command_take_a_workdir_and_a_user() {
    let env = TestEnv::new();
    let server = Served::start(&env);
    let id = env.create(&["-w", "w"]);
    env.exec(&id, "mkdir sub").success();
    for route in ["exec", "processes"] {
        let command = ["sh", "-c", &format!("id -u >{route}")];
        let body = json!({"command": command, "workdir": "sub", "user": "root"});
        assert_eq!(server.post(&format!("/sandboxes/{id}/{route}"), body).status, 200);
        assert_eq!(env.read(env.project_file("w", &format!("sub/{route}"))), "0\n");
    }
}

#[test]
fn a_sandbox_refuses_the_options_of_a_job() {
    let env = TestEnv::new();
    let server = Served::start(&env);
    let options = json!({"model": "opus", "resume": "latest", "check": "true", "check_retries": 1, "max_tokens": 1});
    for (name, value) in options.as_object().unwrap() {
        server.post("/sandboxes", json!({name: value})).fails(400, &format!("no `{name}`"));
    }
    assert!(env.ps().is_empty());
}
