//! `stowbox checkout`.

use crate::support::{Output, Remote, Running, TestEnv, text};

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
