//! Root inside: `--user root` and `sudo`.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::support::{Model, TestEnv, wait_until};
use crate::wall::node_mount;

#[test]
fn a_run_or_one_command_can_be_roots() {
    for env in TestEnv::for_each_user() {
        let who = "echo $(id -u) $(id -g) $(whoami) $USER $HOME";
        let (root, user) = ("0 0 root root /home/user\n", "1000 1000 user user /home/user\n");
        assert_eq!(env.run(&["--user", "root"], who).success().stdout(), root);
        let id = env.create(&[]);
        let as_root = env.stowbox(&["exec", "--user", "root", &id, "--", "sh", "-c", who]);
        assert_eq!(as_root.success().stdout(), root);
        assert_eq!(env.exec(&id, who).success().stdout(), user);
        assert_eq!(env.exec(&id, &format!("sudo sh -c '{who}'")).success().stdout(), root);
        let back = format!("sudo sudo -u user sh -c '{who}'");
        assert_eq!(env.exec(&id, &back).success().stdout(), user);
        env.stowbox(&["run", "--user", "admin", "--", "true"]).exits_with(2).says("`root`");
    }
}

#[test]
fn what_root_writes_or_gives_away_stays_the_callers() {
    for env in TestEnv::for_each_user() {
        let script =
            "sudo sh -ec 'mkdir -m 700 d; echo one >d/f; chown -R 33:33 d; chmod 0 d/f; cat d/f'
                      chmod 600 d/f; echo two >>d/f";
        assert_eq!(env.run(&["--dir", "folder"], script).success().stdout(), "one\n");
        assert_eq!(env.read("folder/d/f"), "one\ntwo\n");
        let owner = |path| env.path(path).metadata().unwrap().uid();
        assert_eq!(owner("folder/d/f"), owner("home"));
        env.assert_nothing_left();
    }
}

#[test]
fn on_host_root_writes_a_usr_local_of_its_own() {
    let install = r#"! touch /usr/local/bin/early 2>/dev/null || exit 1
        before=$(find /usr/local -maxdepth 2 2>/dev/null | sort)
        sudo true; test "$before" = "$(find /usr/local -maxdepth 2 2>/dev/null | sort)"
        printf '#!/bin/sh\necho installed' | sudo tee /usr/local/bin/made-inside >/dev/null
        sudo chmod +x /usr/local/bin/made-inside; sudo mkdir -p /usr/local/share/a/b; made-inside
        ! sudo touch /usr/bin/x"#;
    for env in TestEnv::for_each_user() {
        let output = env.run(&["-w", "demo"], install).success().says("Read-only file system");
        assert_eq!(output.stdout(), "installed\n");
        assert!(!Path::new("/usr/local/bin/made-inside").exists());
        env.run(&["-w", "demo", "--user", "root"], "made-inside").exits_with(127);
    }
}

#[test]
fn mounts_under_usr_local_stay_as_they_were() {
    for env in TestEnv::for_each_user() {
        env.write("beside", "visible\n");
        let script = "sudo touch /usr/local/x; cd /usr/local/src; cat beside; sudo ls -A state; sudo touch y";
        let output = env.run(&["--mount", ".:/usr/local/src"], script).says("'y': Read-only");
        assert_eq!(output.stdout(), "visible\n");
    }
}

#[test]
fn on_host_apt_says_that_it_needs_an_image() {
    let output = TestEnv::new().run(&[], "sudo apt-get install -y jq");
    output.exits_with(100).says("apt-get needs an image").says("--image");
}

#[test]
#[ignore = "needs Node"]
fn npm_installs_globally() {
    for env in TestEnv::for_each_user() {
        env.write("p/package.json", r#"{"name": "greet", "version": "1.0.0", "bin": "greet.js"}"#);
        env.write("p/greet.js", "#!/usr/bin/env node\nconsole.log('hello')");
        let script = "PATH=/opt/tools/bin:$PATH; npm pack --silent >/dev/null
            sudo npm install -g --offline ./greet-1.0.0.tgz >&2; command -v greet; greet";
        let output = env.run(&["--dir", "p", "--mount", &node_mount(&env)], script);
        assert_eq!(output.success().stdout(), "/usr/local/bin/greet\nhello\n");
    }
}

#[test]
#[ignore = "needs Claude Code: run scripts/test"]
fn claude_code_works_as_root() {
    let mut env = TestEnv::new();
    let _model = Model::start(&mut env, "claude", &["whoami >who"]);
    env.stowbox(&["run", "--user", "root", "--dir", "p", "--agent", "claude", "say who"]).success();
    assert_eq!(env.read("p/who"), "root\n");
}

#[test]
fn sudo_takes_the_usual_options_and_gives_the_commands_status() {
    let env = TestEnv::new();
    let id = env.create(&[]);
    for (script, expected) in [
        (
            "cd /tmp; A=1 sudo -EHn --preserve-env=A B=2 sh -c 'echo $A$B $PWD $SUDO_USER'",
            "12 /tmp user\n",
        ),
        ("sudo -v; sudo -k; sudo -- echo -n -u; sudo echo -n -u", "-u-u"),
        ("sudo -s echo 'a  b'; echo id -u | sudo -i", "a  b\n0\n"),
        ("sudo -u nobody id -u; sudo -u '#77' id -u", "65534\n77\n"),
        ("sudo sh -c 'exit 7' || echo $?; sudo no-such-program || echo $?", "7\n127\n"),
        ("sudo yes | head -n1", "y\n"),
    ] {
        assert_eq!(env.exec(&id, script).success().stdout(), expected, "{script}");
    }
    env.exec(&id, "sudo -u stranger true").exits_with(125).says("no user stranger");
}

#[test]
fn sudos_command_gets_its_signals_and_ends_with_it() {
    let env = TestEnv::new();
    let id = env.create(&[]);
    let start =
        "rm -f up; sudo sh -c 'trap \"exit 9\" TERM; touch up; sleep 601 & wait' >/dev/null 2>&1 &
                 until test -e up; do sleep 0.05; done";
    env.exec(&id, &format!("{start}; kill $!; wait $!")).exits_with(9);
    env.exec(&id, &format!("{start}; kill -KILL $!")).success();
    wait_until("the command has ended", || env.exec(&id, "pgrep -f 'sleep 60[1]'").code == Some(1));
}
