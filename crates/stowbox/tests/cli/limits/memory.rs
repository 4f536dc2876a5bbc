//! `--memory`.

use super::{assert_ended_by_limit, is_by_cgroup, warnings};
use crate::support::{TestEnv, text, wait_until};

/// Holds 200 MB for a minute.
const HOG: &str = "python3 -c 'import time; held = b\"x\" * 200_000_000; time.sleep(60)'";

#[test]
fn a_job_over_the_limit_is_killed_and_its_work_saved() {
    for env in TestEnv::for_each_user() {
        let output = env.run(&["--memory", "48M", "--json"], &format!("echo work > saved; {HOG}"));
        let record = assert_ended_by_limit(&env, output, "memory limit of 48M");
        assert_eq!(text(&record, "signal"), "SIGKILL");
        env.run(&["--memory", "48M"], HOG).exits_with(137).says("SIGKILL").says("memory limit");
        env.assert_nothing_left();
    }
}

#[test]
fn files_in_shared_memory_count_and_those_in_tmp_do_not() {
    let script = "echo work > saved; head -c 60M /dev/zero > /dev/shm/held; sleep 60";
    for env in TestEnv::for_each_user() {
        let output = env.run(&["--memory", "48M", "--json"], script);
        assert_ended_by_limit(&env, output, "memory limit of 48M");
        env.run(&["--memory", "48M"], "head -c 60M /dev/zero > /tmp/held; sleep 1").success();
    }
}

#[test]
fn address_space_and_pages_shared_by_forks_do_not_count() {
    let script = "python3 -c '
import mmap, os, time
reserved = mmap.mmap(-1, 1 << 40, mmap.MAP_PRIVATE, prot=0)
held = b\"x\" * 40_000_000
os.fork(), os.fork()
time.sleep(1)'";
    for env in TestEnv::for_each_user() {
        env.run(&["--memory", "100M"], script).success();
    }
}

#[test]
fn a_kill_for_another_reason_is_not_put_down_to_memory() {
    for env in TestEnv::for_each_user() {
        let record = env.run(&["--memory", "48M", "--json"], "kill -9 $$").exits_with(137).json();
        assert_eq!((text(&record, "ending"), record["error"].is_null()), ("exited", true));
    }
}

#[test]
fn only_the_watch_ends_a_living_sandbox_for_one_greedy_command() {
    for env in TestEnv::for_each_user() {
        let id = env.create(&["--memory", "48M"]);
        let greedy = env.exec(&id, HOG);
        if is_by_cgroup(&env.show(&id), "memory") {
            greedy.exits_with(137);
            env.exec(&id, "true").success();
            wait_until("it is on record", || warnings(&env.show(&id)).contains("limit of 48M"));
        } else {
            assert_ne!(greedy.code, Some(0));
            wait_until("the limit ends it", || env.show(&id)["ending"] == "limit");
        }
    }
}
