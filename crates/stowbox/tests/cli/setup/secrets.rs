//! Which secrets setup gets.

use super::{commands, config};
use crate::network::echo_server;
use crate::support::TestEnv;

const VALUE: &str = "made-up-value-51c2e7";

fn store(env: &TestEnv, name: &str, options: &[&str]) {
    env.stowbox_with_input(&[&["secret", "set", name], options].concat(), VALUE).success();
}

#[test]
fn setup_finds_none_of_the_jobs_secrets_and_leaves_no_process_to_wait_for_them() {
    let env = TestEnv::ordinary();
    store(&env, "BROKERED", &["--host", "a.test"]);
    store(&env, "EXPOSED", &["--expose"]);
    let given = format!("--env=API_TOKEN={VALUE}-given");
    let search = "{ env; cat ~/.env /proc/*/environ; } > seen 2>&1
                  setsid sleep 600 >/dev/null 2>&1 & echo $! > left";
    let setup = super::commands(&env, &[search]);
    let options = ["-w=a", "--secret=BROKERED", "--secret=EXPOSED", "--env=MODE=plain"];
    let job = r#"test -n "$BROKERED" -a -n "$EXPOSED" -a -n "$API_TOKEN"; grep -q ^EXPOSED= ~/.env
                 while test -e /proc/$(cat left); do sleep 0.1; done"#;
    env.run(&[&options[..], &[setup, &given, "--timeout=1m"]].concat(), job).success();
    let seen = env.read(env.project_file("a", "seen"));
    assert!(seen.contains("MODE=plain"), "{seen}");
    assert!(!seen.contains(VALUE) && !seen.contains("stowbox_placeholder"), "{seen}");

    let named = config(&env, "setup = ['test -n \"$API_TOKEN\"']\nsetup_secrets = ['API_TOKEN']");
    env.run(&[named, &given], "true").success();
    let failing = super::commands(&env, &["test -n \"$EXPOSED\""]);
    let failed = env.run(&[failing, "--secret=EXPOSED"], "true").exits_with(125);
    failed.says("Setup ran without EXPOSED. If it needs one, name it in `setup_secrets`.");
}

#[test]
fn a_secret_for_setup_alone_stops_working_when_setup_ends() {
    let env = TestEnv::new();
    let server = echo_server(&env);
    store(&env, "KEY", &["--host", &server.address()]);
    let fetch = format!("curl -sf -H @header {}", server.url());
    let setup = format!("setup = ['echo \"Key: $KEY\" > header', '{fetch}']");
    let setup = config(&env, &format!("{setup}\nsetup_secrets = ['KEY']"));
    let job = format!("test -z \"$KEY\"; ! {fetch}");
    env.run(&[setup, "--allow=registries"], &job).success().says("No registry is open");
    env.run(&[setup, "--allow", &server.address()], &job).success();
    assert_eq!(env.read("echo.py.log").matches(VALUE).count(), 2);
    env.run(&[setup, "--secret=KEY"], &fetch).success();

    let missing = config(&env, "setup = ['true']\nsetup_secrets = ['NO_SUCH']");
    env.run(&[missing], "true").exits_with(125).says("NO_SUCH");
}

#[test]
fn a_script_that_a_job_could_edit_gets_no_value_that_the_job_lacks() {
    let env = TestEnv::new();
    store(&env, "KEY", &["--expose"]);
    let setup = config(&env, "setup = ['echo ${#KEY} > length']\nsetup_secrets = ['KEY']");
    let length = || env.run(&[setup, "-w=a"], "cat length; rm length").success().stdout();
    assert_eq!([length(), length()], [format!("{}\n", VALUE.len()), "0\n".into()]);
}

#[test]
fn setup_sees_the_attachments_only_if_a_command_names_the_inbox() {
    let env = TestEnv::new();
    env.write("report.txt", "private");
    for (setup, seen) in
        [("cat /in*/*/*.txt >seen || true", ""), ("cat /inbox/*/*.txt >seen", "private")]
    {
        let options = [commands(&env, &[setup]), "--attach=report.txt"];
        let job = "cat seen; test -e /inbox/attachments/report.txt";
        assert_eq!(env.run(&options, job).success().stdout(), seen);
    }
}

#[test]
fn a_script_that_a_job_could_edit_gets_a_registrys_login_only_if_that_is_named() {
    let env = TestEnv::new();
    let index = format!("--env=PIP_INDEX_URL=https://me:{VALUE}@a.test/simple");
    let setup = "setup = ['echo $PIP_INDEX_URL > seen']";
    let run = |settings: &str| env.run(&[config(&env, settings), "-w=a", &index], "rm seen");
    run(setup).success();
    run(setup).exits_with(125).says("PIP_INDEX_URL holds a login");
    assert!(!env.project_file("a", "seen").exists());
    run(&format!("{setup}\nsetup_secrets = ['PIP_INDEX_URL']")).success();
}
