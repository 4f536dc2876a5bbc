//! `--pids` and `--cpus`.

use super::{is_by_cgroup, warnings};
use crate::support::TestEnv;

#[test]
fn forks_past_the_limit_fail_and_the_job_goes_on() {
    let script = "exec python3 -c '
import os, time
count = 1
try:
    while count < 50:
        if os.fork() == 0:
            time.sleep(60)
        count += 1
except BlockingIOError:
    open(\"count\", \"w\").write(str(count))'";
    for env in TestEnv::for_each_user() {
        let record = env.record_of(&["--pids", "10", "-w", "forks"], script);
        assert_eq!(env.read(env.project_file("forks", "count")), "10");
        assert_eq!(warnings(&record).contains("--pids"), is_by_cgroup(&record, "pids"));
        env.assert_nothing_left();
    }
}

#[test]
fn a_job_gets_no_more_processor_than_it_was_given() {
    // Load on the machine can only lower the share.
    let script = "exec python3 -c '
import os, time
start, used = time.monotonic(), time.process_time()
while time.monotonic() < start + 1: pass
share = (time.process_time() - used) / (time.monotonic() - start)
print(share, len(os.sched_getaffinity(0)), os.nice(0), file=open(\"seen\", \"w\"))'";
    for env in TestEnv::for_each_user() {
        let record = env.record_of(&["--cpus", "0.1", "-w", "spin"], script);
        let seen = env.read(env.project_file("spin", "seen"));
        let seen: Vec<f64> = seen.split_whitespace().flat_map(str::parse).collect();
        if is_by_cgroup(&record, "cpus") {
            assert!(seen[0] < 0.2, "{seen:?}");
        } else {
            assert!(seen[1] == 1.0 && seen[2] >= 5.0, "{seen:?}");
        }
    }
}
