//! Common programs use the proxy and trust its CA with nothing but the variables it gives.

use crate::support::{Origin, PLACEHOLDER, Sandbox, VALUE, assert_has, output, secret};

fn start() -> (Origin, Sandbox) {
    let origin = Origin::start("https", "api.localhost", "127.0.0.1");
    let sandbox = Sandbox::with_secret(&origin, secret(&origin.host()));
    (origin, sandbox)
}

#[test]
fn git_logs_in_with_the_placeholder_as_its_password() {
    let (origin, sandbox) = start();
    let url = format!("https://me:{PLACEHOLDER}@{}/private.git", origin.host());
    assert_has(&output(sandbox.command("git").args(["ls-remote", &url])), "refs/heads/main");
    assert_eq!(origin.saw("authorization")[1], "Basic bWU6bWFkZS11cC92YWx1ZS0wMTIzNDU2Nzg5");
}

#[test]
fn python_accepts_the_certificates_under_strict_checks() {
    let (origin, sandbox) = start();
    let program = "import ssl, sys, urllib.request as web
context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT
request = web.Request(sys.argv[1], headers={'Authorization': sys.argv[2]})
print(web.urlopen(request, context=context).read().decode())";
    let arguments = ["-c", program, &origin.url("/echo"), PLACEHOLDER];
    assert_eq!(output(sandbox.command("python3").args(arguments)), format!("<{PLACEHOLDER}>\n"));
    assert_eq!(origin.saw("authorization"), [VALUE]);
}

#[test]
#[ignore = "needs Node 22: run scripts/test"]
fn nodes_fetch_uses_the_proxy_and_prints_no_warning() {
    let (origin, sandbox) = start();
    let node = format!("{}/node", std::env::var("STOWBOX_TEST_NODE").unwrap());
    let program = "fetch(process.argv[1], {headers: {authorization: process.argv[2]}})
        .then(response => response.text()).then(console.log)";
    let arguments = ["-e", program, &origin.url("/echo"), PLACEHOLDER];
    assert_eq!(output(sandbox.command(&node).args(arguments)), format!("<{PLACEHOLDER}>\n"));
    assert_eq!(origin.saw("authorization"), [VALUE]);
}

#[test]
fn a_connection_opened_ahead_of_need_holds_up_no_other() {
    let (origin, sandbox) = start();
    let program = "import http.client, sys
def connect():
    connection = http.client.HTTPSConnection('127.0.0.1', int(sys.argv[1]), timeout=20)
    connection.set_tunnel(sys.argv[2])
    connection.connect()
    return connection
early, late = connect(), connect()
for connection in late, early:
    connection.request('GET', '/')
    print(connection.getresponse().read().decode())";
    let arguments = ["-c", program, &sandbox.port.to_string(), &origin.host()];
    assert_eq!(output(sandbox.command("python3").args(arguments)), "hello\nhello\n");
}
