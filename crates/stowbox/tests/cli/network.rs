//! The egress proxy, from inside.

use crate::support::{Server, TestEnv};

/// Answers every GET with the request's headers, and adds them to `echo.py.log`.
pub(crate) fn echo_server(env: &TestEnv) -> Server {
    Server::start(env.write("echo.py", ECHO), &[])
}

pub(crate) fn echo_server_over_tls(env: &TestEnv, certificate: &str, key: &str) -> Server {
    let [certificate, key] = [certificate, key].map(|name| env.path(name).display().to_string());
    Server::start(env.write("echo.py", ECHO), &[&certificate, &key])
}

const ECHO: &str = "
import ssl, sys
from http.server import *
class Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        open(__file__ + '.log', 'ab').write(bytes(self.headers))
        body = b'reached\\n' + bytes(self.headers)
        self.send_response(200); self.send_header('Content-Length', len(body)); self.end_headers(); self.wfile.write(body)
server = ThreadingHTTPServer(('127.0.0.1', 0), Echo)
if sys.argv[1:]:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*sys.argv[1:])
    server.socket = context.wrap_socket(server.socket, server_side=True)
print('listening', server.server_port)
server.serve_forever()";

#[test]
fn a_refused_host_fails_at_once_and_the_summary_gives_the_flag() {
    let env = TestEnv::new();
    let output =
        env.run(&[], "curl -s http://refused.invalid/; ! curl -s https://other.invalid/").success();
    assert!(output.stdout().contains("refused.invalid"), "{output}");
    output.says("--allow refused.invalid").says("--allow other.invalid");
}

#[test]
fn an_allowed_port_is_reached_and_no_other() {
    let env = TestEnv::new();
    let (allowed, other) = (echo_server(&env), echo_server(&env));
    let script = format!(
        "curl -sf {0}; curl -sf --noproxy '' {0}; ! curl -sf --noproxy '' {1}",
        allowed.url(),
        other.url()
    );
    let output = env.run(&["--allow", &allowed.address()], &script).success();
    assert_eq!(output.stdout().matches("reached").count(), 2);
    output.says(&format!("--allow {}", other.address()));
    env.run(&["--allow", "public"], &format!("curl -sf --noproxy '' {}", other.url()))
        .exits_with(22);
}

#[test]
fn a_living_sandbox_can_be_allowed_more() {
    let env = TestEnv::new();
    let server = echo_server(&env);
    let id = env.create(&[]);
    let fetch = format!("curl -sf {}", server.url());
    assert_ne!(env.exec(&id, &fetch).code, Some(0));
    env.stowbox(&["allow", &id, &server.address()]).success();
    env.exec(&id, &fetch).success();
}

#[test]
fn a_server_inside_is_reached_from_inside() {
    let env = TestEnv::new();
    let script = "echo hello >page; python3 -m http.server 8000 -b 127.0.0.1 2>/dev/null >&2 &
                  until curl -sf http://localhost:8000/page; do sleep 0.1; done";
    assert_eq!(env.run(&["--timeout", "1m"], script).success().stdout(), "hello\n");
}

#[test]
fn the_machines_own_public_address_needs_a_rule_that_names_it() {
    // The address exists only in a network namespace of the test's own.
    let env = TestEnv::ordinary().on_sqlite();
    env.write("site/index.html", "reached\n");
    let run = format!("unshare --map-user=7 --map-group=7 {} run --allow", env.binary());
    let script = format!(
        "ip link set lo up; ip link add own type veth peer name other
         ip address add 11.0.0.1/24 dev own; ip link set own up; ip link set other up
         python3 -m http.server -d site 80 >/dev/null 2>&1 & trap \"kill $!\" EXIT
         curl -so /dev/null --retry 60 --retry-connrefused --retry-delay 1 11.0.0.1
         {run} public -- curl -s 11.0.0.1
         {run} 11.0.0.1 -- curl -s 11.0.0.1"
    );
    env.write("script", script);
    let answers = env.host("PATH=$PATH:/usr/sbin:/sbin unshare -Urnm sh -e script");
    let [public, named] = answers.lines().collect::<Vec<_>>()[..] else { panic!("{answers}") };
    assert!(public.contains("is at a private address") && named == "reached", "{answers}");
}
