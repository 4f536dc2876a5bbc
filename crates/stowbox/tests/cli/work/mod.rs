//! A run delivers what its job changed: all of that, wherever it lies, and nothing else.

mod byproducts;
mod checked;
mod filters;
mod local_secrets;
mod random;
mod worktrees;

use serde_json::{Value, json};

use crate::support::{Remote, TestEnv, text};

/// A machine and a remote. Each run is on the branch `work`, and asks for its workspace's removal.
struct Scene {
    env: TestEnv,
    remote: Remote,
}

impl Scene {
    fn new(first_commit: &str) -> Self {
        Self::on(TestEnv::new(), first_commit)
    }

    fn on(env: TestEnv, first_commit: &str) -> Self {
        let remote = Remote::with(&env, "remote.git", first_commit);
        env.write("settings.toml", "");
        Self { env, remote }
    }

    fn with_setup(self, script: &str) -> Self {
        self.env.write("settings.toml", format!("setup = {}", json!([script])));
        self
    }

    fn options<'a>(&'a self, more: &[&'a str]) -> Vec<&'a str> {
        let removal = more.iter().all(|option| !option.starts_with("-w")).then_some("--rm");
        let own = ["--config=settings.toml", "--repo", &self.remote.path, "--branch=work"];
        own.into_iter().chain(removal).chain(more.iter().copied()).collect()
    }

    #[track_caller]
    fn run(&self, options: &[&str], script: &str) -> Value {
        self.env.record_of(&self.options(options), script)
    }

    #[track_caller]
    fn file(&self, branch: &str, name: &str) -> String {
        self.remote.file(&self.env, branch, name)
    }

    /// Returns what `branch` has changed, as `Apath Mpath`.
    #[track_caller]
    fn changes(&self, branch: &str) -> String {
        let changes = self.remote.git(&self.env, &format!("diff --name-status main {branch}"));
        changes.replace('\t', "").replace('\n', " ")
    }

    fn branches(&self) -> Vec<String> {
        self.remote.refs(&self.env)
    }

    /// Returns every object of the remote, as text.
    fn published(&self) -> String {
        self.remote.git(&self.env, "cat-file --batch-all-objects --batch | tr -cd '[:print:]\\n'")
    }

    fn is_kept(&self, record: &Value) -> bool {
        self.env.project_file(text(record, "workspace"), "").exists()
    }
}

#[track_caller]
fn assert_names(record: &Value, words: &str) {
    assert!(record["warnings"].to_string().contains(words), "no {words:?} in {record:#}");
}

#[test]
fn the_default_branch_is_refused_as_the_runs_branch_unless_it_is_meant() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    remote.git(&env, "branch -m main trunk");
    let (options, first) = (["--repo", &remote.path, "--branch=trunk"], remote.git(&env, "log"));
    let refused = env.run(&[&options[..], &["--check=false"]].concat(), "echo started; touch a");
    assert_eq!(refused.exits_with(125).says("--base trunk").stdout(), "");
    assert_eq!(remote.git(&env, "log"), first);
    env.assert_nothing_left();

    env.run(&[&options[..], &["--allow-default-branch"]].concat(), "touch a").success();
    assert_eq!(remote.files(&env, "trunk"), ["README.md", "a"]);
}

#[test]
fn main_is_refused_in_a_checkout_that_is_on_another_branch() {
    let env = TestEnv::new();
    env.host(
        "git init -q -b main app; cd app; git commit -qm a --allow-empty; git switch -qc mine",
    );
    for place in ["--repo=app", "--dir=app"] {
        let refused = env.run(&[place, "--branch=main"], "git commit -m b --allow-empty");
        refused.exits_with(125).says("--allow-default-branch");
    }
    assert_eq!(env.host("git -C app log --format=%s main"), "a\n");
}

#[test]
fn a_workspace_is_released_once_what_was_cut_from_its_commits_is_pushed() {
    let scene = Scene::new("echo hello >README.md");
    let first = scene
        .run(&[], "openssl genpkey -algorithm ed25519 -out key; git add key; git commit -qm key");
    assert!(scene.is_kept(&first));
    let last = scene
        .env
        .record_of(&["--continue", text(&first, "id"), "--allow-secrets-in=key", "--rm"], "true");
    assert_eq!((scene.branches().len(), scene.changes("work")), (2, "Akey".into()));
    assert!(!scene.is_kept(&last), "{last:#}");
}

#[test]
fn a_file_that_the_job_has_git_forget_and_ignore_is_deleted_with_its_edits_unseen() {
    let scene = Scene::new("echo 1 >local; echo hello >README.md");
    scene.run(&[], "git rm -q --cached local; echo local >.gitignore; echo private >>local");
    assert_eq!(scene.changes("work"), "A.gitignore Dlocal");
}

#[test]
fn a_commit_that_was_left_behind_on_a_detached_head_reaches_a_side_branch_once() {
    let scene = Scene::new("echo hello >README.md");
    let script = "git switch -q --detach; touch a; git add a; git commit -qm a; git switch -q work";
    let record = scene.run(&["-w=a"], script);
    let side = text(&record["side_branches"][0], "name");
    assert_eq!(scene.changes(side), "Aa");
    scene.remote.git(&scene.env, &format!("branch -D {side}"));
    scene.run(&["-w=a"], "git switch -q --detach; git switch -q work");
    assert_eq!(scene.branches(), ["main"]);
}
