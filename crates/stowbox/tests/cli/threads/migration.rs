//! Runs that version 0.1.0 recorded join threads.

use serde_json::Value;

use super::Scene;
use crate::support::{TestEnv, new_database, psql, text};

/// Gives the database the schema of 0.1.0.
const OLD_SCHEMA: &str = "DROP INDEX runs_by_thread; ALTER TABLE runs DROP COLUMN thread;
    DROP TABLE stowbox_migrations;";

/// Copies the fixture's run with the task `Second`, as its follow-up.
fn old_follow_up(id: &str, continues: &str, earlier: &str) -> String {
    format!(
        r#"INSERT INTO runs (id, workspace, state, created_at, request, record, progress)
           SELECT '{id}', workspace, state, created_at + {}, request,
               replace(replace(record, '"id":"{earlier}"', '"id":"{id}"'),
                   '"continues":null', '"continues":"{continues}"'), progress
           FROM runs WHERE id = '{earlier}';"#,
        &id[11..]
    )
}

fn on_sqlite(env: &TestEnv, sql: &str) {
    env.write("script.sql", sql);
    let python = "import sqlite3; sqlite3.connect('state/state.db', 60).executescript(open('script.sql').read())";
    env.host(&format!("python3 -c \"{python}\""));
}

fn with_fixture() -> TestEnv {
    let env = TestEnv::new().on_sqlite();
    let archive = "tests/cli/compatibility/fixtures/0.1.0.tar.gz";
    env.host(&format!("tar --no-same-owner -xzf {}/{archive}", env!("CARGO_MANIFEST_DIR")));
    env
}

/// `sql` writes to the database as the last release would.
fn check_joining(env: &TestEnv, sql: impl Fn(&str)) {
    let all = env.stowbox(&["ps", "--all", "--json"]).success().json();
    let all: &[Value] = all.as_array().unwrap();
    assert!(all.len() > 1 && all.iter().all(|run| run["thread"] == run["id"]), "{all:#?}");
    let shown = env.show("shop");
    let first = text(&shown, "id");
    let [second, third, fourth] = ["aaaaaaaaaaa1", "aaaaaaaaaaa2", "aaaaaaaaaaa3"];

    sql(OLD_SCHEMA);
    sql(&(old_follow_up(second, first, first) + &old_follow_up(third, second, first)));
    assert_eq!(env.show(third)["thread"], first);

    // The last release goes on after the migration.
    sql(&old_follow_up(fourth, third, first));
    assert_eq!(env.show(fourth)["thread"], first);
    let next = env.record_of(&["--continue", second], "true");
    assert_eq!((text(&next, "thread"), text(&next, "continues")), (first, fourth));
}

#[test]
fn old_runs_join_threads_in_sqlite() {
    let env = with_fixture();
    check_joining(&env, |sql| on_sqlite(&env, sql));
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn old_runs_join_threads_in_postgres() {
    let mut env = with_fixture();
    let url = new_database(&env);
    env.set("STOWBOX_DATABASE", &url);
    env.stowbox(&[&crate::postgres::MOVE[..], &["postgres"]].concat()).success();
    check_joining(&env, |sql| drop(psql(&url, sql)));
}

#[test]
fn an_old_threads_commits_are_its_own_and_other_peoples_are_not() {
    let mut scene = Scene::new();
    scene.env.unset("STOWBOX_DATABASE");
    let first = scene.start("commit a");
    let after_a = scene.checkpoint();
    let theirs = scene.they_push("work", "touch theirs");
    scene.start("commit b");
    scene.follow_up("commit c");
    let as_stored_then = "UPDATE runs SET request = json_extract(request, '$[1]'),
        record = json_remove(record, '$.thread'),
        progress = json_remove(progress, '$.branch', '$.commits');";
    on_sqlite(&scene.env, &format!("{OLD_SCHEMA} {as_stored_then}"));

    scene.rewind(&after_a);
    assert_eq!(scene.follow_up("commit d")["thread"], first["id"]);
    scene.assert_holds("a d theirs");
    scene.assert_keeps(&theirs);
}
