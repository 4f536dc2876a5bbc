//! What stowbox itself fetches on the word of a repository or of a server's caller.
//!
//! The public and private addresses exist only in a network namespace of each test's own.

use crate::submodules::declare;
use crate::support::{Remote, TestEnv};

const PRIVATE: &str = "10.0.0.1";
/// Gives the script a `stowbox`, and a `serve` after which that works through a server.
const PRELUDE: &str = r#"
    ip link set lo up; ip address add 11.0.0.1 dev lo; ip address add 10.0.0.1 dev lo
    echo 'nameserver 127.0.0.1' >resolv.conf; echo 'hosts: files dns' >nsswitch.conf
    for file in resolv.conf nsswitch.conf; do mount --bind $file /etc/$file; done
    rm -f ready; mkfifo ready; : >sites.log
    python3 sites.py >ready 2>/dev/null & started=$!
    trap 'kill $started' EXIT; read -r _ <ready
    as_user='unshare --map-user=7 --map-group=7'
    stowbox() { $as_user "$BINARY" "$@"; }
    serve() {
        token=$(stowbox token create "test-$$")
        $as_user "$BINARY" serve --json --listen 127.0.0.1:7700 >serve.log 2>&1 &
        started="$started $!"
        curl -s --retry 60 --retry-connrefused --retry-delay 1 127.0.0.1:7700/healthz >/dev/null
        export STOWBOX_URL=http://127.0.0.1:7700 STOWBOX_TOKEN=$token
    }
"#;

fn machine() -> TestEnv {
    let mut env = TestEnv::ordinary().on_sqlite();
    let binary = env.binary().to_owned();
    env.set("BINARY", binary).write("sites.py", include_str!("sites.py"));
    env.write("site/content", "content\n");
    env
}

/// Runs `script` beside the sites, and returns its output and their log.
fn among_sites(env: &TestEnv, script: &str) -> (String, String) {
    env.write("script", format!("{PRELUDE}\n{{ {script}\n}} 2>&1"));
    let output = env.host("PATH=$PATH:/usr/sbin:/sbin unshare -Urnm sh -e script");
    (output, env.read("sites.log"))
}

/// Puts a repository on the sites, and returns its commit.
fn publish(env: &TestEnv, name: &str, script: &str) -> String {
    let remote = Remote::with(env, &format!("site/{name}.git"), script);
    remote.git(env, "update-server-info");
    remote.git(env, "rev-parse main")
}

/// A script that writes `a.bin` as a pointer to the sites' LFS content. No hook uploads that.
fn pointer(env: &TestEnv) -> String {
    let oid = &env.host("sha256sum site/content")[..64];
    format!(
        "git config core.hooksPath /dev/null; echo '*.bin filter=lfs' >.gitattributes
         printf 'version https://git-lfs.github.com/spec/v1\\noid sha256:{oid}\\nsize 8\\n' >a.bin"
    )
}

fn plant_logins(env: &TestEnv) {
    env.write("home/.git-credentials", "http://me:made-up@public.test\n");
    env.write("home/.netrc", "machine public.test login me password made-up\n");
    env.host(
        "git config --global credential.helper store
         git config --global http.http://public.test.extraHeader 'Authorization: Bearer made-up'",
    );
}

#[test]
fn a_submodule_on_another_host_is_fetched_without_credentials_and_at_public_addresses() {
    let env = machine();
    let [open, closed] = ["open", "closed"].map(|name| publish(&env, name, "touch f"));
    let submodules = [
        declare("open", "http://public.test/open.git", &open),
        declare("closed", "http://public.test/closed.git", &closed),
        declare("moved", "http://public.test/moved/open.git", &open),
        declare("named", "http://after-0-a.test/open.git", &open),
        declare("daemon", &format!("git://{PRIVATE}/open.git"), &open),
    ];
    Remote::with(&env, "remote.git", &submodules.join("\n"));
    plant_logins(&env);

    let (output, log) = among_sites(&env, "stowbox run --repo remote.git -- sh -c 'echo [ */f ]'");
    assert!(output.contains("[ open/f ]"), "{output}");
    assert_eq!(output.matches("is at a private address").count(), 3, "{output}");
    assert!(!log.contains("login") && !log.contains(PRIVATE), "{log}");
}

