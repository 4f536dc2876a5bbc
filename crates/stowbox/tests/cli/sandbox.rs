//! What a sandbox holds, and what it keeps out of reach.

use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;

use insta::assert_snapshot;

use crate::support::{TestEnv, text};

#[test]
fn the_layout_is_as_documented() {
    for env in TestEnv::for_each_user() {
        let script = "id; pwd; echo $HOME; realpath ~/project /outbox; ls /data /data/outbox
            for place in /workspace ~ /data /tmp; do touch $place/x; done
            for place in / /etc /usr /inbox /opt/skills /opt/stowbox; do test -d $place; ! touch $place/x 2>/dev/null || exit 1; done";
        let expected = "uid=1000(user) gid=1000(user) groups=1000(user)\n/workspace\n/home/user\n/workspace\n/data/outbox\n\
                        /data:\nevents\noutbox\nsessions\n\n/data/outbox:\nemail\nfailed\nsent\n";
        // An ordinary user cannot leave their other groups, which show as `nogroup`.
        assert_eq!(
            env.run(&[], script).success().stdout().replace(",65534(nogroup)", ""),
            expected
        );
    }
}

#[test]
fn processes_have_no_privilege_and_cannot_gain_any() {
    for env in TestEnv::for_each_user() {
        let status = env
            .run(&[], "grep -E '^(Cap|NoNewPrivs|Seccomp:)' /proc/self/status")
            .success()
            .stdout();
        assert_eq!(status.matches("0000000000000000").count(), 5, "{status}");
        assert!(status.contains("NoNewPrivs:\t1") && status.contains("Seccomp:\t2"), "{status}");
        for attempt in
            ["unshare -U true", "touch a; chmod u+s a", "cat /proc/1/environ", "ls /proc/1/fd/3/"]
        {
            assert_ne!(env.run(&[], attempt).code, Some(0), "{attempt}");
        }
    }
}

