//! The network as a program meets it that knows nothing of the proxy.

use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::thread;

use serde_json::json;

use crate::network::{echo_server, echo_server_over_tls};
use crate::support::{Output, Running, Server, TestEnv, required};
use crate::wall::node_mount;

const NO_PROXY_VARIABLE: &str = "unset $(env | cut -d= -f1 | grep -i proxy)";
const AS_ORDINARY_USER: &str = "unshare --map-user=7 --map-group=7";

/// Runs a script with no proxy variable, on a machine where `site.test` is the loopback.
fn run(env: &TestEnv, options: &[&str], script: &str) -> Output {
    let is_root = env.write("hosts", "127.0.0.1 site.test\n").metadata().unwrap().uid() == 0;
    let (namespaces, user) = if is_root { ("-m", "") } else { ("-Urm", AS_ORDINARY_USER) };
    let mut command = env.program("unshare");
    let start = format!("mount --bind hosts /etc/hosts; exec {user} \"$@\"");
    command.args([namespaces, "sh", "-ec", &start, "-", env.binary(), "run"]).args(options);
    command.args(["--timeout", "2m", "--", "sh", "-ec", &format!("{NO_PROXY_VARIABLE}\n{script}")]);
    Running::start(command).finish()
}

fn by_name(server: &Server) -> String {
    server.address().replace("127.0.0.1", "site.test")
}

#[test]
fn an_allowed_name_is_reached_on_its_port_and_all_else_is_refused_and_logged() {
    for env in TestEnv::for_each_user() {
        let servers = [echo_server(&env), echo_server(&env)];
        let [allowed, other] = servers.each_ref().map(by_name);
        let script = format!(
            "curl -sf {allowed} >&2; sudo curl -sf {allowed} >&2
             curl -s {other} || test $? = 7; curl -s refused.test || test $? = 6"
        );
        let network =
            &run(&env, &["--json", "--allow", &allowed], &script).success().json()["network"];
        assert_eq!(network["reached"], json!([{"destination": allowed, "count": 2}]));
        let refused = [other.as_str(), "refused.test"]
            .map(|host| json!({"destination": host, "count": 1, "allow": host}));
        assert_eq!(network["refused"], json!(refused));
    }
}

#[test]
fn every_kind_of_socket_gets_through_and_a_server_inside_may_have_the_same_port() {
    let env = TestEnv::ordinary();
    let server = echo_server(&env);
    let script = r#"python3 -c '
import socket, sys
from concurrent.futures import ThreadPoolExecutor
port, address = int(sys.argv[1].split(":")[1]), socket.gethostbyname("site.test")
own = socket.create_server(("0.0.0.0", port))
def fetch(turn):
    with socket.socket(socket.AF_INET6 if turn % 2 else socket.AF_INET) as client:
        client.settimeout(100 if turn % 3 else None)
        client.connect(("::ffff:" * (turn % 2) + address, port))
        client.sendall(b"GET / HTTP/1.0\r\n\r\n")
        client.shutdown(socket.SHUT_WR)
        return b"reached" in client.makefile("rb").read()
print(sum(ThreadPoolExecutor(4).map(fetch, range(60))))'"#;
    let output = run(&env, &["--allow", "site.test"], &format!("{script} {}", by_name(&server)));
    assert_eq!(output.success().stdout(), "60\n");
}

