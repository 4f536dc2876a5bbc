//! The text of rules, and what a configuration asks of the sandbox.

use std::collections::BTreeMap;
use std::path::Path;

use stowbox_egress::{Destination, Error, HostRule, Proxy, ProxyConfig, Secret, Transport};

use crate::support::{Origin, Sandbox, assert_has, rule, secret};

fn proxy(allow: &[&str], secrets: Vec<Secret>) -> Result<Proxy, Error> {
    let allow = allow.iter().map(|text| rule(text)).collect();
    Proxy::new(ProxyConfig { allow, secrets, ..ProxyConfig::default() })
}

#[test]
fn each_rule_has_one_spelling() {
    for (text, spelling) in [
        (" Example.COM. ", "example.com"),
        ("example.com.:8443", "example.com:8443"),
        ("*.Example.com.", "*.example.com"),
        ("*.example.com:443", "*.example.com:443"),
        ("bücher.example", "xn--bcher-kva.example"),
        ("PUBLIC", "public"),
        ("public.", "public."),
        ("::1", "[::1]"),
        ("[0:0::1]:80", "[::1]:80"),
        ("[::ffff:10.0.0.1]", "10.0.0.1"),
    ] {
        assert_eq!(rule(text).to_string(), spelling);
        let json = serde_json::to_string(&rule(text)).unwrap();
        assert_eq!(serde_json::from_str::<HostRule>(&json).unwrap(), rule(text));
    }
    let base_url = "https://Models.example/v1".parse().unwrap();
    assert_eq!(HostRule::for_url(&base_url).unwrap(), rule("models.example:443"));
}

#[test]
fn a_bad_rule_is_told_what_is_wrong() {
    for (text, message) in [
        ("https://me:pw@example.com:8443/a", "expected a host, not a URL; write example.com:8443"),
        ("", r#""" is not a host name or an IP address"#),
        ("8080", r#""8080" is not a host name or an IP address"#),
        ("0x7f.1", r#""0x7f.1" is not a host name or an IP address"#),
        ("a.com,b.com", r#""a.com,b.com" is not a host name or an IP address"#),
        ("10.0.0.0/8", r#""10.0.0.0/8" is not a host name or an IP address"#),
        ("a\x1b[0m", r#""a\u{1b}[0m" is not a host name or an IP address"#),
        ("example.com:0", r#""0" is not a port from 1 to 65535"#),
        ("example.com:65536", r#""65536" is not a port from 1 to 65535"#),
        ("*", r#""*" is not a wildcard of the form *.DOMAIN"#),
        ("api.*.com", r#""api.*.com" is not a wildcard of the form *.DOMAIN"#),
        ("public:443", "`public` takes no port"),
    ] {
        assert_eq!(text.parse::<HostRule>().unwrap_err().to_string(), message);
    }
}

#[test]
fn loopback_ports_get_one_listener_each() {
    let allow = ["127.0.0.1:8080", "[::1]:8080", "example.com:81", "127.0.0.2", "public"];
    let proxy = proxy(&allow, vec![secret("localhost:8080")]).unwrap();
    let needed = proxy.direct_destinations();
    let addresses: Vec<_> = needed.iter().map(|it| it.listen_address().to_string()).collect();
    assert_eq!(addresses, ["127.0.0.1:8080", "[::1]:8080"]);

    assert_eq!(proxy.allow(rule("localhost:90")), "localhost:90".parse::<Destination>().ok());
    assert_eq!(proxy.allow(rule("127.0.0.1:90")), None);
    assert_eq!(proxy.allow(rule("example.com:91")), None);
}

#[test]
fn a_loopback_name_without_a_port_goes_through_the_proxy() {
    let no_proxy = |allow| {
        let mut inside = proxy(&[allow], Vec::new()).unwrap().inside(3128, Path::new("/ca"));
        assert_eq!(inside.variables["https_proxy"], "http://127.0.0.1:3128");
        inside.variables.remove("NO_PROXY").unwrap()
    };
    assert_eq!(no_proxy("localhost:80"), "localhost,127.0.0.1,::1,0.0.0.0");
    assert_eq!(no_proxy("localhost"), "127.0.0.1,::1,0.0.0.0");
}

#[test]
fn there_is_no_ca_unless_tls_must_be_ended() {
    let plain = Secret { transport: Transport::Http, ..secret("models.test:80") };
    let inside = proxy(&["public"], vec![plain]).unwrap().inside(1, Path::new("/ca"));
    assert_eq!(inside.files, BTreeMap::new());
    assert!(!inside.variables.contains_key("SSL_CERT_FILE"));
}

#[test]
fn the_bundle_has_the_hosts_certificates_and_none_of_its_keys() {
    let origin = Origin::https();
    let sandbox = Sandbox::with_secret(&origin, secret("api.test"));
    let file =
        |variable: &str| &sandbox.inside.files[Path::new(&sandbox.inside.variables[variable])];
    let (extra, bundle) = (file("NODE_EXTRA_CA_CERTS"), file("SSL_CERT_FILE"));

    assert_eq!(extra.matches("BEGIN CERTIFICATE").count(), 2);
    assert_has(bundle, extra);
    assert!(bundle.matches("BEGIN CERTIFICATE").count() > 50, "the public roots are missing");
    assert!(!bundle.contains("PRIVATE KEY"));
}

#[test]
fn a_ca_that_the_host_added_is_trusted_inside_without_any_secret() {
    let origin = Origin::https();
    let (allow, host_env) = (vec![rule(&origin.host())], origin.trusted());
    let sandbox = Sandbox::new(ProxyConfig { allow, host_env, ..ProxyConfig::default() });
    assert_eq!(sandbox.curl(&[&origin.url("/")]), "hello");
}

#[test]
fn secrets_that_could_go_astray_are_refused() {
    let error = |secrets| proxy(&[], secrets).err().unwrap();
    assert!(matches!(error(vec![secret("public")]), Error::PublicSecret { .. }));
    let twins = vec![secret("a.test"), secret("b.test")];
    assert!(matches!(error(twins), Error::BadPlaceholder { .. }));
    let short = Secret { placeholder: "x".to_owned(), ..secret("a.test") };
    assert!(matches!(error(vec![short]), Error::BadPlaceholder { .. }));
}
