//! Submodules: checked out at the start, private ones too, and never pushed to.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc;
use std::thread;

use reqwest::Method;
use serde_json::json;

use crate::lfs::commit_to;
use crate::pull_requests::{FakeForge, TOKEN};
use crate::support::{Gitea, Remote, Server, TestEnv, http, required};

/// A script that makes `path` the submodule at `url`, pointing to `commit`.
pub(crate) fn declare(path: &str, url: &str, commit: &str) -> String {
    format!(
        "git config -f .gitmodules submodule.{path}.path {path}; mkdir {path}
         git config -f .gitmodules submodule.{path}.url {url}
         git update-index --add --cacheinfo 160000,{commit},{path}"
    )
}

/// Makes another private repository beside `gitea`'s, and returns its name and URL.
fn sibling(gitea: &Gitea, suffix: &str) -> (String, String) {
    let (owner, name) = gitea.url.trim_end_matches(".git").rsplit_once('/').unwrap();
    let name = format!("{name}-{suffix}");
    let body = json!({"name": name, "private": true, "auto_init": true, "readme": "Default"});
    let api = format!("{}/api/v1/user/repos", required("GITEA_URL"));
    http(Method::POST, &api, &gitea.token, Some(body));
    let url = format!("{owner}/{name}.git");
    (name, url)
}

#[test]
fn an_edit_in_a_nested_submodule_is_named_and_outlives_the_run() {
    for env in TestEnv::for_each_user() {
        let tip = |remote: Remote| remote.git(&env, "rev-parse main");
        let deep = tip(Remote::with(&env, "deep.git", "echo 1 >d"));
        let lib = tip(Remote::with(&env, "lib.git", &declare("deep", "../deep.git", &deep)));
        let remote = Remote::with(&env, "remote.git", &declare("lib", "../lib.git", &lib));
        let options = ["--repo", &remote.path, "--branch", "work", "--workspace", "w"];

        let edit =
            "git submodule foreach -q --recursive git fetch -q; touch top; cd lib/deep; echo 2 >>d";
        env.run(&options, edit).success().says("lib/deep: is a submodule with changes");
        assert_eq!(remote.git(&env, "diff --name-only main work"), "top");
        assert_eq!(env.run(&options, "cat lib/deep/d").success().stdout(), "1\n2\n");
        env.assert_nothing_left();
    }
}

#[test]
#[ignore = "needs Gitea: run scripts/test"]
fn private_submodules_are_fetched_with_a_token_that_stays_outside() {
    let mut env = TestEnv::new();
    let gitea = Gitea::new(&mut env);
    let [(deep_name, deep_url), (lib_name, lib_url)] = ["deep", "lib"].map(|s| sibling(&gitea, s));
    let deep = commit_to(&env, &gitea, &deep_url, "echo private >d");
    let over_ssh = format!("git@127.0.0.1:{}/{deep_name}.git", required("GITEA_USER"));
    let lib = commit_to(&env, &gitea, &lib_url, &declare("deep", &over_ssh, &deep));
    commit_to(&env, &gitea, &gitea.url, &declare("lib", &format!("../{lib_name}.git"), &lib));
    let newer = commit_to(&env, &gitea, &lib_url, "touch newer");

    let script = "cat lib/deep/d; git -C lib/deep fetch -q; git submodule -q update --remote
                  env >/tmp/env; cat /tmp/env /etc/gitconfig* $(find .git -name config)";
    let options = [&gitea.options()[..], &["--branch", "work", "--workspace", "w"]].concat();
    let seen = env.run(&options, script).success().stdout();
    assert!(seen.starts_with("private\n") && !seen.contains("***") && !seen.contains(&gitea.token));
    assert_eq!(gitea.copy(&env).git(&env, "rev-parse work:lib"), newer);
}

