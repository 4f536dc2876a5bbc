//! What is in force, what `doctor` says of it, and what is left afterwards.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::{Pid, Signal, kill_process};

use super::is_by_cgroup;
use crate::support::{TestEnv, text};

fn cgroups_of(id: &str, folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let below = |path: PathBuf| match path.ends_with(format!("stowbox-{id}")) {
        true => vec![path],
        false => cgroups_of(id, &path),
    };
    folders.map(|entry| entry.path()).flat_map(below).collect()
}

#[test]
fn cgroups_go_with_the_run_even_if_its_keeper_is_killed() {
    let (env, root) = (TestEnv::new(), Path::new("/sys/fs/cgroup"));
    for is_killed in [false, true] {
        let id = env.create(&[]);
        env.exec(&id, "sleep 300 &").success();
        let record = env.show(&id);
        let has_cgroups = ["memory", "cpus", "pids"].iter().any(|it| is_by_cgroup(&record, it));
        assert_eq!(!cgroups_of(&id, root).is_empty(), has_cgroups);
        if is_killed {
            let keeper = serde_json::from_value(record["keeper_pid"].clone()).unwrap();
            kill_process(Pid::from_raw(keeper).unwrap(), Signal::KILL).unwrap();
        }
        env.stowbox(&["stop", &id]).success();
        assert_eq!(cgroups_of(&id, root), Vec::<PathBuf>::new());
    }
    env.assert_nothing_left();
}

#[test]
fn flags_beat_settings_and_doctor_names_what_the_record_does() {
    for mut env in TestEnv::for_each_user() {
        env.set("STOWBOX_MEMORY", "1G").set("STOWBOX_DISK", "2G");
        let limits = &env.record_of(&["--disk", "3G"], "true")["limits"];
        let values = ["memory", "disk", "pids"].map(|name| limits[name]["limit"].as_u64());
        assert_eq!(values, [1 << 30, 3 << 30, 4096].map(Some));
        let by = text(&limits["memory"], "by").replace('_', " ");
        let report = env.stowbox(&["doctor"]).success().stdout();
        assert!(report.contains(&format!("memory 1G ({by})")), "{report}");
    }
}

#[test]
fn a_limit_that_makes_no_sense_is_refused_before_anything_starts() {
    let mut env = TestEnv::new();
    for (option, code, fault) in [
        ("--memory=lots", 2, "not a size"),
        ("--memory=512", 125, "at least 8M"),
        ("--disk=0", 125, "at least 1M"),
        ("--cpus=NaN", 2, "not a number"),
        ("--cpus=0", 125, "from 0.01"),
        ("--pids=0", 125, "from 1"),
        ("--idle-timeout=0", 125, "at least 1s"),
    ] {
        env.run(&[option], "true").exits_with(code).says(fault);
    }
    assert_eq!(env.stowbox(&["ps", "--all", "--json"]).json(), serde_json::json!([]));
    env.set("STOWBOX_MEMORY", "1K").run(&[], "true").exits_with(125).says("STOWBOX_MEMORY");
}

#[test]
fn the_timer_that_doctor_offers_can_be_pasted_and_is_not_installed() {
    let mut env = TestEnv::new();
    env.set("STOWBOX_HOME", env.path("it's 100%").display());
    let report = env.stowbox(&["doctor"]).success().stdout();
    assert!(!env.path("home/.config").exists());

    let commands = report.split_once("every five minutes:\n").unwrap().1;
    let called =
        env.host(&format!("systemctl() {{ echo \"$@\"; }}; loginctl() {{ :; }}\n{commands}"));
    assert_eq!(called, "--user enable --now stowbox-sweep.timer\n");
    let service = env.read("home/.config/systemd/user/stowbox-sweep.service");
    assert!(service.contains("/it's 100%%\"\n") && service.ends_with("\" sweep\n"), "{service}");
    assert!(env.read("home/.config/systemd/user/stowbox-sweep.timer").starts_with("[Timer]\n"));

    env.write("home/.config/systemd/user/timers.target.wants/stowbox-sweep.timer", "");
    assert!(!env.stowbox(&["doctor"]).stdout().contains("systemctl"));
}
