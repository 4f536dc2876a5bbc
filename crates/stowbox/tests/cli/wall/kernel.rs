//! What a sandbox may ask of the kernel that it shares with its host.

use std::os::unix::process::CommandExt;

use super::{binary, on_terminal};
use crate::support::{Running, TestEnv};
use crate::terminal::Terminal;

const PROBE: &str = include_str!("probe.py");

/// Checks that each call of `probe.py` fails inside with its error, and not so outside.
#[track_caller]
fn assert_refused(env: &TestEnv, options: &[&str], refusals: &[(&str, &str)]) {
    let (names, errors): (Vec<_>, Vec<_>) = refusals.iter().copied().unzip();
    let path = env.write("probe.py", PROBE);
    let outside = format!("cd $(mktemp -d -p .); python3 {} {}", path.display(), names.join(" "));
    let arguments = [&["run"], options, &["--", "python3", "-c", PROBE], &names].concat();
    let inside = env.stowbox(&arguments).success().stdout();
    assert_eq!(inside.lines().collect::<Vec<_>>(), errors, "{names:?}");
    for ((name, error), outside) in refusals.iter().zip(env.host(&outside).lines()) {
        assert_ne!(outside, *error, "{name} is refused outside too");
    }
}

#[test]
fn no_namespace_can_be_made_or_joined() {
    let refusals = [
        ("unshare-user", "EPERM"),
        ("clone-user", "EPERM"),
        ("clone3", "ENOSYS"),
        ("setns", "EPERM"),
        ("mount", "ENOSYS"),
    ];
    for env in TestEnv::for_each_user() {
        assert_refused(&env, &[], &refusals);
        env.run(&[], "for kind in m n p i u C; do ! unshare -$kind true || exit 1; done").success();
    }
}

#[test]
fn root_can_do_no_more_with_the_kernel() {
    let refusals = [
        ("unshare-user", "EPERM"),
        ("clone-user", "EPERM"),
        ("setns", "EPERM"),
        ("mount", "ENOSYS"),
        ("vsock", "EPERM"),
        ("open", "EPERM"),
        ("mknod", "EPERM"),
    ];
    let script = "for kind in m n p i u C; do ! unshare -$kind true || exit 1; done
        for attempt in 'cat /proc/1/environ' 'ip link set lo down' 'mknod node c 1 5' \
            'touch /usr/x' 'touch /etc/x' 'touch /opt/stowbox/x'; do ! $attempt || exit 1; done
        grep -E '^(CapEff|CapBnd|NoNewPrivs)' /proc/self/status";
    for env in TestEnv::for_each_user() {
        assert_refused(&env, &["--user", "root"], &refusals);
        let status = env.run(&["--user", "root"], script).success().stdout();
        assert_eq!(
            status,
            "CapEff:\t00000000000000eb\nCapBnd:\t00000000000000eb\nNoNewPrivs:\t1\n"
        );
    }
}

#[test]
fn roots_set_id_modes_are_set_without_those_bits() {
    let probe = ["run", "-u", "root", "--dir", "folder", "--", "python3", "-c", PROBE];
    let script =
        "touch a; mkdir -m 0 b; chmod 4751 a; chmod 2775 /workspace/b; ! chmod 4755 missing";
    for env in TestEnv::for_each_user() {
        let probed = env.stowbox(&[&probe[..], &["chmod", "fchmod", "fchmodat"]].concat());
        assert_eq!(probed.success().stdout(), "ok\n".repeat(3));
        env.run(&["-u", "root", "--dir", "folder"], script).success().says("No such file");
        assert_eq!(env.host("cd folder; stat -c %a file a b"), "755\n751\n775\n");
    }
}

#[test]
fn root_cannot_give_a_file_capabilities() {
    let script = r#"touch file; python3 -c 'import os
os.setxattr("file", "user.note", b"x"); print("noted")
os.setxattr("file", "security.capability", bytes([1, 0, 0, 2, 1]) + bytes(15))'"#;
    for env in TestEnv::for_each_user() {
        let output = env.run(&["--user", "root"], script).exits_with(1).says("not permitted");
        assert_eq!(output.stdout(), "noted\n");
    }
}

#[test]
fn io_uring_and_unusual_socket_families_are_refused() {
    let refusals =
        [("io_uring", "ENOSYS"), ("vsock", "EPERM"), ("tipc", "EPERM"), ("tipc-pair", "EPERM")];
    for env in TestEnv::for_each_user() {
        assert_refused(&env, &[], &refusals);
        let usual = env.stowbox(&["run", "--", "python3", "-c", PROBE, "netlink"]);
        assert_eq!(usual.success().stdout(), "ok\n");
    }
}

#[test]
fn no_set_id_file_can_be_left_in_a_workspace_or_a_host_folder() {
    let refused = ["chmod", "fchmod", "fchmodat", "open", "tmpfile", "mknod"];
    let mut refusals = refused.map(|name| (name, "EPERM")).to_vec();
    refusals.extend([("fchmodat2", "ENOSYS"), ("openat2", "ENOSYS")]);
    for env in TestEnv::for_each_user() {
        assert_refused(&env, &["-w", "demo"], &refusals);
        assert_refused(&env, &["--dir", "folder"], &refusals);
        assert_eq!(env.host("find state folder -type f -perm /6000"), "");
        assert_ne!(env.host("find tmp.* -type f -perm /6000"), "");
    }
}

