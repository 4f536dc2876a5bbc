//! What setup may reach once a job has had its files.

use super::commands;
use crate::support::{Remote, TestEnv};

/// Tries the address that is public in the test's own network, and leaves nothing that would get
/// the next setup skipped.
const SETUP: &str = "curl -s 11.0.0.1/page -f > answer || echo refused > answer; touch made";

/// Runs `script` in a network of its own, in which `run` is a run that prints what setup got.
fn in_own_network(env: &TestEnv, script: &str) -> String {
    env.write("site/page", "reached\n");
    let script = format!(
        r#"ip link set lo up; ip address add 11.0.0.1 dev lo
           python3 -m http.server -d site 80 >/dev/null 2>&1 & trap "kill $!" EXIT
           until curl -s 11.0.0.1 >/dev/null; do sleep 0.1; done
           stowbox() {{ unshare --map-user=7 --map-group=7 {} "$@"; }}
           run() {{ stowbox run --config=settings.toml "$@" -- sh -c 'cat answer; rm made; date +%N > work'; }}
           forget() {{ rm -f state/caches/*/registries.json state/workspaces/*/registries.json; }}
           {script}"#,
        env.binary()
    );
    env.write("script", script);
    env.host("PATH=$PATH:/usr/sbin:/sbin unshare -Urnm sh -e script").replace('\n', " ")
}

#[test]
fn a_script_that_a_job_has_edited_reaches_no_new_host() {
    let env = TestEnv::ordinary().on_sqlite();
    Remote::with(&env, "remote.git", "echo 'touch made' > setup.sh");
    env.write("edited.sh", SETUP);
    commands(&env, &["sh setup.sh"]);
    let script = r#"repo=--repo=remote.git
        stowbox run --config=settings.toml $repo -w a --branch work -- sh -c "echo '$(cat edited.sh)' > setup.sh"
        stowbox fork a b >/dev/null
        run $repo -w a --branch work; run -w b; run $repo --branch work; run $repo --base work
        run $repo --branch work --allow public; run $repo --branch work"#;
    assert_eq!(in_own_network(&env, script), "refused refused refused refused reached refused ");
}

#[test]
fn public_is_open_until_a_job_has_had_the_folder_and_what_it_reached_stays_open() {
    let env = TestEnv::ordinary().on_sqlite();
    commands(&env, &[SETUP]);
    env.write("failing.toml", "setup = ['touch half; false']");
    let script = "stowbox workspace create a --from site >/dev/null
        for place in -w=a --dir=shop; do
            stowbox run --config=failing.toml $place -- true || test $? = 125
            run $place; run $place; forget; run $place
        done";
    assert_eq!(in_own_network(&env, script), "reached reached refused ".repeat(2));

    let failed = env.run(&["--config=failing.toml", "-w=a"], "true").exits_with(125);
    failed.says("A job has had the workspace a, so setup reaches only the registries. Open more");
}

#[test]
fn a_jobs_files_are_known_on_a_side_branch_in_a_renamed_folder_and_after_a_sync() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    let setup = commands(&env, &["true"]);
    let is_restricted = |options: &[&str]| {
        let output = env.run(&[options, &[setup]].concat(), "true").success();
        output.to_string().contains("Setup reaches only the registries")
    };
    let job = "touch a; git worktree add -q ~/wt; touch ~/wt/b";
    env.run(&["--repo", &remote.path, "--branch=work"], job).success();
    assert!(is_restricted(&["--repo", &remote.path, "--base=work--worktree-wt"]));
    assert!(is_restricted(&[&format!("--repo=file://{}", remote.path), "--base=work"]));

    env.run(&["--dir=one"], "touch a").success();
    env.run(&["--dir=outer/inner"], "touch a").success();
    env.run(&["-w=demo"], "touch a").success();
    env.host("mv one two; mv outer moved; mkdir synced");
    env.stowbox(&["workspace", "sync", "demo", "synced"]).success();
    for folder in ["two", "moved", "synced"] {
        assert!(is_restricted(&["--dir", folder]), "{folder}");
    }
    assert!(!is_restricted(&["--dir=new"]));
}