#[test]
#[ignore = "needs Gitea: run scripts/test"]
fn another_origin_gets_no_token_and_a_folder_is_not_fetched() {
    let mut env = TestEnv::new();
    let gitea = Gitea::new(&mut env);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let elsewhere = format!("http://{}/lib.git", listener.local_addr().unwrap());
    env.write("state/config.toml", "git.submodule_hosts = ['127.0.0.1']");
    let (heard, requests) = mpsc::channel();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head = BufReader::new(&stream).lines().map_while(Result::ok);
            heard.send(head.take_while(|line| !line.is_empty()).collect::<String>()).unwrap();
            let challenge = "WWW-Authenticate: Basic realm=\"x\"\r\nConnection: close";
            write!(stream, "HTTP/1.1 401 Unauthorized\r\n{challenge}\r\n\r\n").unwrap();
        }
    });
    let folder = Remote::new(&env);
    let commit = folder.git(&env, "rev-parse main");
    let both = [declare("far", &elsewhere, &commit), declare("near", &folder.path, &commit)];
    commit_to(&env, &gitea, &gitea.url, &both.join("\n"));

    let output = (env.run(&gitea.options(), "find far near -mindepth 1").success())
        .says("the submodule far is not checked out")
        .says("near is not checked out: a remote repository may not name a folder");
    assert_eq!(output.stdout(), "");
    let requests: Vec<_> = requests.try_iter().collect();
    assert!(!requests.is_empty() && !requests.concat().contains("Authorization"), "{requests:?}");
}

#[test]
fn the_users_credentials_follow_only_to_the_same_owner_and_to_named_hosts() {
    let mut env = TestEnv::new();
    let [forge, elsewhere] = [(); 2].map(|()| {
        let repos = env.path("forge");
        Server::start("forge_server.py", &["--repos", repos.to_str().unwrap(), "--token", TOKEN])
    });
    let [own, theirs] = ["acme/lib", "other/lib"].map(|name| {
        Remote::with(&env, &format!("forge/{name}.git"), "touch f").git(&env, "rev-parse main")
    });
    let submodules = [
        declare("own", "../lib.git", &own),
        declare("theirs", "../../other/lib.git", &theirs),
        declare("far", &format!("{}/acme/lib.git", elsewhere.url()), &own),
    ];
    Remote::with(&env, "forge/acme/shop.git", &submodules.join("\n"));
    let logins = [&forge, &elsewhere].map(|it| format!("http://me:{TOKEN}@{}\n", it.address()));
    env.write("home/.git-credentials", logins.concat());
    env.host("git config --global credential.helper store");
    env.set("GITLAB_TOKEN", TOKEN);
    let url = format!("{}/acme/shop.git", forge.url());
    let list = || env.run(&["--repo", &url, "--forge", "gitlab"], "echo */f").success();

    let output = list().says("is at a private address").says("`git.submodule_hosts` names");
    assert_eq!(output.stdout(), "own/f\n");
    env.write("state/config.toml", format!("git.submodule_hosts = [{:?}]", elsewhere.address()));
    assert_eq!(list().stdout(), "far/f own/f\n");
    env.write("state/config.toml", "git.submodule_hosts = ['127.0.0.1']");
    assert_eq!(list().stdout(), "far/f own/f theirs/f\n");
}

#[test]
fn a_checkout_cannot_name_the_users_other_folders() {
    let env = TestEnv::new();
    let private = Remote::with(&env, "private.git", "touch f");
    let submodule = declare("lib", &private.path, &private.git(&env, "rev-parse main"));
    env.host(&format!("git init -q clone; cd clone; {submodule}; git add -A; git commit -qm a"));
    let list = || env.run(&["--repo", "clone"], "ls lib").success();

    assert_eq!(list().says("is a folder that the repository may not name").stdout(), "");
    env.host("git config --global protocol.file.allow always");
    assert_eq!(list().stdout(), "f\n");
}

#[test]
fn an_outage_while_a_submodule_is_fetched_stops_the_run_as_temporary() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "gitlab");
    let lib = Remote::with(&env, "forge/acme/lib.git", "touch f").git(&env, "rev-parse main");
    forge.remote.push(&env, "main", &declare("lib", "../lib.git", &lib));
    forge.control("fail", Some(json!({"match": "/lib.git", "status": 503})));

    let failed = env.run(&forge.options(&["--json"]), "true").json();
    assert_eq!([&failed["ending"], &failed["error"]["kind"]], ["start_failed", "temporary"]);
    env.run(&forge.options(&[]), "test -f lib/f").success();
    env.assert_nothing_left();
}
