//! Other processes on the machine: the host's, and other sandboxes.

use std::fs;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::PathBuf;

use super::binary;
use crate::support::TestEnv;

/// Returns a command that connects to a Unix socket.
fn connect(address: &str) -> String {
    format!("python3 -c \"import socket; socket.socket(socket.AF_UNIX).connect('{address}')\"")
}

#[test]
fn the_hosts_abstract_sockets_are_out_of_reach() {
    for env in TestEnv::for_each_user() {
        let name = env.path("abstract").display().to_string();
        let address = SocketAddr::from_abstract_name(&name).unwrap();
        let _listener = UnixListener::bind_addr(&address).unwrap();
        let script = connect(&format!("\\0{name}"));
        env.host(&script);
        env.run(&[], &script).exits_with(1).says("ConnectionRefusedError");
    }
}

fn listen(path: PathBuf) -> UnixListener {
    let listener = UnixListener::bind(&path).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o777)).unwrap();
    listener
}

#[test]
fn a_socket_of_the_hosts_is_within_reach_only_if_it_is_mounted_by_itself() {
    for env in TestEnv::for_each_user() {
        let _listener = listen(env.make_folder("shared/run").join("socket"));
        for (options, folder) in [
            (["--mount", "shared:/shared"], "/shared"),
            (["--dir", "shared"], "."),
            (["--attach", "shared"], "/inbox/attachments/shared"),
        ] {
            let script = format!(
                "test ! -S {folder}/run/socket; {}",
                connect(&format!("{folder}/run/socket"))
            );
            env.run(&options, &script).exits_with(1).says("Error: [Errno");
        }
        env.run(&["--mount", "shared/run/socket:/socket"], &connect("/socket")).success();
        let own = "import socket as s; a = s.socket(s.AF_UNIX); a.bind('own'); a.listen(); s.socket(s.AF_UNIX).connect('own')";
        env.run(&["--dir", "shared"], &format!("python3 -c \"{own}\"")).success();
    }
}

#[test]
fn a_socket_that_is_bound_later_is_out_of_reach_exactly_where_landlock_can_tell() {
    let env = TestEnv::new();
    let version =
        env.host("python3 -c 'import ctypes; print(ctypes.CDLL(None).syscall(444, None, 0, 1))'");
    let id = env.create(&["--dir", "shared"]);
    let _listener = listen(env.path("shared/socket"));
    let is_refused = version.trim().parse::<i32>().unwrap() >= 9;
    env.exec(&id, &connect("socket")).exits_with(is_refused.into());
}

#[test]
fn one_sandbox_cannot_see_reach_or_signal_another() {
    let start = "touch mark ~/mark /data/mark /tmp/mark /dev/shm/mark; ipcmk -Q
        python3 -c \"import os, socket, time
port, name = socket.create_server(('127.0.0.1', 8000)), socket.socket(socket.AF_UNIX)
name.bind('\\0mark'); name.listen()
os.fork() or time.sleep(600)\" neighbour >/dev/null 2>&1";
    let look = format!(
        "for place in . ~ /data /tmp /dev/shm; do test -e $place/mark && echo file; done
         ipcs -q | grep -q 0x && echo queue
         grep -qs 'neighbou[r]' /proc/[0-9]*/cmdline && echo process
         bash -c ': </dev/tcp/127.0.0.1/8000' && echo port
         {} && echo socket; true",
        connect("\\0mark")
    );
    let everything = "file\n".repeat(5) + "queue\nprocess\nport\nsocket\n";
    for env in TestEnv::for_each_user() {
        let (one, other) = (env.create(&[]), env.create(&[]));
        env.exec(&one, start).success();
        assert_eq!(env.exec(&other, &look).success().stdout(), "");
        env.exec(&other, "kill -KILL -1 || true");
        assert_eq!(env.exec(&one, &look).success().stdout(), everything);
    }
}

#[test]
fn a_name_at_a_private_address_is_refused_under_public_until_it_is_named() {
    // The addresses exist only in a network namespace of the test's own.
    let env = TestEnv::ordinary().on_sqlite();
    env.write("hosts", "11.0.0.1 public.test\n10.0.0.1 private.test\n");
    env.write("site/index.html", "reached\n");
    let run = format!("unshare --map-user=7 --map-group=7 {} run --allow", binary(&env));
    let script = format!(
        "ip link set lo up; ip address add 11.0.0.1 dev lo; ip address add 10.0.0.1 dev lo
         mount --bind hosts /etc/hosts
         python3 -m http.server -d site 80 >/dev/null 2>&1 & trap \"kill $!\" EXIT
         curl -s --retry 60 --retry-connrefused --retry-delay 1 private.test
         {run} public -- curl -s public.test private.test
         {run} private.test -- curl -s private.test"
    );
    env.write("script", script);
    let answers = env.host("PATH=$PATH:/usr/sbin:/sbin unshare -Urnm sh -e script");
    let [outside, public, private, named] = answers.lines().collect::<Vec<_>>()[..] else {
        panic!("{answers}")
    };
    assert_eq!([outside, public, named], ["reached"; 3]);
    assert!(private.contains("is at a private address"), "{private}");
}
