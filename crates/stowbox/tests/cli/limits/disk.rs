//! `--disk`, `--max-log` and the floor of free space.

use super::{assert_ended_by_limit, warnings};
use crate::support::TestEnv;

#[test]
fn a_run_that_writes_too_much_is_ended_and_the_next_can_clean_up() {
    let script = "echo work > saved; mkdir -p a/b
        for file in a/b/big ~/big /data/big; do head -c 3M /dev/zero > $file; done
        touch -d 2001-01-01 a/b/big; sleep 100";
    for env in TestEnv::for_each_user() {
        let output = env.run(&["--disk", "8M", "-w", "full", "--json"], script);
        assert_ended_by_limit(&env, output, "over its disk limit of 8M");
        let record = env.record_of(&["--disk", "8M", "-w", "full"], "sleep 0.3; rm a/b/big");
        assert_eq!(warnings(&record), "[]");
    }
}

#[test]
fn holes_second_names_and_what_links_point_to_take_no_room() {
    let env = TestEnv::ordinary();
    let outside = env.make_folder("outside");
    let script = format!(
        "head -c 3M /dev/zero > one; ln one two; ln one three; truncate -s 20M holes
         ln -s {} link; mkfifo pipe; touch ready; read _; sleep 0.3",
        outside.display()
    );
    let running = env.start_run(&["--disk", "5M", "--json"], &script);
    env.wait_for_file("ready");
    env.write("outside/big", vec![1; 20 << 20]);
    let record = running.finish_with_input(b"\n").success().json();
    assert!(!warnings(&record).contains("--disk"), "{record:#}");
}

#[test]
fn below_the_floor_of_free_space_nothing_starts() {
    let mut env = TestEnv::new();
    env.set("STOWBOX_MIN_FREE", "1000000T");
    env.run(&[], "true").exits_with(125).says("a new run needs 1000000T").says("min_free");
    assert!(env.stowbox(&["doctor"]).exits_with(1).stdout().contains("MISSING  free space"));
    assert_eq!(env.stowbox(&["ps", "--all", "--json"]).json(), serde_json::json!([]));
}

#[test]
fn a_full_log_says_how_much_it_left_out_and_the_caller_gets_it_all() {
    let env = TestEnv::new();
    let output = env.run(&["--max-log", "1K"], "head -c 100000 /dev/zero").success();
    assert_eq!(output.stdout_bytes.len(), 100_000);
    let records = env.stowbox(&["ps", "--all", "--json"]).json();
    let log = env.stowbox(&["logs", records[0]["id"].as_str().unwrap()]).success();
    let kept = log.stdout_bytes.len();
    assert!((900..=1024).contains(&kept), "{kept}");
    log.says(&(100_000 - kept).to_string());
}
