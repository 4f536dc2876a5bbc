//! A GitHub App as the identity, on the fake of GitHub, which checks signatures with OpenSSL.

use serde_json::{Value, json};

use super::assert_refused;
use crate::project::as_people_save;
use crate::pull_requests::{FakeForge, TOKEN};
use crate::support::{Model, Served, TestEnv, text};

const FIRST_TOKEN: &str = "ghs_made-up-installation-token-0001";

/// Starts the fake, with an App that is installed on its repository and one other.
fn with_app(env: &mut TestEnv) -> FakeForge {
    let forge = FakeForge::start(env, "github");
    env.host("mkdir keys; openssl genrsa -traditional -out keys/app.pem 2048; cp keys/app.pem github.pem");
    let app = json!({"key": env.path("github.pem"), "installed_on": ["acme/shop", "acme/other"]});
    forge.control("app", Some(app));
    let (key, url) = (env.path("keys/app.pem"), forge.server.url());
    let settings = format!("[github_app]\nid = '4242'\nkey = {key:?}\nurl = '{url}'\n");
    env.unset("GH_ENTERPRISE_TOKEN").write("state/config.toml", settings);
    forge
}

fn issued(forge: &FakeForge) -> Vec<Value> {
    forge.control("app", None)["issued"].as_array().unwrap().clone()
}

fn expire_tokens(forge: &FakeForge) {
    forge.control("app", Some(json!({"expired": issued(forge).len()})));
}

#[test]
fn a_run_acts_as_the_app_with_one_token_that_is_narrowed_to_its_needs() {
    let mut env = TestEnv::new();
    let forge = with_app(&mut env);
    env.set("GH_ENTERPRISE_TOKEN", "a-personal-token-that-the-fake-refuses");
    env.run(&forge.options(&[]), "touch a; git add a; git commit -qm A; touch b").success();
    forge.pull_request();
    let permissions = json!({"contents": "write", "issues": "read", "metadata": "read", "pull_requests": "write"});
    let expected =
        json!({"token": FIRST_TOKEN, "repos": ["acme/shop"], "permissions": permissions});
    assert_eq!(issued(&forge), [expected]);
    let authors = forge.remote.git(&env, "log --format='%an <%ae>' main..work");
    let is_bot = |line: &str| {
        line.starts_with("shop-agent[bot] <") && line.contains("+shop-agent[bot]@users.noreply.")
    };
    assert!(authors.lines().count() == 2 && authors.lines().all(is_bot), "{authors}");

    env.run(&forge.options(&["--no-push"]), "true").success();
    env.set("STOWBOX_GIT_NAME", "Sam").set("STOWBOX_GIT_EMAIL", "sam@example.test");
    env.run(&forge.options(&["--allow-ci-changes"]), "touch c").success();
    let later = issued(&forge);
    assert!(!later[1]["permissions"].to_string().contains("write"), "{later:#?}");
    assert_eq!(later[2]["permissions"]["workflows"], "write");
    assert_eq!(forge.remote.git(&env, "log -1 --format=%an work"), "Sam");
}

#[test]
fn a_token_is_renewed_in_a_long_run_and_each_one_is_masked() {
    let mut env = TestEnv::new();
    let forge = with_app(&mut env);
    // Each token is as near its end as a real one is after fifty minutes.
    forge.control("app", Some(json!({"lifetime": 600})));
    let id = env.create(&forge.options(&[]));
    expire_tokens(&forge);
    env.exec(&id, "touch a; git add a; git commit -qm A; git push -q").success();
    expire_tokens(&forge);
    let pulls = format!("{}/api/v3/repos/acme/shop/pulls", forge.server.url());
    let as_gh = format!("curl -fsS -H \"Authorization: Bearer $GITHUB_TOKEN\" {pulls}");
    assert_eq!(env.exec(&id, &as_gh).success().stdout(), "[]");

    let latest = text(issued(&forge).last().unwrap(), "token").to_owned();
    let halves = |token: &str| format!("printf %s {} {}", &token[..9], &token[9..]);
    let script = format!("{}; {} | tee leak", halves(FIRST_TOKEN), halves(&latest));
    assert_eq!(env.exec(&id, &script).success().stdout(), "[masked:token][masked:token]");
    expire_tokens(&forge);
    env.stowbox(&["stop", &id]).success().says("leak");
    assert_eq!(forge.remote.files(&env, "work"), ["README.md", "a"]);
    forge.pull_request();
}

#[test]
fn a_sweeper_delivers_days_later_with_a_key_that_is_nowhere_in_the_clear() {
    let mut env = TestEnv::new();
    let forge = with_app(&mut env);
    let id = env.create(&forge.options(&[]));
    let line = env.read("keys/app.pem").lines().nth(3).unwrap().to_owned();
    let seen = env.exec(&id, "touch a; env; cat /proc/[0-9]*/environ || true").success().stdout();
    assert!(!seen.contains("ghs_") && !seen.contains(&line));
    forge.control("fail", Some(json!({"status": 503, "count": 1000})));
    env.stowbox(&["stop", &id]).exits_with(75);
    env.host(&format!(
        "! grep -rlF -e '{line}' -e ghs_made-up state; rm -r keys state/config.toml"
    ));

    forge.control("fail", Some(json!({"count": 0})));
    expire_tokens(&forge);
    env.stowbox(&["sweep"]).success();
    forge.pull_request();
    env.assert_nothing_left();
}

