//! Delivery through the user's fork.

use serde_json::json;

use super::{Reader, run_agent};
use crate::lfs::commit_to;
use crate::support::{Gitea, Model, TestEnv, text};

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