#[test]
fn addresses_meet_the_same_rules_and_a_refused_name_is_never_looked_up() {
    // The addresses and the name server exist only in a network namespace of the test's own.
    let env = TestEnv::ordinary().on_sqlite();
    env.write("resolv.conf", "nameserver 127.0.0.1\n");
    env.write("site/index.html", "reached\n");
    env.write(
        "names.py",
        r#"import socket
server = socket.socket(type=socket.SOCK_DGRAM); server.bind(("127.0.0.1", 53)); open("queries", "w")
while True:
    query, asker = server.recvfrom(512)
    with open("queries", "a") as log: print(query[12:], file=log)
    answer = bytes([192, 12, 0, 1, 0, 1, 0, 0, 0, 9, 0, 4, 11, 0, 0, 1]) * (query[-3] == 1)
    server.sendto(query[:2] + bytes([129, 128, 0, 1, 0, bool(answer), 0, 0, 0, 0]) + query[12:] + answer, asker)"#,
    );
    let run = format!("{AS_ORDINARY_USER} {} run --allow", env.binary());
    let fetch = "-- curl -s --noproxy '*' -w '%{exitcode}\\n'";
    let script = format!(
        "ip link set lo up; ip address add 11.0.0.1 dev lo; ip address add 10.0.0.1 dev lo
         mount --bind resolv.conf /etc/resolv.conf
         python3 names.py >/dev/null 2>&1 & names=$!
         python3 -m http.server -d site 80 >/dev/null 2>&1 & trap \"kill $! $names\" EXIT
         until test -e queries && curl -s 10.0.0.1 >/dev/null; do sleep 0.1; done
         {run} '*.allowed.test' {fetch} refused.test 11.0.0.1 www.allowed.test
         {run} public {fetch} 10.0.0.1 11.0.0.1
         {run} 10.0.0.1:80 {fetch} 10.0.0.1"
    );
    env.write("script", script);
    let answers = env.host("PATH=$PATH:/usr/sbin:/sbin unshare -Urnm sh -e script");
    assert_eq!(answers.replace('\n', " "), "6 7 reached 0 7 reached 0 reached 0 ");
    let queries = env.read("queries");
    assert!(queries.contains("allowed") && !queries.contains("refused"), "{queries}");
}

#[test]
#[ignore = "needs Node"]
fn nodes_fetch_works_and_a_secret_is_added_outside() {
    let mut env = TestEnv::ordinary();
    env.host(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out site.pem \
         -subj /CN=site.test -addext subjectAltName=DNS:site.test -addext basicConstraints=CA:FALSE 2>&1",
    );
    env.set("SSL_CERT_FILE", env.path("site.pem").display());
    let server = echo_server_over_tls(&env, "site.pem", "key.pem");
    let site = by_name(&server);
    env.stowbox_with_input(&["secret", "set", "KEY", "--host", &site], "made-up-value").success();
    let script = format!(
        "/opt/tools/bin/node -e 'fetch(\"https://{site}\", {{headers: {{key: process.env.KEY}}}})
            .then(response => response.text()).then(console.log)'"
    );
    let output = run(&env, &["--secret", "KEY", "--mount", &node_mount(&env)], &script).success();
    assert!(
        output.stdout().contains("reached") && !output.stdout().contains("made-up"),
        "{output}"
    );
    assert!(env.read("echo.py.log").contains("key: made-up-value"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn psql_works() {
    let url = required("POSTGRES_URL").replace("127.0.0.1", "site.test");
    let script = format!("psql -Atc 'select 6 * 7' {url}");
    let output = run(&TestEnv::ordinary(), &["--allow", "site.test"], &script);
    assert_eq!(output.success().stdout(), "42\n");
}

#[test]
#[ignore = "needs OpenSSH's server"]
fn ssh_works() {
    let (env, server) = (TestEnv::ordinary(), TestEnv::new());
    server.host("ssh-keygen -q -t ed25519 -N '' -f key");
    server.write("passwd", "visitor:*:7:7::/:/bin/sh\n");
    let key = server.path("key").display().to_string();
    let mut sshd = server.program("unshare");
    sshd.args(["-Urm", "sh", "-ec"]).arg(format!(
        "mount --bind passwd /etc/passwd; exec {AS_ORDINARY_USER} {}/sshd -i -f /dev/null -h {key} \
         -o AuthorizedKeysFile={key}.pub -o StrictModes=no",
        required("STOWBOX_TEST_OPENSSH")
    ));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        let client = OwnedFd::from(listener.accept().unwrap().0);
        sshd.stdin(client.try_clone().unwrap()).stdout(client).status()
    });

    env.write("folder/key", server.read("key"));
    let script = format!(
        "chmod 600 key; ssh -i key -p {port} -o StrictHostKeyChecking=no visitor@site.test whoami"
    );
    let output = run(&env, &["--dir", "folder", "--allow", &format!("site.test:{port}")], &script);
    assert_eq!(output.success().stdout(), "visitor\n");
}
