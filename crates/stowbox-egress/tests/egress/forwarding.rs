//! Tunnels, plain requests and refusals.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::sync::{Arc, mpsc};
use std::thread;

use stowbox_egress::ProxyConfig;

use crate::support::{
    Origin, Sandbox, assert_has, connect, listen, read_all, read_until, rule, secret,
};

#[test]
fn a_refusal_names_the_host_and_the_flag_until_the_host_is_allowed() {
    let origin = Origin::http();
    let (host, url) = (origin.host(), origin.url("/"));
    let (sender, announced) = mpsc::channel();
    let sandbox = Sandbox::new(ProxyConfig {
        allow: vec![rule("127.0.0.1:1")],
        on_refused: Some(Arc::new(move |refused| sender.send(refused.allow.clone()).unwrap())),
        ..ProxyConfig::default()
    });

    let message = format!("stowbox: {host} is not an allowed host; admit it with --allow {host}");
    assert_eq!(sandbox.curl(&["-w", "%{http_code}", &url]), format!("{message}\n403"));
    assert_has(&sandbox.curl(&["-i", "--proxytunnel", &url]), &format!("HTTP/1.1 403 {message}"));
    assert!(origin.saw("target").is_empty());
    assert_eq!(announced.try_iter().collect::<Vec<_>>(), [rule(&host)]);

    let _ = sandbox.proxy.allow(rule(&host));
    assert_eq!(sandbox.curl(&[&url]), "hello");
    assert_eq!(
        serde_json::to_value(sandbox.proxy.report()).unwrap(),
        serde_json::json!({
            "reached": [{"destination": host, "count": 1}],
            "refused": [{"destination": host, "count": 2, "allow": host}],
            "unlisted": 0,
        })
    );
}

#[test]
fn the_report_is_bounded() {
    let sandbox = Sandbox::new(ProxyConfig::default());
    sandbox.curl(&["http://host[1-300].localhost/"]);
    let report = sandbox.proxy.report();
    assert_eq!((report.refused.len(), report.unlisted), (256, 44));
}

#[test]
fn a_plain_request_arrives_as_if_sent_directly() {
    let origin = Origin::http();
    let sandbox = Sandbox::allowing(&origin.host());
    let url = origin.url("/a%20b?c=d");
    assert_eq!(sandbox.curl(&["-U", "me:pw", "-d", "data", &url, &url]), "hellohello");

    assert_eq!(origin.saw("target"), ["/a%20b?c=d"; 2]);
    assert_eq!(origin.saw("body"), ["data"; 2]);
    assert_eq!(origin.saw("proxy-authorization"), [""; 2]);
    assert_eq!(origin.saw("peer")[0], origin.saw("peer")[1]);
}

#[test]
fn each_request_on_a_kept_connection_is_judged() {
    let (open, closed) = (Origin::http(), Origin::http());
    let sandbox = Sandbox::allowing(&open.host());
    let answer = sandbox.curl(&[&open.url("/"), &closed.url("/")]);
    assert_has(&answer, &format!("hellostowbox: {} is not an allowed host", closed.host()));
}

#[test]
fn tls_to_a_host_without_a_secret_is_not_ended() {
    let origin = Origin::https();
    let config = ProxyConfig { secrets: vec![secret("api.test")], ..ProxyConfig::default() };
    let sandbox = Sandbox::new(ProxyConfig { allow: vec![rule(&origin.host())], ..config });
    let own_certificate = &origin.trusted()["SSL_CERT_FILE"];
    assert_eq!(sandbox.curl(&["--cacert", own_certificate, &origin.url("/")]), "hello");
}

