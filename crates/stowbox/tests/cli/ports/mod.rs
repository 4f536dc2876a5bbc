//! Ports inside, from outside: `--publish`, and a server's previews.

mod previews;
mod revocation;

use std::net::{TcpListener, TcpStream};

use crate::support::{TestEnv, text};

/// Starts `site.py` on port 8000 of a living sandbox.
fn start_site(env: &TestEnv, id: &str, address: &str) {
    let script =
        "python3 -c \"$0\" $1 >/dev/null 2>&1 & until test -e listening; do sleep 0.05; done";
    env.stowbox(&["exec", id, "--", "sh", "-c", script, include_str!("site.py"), address])
        .success();
}

#[test]
fn a_published_port_answers_on_loopback_until_the_sandbox_ends() {
    // Some dev servers listen on IPv6 alone.
    for (env, inside) in TestEnv::for_each_user().into_iter().zip(["::1", "127.0.0.1"]) {
        let id = env.create(&["--publish", "0:8000"]);
        let published = env.show(&id)["published"][0].clone();
        let address = text(&published, "address");
        assert!(address.starts_with("127.0.0.1:") && published["port"] == 8000, "{published}");
        assert!(env.stowbox(&["show", &id]).stdout().contains(&format!("port 8000 at {address}")));
        env.host(&format!("! curl -s {address}"));

        start_site(&env, &id, inside);
        env.host(&format!(
            "head -c 5M /dev/urandom >sent; curl -sf --data-binary @sent {address} | cmp - sent"
        ));
        env.stowbox(&["stop", &id]).success();
        env.assert_nothing_left();
        assert!(TcpStream::connect(address).is_err());
    }
}

#[test]
fn a_port_that_is_taken_or_is_no_port_is_refused() {
    let env = TestEnv::new();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    for value in [format!("{port}"), format!("{port}:80")] {
        let output = env.run(&["--publish", &value], "true").exits_with(125);
        output.says(&format!("cannot publish on port {port}")).says("--publish 0:");
    }
    for value in ["0", "80:0", "70000", "http", "0.0.0.0:80:80", ":80"] {
        env.run(&["--publish", value], "true").exits_with(2).says("HOSTPORT:PORT");
    }
    env.assert_nothing_left();
}