#[test]
#[ignore = "needs git-lfs: run scripts/test"]
fn an_lfs_server_on_another_host_gets_no_credentials_unless_it_is_named() {
    let env = machine();
    env.write("site/closed/content", "content\n");
    plant_logins(&env);
    let read = |folder: &str| {
        let server = format!("git config -f .lfsconfig lfs.url http://public.test/{folder}");
        env.host("rm -rf remote.git state/mirrors");
        Remote::with(&env, "remote.git", &format!("{}\n{server}", pointer(&env)));
        among_sites(&env, "stowbox run --repo remote.git -- sed 's/.*/<&>/' a.bin")
    };

    for (folder, words) in [
        ("open", "<content>"),
        ("closed", "`git.submodule_hosts` names public.test"),
        ("moved", "is at a private address"),
    ] {
        let (output, log) = read(folder);
        assert!(output.contains(words), "{output}");
        assert!(!log.contains("login") && !log.contains(PRIVATE), "{log}");
    }
    env.write("state/config.toml", "git.submodule_hosts = ['public.test']");
    let (output, _) = read("closed");
    assert!(output.contains("<content>"), "{output}");
}

#[test]
fn a_name_that_changes_its_answer_leads_a_server_to_no_private_address() {
    let script = "serve
        for n in 1 2 3; do
            stowbox run --repo http://after-$n-http.test/none.git -- true || true
            stowbox run --repo git://after-$n-git.test/none.git -- true || true
            stowbox image pull after-$n-image.test/none || true
        done";
    let (output, log) = among_sites(&machine(), script);
    assert!(!log.contains(PRIVATE), "{log}");
    for port in [80, 443, 9418] {
        assert!(log.contains(&format!("11.0.0.1:{port}\n")), "{output}{log}");
    }
}

#[test]
#[ignore = "needs git-lfs: run scripts/test"]
fn a_server_follows_an_lfs_redirect_only_to_addresses_that_are_open() {
    let env = machine();
    let server = "git config -f .lfsconfig lfs.url http://public.test/moved";
    publish(&env, "acme/shop", &format!("{}\n{server}", pointer(&env)));
    let forges = "[server]\nforges = ['gitea=http://public.test']\n";
    let script =
        "serve; stowbox run --repo http://public.test/acme/shop.git -- sed 's/.*/<&>/' a.bin";

    env.write("state/config.toml", forges);
    let (output, log) = among_sites(&env, script);
    assert!(!log.contains(PRIVATE), "{log}");
    assert!(output.contains("without the Git LFS content"), "{output}");
    assert!(output.contains("is at a private address"), "{output}");

    env.write("state/config.toml", format!("{forges}allow_private = ['{PRIVATE}']"));
    let (output, _) = among_sites(&env, script);
    assert!(output.contains("<content>"), "{output}");
}

#[test]
#[ignore = "needs git-lfs: run scripts/test"]
fn a_server_asks_an_ssh_remote_for_its_lfs_server_at_the_address_that_was_judged() {
    let mut env = machine();
    publish(&env, "shop", &pointer(&env));
    let (site, log) = (env.path("site"), env.path("ssh.log"));
    let ssh = env.write(
        "bin/ssh",
        format!(
            r#"#!/bin/sh
            echo "$*" >>{log:?}; cd {site:?}; for command; do :; done
            case $command in
                'git-lfs-authenticate shop.git download') echo '{{"href": "http://public.test"}}' ;;
                *) exec env -u GIT_DIR sh -c "$command" ;;
            esac"#
        ),
    );
    env.set("GIT_SSH_COMMAND", ssh.display());

    let script = "serve; stowbox run --repo git@public.test:shop.git -- sed 's/.*/<&>/' a.bin";
    let (output, _) = among_sites(&env, script);
    assert!(output.contains("<content>"), "{output}");
    let calls = env.read("ssh.log");
    let pinned = "-o HostName=11.0.0.1 -o HostKeyAlias=public.test ";
    assert!(calls.lines().all(|call| call.starts_with(pinned)), "{calls}");
}

#[test]
fn a_public_forge_gets_no_token_of_the_kind_that_the_settings_name() {
    let mut env = machine();
    publish(&env, "closed/shop", "touch f");
    env.set("GITLAB_HOST", "http://public.test");
    env.set("GITLAB_TOKEN", "made-up").write("state/config.toml", "forge = 'gitlab'");
    let log_at = |host: &str| {
        let run = format!("stowbox run --repo http://{host}/closed/shop.git -- true || true");
        among_sites(&env, &run).1
    };
    assert!(log_at("public.test").contains("login"));
    let log = log_at("codeberg.org");
    assert!(log.contains("11.0.0.1:80") && !log.contains("login"), "{log}");
}