#[test]
fn tunnels_carry_any_protocol_and_its_half_close() {
    let (listener, port) = listen();
    let host = format!("127.0.0.1:{port}");
    thread::spawn(move || {
        for mut client in listener.incoming().map(Result::unwrap) {
            client.write_all(b"I speak first\n").unwrap();
            let count = io::copy(&mut client, &mut io::sink()).unwrap();
            write!(client, "{count} bytes").unwrap();
        }
    });

    let with_secret =
        Sandbox::new(ProxyConfig { secrets: vec![secret(&host)], ..ProxyConfig::default() });
    for sandbox in [Sandbox::allowing(&host), with_secret] {
        let tunnel = || sandbox.send(&format!("CONNECT {host} HTTP/1.1\r\n\r\n"));
        let direct = || connect(sandbox.direct(&host));
        for open in [&tunnel as &dyn Fn() -> _, &direct] {
            let mut stream = open();
            read_until(&mut stream, "I speak first\n");
            io::copy(&mut io::repeat(7).take(5_000_000), &mut stream).unwrap();
            stream.shutdown(Shutdown::Write).unwrap();
            assert_eq!(read_all(&mut stream), "5000000 bytes");
        }
    }
}

#[test]
fn an_upgrade_becomes_a_tunnel() {
    let origin = Origin::http();
    let with_secret = Sandbox::with_secret(&origin, secret(&origin.host()));
    for sandbox in [Sandbox::allowing(&origin.host()), with_secret] {
        let url = origin.url("/socket");
        let mut stream = sandbox.send(&format!(
            "GET {url} HTTP/1.1\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n"
        ));
        assert_has(&read_until(&mut stream, "\r\n\r\n"), "HTTP/1.1 101");
        stream.write_all(b"frames").unwrap();
        stream.shutdown(Shutdown::Write).unwrap();
        assert_eq!(read_all(&mut stream), "FRAMES");
    }
}

#[test]
fn a_server_that_is_down_is_named() {
    // A port that is bound but not listening refuses connections, and nobody else can take it.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let host = socket.local_addr().unwrap().to_string();
    let answer = Sandbox::allowing(&host).curl(&["-i", &format!("http://{host}/")]);
    assert_has(&answer, &format!("502 stowbox: cannot reach {host}: Connection refused"));
}

#[test]
fn malformed_requests_get_a_400() {
    let sandbox = Sandbox::new(ProxyConfig::default());
    for line in
        ["GET /", "CONNECT localhost", "GET ftp://localhost/", "GET http://a..localhost/", "\0"]
    {
        let mut stream = sandbox.send(&format!("{line} HTTP/1.1\r\n\r\n"));
        assert_has(&read_until(&mut stream, "\r\n"), "HTTP/1.1 400");
    }
}

#[test]
fn connections_past_the_limit_are_turned_away() {
    let sandbox = Sandbox::new(ProxyConfig::default());
    let ask = || {
        let mut stream = sandbox.send("GET / HTTP/1.1\r\n\r\n");
        (read_until(&mut stream, "\r\n"), stream)
    };
    let held: Vec<_> = (0..400).map(|_| ask()).collect();
    assert!(held.iter().all(|(status, _)| status.contains(" 400 ")));
    assert_has(&ask().0, "503 stowbox: the sandbox has 400 connections open");
}

#[test]
fn a_proxy_that_never_had_a_client_lets_go_of_its_callbacks_when_dropped() {
    let (sender, receiver) = mpsc::channel::<()>();
    let on_refused = Arc::new(move |_: &_| sender.send(()).unwrap());
    drop(Sandbox::new(ProxyConfig { on_refused: Some(on_refused), ..ProxyConfig::default() }));
    assert_eq!(receiver.try_recv(), Err(mpsc::TryRecvError::Disconnected));
}

#[test]
fn dropping_the_proxy_ends_its_connections() {
    let (_server, port) = listen();
    let sandbox = Sandbox::allowing("127.0.0.1");
    let mut tunnel = sandbox.send(&format!("CONNECT 127.0.0.1:{port} HTTP/1.1\r\n\r\n"));
    assert_has(&read_until(&mut tunnel, "\r\n\r\n"), "200");
    drop(sandbox);
    assert_eq!(read_all(&mut tunnel), "");
}
