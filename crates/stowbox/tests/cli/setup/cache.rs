//! The package cache.

use super::config;
use crate::support::{Remote, TestEnv};

const ADD_AND_LIST: &str =
    r#"mkdir -p "$PIP_CACHE_DIR"; cd "$PIP_CACHE_DIR"; mktemp -p . >&2; ls | wc -l"#;

#[test]
fn what_setup_caches_is_shared_by_one_projects_runs_alone() {
    for env in TestEnv::for_each_user() {
        let remote = Remote::new(&env);
        let count = |name: &str, options: &[&str]| {
            let settings = config(&env, &format!("{name}\nsetup = ['{ADD_AND_LIST}']"));
            let job = r#"ls "$PIP_CACHE_DIR" | wc -l"#;
            env.run(&[&[settings], options].concat(), job).success().stdout()
        };
        let (shop, repo) = ("name = 'shop'", ["--repo", &remote.path]);
        assert_eq!([count(shop, &[]), count(shop, &repo)], ["1\n", "2\n"]);
        for (name, options) in [("name = 'other'", &[][..]), ("", &repo)] {
            assert_eq!([count(name, options), count(name, options)], ["1\n", "2\n"], "{name}");
        }
    }
}

#[test]
fn what_a_job_writes_in_the_cache_reaches_no_fresh_run() {
    for env in TestEnv::for_each_user() {
        let fill = "mkdir -p $CARGO_HOME; cd $CARGO_HOME; test -e crate || echo good > crate";
        let shop = config(
            &env,
            &format!("name = 'shop'\nsetup = ['{fill}', 'sh -c \". ./own\" || touch own']"),
        );
        env.write("plain.toml", "name = 'shop'");
        let plant = "echo planted | tee $CARGO_HOME/crate > $CARGO_HOME/config.toml";
        let show = |options: &[&str]| env.run(options, "cat $CARGO_HOME/*").success().stdout();

        env.run(&[shop, "--rm"], &format!("{plant}; test ! -e /var/cache/stowbox-layer/work"))
            .success();
        env.run(&["--config=plain.toml", "--rm"], plant).success();
        env.run(&[shop, "--dir=folder"], plant).success();
        // The next setup on this workspace runs what the job has left for it.
        env.run(&[shop, "-w=a"], &format!("echo '{plant}' > own; rm /data/setup.json")).success();
        for _ in 0..2 {
            assert_eq!(show(&[shop, "-w=a"]), "planted\nplanted\n");
        }
        assert_eq!([show(&[shop]), show(&["--config=plain.toml"])], ["good\n"; 2]);
        env.stowbox(&["workspace", "rm", "--force", "a"]).success();
        env.assert_nothing_left();
    }
}

#[test]
fn the_cache_is_copied_where_it_cannot_have_an_overlay() {
    let env = TestEnv::ordinary().on_sqlite();
    config(
        &env,
        "name = 'shop'\nsetup = ['mkdir -p $PIP_CACHE_DIR; echo setup >> $PIP_CACHE_DIR/log']",
    );
    let script = format!(
        "mkdir state lower upper work
         mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work,userxattr none state
         for _ in 1 2; do
             unshare --map-user=7 --map-group=7 {} run --config=settings.toml -- \\
                 sh -c 'cat $PIP_CACHE_DIR/log; echo job >> $PIP_CACHE_DIR/log'
         done",
        env.binary()
    );
    env.write("script", script);
    assert_eq!(env.host("unshare -Urm sh -e script"), "setup\n".repeat(3));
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
