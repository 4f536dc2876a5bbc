//! Responses from a host that has a secret.

use std::process::Stdio;
use std::sync::Arc;

use stowbox_egress::Secret;

use crate::support::{
    BEARER, Origin, PLACEHOLDER, Sandbox, VALUE, assert_has, command, read_all, read_until, secret,
};

fn start() -> (Origin, Sandbox) {
    let origin = Origin::http();
    let sandbox = Sandbox::with_secret(&origin, secret(&origin.host()));
    (origin, sandbox)
}

#[test]
fn an_echo_becomes_the_placeholder_however_it_is_framed() {
    let (origin, sandbox) = start();
    for form in ["", "chunked=1", "coding=gzip", "coding=deflate", "coding=gzip&chunked=1"] {
        let url = origin.url(&format!("/echo?{form}"));
        let answer = sandbox.curl(&["-i", "--compressed", "-H", BEARER, &url]);
        assert_has(&answer, &format!("200 Seen Bearer {PLACEHOLDER}\r\n"));
        assert_has(&answer, &format!("X-Seen: Bearer {PLACEHOLDER}\r\n"));
        assert!(answer.ends_with(&format!("\r\n\r\n<Bearer {PLACEHOLDER}>")), "{form}: {answer}");
    }
    assert_eq!(origin.saw("authorization")[0], format!("Bearer {VALUE}"));
    assert_eq!(origin.saw("accept-encoding")[0], "deflate, gzip");
}

#[test]
fn an_echo_at_the_end_of_a_long_body_is_masked() {
    let (origin, sandbox) = start();
    for target in ["/big", "/big?coding=gzip"] {
        let answer = sandbox.curl(&["--compressed", "-H", BEARER, &origin.url(target)]);
        assert_eq!(&answer[8 << 20..], format!("Bearer {PLACEHOLDER}"));
    }
}

#[test]
fn basic_auth_is_masked_now_and_in_later_responses() {
    let (origin, sandbox) = start();
    let echo = sandbox.curl(&["-u", &format!("me:{PLACEHOLDER}"), &origin.url("/echo")]);
    assert_eq!(echo, "<Basic bWU6dGhlX3BsYWNlaG9sZGVy>");
    for user in ["a", "abc"] {
        sandbox.curl(&["-u", &format!("{user}:{PLACEHOLDER}"), &origin.url("/echo")]);
    }
    assert_eq!(sandbox.curl(&[&origin.url("/kept")]).matches(PLACEHOLDER).count(), 3);
}

#[test]
fn a_body_without_an_echo_keeps_its_bytes_and_length() {
    let (origin, sandbox) = start();
    let url = origin.url("/plain?coding=gzip");
    let arguments = ["-s", "-H", BEARER, "-w", "%header{content-length}", &url];
    let [proxied, direct] = [sandbox.command("curl"), command("curl")]
        .map(|mut curl| curl.args(arguments).output().unwrap().stdout);
    assert_eq!(proxied, direct);
    assert!(direct.ends_with(b"25"));
    assert_has(&sandbox.curl(&["--head", "-H", BEARER, &origin.url("/big")]), "Length: 8388639");
}

#[test]
fn an_event_arrives_before_the_next_is_sent() {
    for target in ["/events?chunked=1", "/events?chunked=1&coding=gzip"] {
        let (origin, sandbox) = start();
        let mut curl = sandbox.command("curl");
        curl.args(["-sN", "-m", "60", "--compressed", "-H", BEARER, &origin.url(target)]);
        let mut curl = curl.stdout(Stdio::piped()).spawn().unwrap();
        let mut events = curl.stdout.take().unwrap();

        assert_eq!(read_until(&mut events, "\n\n"), "data: one\n\n");
        sandbox.curl(&[&origin.url("/release")]);
        assert_eq!(read_all(&mut events), format!("data: Bearer {PLACEHOLDER}\n\n"));
        assert!(curl.wait().unwrap().success());
    }
}

#[test]
fn a_body_that_breaks_off_does_not_look_whole() {
    let (origin, sandbox) = start();
    let mut curl = sandbox.command("curl");
    let outcome = curl.args(["-s", &origin.url("/plain?chunked=1&cut=1")]).output().unwrap();
    assert!(!outcome.status.success());
}

#[test]
fn a_body_that_cannot_be_checked_is_not_passed_on() {
    let (origin, sandbox) = start();
    assert_has(
        &sandbox.curl(&["-i", "-H", BEARER, &origin.url("/echo?coding=br")]),
        "502 stowbox: cannot check the response for secrets: it is compressed with something other",
    );
}

#[test]
fn a_refused_replacement_keeps_the_secret_and_an_accepted_one_still_masks_its_old_value() {
    let (origin, sandbox) = start();
    let refused = Secret { placeholder: "short".into(), ..secret(&origin.host()) };
    sandbox.proxy.set_secret(refused).unwrap_err();
    sandbox.curl(&["-H", BEARER, &origin.url("/echo")]);
    assert_eq!(origin.saw("authorization"), [format!("Bearer {VALUE}")]);

    let next =
        Secret { value: Arc::new(|| Ok("another-made-up-one".into())), ..secret(&origin.host()) };
    sandbox.proxy.set_secret(next).unwrap();
    assert_eq!(sandbox.curl(&[&origin.url("/kept")]), format!("Bearer {PLACEHOLDER}"));
}
