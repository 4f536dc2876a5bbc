//! What it is like inside a sandbox on an image.

use rustix::process::{Pid, Signal, kill_process};

use super::{IS_SAMPLE, published, stored};
use crate::support::{Remote, TestEnv, text};

#[test]
#[ignore = "needs the registry: run scripts/test"]
fn the_root_is_writable_and_thrown_away_and_stowboxs_own_files_are_not() {
    for env in TestEnv::for_each_user() {
        let options = ["--image", &published("sample"), "-w", "demo"];
        let script = "echo 3 >/etc/layer; rm -r /opt/data; mkdir /new; chmod 0 /new; touch kept
            test $(stat -c %d / /bin/busybox /etc/passwd /etc/layer | sort -u | wc -l) = 1
            for path in /opt/stowbox/bin/x /etc/stowbox/x /inbox/x /dev/x; do
                if touch $path 2>/dev/null; then echo wrote $path; fi
            done
            echo $(id -un) $HOME $SHELL $PATH; grep -c node /etc/passwd; ls /proc/image || true";
        let seen = env.run(&options, script).success().stdout();
        assert_eq!(
            seen,
            "user /home/user /bin/sh /opt/stowbox/bin:/home/user/.local/bin:/bin\n1\n"
        );
        env.run(&options, &format!("{IS_SAMPLE}; test -f kept; test ! -e /new")).success();
        env.assert_nothing_left();
    }
}

#[test]
#[ignore = "needs the registry: run scripts/test"]
fn mounts_attachments_checks_and_the_stowbox_command_work_with_no_gnu_libc() {
    for env in TestEnv::for_each_user() {
        env.write("given/a", "mounted\n");
        let id = env.create(&["--image", &published("sample"), "--mount", "given:/lib/given"]);
        let script = "cat /usr/lib/given/a /inbox/attachments/a; stowbox learnings add 'A fact.'";
        let job = ["--in", &id, "--attach", "given/a", "--check", "test -f /etc/layer"];
        let seen = env.run(&job, script).success().stdout();
        assert!(seen.starts_with("mounted\nmounted\nProposed as"), "{seen}");
    }
}

#[test]
#[ignore = "needs the registry: run scripts/test"]
fn work_is_rescued_from_an_image_with_no_git_and_no_shell() {
    let env = TestEnv::ordinary();
    let (remote, image) = (Remote::new(&env), published("bare"));
    let run = ["run", "--json", "--image", &image, "--repo", &remote.path, "--"];
    let record = env.stowbox(&[&run[..], &["touch", "made"]].concat()).success().json();
    assert_eq!(remote.files(&env, text(&record, "branch")), ["README.md", "made"]);
    env.run(&["--image", &image], "true").exits_with(127).says("lacks it");
    env.assert_nothing_left();
}

#[test]
#[ignore = "needs the registry: run scripts/test"]
fn a_sandbox_outlives_its_images_name_and_its_changes_do_not_outlive_a_kill() {
    let env = TestEnv::ordinary();
    let id = env.create(&["--image", &published("sample")]);
    env.stowbox(&["image", "rm", &published("sample")]).success();
    env.stowbox(&["sweep"]).success();
    env.exec(&id, &format!("{IS_SAMPLE}; rm /etc/layer; mkdir -m 0 /private")).success();

    let keeper = env.show(&id)["keeper_pid"].as_i64().unwrap().try_into().unwrap();
    kill_process(Pid::from_raw(keeper).unwrap(), Signal::KILL).unwrap();
    env.stowbox(&["stop", &id]).success();
    env.assert_nothing_left();
    env.host("touch -d '2 days ago' state/images/layers/*");
    env.stowbox(&["sweep"]).success();
    assert_eq!(stored(&env), [0, 0]);
}

#[test]
#[ignore = "needs the registry: run scripts/test"]
fn writes_to_the_root_count_against_the_disk_limit() {
    let env = TestEnv::new();
    let options = ["--image", &published("sample"), "--disk", "5M"];
    env.run(&options, "head -c 20000000 /dev/zero >/big; sleep 600")
        .exits_with(137)
        .says("disk limit");
}

#[test]
#[ignore = "needs the registry: run scripts/test"]
fn a_dev_container_names_the_image_but_never_a_file_of_the_hosts() {
    let env = TestEnv::new();
    let write = |image: &str| {
        let text = format!(
            "\u{feff}// Ours.\r\n{{\"image\": \"{image}\", \"features\": {{\"a\": {{}}}},\r\n\
             \"containerEnv\": {{\"MODE\": \"dev\", \"KEY\": \"${{localEnv:HOME}}\"}},}}"
        );
        env.write("project/.devcontainer/devcontainer.json", text);
    };
    let options = ["--dir", "project", "--image", "devcontainer"];
    env.run(&options, "true").exits_with(125).says("the project has no .devcontainer/");
    write(&published("sample"));
    let refused = env.run(&options, "true").exits_with(125).says("at a private address");
    refused.says(&format!("stowbox image pull {}", published("sample")));
    env.stowbox(&["image", "pull", &published("sample")]).success();
    env.run(&options, "true").exits_with(125).says("at a private address");
    let script = format!("{IS_SAMPLE}; test $MODE$KEY = dev");
    let named = env.run(&["--image", "project/.devcontainer/devcontainer.json"], &script);
    named.success().says("goes without features");
    env.write("Dockerfile", format!("FROM {}", published("sample")));
    env.stowbox(&["image", "build", "standard", "--file", "Dockerfile"]).success();
    write("standard");
    env.run(&options, &script).success();
    write("/srv/private.tar");
    env.run(&options, "true").exits_with(125).says("neither in a registry nor built here");
}

#[test]
#[ignore = "needs the registry: run scripts/test"]
fn the_settings_name_an_image_and_setup_runs_again_on_another() {
    let env = TestEnv::new();
    let settings =
        format!("image = \"{}\"\nsetup = [\"echo ran >>/data/log\"]", published("sample"));
    env.write("state/config.toml", settings);
    let runs = |options: &[&str]| {
        env.run(
            &[options, &["-w", "demo"]].concat(),
            "wc -l </data/log; test ! -e /etc/layer || echo image",
        )
        .success()
        .stdout()
    };
    assert_eq!(
        [runs(&[]), runs(&[]), runs(&["--image", "host"])],
        ["1\nimage\n", "1\nimage\n", "2\n"]
    );
}
