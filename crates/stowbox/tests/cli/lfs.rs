//! Git LFS, with the real git-lfs and a private repository on the real Gitea.

use serde_json::json;

use crate::pull_requests::FakeForge;
use crate::support::{Gitea, Served, TestEnv, required};

const TRACK: &str = "git lfs install --skip-repo; git lfs track '*.bin'";

/// Commits what `script` writes to the `main` of Gitea's repository at `url`, and returns the commit.
pub(crate) fn commit_to(env: &TestEnv, gitea: &Gitea, url: &str, script: &str) -> String {
    let url = url.replace("://", &format!("://x:{}@", gitea.token));
    let commit = env.host(&format!(
        "cd $(mktemp -d -p .); git clone -q {url} .; {{ {script}
         }} >&2; git add -A; git commit -qm more; git push -q >&2; git rev-parse HEAD"
    ));
    commit.trim().to_owned()
}

fn with_content(env: &mut TestEnv) -> Gitea {
    let gitea = Gitea::new(env);
    commit_to(env, &gitea, &gitea.url, &format!("{TRACK}; echo old >a.bin"));
    commit_to(env, &gitea, &gitea.url, "echo first >a.bin");
    gitea
}

fn in_a_clone(env: &TestEnv, gitea: &Gitea, script: &str) -> String {
    let url = gitea.url.replace("://", &format!("://x:{}@", gitea.token));
    env.host(&format!(
        "cd $(mktemp -d -p .); git clone -qb work {url} .; git lfs fetch --all >&2; {script}"
    ))
}

#[test]
#[ignore = "needs Gitea and git-lfs: run scripts/test"]
fn content_comes_in_and_goes_out_by_the_agent_s_push_and_by_the_rescue() {
    for mut env in TestEnv::for_each_user() {
        let gitea = with_content(&mut env);
        let script = "cat a.bin; git status --porcelain
                      git checkout -q HEAD~; cat a.bin; git checkout -q -
                      echo pushed >b.bin; git add b.bin; git commit -qm B; git push -q >&2
                      echo rescued >a.bin; head -c 3000000 /dev/zero >c.bin";
        let options = [&gitea.options()[..], &["--branch", "work"]].concat();
        assert_eq!(env.run(&options, script).success().stdout(), "first\nold\n");
        let read = "cat a.bin b.bin; wc -c <c.bin; git lfs ls-files --name-only";
        assert_eq!(
            in_a_clone(&env, &gitea, read),
            "rescued\npushed\n3000000\na.bin\nb.bin\nc.bin\n"
        );
        env.assert_nothing_left();
    }
}

#[test]
#[ignore = "needs Gitea and git-lfs: run scripts/test"]
fn a_secret_does_not_reach_the_lfs_server() {
    let mut env = TestEnv::new();
    let gitea = with_content(&mut env);
    let script = format!(
        "echo {} >key.bin; git add key.bin; git commit -qm Key; git lfs ls-files -l -I key.bin
         echo fine >b.bin; ! git push >&2",
        gitea.token
    );
    let options = [&gitea.options()[..], &["--branch", "work"]].concat();
    let output = env.run(&options, &script).success().says("key.bin: holds a secret's value");
    assert_eq!(in_a_clone(&env, &gitea, "cat *.bin"), "first\nfine\n");

    let pointer = format!(
        "version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize {}",
        &output.stdout()[..64],
        gitea.token.len() + 1
    );
    let answer = in_a_clone(&env, &gitea, &format!("! echo '{pointer}' | git lfs smudge 2>&1"));
    assert!(answer.contains("404"), "{answer}");
}

#[test]
#[ignore = "needs git-lfs: run scripts/test"]
fn without_an_lfs_server_the_file_is_named_and_the_rest_is_pushed() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "github");
    let script =
        format!("{TRACK}; echo 1 >a.bin; touch b; git add -A; git commit -qm All; ! git push");
    (env.run(&forge.options(&[]), &script).success())
        .says("the Git LFS server of")
        .says("a.bin: is a Git LFS file, and the remote has no LFS server that takes it");
    assert_eq!(forge.remote.files(&env, "work"), [".gitattributes", "README.md", "b"]);
}

#[test]
#[ignore = "needs git-lfs: run scripts/test"]
fn a_folder_gets_the_content_of_its_new_branch_as_its_owner_s_files() {
    // Only root can give a folder away, and it may lie where its owner cannot reach it.
    let is_root = rustix::process::geteuid().is_root();
    let cases = ["true", "chown -R 54321:54321 app", "chown -R 54321:54321 app; chmod 700 ."];
    for give_away in &cases[..if is_root { 3 } else { 1 }] {
        let env = TestEnv::new();
        env.host(&format!(
            "chmod 755 .; git init -q app; cd app; {TRACK}
             echo old >a.bin; git add -A; git commit -qm first; cd ..; {give_away}"
        ));
        let script =
            "rm a.bin; git checkout -q a.bin; cat a.bin; echo new >a.bin; git commit -qam New";
        let output = env.run(&["--dir", "app", "--branch", "my/work"], script);
        assert_eq!(output.success().stdout(), "old\n");
        let owners = env.host("find app/.git -printf '%U:%G\\n' | sort -u");
        assert_eq!(owners.lines().count(), 1, "{give_away}: {owners}");
        let read =
            "git config --global safe.directory '*'; git -C app cat-file --filters my/work:a.bin";
        assert_eq!(env.host(read), "new\n");
    }
}

#[test]
#[ignore = "needs Gitea and git-lfs: run scripts/test"]
fn content_comes_in_and_goes_out_for_a_servers_caller() {
    let mut env = TestEnv::new();
    let gitea = with_content(&mut env);
    env.write("state/config.toml", format!("server.forges = ['gitea={}']", required("GITEA_URL")));
    let server = Served::start(&env);
    let script = "cat a.bin; for n in $(seq 20); do echo $n >$n.bin; done";
    let output = server.client().run(&["--repo", &gitea.url, "--branch", "work"], script);
    assert_eq!(output.success().stdout(), "first\n");
    assert_eq!(in_a_clone(&env, &gitea, "cat 1.bin 20.bin"), "1\n20\n");
}

#[test]
#[ignore = "needs git-lfs: run scripts/test"]
fn an_outage_while_content_is_fetched_stops_the_run_as_temporary() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "gitlab");
    let script = format!("{TRACK}; echo 1 >a.bin; git config core.hooksPath /dev/null");
    forge.remote.push(&env, "main", &script);
    forge.control("fail", Some(json!({"match": "/info/lfs", "status": 503, "count": 1000})));
    let failed = env.run(&forge.options(&["--json"]), "true").json();
    assert_eq!([&failed["ending"], &failed["error"]["kind"]], ["start_failed", "temporary"]);
    env.assert_nothing_left();

    env.set("GIT_LFS_SKIP_DOWNLOAD_ERRORS", 1);
    env.run(&forge.options(&[]), "true").success().says("without the Git LFS content");
}
