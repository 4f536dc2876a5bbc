//! Faults of the outside world and of the machine, and many runs at once.

use rustix::process::Signal;
use serde_json::json;

use super::{JOB, Scene};
use crate::lifecycle::signal_keeper;
use crate::support::{Remote, Running, Server, TestEnv, text};

#[test]
fn a_remote_or_forge_that_fails_throttles_or_loses_its_answer_gets_the_work_once() {
    let faults = [
        json!({"match": "receive-pack", "status": 503, "count": 1000}),
        json!({"match": "receive-pack", "status": 429, "count": 1000}),
        json!({"match": "POST /acme/shop.git/git-receive-pack", "drop": true}),
        json!({"match": "/api/", "status": 429, "count": 2, "headers": {"Retry-After": "1"}}),
        json!({"match": "/api/", "status": 403, "count": 1000, "headers": {"Retry-After": "3600"}}),
        json!({"match": "POST /api/", "drop": true}),
    ];
    for fault in faults {
        println!("{fault}");
        let scene = Scene::new();
        scene.forge.control("fail", Some(fault.clone()));
        scene.env.run(&scene.options(&[]), JOB).exits_with(if fault["count"] == 1000 {
            75
        } else {
            0
        });
        scene.forge.control("fail", Some(json!({"count": 0})));
        scene.assert_promises_hold();
    }
}

/// Puts a faulty relay in front of the forge, which is also the remote, and another before a bucket.
fn survives(fault: &str, count: &str, forge_requests: &str, bucket_requests: &str) {
    let mut scene = Scene::new();
    let bucket = Server::start("gcs_server.py", &["--token", "made-up"]);
    let relay = |to: &Server, pattern| {
        Server::start("faulty_relay.py", &[&to.port.to_string(), fault, pattern, count])
    };
    let relays = [relay(&scene.forge.server, forge_requests), relay(&bucket, bucket_requests)];
    scene.forge.url = format!("{}/acme/shop.git", relays[0].url());
    scene.env.set("STOWBOX_STORE", "gs://stowbox/team").set("GOOGLE_BEARER_TOKEN", "made-up");
    scene.env.set("STORAGE_EMULATOR_HOST", relays[1].address());

    let output = scene.env.run(&scene.options(&["--json"]), JOB);
    assert!(matches!(output.code, Some(0 | 75)), "{output}");
    scene.assert_promises_hold();
    relays.into_iter().for_each(|mut relay| drop(relay.process.wait_for("fault")));
    assert_eq!(
        scene.env.stowbox(&["workspace", "ls", "--json"]).json().as_array().unwrap().len(),
        1
    );
}

#[test]
fn a_slow_remote_forge_and_bucket_only_delay_the_work() {
    survives("slow", "12", "", "");
}

#[test]
fn a_forge_and_a_bucket_that_hang_are_given_up_on_and_tried_again() {
    survives("hang", "1", "/api/", "list-type");
}

#[test]
fn a_forge_and_a_bucket_that_throttle_are_waited_for() {
    survives("throttle", "2", "/api/", "PUT");
}

#[test]
fn a_bucket_that_loses_its_answer_is_not_taken_for_another_machine() {
    survives("lose", "1", "POST /api/", "PUT .*workspaces");
}

#[test]
fn after_a_reboot_the_work_is_saved_and_a_process_with_a_reused_id_is_left_alone() {
    let mut scene = Scene::new();
    scene.env = scene.env.on_sqlite();
    let env = &scene.env;
    let id = env.create(&scene.options(&[]));
    env.exec(&id, JOB).success();
    signal_keeper(&env.show(&id), Signal::KILL);
    crate::support::wait_until("the sandbox has died", || !env.has_process());

    // It has the id and the start time on record, which a process of another boot can have.
    let mut sleeper = env.program("sleep");
    sleeper.arg("300");
    let bystander = Running::start(sleeper);
    let pid = bystander.id();
    let rewrite = format!(
        "import json, sqlite3
ticks = int(open('/proc/{pid}/stat').read().split()[21])
earlier = {{'pid': {pid}, 'start_ticks': ticks, 'boot_id': 'an earlier boot'}}
with sqlite3.connect('state/state.db') as state:
    progress = json.loads(state.execute('SELECT progress FROM runs').fetchone()[0])
    progress.update(keeper=earlier, guests=[earlier])
    state.execute('UPDATE runs SET progress = ?', [json.dumps(progress)])"
    );
    env.write("reboot.py", rewrite);
    env.host("python3 reboot.py; cd state/workspaces/*/project/.git; touch index.lock HEAD.lock");
    scene.assert_promises_hold();
    bystander.signal(Signal::TERM);
    assert_eq!(bystander.signal_that_ended_it(), Some(Signal::TERM.as_raw()));
}

