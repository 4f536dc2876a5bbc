//! Delivery through the user's fork.

use serde_json::json;

use super::{Reader, run_agent};
use crate::lfs::commit_to;
use crate::pull_requests::FakeForge;
use crate::support::{Gitea, Model, Remote, Served, TestEnv, text};

#[test]
#[ignore = "needs Gitea and Claude Code: run scripts/test"]
fn a_reader_delivers_through_a_fork_and_so_do_follow_ups() {
    let mut env = TestEnv::new();
    let gitea = Gitea::new(&mut env);
    let model = Model::start(&mut env, "claude", &["ls >>seen"]);
    let reader = Reader::of(&env, &gitea);
    env.set("GITEA_TOKEN", reader.token(&["write:repository", "write:issue"]));
    let options = [&gitea.options()[..], &["--via-fork"]].concat();
    let first = run_agent(&env, &[&options[..], &["--json"]].concat()).success().json();
    let (id, branch, fork) =
        (text(&first, "id"), text(&first, "branch"), text(&first, "head_repo"));
    assert!(fork.contains(&format!("/{}/", reader.name)), "{fork}");
    assert_eq!(gitea.pull_request()["head"]["repo"]["owner"]["login"], *reader.name);

    gitea.api("issues/1/comments", Some(json!({"body": "MARK-PLEASE-RENAME"})));
    commit_to(&env, &gitea, fork, &format!("git switch {branch}; touch theirs"));
    let second = env.stowbox(&["run", "--json", "--continue", id]).success().json();
    assert!(model.last_request().contains("MARK-PLEASE-RENAME"));
    assert_eq!(second["pull_request"], first["pull_request"]);
    assert_eq!(gitea.pull_request()["head"]["sha"], second["commit"]);
    let url = fork.replace("://", &format!("://x:{}@", gitea.token));
    assert!(env.host(&format!("git clone -qb {branch} {url} f; cat f/seen")).contains("theirs"));

    // The fork's own `main` is now behind.
    commit_to(&env, &gitea, &gitea.url, "echo newer >newer");
    assert_eq!(env.run(&options, "cat newer; touch b").success().stdout(), "newer\n");
    assert_eq!(gitea.api("pulls", None).as_array().unwrap().len(), 2);
    assert_eq!(gitea.copy(&env).refs(&env), ["main"]);
    env.assert_nothing_left();
}

#[test]
#[ignore = "needs Gitea and git-lfs: run scripts/test"]
fn lfs_content_goes_to_the_fork_and_comes_back_from_there() {
    let mut env = TestEnv::new();
    let gitea = Gitea::new(&mut env);
    let track = "git lfs install --skip-repo; git lfs track '*.bin'; echo base >a.bin";
    commit_to(&env, &gitea, &gitea.url, track);
    let token = Reader::of(&env, &gitea).token(&["write:repository", "write:issue"]);
    env.set("GITEA_TOKEN", token);
    let options = [&gitea.options()[..], &["--via-fork", "--branch", "work"]].concat();
    env.run(&options, "echo ours >b.bin; git add -A; git commit -qm B; git push -q").success();
    env.lose_state();
    assert_eq!(env.run(&options, "cat a.bin b.bin").success().stdout(), "base\nours\n");
}

#[test]
fn github_and_gitlab_get_one_pull_request_from_the_fork() {
    for kind in ["github", "gitlab"] {
        let mut env = TestEnv::new();
        let forge = FakeForge::start(&mut env, kind);
        forge.control("access", Some(json!({"is_reader": true})));
        let first = env.record_of(&forge.options(&["--via-fork"]), "touch a");
        let id = text(&first, "id");
        // The repository gets a branch of the same name, which is someone else's.
        forge.remote.push(&env, "work", "touch theirs");
        let second = env.record_of(&["--continue", id], "touch b");
        assert_eq!(second["pull_request"], first["pull_request"]);
        assert_eq!(forge.pull_request()["from_fork"], true);
        let fork = Remote { path: env.path("forge/stowbox/shop.git").display().to_string() };
        assert_eq!(fork.files(&env, "work"), ["README.md", "a", "b"]);
        assert_eq!(forge.remote.files(&env, "work"), ["README.md", "theirs"]);

        assert!(env.stowbox(&["diff", id]).success().stdout().contains("diff --git a/b b/b"));
        let check_out = format!("cd clone; {} checkout {id} >&2; ls", env.binary());
        let (path, url) = (&forge.remote.path, &forge.url);
        env.host(&format!("git clone -q {path} clone; git -C clone remote set-url origin {url}"));
        assert_eq!(env.host(&check_out), "README.md\na\nb\n");

        // Another machine has only the pull request's URL.
        env.assert_nothing_left();
        env.lose_state();
        let by_url = ["--continue", text(&first, "pull_request"), "--forge", kind];
        env.run(&by_url, "touch c").exits_with(125).says("add --via-fork");
        env.run(&[&by_url[..], &["--via-fork"]].concat(), "touch c").success();
        assert_eq!(fork.files(&env, "work"), ["README.md", "a", "b", "c"]);
        forge.pull_request();
    }
}

#[test]
fn a_project_s_token_cannot_have_a_fork_made() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "github");
    env.write("shop.toml", format!("name = 'shop'\nrepo = '{}'\nforge = 'github'", forge.url));
    env.stowbox(&["--config", "shop.toml", "project", "apply"]).success();
    env.set("STOWBOX_SERVER_FORGES", format!("github={}", forge.server.url()));
    let (token, server) = (env.token(&["shop", "--project", "shop"]), Served::start(&env));
    let mut client = server.client();
    client.set("STOWBOX_TOKEN", token).run(&["--via-fork"], "true").exits_with(125).says("a fork");
    assert!(!env.path("forge/stowbox").exists());
}