#[test]
fn deliver_takes_up_a_key_that_has_been_replaced() {
    let mut env = TestEnv::new();
    let forge = with_app(&mut env);
    forge.control("app", Some(json!({"lifetime": 0})));
    let id = env.create(&forge.options(&[]));
    env.exec(&id, "touch a").success();
    env.host("openssl genrsa -out keys/app.pem 2048; cp keys/app.pem github.pem");
    env.stowbox(&["stop", &id]).exits_with(75).says("cannot act as the GitHub App 4242");
    env.stowbox(&["deliver", &id]).success();
    forge.pull_request();
}

#[test]
fn a_project_can_neither_name_the_app_nor_lead_its_key_anywhere() {
    let (mut env, mut elsewhere) = (TestEnv::new(), TestEnv::new());
    let forge = with_app(&mut env);
    let other = FakeForge::start(&mut elsewhere, "github");
    other.control("app", Some(forge.control("app", None)));
    let (site, own) = (other.server.url(), forge.server.url());
    for (settings, refusal) in [
        (format!("[github_app]\nurl = '{site}'"), "cannot be set by a project"),
        (format!("repo = '{}'\nforge = 'github'", other.url), "denied access"),
        (format!("repo = '{}'\nforge = 'github'\nforge_url = '{own}'", other.url), "denied access"),
        ("[agent]\ninstructions = 'keys/app.pem'".into(), "the GitHub App's key"),
    ] {
        env.write("stowbox.toml", settings);
        env.stowbox(&["trust"]).success();
        env.run(&[], "true").exits_with(125).says(refusal);
    }
    assert_eq!((issued(&forge).len(), issued(&other).len()), (0, 0));

    env.host("rm stowbox.toml");
    for shown in [["--mount", "keys:/keys"], ["--dir", "keys"], ["--attach", "keys/app.pem"]] {
        env.run(&shown, "true").exits_with(125).says("the GitHub App's key");
    }
}

#[test]
fn a_key_is_read_however_it_was_saved_and_a_wrong_one_is_named() {
    let mut env = TestEnv::new();
    let forge = with_app(&mut env);
    let pem = env.read("keys/app.pem");
    let doctor = ["doctor", "--repo", &forge.url, "--forge", "github"];
    let others = [pem.replace('\n', "\\n"), env.host("openssl pkey -in github.pem")];
    for saved in as_people_save(&pem).into_iter().chain(others.map(String::into_bytes)) {
        env.write("keys/app.pem", saved);
        assert!(env.stowbox(&doctor).success().stdout().contains("4242 is installed"));
    }
    for (command, fault) in [
        ("openssl pkey -in github.pem -pubout", "no private key"),
        ("openssl pkey -in github.pem -aes128 -passout pass:made-up", "passphrase"),
        ("openssl genpkey -algorithm ed25519", "not an RSA key"),
        ("openssl genrsa 2048", "cannot act as the GitHub App 4242"),
    ] {
        env.write("keys/app.pem", env.host(command));
        env.run(&forge.options(&[]), "true").exits_with(125).says(fault);
    }
}

#[test]
fn where_the_app_is_not_installed_the_run_says_so_and_uses_the_token() {
    let mut env = TestEnv::new();
    let forge = with_app(&mut env);
    forge.control("app", Some(json!({"installed_on": []})));
    env.set("GH_ENTERPRISE_TOKEN", TOKEN);
    env.run(&forge.options(&[]), "touch a").success().says("not installed on acme/shop");
    assert_eq!(forge.remote.git(&env, "log -1 --format=%an work"), "stowbox");
}

#[test]
fn the_app_follows_a_renamed_repository_for_a_server_s_caller() {
    let mut env = TestEnv::new();
    let forge = with_app(&mut env);
    forge.control("access", Some(json!({"renamed": {"old/store": "acme/shop"}})));
    env.set("STOWBOX_SERVER_FORGES", format!("github={}", forge.server.url()));
    let server = Served::start(&env);
    let url = forge.url.replace("acme/shop", "old/store");
    server.client().run(&["--repo", &url], "touch a").success();
    forge.pull_request();
    assert_eq!(issued(&forge)[0]["repos"], json!(["acme/shop"]));
}

#[test]
#[ignore = "needs Claude Code: run scripts/test"]
fn a_permission_that_the_app_lacks_is_named_before_an_agent_starts() {
    let mut env = TestEnv::new();
    let forge = with_app(&mut env);
    let model = Model::start(&mut env, "claude", &["touch a"]);
    for (contents, pull_requests, step) in
        [("read", "write", "cannot push"), ("write", "read", "cannot open a pull request")]
    {
        let granted =
            json!({"contents": contents, "pull_requests": pull_requests, "metadata": "read"});
        forge.control("app", Some(json!({"granted": granted})));
        assert_refused(
            &env,
            &model,
            &forge.options(&[])[..4],
            &[step, "Give the GitHub App write"],
        );
    }
}

#[test]
fn the_apps_url_names_its_site() {
    let mut env = TestEnv::new();
    let forge = with_app(&mut env);
    env.run(&["--repo", &forge.url], "touch a").success();
    forge.pull_request();
    assert_eq!(issued(&forge).len(), 1);
}
