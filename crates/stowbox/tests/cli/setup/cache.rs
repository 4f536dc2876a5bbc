//! The package cache.

use super::config;
use crate::support::{Remote, TestEnv};

const ADD_AND_LIST: &str =
    r#"mkdir -p "$PIP_CACHE_DIR"; cd "$PIP_CACHE_DIR"; mktemp -p . >&2; ls | wc -l"#;

#[test]
fn a_cache_is_shared_by_one_projects_runs_alone() {
    for env in TestEnv::for_each_user() {
        let remote = Remote::new(&env);
        let count = |options: &[&str]| env.run(options, ADD_AND_LIST).success().stdout();
        let shop = config(&env, "name = 'shop'");
        assert_eq!([count(&[shop]), count(&[shop, "--repo", &remote.path])], ["1\n", "2\n"]);
        let other = config(&env, "name = 'other'");
        for options in [&[other][..], &["--repo", &remote.path], &["--dir=a"], &["--dir=b"]] {
            assert_eq!([count(options), count(options)], ["1\n", "2\n"], "{options:?}");
        }
    }
}

#[test]
fn a_run_with_no_project_has_no_cache() {
    let env = TestEnv::new();
    env.run(&[], r#"test ! -e /var/cache/stowbox; test -z "$PIP_CACHE_DIR""#).success();
    assert!(!env.state("caches").exists());
}

#[test]
fn a_sweep_deletes_only_a_cache_that_was_idle_for_two_weeks() {
    let env = TestEnv::new();
    for (days, expected) in [(0, "1\n"), (13, "2\n"), (15, "1\n")] {
        env.host(&format!("touch -c -d '{days} days ago' state/caches/*/used"));
        env.stowbox(&["sweep"]).success();
        assert_eq!(env.run(&["--dir=shop"], ADD_AND_LIST).success().stdout(), expected);
    }
    env.assert_nothing_left();
}
