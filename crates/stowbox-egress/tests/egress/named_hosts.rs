//! Hosts that are not loopback. Each test runs again in a network namespace of its own, where
//! the addresses below are local and nothing else can be reached.

use std::collections::BTreeMap;
use std::io::Write;

use stowbox_egress::{ProxyConfig, Secret, Transport};

use crate::support::{
    BEARER, Origin, Sandbox, VALUE, assert_has, command, output, read_all, read_until, rule, secret,
};

const ISOLATE: &str = r#"
    PATH=$PATH:/usr/sbin:/sbin
    ip link set lo up
    ip address add 11.0.0.1 dev lo
    ip address add 10.0.0.1 dev lo
    echo '11.0.0.1 site.test www.site.test my-site.test mixed.site.test
          10.0.0.1 private.site.test mixed.site.test' > "$SCRATCH/hosts"
    mount --bind "$SCRATCH/hosts" /etc/hosts
    if [ -e /etc/nsswitch.conf ]; then
        echo 'hosts: files' > "$SCRATCH/nsswitch"
        mount --bind "$SCRATCH/nsswitch" /etc/nsswitch.conf
    fi
    exec "$@"
"#;

fn isolated(test: impl FnOnce()) {
    if std::env::var_os("EGRESS_TEST_ISOLATED").is_some() {
        return test();
    }
    let scratch = tempfile::TempDir::new().unwrap();
    let mut unshare = command("unshare");
    unshare.args(["--map-root-user", "--net", "--mount", "sh", "-ec", ISOLATE, "sh"]);
    unshare.arg(std::env::current_exe().unwrap());
    unshare.args(["--exact", std::thread::current().name().unwrap()]);
    let report = output(unshare.env("EGRESS_TEST_ISOLATED", "1").env("SCRATCH", scratch.path()));
    assert!(report.contains("ok. 1 passed"), "{report}");
}

fn fetch(sandbox: &Sandbox, name: &str, origin: &Origin) -> String {
    sandbox.curl(&[&format!("http://{name}:{}/", origin.port())])
}

#[test]
fn a_wildcard_opens_public_subdomains_alone() {
    isolated(|| {
        let origin = Origin::start("http", "site.test", "0.0.0.0");
        let sandbox = Sandbox::allowing("*.site.test");
        assert_eq!(fetch(&sandbox, "WWW.site.test.", &origin), "hello");
        for name in ["site.test", "my-site.test", "11.0.0.1"] {
            assert_has(&fetch(&sandbox, name, &origin), "is not an allowed host");
        }
        assert_has(&fetch(&sandbox, "private.site.test", &origin), "is at a private address");

        let _ = sandbox.proxy.allow(sandbox.proxy.report().refused[3].allow.clone());
        assert_eq!(fetch(&sandbox, "private.site.test", &origin), "hello");
    });
}

#[test]
fn public_is_judged_on_the_address_that_is_dialled() {
    isolated(|| {
        let (origin, sandbox) = (Origin::start("http", "", "0.0.0.0"), Sandbox::allowing("public"));
        for name in ["site.test", "11.0.0.1"] {
            assert_eq!(fetch(&sandbox, name, &origin), "hello");
        }
        for name in ["private.site.test", "10.0.0.1", "localhost", "0.0.0.0", "[::ffff:127.0.0.1]"]
        {
            assert_has(&fetch(&sandbox, name, &origin), "is at a private address");
        }
        let private_side = Origin::start("http", "", "10.0.0.1");
        assert_has(&fetch(&sandbox, "mixed.site.test", &private_side), "Connection refused");
    });
}

#[test]
fn what_only_setup_admitted_ends_with_it() {
    isolated(|| {
        let origin = Origin::start("http", "site.test", "11.0.0.1");
        let sandbox = Sandbox::allowing("site.test");
        let hosts = [origin.host(), format!("www.{}", origin.host())];
        let setup = sandbox.proxy.open_for_setup();
        let [mut lasting, mut passing] = hosts.each_ref().map(|host| {
            let mut tunnel = sandbox.send(&format!("CONNECT {host} HTTP/1.1\r\n\r\n"));
            assert_has(&read_until(&mut tunnel, "\r\n\r\n"), "200 OK");
            tunnel
        });
        assert_has(&fetch(&sandbox, "private.site.test", &origin), "is at a private address");
        assert_eq!(setup.finish(), [rule(&hosts[1])]);

        assert_eq!(read_all(&mut passing), "");
        lasting.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
        assert_has(&read_all(&mut lasting), "hello");
        assert_has(&fetch(&sandbox, "www.site.test", &origin), "is not an allowed host");
    });
}

#[test]
fn plain_http_gets_a_secret_only_if_the_user_chose_it() {
    isolated(|| {
        let origin = Origin::start("http", "site.test", "11.0.0.1");
        let ask = |transport| {
            let secret = Secret { transport, ..secret("site.test") };
            Sandbox::with_secret(&origin, secret).curl(&["-H", BEARER, &origin.url("/")])
        };
        assert_has(&ask(Transport::Https), "plain HTTP would show it to the network");
        assert_eq!(ask(Transport::Http), "hello");
        assert_eq!(origin.saw("authorization"), [format!("Bearer {VALUE}")]);
    });
}

#[test]
fn the_hosts_proxy_is_used_with_its_password_and_exceptions() {
    isolated(|| {
        // Only the host's proxy can find this one.
        let remote = Origin::start("https", "remote.test", "127.0.0.1");
        let (near, gateway) = (Origin::start("http", "www.site.test", "11.0.0.1"), Origin::http());
        let address = format!("http://me:p%40ss@{}", gateway.host());
        let mut host_env = remote.trusted();
        host_env.extend(["HTTPS_PROXY", "http_proxy"].map(|name| (name.into(), address.clone())));
        host_env.insert("NO_PROXY".into(), "other.test, *.site.test".into());
        let (allow, secrets) = (vec![rule("public")], vec![secret("remote.test")]);
        let sandbox =
            Sandbox::new(ProxyConfig { allow, secrets, host_env, ..ProxyConfig::default() });

        let urls = [&remote.url("/"), "http://plain.test/a", &near.url("/")];
        assert_eq!(sandbox.curl(&[&["-H", BEARER], &urls[..]].concat()), "hellohellohello");
        for private in ["http://10.0.0.1/", "http://intranet/"] {
            assert_has(&sandbox.curl(&[private]), "is at a private address");
        }
        assert_eq!(gateway.saw("target"), [&remote.host(), "http://plain.test/a"]);
        assert_eq!(gateway.saw("proxy-authorization"), ["Basic bWU6cEBzcw=="; 2]);
        assert_eq!(remote.saw("authorization"), [format!("Bearer {VALUE}")]);
        assert_eq!(near.saw("proxy-authorization"), [""]);
    });
}

#[test]
fn a_proxy_setting_that_cannot_be_used_is_not_bypassed() {
    isolated(|| {
        let origin = Origin::start("http", "site.test", "11.0.0.1");
        for setting in ["socks5://me:pw@127.0.0.1:1", "not a URL"] {
            let host_env = BTreeMap::from([("HTTP_PROXY".to_owned(), setting.to_owned())]);
            let config =
                ProxyConfig { allow: vec![rule("public")], host_env, ..ProxyConfig::default() };
            let answer = fetch(&Sandbox::new(config), "site.test", &origin);
            assert_has(&answer, "the host's HTTP_PROXY is not an http:// or https:// URL");
        }
    });
}