#[test]
fn the_hosts_home_state_environment_and_loopback_are_out_of_reach() {
    let service = TcpListener::bind("127.0.0.1:0").unwrap();
    service.set_nonblocking(true).unwrap();
    let url = format!("http://{}", service.local_addr().unwrap());
    for mut env in TestEnv::for_each_user() {
        env.set("HOST_ONLY", "host-value");
        let private = env.write("home/.ssh/key", "private");
        let script = format!(
            "test ! -e {}; test ! -e {}; test \"$(ls /home)\" = user; test ! -e /root
             if cat /proc/*/environ 2>/dev/null | grep -q host-valu[e]; then exit 1; fi
             if curl -sf {url} || curl -sf --noproxy '' {url}; then exit 1; fi",
            private.display(),
            env.state("").display(),
        );
        env.run(&[], &script).success();
    }
    assert!(service.accept().is_err());
}

#[test]
fn the_state_directory_is_hidden_under_any_mount_and_cannot_be_one() {
    for env in TestEnv::for_each_user() {
        env.write("beside", "visible");
        let listed = env.run(
            &["--mount", ".:/host:rw"],
            "cat /host/beside; ls -A /host/state; ! touch /host/state/x",
        );
        assert_eq!(listed.success().stdout(), "visible");
        assert_eq!(env.run(&["--dir", "."], "ls -A state").success().stdout(), "");
        env.run(&["--mount", "state/runs:/x"], "true").exits_with(125).says("part of STOWBOX_HOME");
    }
}

#[test]
fn descriptors_that_the_caller_leaked_do_not_get_in() {
    let env = TestEnv::new();
    let stowbox = env.binary();
    assert_eq!(env.host(&format!("{stowbox} run -- ls /proc/self/fd 7<home")), "0\n1\n2\n3\n");
}

#[test]
fn mounts_are_read_only_unless_asked_and_what_is_written_belongs_to_the_caller() {
    for env in TestEnv::for_each_user() {
        env.host("mkdir -m 700 shared; echo one >shared/file; echo two >single");
        let options =
            ["--mount", "shared:/ro", "--mount", "shared:/rw:rw", "--mount", "single:/etc/single"];
        let output =
            env.run(&options, "cat /ro/file /etc/single; echo new >/rw/new; echo no >/ro/other");
        assert_eq!(output.says("Read-only file system").stdout(), "one\ntwo\n");
        let owner = |path| env.path(path).metadata().unwrap().uid();
        assert_eq!(owner("shared/new"), owner("shared"));
        env.run(&["--mount", "missing:/x"], "true").exits_with(125).says("missing");
    }
}

#[test]
fn variables_reach_the_process_unchanged_and_are_not_stored() {
    let mut env = TestEnv::new().on_sqlite();
    env.set("PASSED", "from the host");
    let value = "pa$word#1 a=b \"it's\"\nsecond line";
    let output = env
        .run(&["-e", &format!("GIVEN={value}"), "--env", "PASSED"], "printf %s \"$GIVEN|$PASSED\"");
    assert_eq!(output.success().stdout(), format!("{value}|from the host"));
    env.host("! grep -l 'from the host' state/state.db*");
    env.run(&["-e", "UNSET"], "true").exits_with(125).says("no such variable");
}

#[test]
fn a_host_folder_can_be_home_and_a_variable_wins_over_it() {
    for env in TestEnv::for_each_user() {
        env.run(&["--home", "new/home"], "echo kept >~/note").success();
        assert_eq!(env.host("ls -A new/home; cat new/home/note"), "note\nkept\n");
        assert_eq!(
            env.run(&["--home", "new/home", "-e", "HOME=/tmp"], "echo ~").success().stdout(),
            "/tmp\n"
        );
    }
}

#[test]
fn a_workdir_must_stay_inside_the_project() {
    let env = TestEnv::new();
    let output = env
        .run(&["-w", "demo", "--workdir", "a/b"], "pwd; ln -s /etc ../../out; ln -s a/b ../../in");
    assert_eq!(output.success().stdout(), "/workspace/a/b\n");
    assert_eq!(
        env.run(&["-w", "demo", "--workdir", "in"], "pwd").success().stdout(),
        "/workspace/a/b\n"
    );
    for path in ["/workspace/a", "a/../..", "out", "out/new"] {
        env.run(&["-w", "demo", "--workdir", path], "true")
            .exits_with(125)
            .says("inside the project");
    }
    assert_snapshot!(env.run(&["--workdir", "../x"], "true"), @r"
    exit: 125
    stderr:
    error: --workdir ../x is not a relative path inside the project
    hint: Name a subfolder of the project, such as `packages/api`.
    ");
}

#[test]
fn a_named_workspace_keeps_its_three_folders_and_has_one_sandbox_at_a_time() {
    let env = TestEnv::new();
    env.run(&["-w", "demo"], "echo 1 >a; echo 2 >~/b; echo 3 >/data/c; echo 4 >/tmp/d").success();
    let id = env.create(&["-w", "demo"]);
    assert_eq!(env.exec(&id, "cat a ~/b /data/c; ls -A /tmp").success().stdout(), "1\n2\n3\n");
    env.run(&["-w", "demo"], "true").exits_with(125).says(&format!("in use by {id}"));
    assert_eq!(text(&env.show(&id), "state"), "running");
}

#[test]
fn a_very_long_state_path_works() {
    let mut env = TestEnv::new();
    env.set("STOWBOX_HOME", env.path("long-".repeat(40)).display());
    let id = env.create(&[]);
    assert_eq!(env.exec(&id, "echo hello").success().stdout(), "hello\n");
    env.stowbox(&["stop", &id]).success();
    env.assert_nothing_left();
    assert_eq!(env.state("").metadata().unwrap().mode() & 0o777, 0o700);
}

#[test]
fn where_namespaces_are_refused_nothing_runs_and_doctor_gives_the_fix() {
    let env = TestEnv::ordinary();
    let stowbox = env.binary();
    // The limit belongs to a namespace of the test's own, so the machine's is not touched.
    let restricted = |arguments: &str| {
        let limit = "echo 1 >/proc/sys/user/max_user_namespaces";
        env.host(&format!("unshare -Ur sh -c '{limit}; unshare --map-user=7 --map-group=7 {stowbox} {arguments}; echo $?' 2>&1"))
    };
    let fix = "sysctl -w user.max_user_namespaces";
    let (run, doctor) = (restricted("run -- touch ran"), restricted("doctor"));
    assert!(run.contains(fix) && run.ends_with("125\n"), "{run}");
    assert!(
        doctor.contains("MISSING  user namespaces")
            && doctor.contains(fix)
            && doctor.ends_with("1\n"),
        "{doctor}"
    );
    assert!(!env.path("ran").exists());
}

#[test]
fn doctor_checks_each_need() {
    let mut env = TestEnv::new();
    let checks = env.stowbox(&["doctor", "--json"]).success().json();
    let names: Vec<_> =
        checks.as_array().unwrap().iter().map(|check| text(check, "name")).collect();
    assert_eq!(names[..6], ["user namespaces", "AppArmor", "Landlock", "git", "Node", "state"]);
    assert_eq!(names[6..], ["host image", "limits", "free space", "repository", "sweep timer"]);

    env.set("PATH", "/nonexistent");
    let report = env.stowbox(&["doctor"]).exits_with(1).stdout();
    assert!(report.contains("apt-get install git") && report.contains("Install Node"), "{report}");
}