#[test]
fn two_sweepers_at_once_finish_a_run_once() {
    let scene = Scene::new();
    let id = scene.env.create(&scene.options(&[]));
    scene.env.exec(&id, JOB).success();
    signal_keeper(&scene.env.show(&id), Signal::KILL);
    scene.at_each_point("echo $1 >>trace");
    for sweeper in [(); 2].map(|()| scene.env.spawn(&["sweep"])) {
        sweeper.finish().success();
        assert_eq!(scene.env.show(&id)["state"], "done");
    }
    assert_eq!(scene.env.read("trace").matches("before-push").count(), 1);
    scene.assert_promises_hold();
}

#[test]
fn a_sweep_leaves_a_run_alone_at_every_point_of_its_start() {
    let scene = Scene::new();
    let sweep = format!("STOWBOX_HOME=state {} sweep", scene.env.binary());
    scene.at_each_point(&format!(
        "case $1 in *-record|*-restore|*-mirror|*-checkout|*-inject|*-spawn) {sweep};; esac"
    ));
    let record = scene.env.record_of(&scene.options(&[]), JOB);
    assert_eq!(record["ending"], "exited");
    scene.assert_promises_hold();
}

#[test]
fn stop_takes_over_from_a_keeper_that_is_stopped() {
    let scene = Scene::new();
    let id = scene.env.create(&scene.options(&[]));
    scene.env.exec(&id, JOB).success();
    signal_keeper(&scene.env.show(&id), Signal::STOP);
    scene.env.stowbox(&["stop", &id]).success();
    scene.assert_promises_hold();
}

#[test]
fn a_sandbox_outlives_the_replacement_of_its_binary() {
    let scene = Scene::new();
    let env = &scene.env;
    env.host(&format!("cp {} installed", env.binary()));
    let mut create = env.program(env.path("installed"));
    create.arg("create").args(scene.options(&[]));
    let id = Running::start(create).finish().success().stdout();
    env.host("echo not a program >next; mv next installed");
    env.exec(id.trim(), &format!("{JOB}; stowbox learnings add still-there")).success();
    assert_eq!(env.stowbox(&["stop", id.trim(), "--json"]).success().json()["ending"], "stopped");
    scene.assert_promises_hold();
}

#[test]
fn a_removal_that_fails_shows_in_ps_and_is_retried() {
    for locked in ["runs", "workspaces"] {
        let env = TestEnv::ordinary();
        let id = env.create(&["--rm"]);
        env.host(&format!("chmod 500 state/{locked}"));
        assert_ne!(env.stowbox(&["stop", &id]).code, Some(0));
        assert!(
            text(&env.ps()[0]["delivery_error"], "message").contains("ermission denied"),
            "{:#}",
            env.ps()[0]
        );
        env.host(&format!("chmod 700 state/{locked}"));
        env.stowbox(&["sweep"]).success();
        assert_eq!(env.host("ls -A state/workspaces"), "");
        env.assert_nothing_left();
    }
}

#[test]
fn twenty_runs_at_once_on_one_repository_give_twenty_branches() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    let runs = [(); 20]
        .map(|()| env.start_run(&["--repo", &remote.path, "--json"], "echo $STOWBOX_ID >id"));
    for record in runs.map(|run| run.finish().success().json()) {
        assert_eq!(remote.file(&env, text(&record, "branch"), "id"), text(&record, "id"));
    }
    assert_eq!(remote.refs(&env).len(), 21);
    env.assert_nothing_left();
}