#[test]
fn the_callers_keys_can_be_neither_listed_nor_used() {
    // The key is on a new session keyring, which stowbox inherits and which ends with it.
    const WITH_KEY: &str = "#!/usr/bin/env python3
import ctypes, os, platform, sys
keyctl, add_key = (250, 248) if platform.machine() == 'x86_64' else (219, 217)
call = ctypes.CDLL(None).syscall
assert call(keyctl, 1, None) > 0 and call(add_key, b'user', b'made-up-key', b'x', 1, -3) > 0
os.execvp(sys.argv[1], sys.argv[1:])";
    for env in TestEnv::for_each_user() {
        env.write("with-key", WITH_KEY);
        assert!(env.host("./with-key cat /proc/keys").contains("made-up-key"));
        assert_eq!(env.host(&format!("./with-key {} run -- cat /proc/keys", binary(&env))), "");
        assert_refused(&env, &[], &[("add_key", "ENOSYS"), ("keyctl", "ENOSYS")]);
    }
}

#[test]
fn nothing_inside_can_type_into_a_terminal_or_hold_the_callers() {
    for env in TestEnv::for_each_user() {
        assert_refused(&env, &[], &[("tiocsti", "EPERM")]);

        // Each instance of devpts is a file system of its own.
        let callers = env.host("stat -c %d /dev/pts");
        let script = format!("test $(stat -Lc %d /dev/stdin) != {} && echo own", callers.trim());
        let mut terminal = Terminal::open(&env, &["run", "--", "sh", "-c", &script]);
        terminal.expect("own");
        assert_eq!(terminal.exit_code(), Some(0));

        let script = format!(": </dev/tty && {} run -- sh -c ': </dev/tty' | cat", binary(&env));
        let shown = on_terminal(&env, &["sh", "-c", &script]);
        assert!(shown.contains("/dev/tty: No such device"), "{shown}");
    }
}

#[test]
fn proc_shows_the_sandbox_alone_and_sys_is_absent() {
    let look = "cat /proc/[0-9]*/cmdline 2>/dev/null | grep -c 'marker-[o]utside' || true";
    for env in TestEnv::for_each_user() {
        let mut marker = env.program("cat");
        marker.arg0("marker-outside");
        let _marker = Running::start(marker);
        assert_eq!(env.host(&format!("test -d /sys/kernel; {look}")), "1\n");
        assert_eq!(env.run(&[], &format!("test ! -e /sys; {look}")).success().stdout(), "0\n");
    }
}

#[test]
fn the_kernels_settings_and_the_guest_cannot_be_written_to() {
    // Opening a file to append changes nothing.
    let script =
        "for file in self/comm sys/kernel/core_pattern sys/kernel/modprobe sys/vm/drop_caches \
                              sysrq-trigger 1/mem $PPID/mem; do
                      if (: >>/proc/$file) 2>/dev/null; then echo $file; fi
                  done";
    for env in TestEnv::for_each_user() {
        assert_eq!(env.run(&[], script).success().stdout(), "self/comm\n");
    }
}

#[test]
fn only_harmless_devices_exist_and_none_works_through_a_mount() {
    let expected = "fd full null ptmx pts random shm stderr stdin stdout tty urandom zero\n";
    for env in TestEnv::for_each_user() {
        let script =
            "echo $(ls /dev); ! mknod node c 1 5; head -c1 /dev/zero >/dev/null; head -c1 /zero";
        let output = env.run(&["--mount", "/dev/zero:/zero"], script);
        assert_eq!(output.says("not permitted").says("Permission denied").stdout(), expected);
    }
}

#[test]
fn a_command_holds_no_descriptor_but_its_own_three() {
    for env in TestEnv::for_each_user() {
        let script = format!(
            "exec 7<home 8>leaked; ls /proc/self/fd | grep -c '[78]'
             {0} exec $({0} create) -- ls /proc/self/fd",
            binary(&env)
        );
        assert_eq!(env.host(&script), "2\n0\n1\n2\n3\n");
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_32_bit_system_call_ends_its_program() {
    let source = r#"int main() { __asm__ volatile("int $0x80" : : "a"(20)); return 0; }"#;
    for env in TestEnv::for_each_user() {
        env.write("folder/getpid.c", source);
        // A kernel without 32-bit support ends it with SIGSEGV instead.
        let outside = env.host("cd folder; cc getpid.c; ./a.out || echo $?");
        if outside.is_empty() {
            env.run(&["--dir", "folder"], "exec ./a.out").exits_with(128 + 31);
        } else {
            assert_eq!(outside, "139\n");
        }
    }
}

#[test]
fn the_kernels_command_line_and_the_machines_npm_token_look_empty() {
    // The token exists only in a mount namespace of the test's own.
    let env = TestEnv::ordinary();
    env.write("etc/npmrc", "_authToken=made-up\n");
    let script = format!(
        "mount --bind etc /usr/local/etc; grep -q . /proc/cmdline; cat /usr/local/etc/npmrc
         for user in user root; do
             unshare --map-user=7 --map-group=7 {} run --user $user -- cat /usr/local/etc/npmrc /proc/cmdline
         done",
        env.binary()
    );
    env.write("script", script);
    assert_eq!(env.host("unshare -Urm sh -e script"), "_authToken=made-up\n");
}
