//! `stowbox checkout`.

use reqwest::Method;
use serde_json::json;

use crate::support::{Gitea, Output, Remote, Running, TestEnv, http, required, text};

/// A thread that has pushed `a` to `work`, and a clone `co` from before that.
struct Scene {
    env: TestEnv,
    remote: Remote,
    id: String,
}

impl Scene {
    fn new() -> Self {
        let env = TestEnv::new();
        let remote = Remote::new(&env);
        env.host(&format!("git clone -q --single-branch -o upstream {} co", remote.path));
        let run = env.record_of(&["--repo", &remote.path, "--branch", "work"], "echo 1 >a");
        Self { id: text(&run, "id").into(), env, remote }
    }

    fn check_out_in(&self, folder: &str) -> Output {
        let mut command = self.env.command(&["checkout", &self.id]);
        command.current_dir(self.env.path(folder));
        Running::start(command).finish()
    }

    fn check_out(&self) -> Output {
        self.check_out_in("co")
    }

    #[track_caller]
    fn in_clone(&self, script: &str) -> String {
        self.env.host(&format!("cd co; {script}")).trim_end().to_owned()
    }

    #[track_caller]
    fn follow_up(&self, script: &str) {
        self.env.run(&["--continue", &self.id], script).success();
    }

    /// Replaces the branch's last commit on the remote by one with another `a`.
    fn rewrite(&self) {
        self.follow_up("echo rewritten >a; git commit -qa --amend -m rewritten");
    }

    #[track_caller]
    fn assert_is_current(&self) {
        let expected = format!("work\n{}", self.remote.git(&self.env, "rev-parse work"));
        assert_eq!(self.in_clone("git branch --show-current; git rev-parse HEAD"), expected);
    }
}

#[test]
fn the_branch_follows_the_thread_and_the_users_edits_stay() {
    let scene = Scene::new();
    scene.env.write("co/.git/hooks/post-checkout", "#!/bin/sh\ntouch hooked\n");
    scene.in_clone("echo mine >>README.md; mkdir sub");
    scene.check_out_in("co/sub").success().says("Switched to work");
    scene.assert_is_current();
    scene.follow_up("echo 2 >>a");
    scene.check_out().success();
    scene.assert_is_current();
    scene.rewrite();
    scene.in_clone("git fetch -q upstream +work:refs/remotes/upstream/work");
    scene.check_out().success().says("the thread has replaced");
    scene.assert_is_current();
    assert_eq!(scene.in_clone("git status --short; cat a"), " M README.md\nrewritten");
    assert_eq!(scene.in_clone("git config branch.work.remote"), "upstream");
}

#[test]
fn the_users_commits_are_never_dropped() {
    let scene = Scene::new();
    scene.check_out().success();
    let mine = scene.in_clone("touch mine; git add mine; git commit -qm mine; git rev-parse HEAD");
    scene.check_out().success();
    scene.rewrite();
    let refusal = scene.check_out().exits_with(1).says("it has commits of yours").stderr();
    assert_eq!(scene.in_clone("git rev-parse HEAD"), mine);

    scene.in_clone(refusal.split('`').nth(1).unwrap());
    scene.check_out().success();
    assert_eq!(scene.in_clone("git log -2 --format=%s"), "mine\nrewritten");
}

#[test]
fn a_checkout_that_would_lose_something_changes_nothing() {
    for (script, reason) in [
        ("echo mine >a", "would be overwritten"),
        ("echo mine >a; echo a >>.git/info/exclude", "would be overwritten"),
        ("git switch -q --detach; git commit -q --allow-empty -m mine", "no branch has"),
        ("git worktree add -q ../other -b work", "is checked out in"),
        ("git remote remove upstream", "has no remote for"),
    ] {
        let scene = Scene::new();
        scene.in_clone(script);
        let state = "git rev-parse HEAD --branches; cat a || true";
        let before = scene.in_clone(state);
        scene.check_out().exits_with(1).says(reason);
        assert_eq!(scene.in_clone(state), before, "{script}");
    }
}

#[test]
fn a_run_on_the_checkout_itself_needs_no_remote() {
    let mut scene = Scene::new();
    scene.id =
        text(&scene.env.record_of(&["--repo", "co", "--branch", "own"], "touch b"), "id").into();
    scene.check_out().success();
    assert_eq!(scene.in_clone("git branch --show-current; ls"), "own\nREADME.md\nb");
    scene.check_out_in("home").exits_with(2).says("not in a git checkout");
}

#[test]
fn a_commit_of_the_users_that_was_removed_from_the_remote_stays() {
    // The last is made in another clone, and is known by its committer.
    for (commit, is_built_on) in [
        ("git commit -qm mine", false),
        ("git commit -qm mine", true),
        (
            "git config user.email test@example.test; git reset -q $(git commit-tree -p @ -m mine $(git write-tree))",
            false,
        ),
    ] {
        let scene = Scene::new();
        scene.in_clone("git remote set-branches upstream '*'");
        scene.check_out().success();
        let before = scene.in_clone("git rev-parse HEAD");
        scene.in_clone(&format!("touch mine; git add mine; {commit}; git push -q"));
        if is_built_on {
            scene.follow_up("echo 2 >>a");
            scene.check_out().success();
        }
        scene.remote.git(&scene.env, &format!("branch -f work {before}"));
        let refusal = scene.check_out().exits_with(1).says("was removed from the remote").stderr();
        scene.in_clone("test -e mine");

        scene.in_clone(refusal.split('`').nth(1).unwrap());
        scene.check_out().success();
        scene.assert_is_current();
        scene.in_clone("git cat-file -e work-mine:mine");
    }
}

#[test]
#[ignore = "needs Gitea: run scripts/test"]
fn a_clone_under_the_repositorys_new_name_will_do() {
    let mut env = TestEnv::new();
    let gitea = Gitea::new(&mut env);
    let run = env.record_of(&gitea.options(), "touch a");
    let (site, old) = (required("GITEA_URL"), gitea.url.trim_end_matches(".git"));
    let api = old.replace(&site, &format!("{site}/api/v1/repos"));
    let name = format!("{}-new", old.rsplit('/').next().unwrap());
    http(Method::PATCH, &api, &gitea.token, Some(json!({"name": name})));
    let login = old.replace("://", &format!("://x:{}@", gitea.token));
    env.host(&format!(
        "git clone -q --single-branch {login}-new co; git -C co remote set-url origin {old}-new"
    ));

    let mut command = env.command(&["checkout", text(&run, "id")]);
    command.current_dir(env.path("co"));
    Running::start(command).finish().success();
    assert!(env.path("co/a").exists());
}
