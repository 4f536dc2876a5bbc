//! Keepers of the last release, under this version's client, server and sweeper.
//!
//! `scripts/test-upgrade` builds that release and runs these. `scripts/test` leaves them out.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::pull_requests::FakeForge;
use crate::support::{Model, Output, Running, Served, TestEnv, new_database, text, wait_until};

const ADDITIVE: &str = "-- additive
    ALTER TABLE runs ADD COLUMN colour TEXT; CREATE TABLE colours (name TEXT PRIMARY KEY);";
const BREAKING: &str = "ALTER TABLE runs ADD COLUMN colour TEXT";
/// The job commits one file, leaves another, and waits for a third.
const JOB: &str = "echo one >committed; git add committed; git commit -qm work; echo two >loose
    echo waiting; until [ -e go ]; do sleep 0.05; done";

struct Scene {
    env: TestEnv,
    forge: FakeForge,
}

impl Scene {
    /// Returns one for each database, without and with a made-up next migration. The last release
    /// does not look for that, so it is applied under the running keeper.
    fn each() -> impl Iterator<Item = Self> {
        let both = |is_postgres| [None, Some(ADDITIVE)].map(|next| (is_postgres, next));
        [false, true]
            .into_iter()
            .flat_map(both)
            .map(|(is_postgres, next)| Self::new(is_postgres, next))
    }

    fn new(is_postgres: bool, next_migration: Option<&str>) -> Self {
        println!("PostgreSQL: {is_postgres}, next migration: {next_migration:?}");
        let mut env = TestEnv::new().on_sqlite();
        if is_postgres {
            let url = new_database(&env);
            env.set("STOWBOX_DATABASE", url);
        }
        next_migration.map(|sql| env.write("next-migration.sql", sql));
        let forge = FakeForge::start(&mut env, "gitlab");
        Self { env, forge }
    }

    fn start_release(&self, arguments: &[&str]) -> Running {
        let binary = std::env::var("STOWBOX_TEST_RELEASE");
        let mut command = self.env.program(binary.expect("run scripts/test-upgrade"));
        command.args(arguments);
        Running::start(command)
    }

    fn release(&self, arguments: &[&str]) -> Output {
        self.start_release(arguments).finish()
    }

    /// Has the last release make a sandbox on the workspace `shop`, and returns its id.
    fn old_sandbox(&self) -> String {
        let arguments = [&["create"], &self.forge.options(&["-w", "shop"])[..]].concat();
        self.release(&arguments).success().stdout().trim().into()
    }

    /// Has the last release start [`JOB`], and returns its record once it waits.
    fn old_job(&self) -> Value {
        let options = self.forge.options(&["-w", "shop", "--detach", "--", "sh", "-ec", JOB]);
        self.release(&[&["run"], &options[..]].concat()).success();
        wait_until("the job waits", || self.env.project_file("shop", "loose").exists());
        self.release(&["show", "shop", "--json"]).success().json()
    }

    #[track_caller]
    fn assert_delivered(&self, record: &Value, files: &[&str]) {
        let Self { env, forge } = self;
        assert_eq!(text(record, "state"), "done", "{record:#}");
        assert_eq!(forge.remote.files(env, "work"), files);
        assert_eq!(forge.remote.git(env, "rev-parse work"), text(record, "commit"));
        forge.pull_request();
        env.stowbox(&["workspace", "verify"]).success();
    }
}

fn kill_keeper(record: &Value) {
    let pid = record["keeper_pid"].as_i64().unwrap();
    kill_process(Pid::from_raw(pid.try_into().unwrap()).unwrap(), Signal::KILL).unwrap();
    let status = format!("/proc/{pid}/status");
    // A zombie's other threads may still hold its locks.
    let is_gone = |status: String| status.contains("zombie") && status.contains("Threads:\t1\n");
    wait_until("the keeper has died", || std::fs::read_to_string(&status).map_or(true, is_gone));
}

