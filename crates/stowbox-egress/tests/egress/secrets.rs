//! Which requests get a secret.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use stowbox_egress::{ProxyConfig, RequestGuard, Secret, SecretScope};

use crate::support::{BEARER, Origin, PLACEHOLDER, Sandbox, VALUE, assert_has, rule, secret};

#[test]
fn the_value_goes_into_headers_alone_and_to_its_host_alone() {
    let (own, other) = (Origin::https(), Origin::http());
    let sandbox = Sandbox::with_secret(&own, secret(&own.host()));
    let _ = sandbox.proxy.allow(rule(&other.host()));
    let key = format!("X-Key: a={PLACEHOLDER}; b={PLACEHOLDER}");
    let redirect = own.url(&format!("/redirect?to={}&{PLACEHOLDER}", other.url("/")));

    let answer = sandbox.curl(&["-H", &key, "-d", PLACEHOLDER, "--location", &redirect]);
    assert_eq!(answer, "hello");
    assert_eq!(own.saw("x-key"), [format!("a={VALUE}; b={VALUE}")]);
    assert_eq!(own.saw("body"), [PLACEHOLDER]);
    assert!(own.saw("target")[0].ends_with(PLACEHOLDER));
    assert_eq!(other.saw("x-key"), [&key["X-Key: ".len()..]]);
}

#[test]
fn a_direct_listener_adds_the_secret_with_and_without_tls() {
    for origin in [Origin::http(), Origin::https()] {
        let sandbox = Sandbox::with_secret(&origin, secret(&origin.host()));
        let route = format!("::127.0.0.1:{}", sandbox.direct(&origin.host()));
        let url = origin.url("/");
        let answer = sandbox.curl(&["--noproxy", "*", "--connect-to", &route, "-H", BEARER, &url]);
        assert_eq!(answer, "hello");
        assert_eq!(origin.saw("authorization"), [format!("Bearer {VALUE}")]);
    }
}

#[test]
fn the_value_is_read_at_each_use_over_one_connection() {
    let origin = Origin::https();
    let uses = AtomicU32::new(0);
    let value = Arc::new(move || match uses.fetch_add(1, Ordering::Relaxed) {
        1 => Err("the login has expired".into()),
        2 => Ok("two\nlines".into()),
        count => Ok(format!("value-{count}").into()),
    });
    let sandbox = Sandbox::with_secret(&origin, Secret { value, ..secret(&origin.host()) });

    assert_eq!(
        sandbox.curl(&["-H", BEARER, &origin.url("/[1-4]")]),
        "hellostowbox: cannot use the secret TOKEN: the login has expired\n\
         stowbox: cannot use the secret TOKEN: its value has a line break or a control character\n\
         hello"
    );
    assert_eq!(origin.saw("authorization"), ["Bearer value-0", "Bearer value-3"]);
    assert_eq!(origin.saw("peer")[0], origin.saw("peer")[1]);
}

#[test]
fn a_request_that_names_another_host_is_refused() {
    let origin = Origin::https();
    let sandbox = Sandbox::with_secret(&origin, secret(&origin.host()));
    for naming in [
        ["-H", "Host: other.localhost"],
        ["-H", "Host: localhost:1"],
        ["--request-target", "https://other.localhost/"],
    ] {
        let answer = sandbox.curl(&["-i", "-H", BEARER, naming[0], naming[1], &origin.url("/")]);
        assert_has(&answer, &format!("403 stowbox: this connection leads to {}", origin.host()));
    }
    assert!(origin.saw("target").is_empty());
}

#[test]
fn a_host_with_a_bad_certificate_gets_nothing() {
    let (unknown, misnamed) = (Origin::https(), Origin::start("https", "a.localhost", "127.0.0.1"));
    let secrets = vec![secret("localhost")];
    let sandbox = Sandbox::new(ProxyConfig {
        secrets,
        host_env: misnamed.trusted(),
        ..ProxyConfig::default()
    });
    for origin in [unknown, misnamed] {
        let answer =
            sandbox.curl(&["-H", BEARER, &format!("https://localhost:{}/", origin.port())]);
        assert_has(&answer, "invalid peer certificate");
        assert!(origin.saw("target").is_empty());
    }
}

#[test]
fn a_guard_decides_by_method_target_and_body() {
    let origin = Origin::http();
    let guard = RequestGuard::new(|request| match (request.method, request.target, request.body) {
        ("POST", "/graphql", b"query") | ("POST", "/upload?name=a", b"") => Ok(()),
        ("GET", target, _) if target.starts_with("/repo/") => Ok(()),
        _ => Err("only this repository".to_owned()),
    });
    let scope = SecretScope::Guarded(guard.with_bodies(|request| request.target == "/graphql"));
    let sandbox = Sandbox::with_secret(&origin, Secret { scope, ..secret(&origin.host()) });
    let ask = |target, options: &[&str]| {
        sandbox
            .curl(&[&["-i", "--path-as-is", "-H", BEARER, &origin.url(target)], options].concat())
    };

    let refused = "403 stowbox: the secret TOKEN is not added to this request";
    for (answer, reason) in [
        (ask("/graphql", &["-d", "mutation"]), "only this repository"),
        (ask("/repo/a", &["-X", "DELETE"]), "only this repository"),
        (ask("/repo/%2e%2E/admin", &[]), "its path has a . or .. segment"),
        (
            ask("/graphql", &["-d", "query", "-H", "Content-Encoding: gzip"]),
            "its body is compressed",
        ),
    ] {
        assert_has(&answer, &format!("{refused}: {reason}"));
    }
    assert_has(&ask("/graphql", &["-d", "query", "-H", "Content-Length: 40000000"]), "413 stowbox");
    assert!(origin.saw("target").is_empty());

    ask("/graphql", &["-d", "query", "-H", "Transfer-Encoding: chunked"]);
    ask("/upload?name=a", &["-d", "streamed", "-H", "X-HTTP-Method-Override: DELETE"]);
    sandbox.curl(&[&origin.url("/anonymous")]);
    let bearer = format!("Bearer {VALUE}");
    assert_eq!(origin.saw("authorization"), [&bearer, &bearer, ""]);
    assert_eq!(origin.saw("body"), ["query", "streamed", ""]);
    assert_eq!(origin.saw("x-http-method-override"), [""; 3]);
}
