//! A brokered secret over HTTPS: every client can use it, and none can take it elsewhere.

use super::{node_mount, rust_mount};
use crate::network::echo_server;
use crate::support::{Output, Server, TestEnv};

const VALUE: &str = "made-up-secret-c9f0f895fb98";

/// `private_site.py`, and a machine that trusts it and holds its key.
struct Site {
    env: TestEnv,
    server: Server,
}

impl Site {
    fn for_each_user() -> impl Iterator<Item = Self> {
        TestEnv::for_each_user().into_iter().map(Self::start)
    }

    fn start(mut env: TestEnv) -> Self {
        let request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
        env.host(&format!(
            "{request} -subj /CN=authority -keyout ca.key -out ca.pem
             {request} -subj /CN=site -keyout site.key -out site.pem -CA ca.pem -CAkey ca.key \
                 -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost,IP:127.0.0.1
             cat site.key >>site.pem"
        ));
        let [authority, identity, log] =
            ["ca.pem", "site.pem", "site.log"].map(|name| env.path(name).display().to_string());
        let script = env.write("site.py", include_str!("private_site.py"));
        let server = Server::start(script, &[&identity, VALUE, &log]);
        env.set("SSL_CERT_FILE", authority);
        let hosts = ["--host", &server.address(), "--host", "localhost"];
        env.stowbox_with_input(&[&["secret", "set", "KEY"], &hosts[..]].concat(), VALUE).success();
        Self { env, server }
    }

    /// Runs `once`, then `each` for both ways to `$SITE`: its forwarded port, and the proxy.
    #[track_caller]
    fn run(&self, options: &[&str], once: &str, each: &str) -> Output {
        let script = format!(
            "PATH=/opt/tools/bin:$PATH; {once}
             for SITE in 127.0.0.1:{0} localhost:{0}; do {each}; done",
            self.server.port
        );
        let options = [&["--secret", "KEY", "--timeout", "2m"], options].concat();
        let output = self.env.run(&options, &script).success();
        assert!(!output.to_string().contains(VALUE), "{output}");
        output
    }
}

#[test]
fn curl_git_and_python_use_it_with_no_setup() {
    let each = r#"curl -sS https://$SITE; curl -sS -u me:$KEY https://$SITE
        git ls-remote https://me:$KEY@$SITE/repo.git main | cut -f2
        python3 -c "from urllib.request import *
print(urlopen(Request('https://$SITE', headers={'Authorization': '$KEY'})).status)""#;
    for site in Site::for_each_user() {
        let expected = "wrong key\nwelcome\nrefs/heads/main\n200\n".repeat(2);
        assert_eq!(site.run(&[], "", each).stdout(), expected);
    }
}

#[test]
fn pip_installs_with_it_into_a_virtual_environment() {
    let each = "venv/bin/pip install -q --no-index --no-cache-dir --force-reinstall \
                    https://me:$KEY@$SITE/dep-1-py3-none-any.whl; venv/bin/python -m dep";
    for site in Site::for_each_user() {
        let output = site.run(&[], "cd /tmp; /usr/bin/python3 -m venv venv", each);
        assert_eq!(output.stdout(), "installed\n".repeat(2));
    }
}

#[test]
fn cargo_reads_a_private_registry_with_it() {
    let once = r#"cargo init -q --name demo; echo 'dep = { version = "1", registry = "own" }' >>Cargo.toml
        export CARGO_REGISTRIES_OWN_TOKEN=$KEY CARGO_REGISTRIES_OWN_CREDENTIAL_PROVIDER=cargo:token"#;
    let each = "CARGO_REGISTRIES_OWN_INDEX=sparse+https://$SITE/ cargo generate-lockfile -q
                grep -F $SITE -B1 Cargo.lock | head -1";
    for site in Site::for_each_user() {
        let output = site.run(&["--mount", &rust_mount(&site.env)], once, each);
        assert_eq!(output.stdout(), "version = \"1.2.3\"\n".repeat(2));
    }
}

#[test]
#[ignore = "needs Node 22: run scripts/test"]
fn nodes_fetch_uses_it_and_the_proxy_with_no_setup() {
    let once = "node -e 'fetch(`https://refused.invalid`).catch(() => console.log(`failed`))'";
    let each = r#"node -e "fetch('https://$SITE', {headers: {authorization: '$KEY'}})
        .then(response => console.log(response.status))""#;
    for site in Site::for_each_user() {
        let output = site.run(&["--mount", &node_mount(&site.env)], once, each);
        assert_eq!(output.says("--allow refused.invalid").stdout(), "failed\n200\n200\n");
    }
}

#[test]
fn events_pass_as_they_arrive_and_a_compressed_echo_is_masked() {
    let each = r#"get() { curl -sSN --compressed -u me:$KEY https://$SITE/$1; }
        get events | { read first; get release >/dev/null; echo $first $(cat); }
        test "$(get gzip)" = "<$KEY>""#;
    for site in Site::for_each_user() {
        assert_eq!(site.run(&[], "", each).stdout(), "data: one data: two\n".repeat(2));
    }
}

#[test]
fn neither_a_redirect_nor_another_host_header_carries_it_elsewhere() {
    for site in Site::for_each_user() {
        let other = echo_server(&site.env);
        let each = format!(
            r#"curl -sS --location-trusted -H "Authorization: $KEY" "https://$SITE/redirect?{0}" | grep -c $KEY
               curl -s -o /dev/null -w '%{{http_code}}\n' -H "Authorization: $KEY" -H 'Host: {1}' https://$SITE/misnamed"#,
            other.url(),
            other.address()
        );
        assert_eq!(
            site.run(&["--allow", &other.address()], "", &each).stdout(),
            "1\n403\n".repeat(2)
        );
        assert_eq!(site.env.read("site.log"), "/redirect\n".repeat(2));
        let seen_elsewhere = site.env.read("echo.py.log");
        assert!(seen_elsewhere.contains("Authorization") && !seen_elsewhere.contains(VALUE));
    }
}
