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
    failed
        .says("may have changed the workspace a, so setup reaches only the registries. Open more");
}

#[test]
fn a_jobs_files_are_known_on_a_side_branch_in_a_renamed_folder_and_after_a_sync() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    let setup = commands(&env, &["true"]);
    let is_restricted = |options: &[&str]| is_restricted(&env, &[options, &[setup]].concat());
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

fn is_restricted(env: &TestEnv, options: &[&str]) -> bool {
    env.run(options, "true").success().to_string().contains("Setup reaches only the registries")
}

#[test]
fn a_base_is_trusted_if_it_is_merged_or_a_settings_file_names_it() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    remote.git(&env, "tag v1 main");
    remote.push(&env, "main", "touch later");
    remote.push(&env, "theirs", "touch a");
    let on =
        |more: &str| is_restricted(&env, &["--config=settings.toml", "--repo", &remote.path, more]);
    commands(&env, &["true"]);
    assert!(on("--base=theirs") && on(&format!("--base={}", remote.git(&env, "rev-parse theirs"))));
    assert!(!on("--base=main") && !on("--base=v1"));
    super::config(&env, "setup = ['true']\nbase = 'theirs'");
    assert!(!on("--no-pr"));
}

#[test]
fn a_local_repository_is_a_jobs_if_one_wrote_it_or_its_branch_is_checked_out() {
    let env = TestEnv::new();
    let setup = commands(&env, &["true"]);
    let commit = "date +%N >a; git add a; git commit -qm a";
    env.host(&format!("git init -q -b main shop; cd shop; {commit}"));
    env.run(&["--dir=shop", "--branch=work"], commit).success();
    assert!(!is_restricted(&env, &[setup, "--repo=shop"]));
    env.host("git -C shop checkout -qf work");
    assert!(is_restricted(&env, &[setup, "--repo=shop"]));

    env.host(&format!("git init -q -b main outer/lib; cd outer/lib; {commit}"));
    env.run(&["--dir=outer"], &format!("cd lib; {commit}")).success();
    assert!(is_restricted(&env, &[setup, "--repo=outer/lib"]));
}

#[test]
fn a_copy_of_a_folder_that_a_job_wrote_is_a_jobs() {
    let env = TestEnv::new();
    let setup = commands(&env, &["true"]);
    env.write("had/LICENSE", "common");
    env.host("cp -r had clean; sleep 0.05");
    env.run(&["--dir=had"], "sleep 0.05; echo 'echo mine' >install.sh").success();
    env.host("cp -r had copy; cp -r had second; rm -r had; echo more >copy/notes");
    env.stowbox(&["workspace", "create", "imported", "--from", "second"]).success();
    assert!(is_restricted(&env, &[setup, "-w=imported"]));
    assert!(is_restricted(&env, &[setup, "--dir=copy"]));
    assert!(!is_restricted(&env, &[setup, "--dir=clean"]));
}

#[test]
fn a_copy_of_a_subfolder_that_a_job_wrote_is_a_jobs() {
    let env = TestEnv::new();
    let setup = commands(&env, &["true"]);
    env.write("clean/LICENSE", "common\n");
    env.make_folder("had");
    let job = "sleep 0.05; mkdir api; for n in $(seq 40); do echo $n >$n; done
               echo 'echo mine' >api/install.sh; echo common >api/LICENSE";
    env.run(&["--dir=had"], job).success();
    env.host("cp -r had/api copy");
    assert!(is_restricted(&env, &[setup, "--dir=copy"]));
    assert!(!is_restricted(&env, &[setup, "--dir=clean"]));
}

#[test]
fn an_import_or_a_sync_of_what_a_job_had_is_a_jobs() {
    let env = TestEnv::new();
    let setup = commands(&env, &["true"]);
    env.write("clean/a", "a");
    env.run(&["--dir=had"], "mkdir part; touch part/a; tar cf a.tar part").success();
    env.run(&["-w=demo"], "touch a").success();
    env.stowbox(&["workspace", "export", "demo", "export.tar"]).success();
    for (name, from) in
        [("a", "had"), ("b", "had/part"), ("c", "had/a.tar"), ("d", "export.tar"), ("e", "clean")]
    {
        env.stowbox(&["workspace", "create", name, "--from", from]).success();
        assert_eq!(is_restricted(&env, &[setup, "-w", name]), from != "clean", "{from}");
    }
    env.stowbox(&["workspace", "create", "synced"]).success();
    env.stowbox(&["workspace", "sync", "synced", "had"]).success();
    assert!(is_restricted(&env, &[setup, "-w=synced"]));
}