#[test]
#[ignore = "needs the last release: run scripts/test-upgrade"]
fn the_client_works_with_an_old_sandbox() {
    for scene in Scene::each() {
        let (env, id) = (&scene.env, scene.old_sandbox());
        assert_eq!((text(&env.ps()[0], "id"), text(&env.ps()[0], "state")), (&*id, "running"));
        assert_eq!(env.exec(&id, "echo one | tee by-exec").success().stdout(), "one\n");

        env.run(&["--in", &id, "--check", "test -e by-task"], "touch by-task; echo said").success();
        assert_eq!(scene.forge.remote.files(env, "work"), ["README.md", "by-exec", "by-task"]);
        assert!(env.stowbox(&["logs", &id]).success().stdout().contains("said"));

        let saved = env.stowbox(&["checkpoint", "shop", "--json"]).success().json();
        env.exec(&id, "touch unwanted").success();
        env.stowbox(&["rewind", "shop", text(&saved, "id")]).success();
        env.stowbox_with_input(&["files", "put", "shop", "by-put"], "two").success();
        assert_eq!(env.exec(&id, "cat by-put").success().stdout(), "two");
        assert_eq!(env.stowbox(&["files", "get", "shop", "by-exec"]).success().stdout(), "one\n");

        let before = env.show(&id);
        env.stowbox(&["extend", &id, "1h"]).success();
        assert!(text(&env.show(&id), "deadline") > text(&before, "deadline"));
        env.stowbox(&["allow", &id, "example.test"]).success();

        let record = env.stowbox(&["stop", &id, "--json"]).success().json();
        assert_eq!((text(&record, "ending"), &record["warnings"]), ("stopped", &json!([])));
        scene.assert_delivered(&record, &["README.md", "by-exec", "by-put", "by-task"]);
        env.assert_nothing_left();
    }
}

#[test]
#[ignore = "needs the last release and Claude Code: run scripts/test-upgrade"]
fn an_old_body_keeps_the_agents_words_and_a_colleagues() {
    let mut scene = Scene::new(false, None);
    let _model = Model::start(&mut scene.env, "claude", &["touch a", "--say", "MARK-SUMMARY"]);
    let Scene { env, forge } = &scene;
    let options = forge.options(&["-w", "shop", "--agent", "claude", "Add a"]);
    scene.release(&[&["run"], &options[..]].concat()).success();
    let body = format!("Above\n\n{}\n\nBelow", text(&forge.pull_request(), "body"));
    let edit = serde_json::json!({"repo": "acme/shop", "number": 1, "body": body});
    forge.control("pulls", Some(edit));

    env.record_of(&["--continue", "shop"], "touch b");
    let body = text(&forge.pull_request(), "body").to_owned();
    assert!(body.starts_with("Above\n") && body.ends_with("\nBelow"), "{body}");
    assert!(body.matches("MARK-SUMMARY").count() == 1 && !body.contains("###"), "{body}");
}

#[test]
#[ignore = "needs the last release: run scripts/test-upgrade"]
fn an_old_thread_owns_its_commits_and_its_pull_request() {
    for scene in Scene::each() {
        let Scene { env, forge } = &scene;
        let options = forge.options(&["-w", "shop", "--json", "--", "touch", "a"]);
        let first = scene.release(&[&["run"], &options[..]].concat()).success().json();
        // This migrates the database, in which the last release then records a follow-up.
        let after_a = env.stowbox(&["checkpoint", "shop", "--json"]).success().json();
        scene.release(&["run", "--continue", "shop", "--", "touch", "b"]).success();
        assert_eq!(env.show("shop")["thread"], first["id"]);

        env.stowbox(&["rewind", "shop", text(&after_a, "id")]).success();
        let last = env.record_of(&["--continue", "shop"], "touch d");
        scene.assert_delivered(&last, &["README.md", "a", "d"]);
        assert!(text(&forge.pull_request(), "body").contains(text(&last, "id")));
    }
}

#[test]
#[ignore = "needs the last release: run scripts/test-upgrade"]
fn the_server_works_with_an_old_sandbox() {
    for scene in Scene::each() {
        let id = scene.old_sandbox();
        let server = Served::start(&scene.env);
        let client = server.client();
        assert_eq!(client.exec(&id, "echo one | tee by-exec").success().stdout(), "one\n");
        client.run(&["--in", &id], "touch by-task").success();
        client.stowbox_with_input(&["files", "put", "shop", "by-put"], "two").success();
        assert_eq!(server.get(&format!("/sandboxes/{id}/files?path=by-put")).text(), "two");
        client.stowbox(&["stop", &id]).success();
        let files = ["README.md", "by-exec", "by-put", "by-task"];
        scene.assert_delivered(&server.wait_for(&id), &files);
    }
}

