//! What becomes of a sandbox when its server, its keeper or its time ends.

use std::io::Write;
use std::net::{Shutdown, TcpStream};

use reqwest::Method;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::{Sandbox, control, stdout_in};
use crate::support::{Answer, Served, TestEnv, wait_until};

#[test]
fn another_server_takes_up_a_command_whose_server_was_killed() {
    for env in TestEnv::for_each_user() {
        let (mut first, second) = (Served::start(&env), Served::start(&env));
        let sandbox = Sandbox::create(&first, &first.token, json!({}));
        let _cut_off = sandbox.start(&first, "read word; echo got $word").send().unwrap();
        first.kill();

        let process = json!({"tag": "job"});
        let following = sandbox.stream(&second, "Connect", json!({"process": process})).send();
        let input = json!({"process": process, "input": {"stdin": "aGkK"}});
        Answer::to(
            sandbox.daemon(&second, Method::POST, "/process.Process/SendInput").json(&input),
        )
        .ok();
        assert_eq!(stdout_in(&following.unwrap().bytes().unwrap()), "got hi\n");
    }
}

#[test]
fn a_paused_sandbox_outlasts_keep_and_a_killed_one_does_not() {
    let env = TestEnv::new();
    env.write("state/config.toml", "keep = \"0s\"\n");
    let served = Served::start(&env);
    let sandbox =
        Sandbox::create(&served, &served.token, json!({"envVars": {"KEY": "made-up-key"}}));
    sandbox.run(&served, "echo kept >file");
    assert_eq!(sandbox.post(&served, "pause", json!({"memory": false})), 204);
    env.stowbox(&["sweep"]).success();
    env.host("! grep -r made-up-key state");
    assert_eq!(sandbox.post(&served, "connect", json!({})), 201);
    assert_eq!(sandbox.run(&served, "cat file; echo $KEY"), "kept\nmade-up-key\n");

    assert_eq!(sandbox.post(&served, "pause", json!({"memory": false})), 204);
    let path = format!("/sandboxes/{}", sandbox.id);
    assert_eq!(control(&served, &served.token, Method::DELETE, &path, json!({})).status, 204);
    drop(served);
    env.stowbox(&["sweep"]).success();
    assert_eq!(env.stowbox(&["workspace", "ls", "--json"]).success().json(), json!([]));
    env.assert_nothing_left();
}

#[test]
fn a_dead_keeper_pauses_a_sandbox_that_may_pause_and_ends_any_other() {
    let env = TestEnv::new();
    let served = Served::start(&env);
    let [pausing, plain] = [true, false].map(|pauses| {
        let sandbox = Sandbox::create(&served, &served.token, json!({"autoPause": pauses}));
        sandbox.run(&served, "echo kept >file");
        let keeper = env.show(&sandbox.id)["keeper_pid"].as_i64().unwrap();
        kill_process(Pid::from_raw(keeper.try_into().unwrap()).unwrap(), Signal::KILL).unwrap();
        wait_until("it no longer runs", || sandbox.health(&served) == 502);
        sandbox
    });
    assert_eq!(pausing.post(&served, "connect", json!({})), 201);
    assert_eq!(pausing.run(&served, "cat file"), "kept\n");
    assert_eq!(plain.post(&served, "connect", json!({})), 404);
    let fetched = env.stowbox(&["files", "get", &plain.id, "/home/user/file"]);
    assert_eq!(fetched.success().stdout(), "kept\n");
}

#[test]
fn a_full_server_takes_a_paused_sandboxs_place_but_not_a_running_ones() {
    let env = TestEnv::new();
    env.write("state/config.toml", "[server]\nmax_sandboxes = 1\n");
    let served = Served::start(&env);
    let first = Sandbox::create(&served, &served.token, json!({}));
    first.run(&served, "echo kept >file");
    let another = json!({"templateID": "base"});
    assert_eq!(control(&served, &served.token, Method::POST, "/v2/sandboxes", another).status, 429);

    assert_eq!(first.post(&served, "pause", json!({})), 204);
    let second = Sandbox::create(&served, &served.token, json!({}));
    assert_eq!(
        (first.post(&served, "connect", json!({})), first.state(&served)),
        (429, json!("paused"))
    );
    assert_eq!(second.post(&served, "pause", json!({})), 204);
    assert_eq!(first.post(&served, "connect", json!({})), 201);
    assert_eq!(first.run(&served, "cat file"), "kept\n");
}

#[test]
fn an_upload_that_breaks_off_changes_nothing() {
    let env = TestEnv::new();
    let served = Served::start(&env);
    let sandbox @ Sandbox { id, ticket } = &Sandbox::create(&served, &served.token, json!({}));
    sandbox.run(&served, "echo old >old");
    for name in ["old", "new"] {
        let mut socket = TcpStream::connect(served.url.trim_start_matches("http://")).unwrap();
        let head = format!("Host: localhost\r\nE2b-Sandbox-Id: {id}\r\nX-Access-Token: {ticket}");
        write!(socket, "POST /files?path={name} HTTP/1.1\r\n{head}\r\n").unwrap();
        write!(socket, "Content-Length: 100\r\n\r\nonly the start").unwrap();
        let is_uploading = || sandbox.run(&served, "ls -l /proc/*/fd").contains("/home/user/");
        wait_until("the file is open", is_uploading);
        socket.shutdown(Shutdown::Both).unwrap();
        wait_until("the file is closed", || !is_uploading());
    }
    wait_until("only the old file is there", || {
        sandbox.run(&served, "ls -A; cat old") == "old\nold\n"
    });
}

#[test]
fn a_volume_reaches_the_store_by_itself() {
    let (mut env, mut elsewhere) = (TestEnv::new(), TestEnv::new());
    let bucket = env.make_folder("bucket");
    env.set("STOWBOX_STORE", bucket.display());
    elsewhere.set("STOWBOX_STORE", bucket.display());
    let mut served = Served::start(&env);
    let made = control(&served, &served.token, Method::POST, "/volumes", json!({"name": "v"})).ok();
    let id = made["volumeID"].as_str().unwrap();
    let write = served.bare(Method::PUT, &format!("/volumecontent/{id}/file?path=/a"));
    Answer::to(write.bearer_auth(made["token"].as_str().unwrap()).body("kept")).ok();
    // A server saves its volumes when it starts, which spares the wait for the next time.
    served.restart(&env);
    wait_until("it is uploaded", || {
        elsewhere.stowbox(&["files", "get", id, "a"]).stdout() == "kept"
    });
}