#[test]
#[ignore = "needs the last release: run scripts/test-upgrade"]
fn an_old_job_runs_to_its_end_and_can_be_continued() {
    for scene in Scene::each() {
        let (env, record) = (&scene.env, scene.old_job());
        let id = text(&record, "id");
        env.stowbox(&["sweep"]).success();
        env.stowbox_with_input(&["files", "put", "shop", "go"], "").success();
        assert_eq!(env.stowbox(&["logs", "-f", id]).success().stdout(), "waiting\n");
        wait_until("the run is done", || env.ps().is_empty());
        assert_eq!(env.show(id)["exit_code"], 0);
        scene.assert_delivered(&env.show(id), &["README.md", "committed", "go", "loose"]);

        let next = env.record_of(&["--continue", id], "rm go");
        scene.assert_delivered(&next, &["README.md", "committed", "loose"]);
        env.assert_nothing_left();
    }
}

#[test]
#[ignore = "needs the last release: run scripts/test-upgrade"]
fn the_sweeper_and_the_server_deliver_the_work_of_a_killed_old_keeper() {
    for (is_served, scene) in
        [false, true].into_iter().flat_map(|it| Scene::each().map(move |scene| (it, scene)))
    {
        let (env, record) = (&scene.env, scene.old_job());
        let server = is_served.then(|| Served::start(env));
        kill_keeper(&record);
        match &server {
            Some(server) => drop(server.wait_for(text(&record, "id"))),
            None => drop(env.stowbox(&["sweep"]).success()),
        }
        drop(server);
        let record = env.show(text(&record, "id"));
        assert_eq!(text(&record, "ending"), "keeper_died");
        scene.assert_delivered(&record, &["README.md", "committed", "loose"]);
        env.assert_nothing_left();
    }
}

#[test]
#[ignore = "needs the last release: run scripts/test-upgrade"]
fn what_an_old_keeper_cannot_honour_is_refused_by_name() {
    let scene = Scene::new(false, None);
    let (env, id) = (&scene.env, scene.old_sandbox());
    env.write("notes.txt", "hello");
    let refusal = env.run(&["--in", &id, "--attach", "notes.txt"], "touch ran");
    assert_ne!(refusal.says("older stowbox").says("attachments").code, Some(0));
    env.exec(&id, "test ! -e ran").success();
}

#[test]
#[ignore = "needs the last release: run scripts/test-upgrade"]
fn a_breaking_migration_is_refused_until_the_old_keeper_is_gone() {
    for is_postgres in [false, true] {
        let scene = Scene::new(is_postgres, Some(BREAKING));
        let (env, record) = (&scene.env, scene.old_job());
        let (id, pid) = (text(&record, "id"), &record["keeper_pid"]);
        env.stowbox(&["ps"]).exits_with(1).says(&format!("runs {id} (keeper {pid})"));
        scene.release(&["checkpoint", "shop"]).success();

        kill_keeper(&record);
        env.stowbox(&["sweep"]).success();
        scene.assert_delivered(&env.show(id), &["README.md", "committed", "loose"]);
        scene.release(&["ps"]).exits_with(1).says("has format 9");
    }
}

#[test]
#[ignore = "needs the last release: run scripts/test-upgrade"]
fn an_old_sweeper_leaves_a_new_run_alone() {
    let scene = Scene::new(false, None);
    let env = &scene.env;
    env.run(&scene.forge.options(&["--detach"]), JOB).success();
    let record = env.wait_for_file("loose");
    kill_keeper(&record);
    scene.release(&["sweep"]);
    assert_eq!(scene.forge.remote.refs(env), ["main"]);

    env.stowbox(&["sweep"]).success();
    scene.assert_delivered(&env.show(text(&record, "id")), &["README.md", "committed", "loose"]);
}
