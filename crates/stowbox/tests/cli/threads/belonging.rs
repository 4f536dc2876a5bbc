//! Which runs make a thread, and what a thread's pull request holds of other threads.

use serde_json::Value;

use super::{Scene, script};
use crate::support::{Model, Remote, TestEnv, text};

impl Scene {
    /// Runs `body` on the workspace `shop`, with no branch named.
    fn start_unnamed(&self, more: &[&str], body: &str) -> Value {
        let options = [&["--repo", &self.forge.url, "--forge", "gitlab", "-w", "shop"], more];
        self.env.record_of(&options.concat(), &script(body))
    }

    /// Returns the files that a run's branch adds to its base.
    fn changes_of(&self, record: &Value) -> String {
        let range = format!("{}...{}", text(record, "base"), text(record, "branch"));
        self.git(&format!("diff --name-only {range}")).replace('\n', " ")
    }

    fn pull_request_of(&self, record: &Value) -> Value {
        let all = self.forge.control("pulls", None);
        let number = text(record, "pull_request").rsplit('/').next().unwrap();
        all[number.parse::<usize>().unwrap() - 1].clone()
    }
}

#[test]
fn runs_that_continue_one_another_or_share_a_workspace_and_a_branch_are_one_thread() {
    let scene = Scene::new();
    let first = scene.start("touch a");
    assert_eq!(first["thread"], first["id"]);
    assert_eq!(scene.follow_up("touch b")["thread"], first["id"]);
    let third = scene.start("touch c");
    assert_eq!(third["thread"], first["id"]);
    assert_eq!(
        scene.env.record_of(&["--continue", text(&first, "id")], "true")["continues"],
        third["id"]
    );

    // A workspace of the same name has none of the thread's checkpoints, and replaces nothing.
    scene.env.stowbox(&["workspace", "rm", "shop"]).success();
    let other = scene.start("git reset -q --hard HEAD~; touch d");
    assert_eq!(other["thread"], other["id"]);
    scene.assert_holds("a b c d");
}

#[test]
#[ignore = "needs Claude Code: run scripts/test"]
fn a_conversation_that_is_resumed_stays_in_its_thread_and_a_fork_takes_it_to_a_new_one() {
    let mut env = TestEnv::new();
    let remote = Remote::new(&env);
    let model = Model::start(&mut env, "claude", &["echo line >>lines"]);
    let ask = |options: &[&str]| {
        env.stowbox(&[&["run", "--json", "--agent", "claude"], options].concat()).success().json()
    };
    let first = ask(&["--repo", &remote.path, "-w", "shop", "MARK-FIRST-TASK"]);
    let second = ask(&["--repo", &remote.path, "-w", "shop", "go on", "--resume"]);
    assert_eq!((&second["thread"], &second["branch"]), (&first["id"], &first["branch"]));

    env.stowbox(&["fork", "shop", "idea"]).success();
    let forked = ask(&["-w", "idea", "another way", "--resume"]);
    assert!(model.last_request().contains("MARK-FIRST-TASK"));
    assert_eq!((&forked["thread"], &forked["repo"]), (&forked["id"], &first["repo"]));
    assert_eq!(remote.refs(&env).len(), 3);
}

#[test]
fn a_fork_is_a_new_thread_on_the_same_repository() {
    let scene = Scene::new();
    let first = scene.start("commit a");
    scene.env.stowbox(&["fork", "shop", "idea"]).success();
    scene.follow_up("git commit -q --amend -m Better; commit b");
    let forked = scene.env.record_of(&["-w", "idea", "--task", "Another way"], "touch c");
    assert_eq!(forked["thread"], forked["id"]);
    assert_ne!(forked["pull_request"], first["pull_request"]);
    assert_eq!((scene.changes_of(&first), scene.changes_of(&forked)), ("a b".into(), "a c".into()));
}

#[test]
fn a_forks_pull_request_says_that_it_holds_anothers_commits() {
    let scene = Scene::new();
    scene.start("commit a");
    scene.env.stowbox(&["fork", "shop", "idea"]).success();
    let forked = scene.env.record_of(&["-w", "idea", "--task", "Another way"], "touch c");
    assert!(Scene::warns(&forked, "holds commits of work"), "{forked:#}");
    assert!(text(&scene.pull_request_of(&forked), "body").contains("has its own pull request"));
}

#[test]
fn another_spelling_or_name_of_the_repository_changes_no_threads_commits() {
    let scene = Scene::new();
    scene.env.host("git clone -q --bare forge/acme/shop.git shop.git");
    let run = |repo: &str, more: &[&str], job: &str| {
        scene.env.record_of(&[&["-w", "shop", "--repo", repo], more].concat(), job)
    };
    run("shop.git", &["--task", "Apples"], "touch a");
    scene.env.host("mv shop.git renamed.git");
    run("renamed.git", &["--task", "Pears"], "test ! -e a; touch b");

    let first =
        run(&scene.forge.url, &["--forge", "gitlab", "--task", "Plums"], "test ! -e b; touch c");
    let options = ["--forge", "gitlab", "--branch", text(&first, "branch")];
    let second = run(scene.forge.url.trim_end_matches(".git"), &options, "touch d");
    assert_eq!((&second["thread"], &*scene.changes_of(&second)), (&first["id"], "c d"));
}

#[test]
fn a_second_task_in_a_workspace_starts_from_the_base() {
    let scene = Scene::new();
    let first = scene.start_unnamed(&["--task", "Apples"], "touch a");
    scene.start_unnamed(&[], "test -e a");
    let second = scene.start_unnamed(&["--task", "Pears"], "touch b");
    assert_ne!(second["thread"], first["thread"]);
    assert_eq!((text(&second, "base"), &*scene.changes_of(&second)), ("main", "b"));
    assert!(!scene.pull_request_of(&second).to_string().contains("Apples"));

    let third = scene.env.record_of(&["--continue", text(&first, "id")], "touch c");
    assert_eq!(scene.changes_of(&third), "a c");
}

#[test]
fn work_that_builds_on_another_threads_is_stacked_on_it_until_that_is_merged() {
    let scene = Scene::new();
    scene.start("touch a");
    let second = scene.start_unnamed(&[], "cp a b");
    let pull_request = scene.pull_request_of(&second);
    assert_eq!((text(&pull_request, "base"), &*scene.changes_of(&second)), ("work", "b"));
    assert!(text(&pull_request, "body").contains("stacked on"), "{pull_request:#}");
    assert_eq!(scene.follow_up("touch c")["base"], "work");

    scene.git("branch -f main work");
    let last = scene.follow_up("touch d");
    assert_eq!((text(&last, "base"), &*scene.changes_of(&last)), ("main", "b c d"));
    assert_eq!(scene.pull_request_of(&last)["base"], "main");
}

#[test]
fn a_follow_up_that_fails_to_start_leaves_no_trace_in_the_pull_request() {
    let scene = Scene::new();
    scene.start("touch a");
    let before = scene.forge.pull_request();
    let failing =
        ["run", "--continue", "shop", "--task", "MARK-NEVER-BEGUN", "--", "no-such-program"];
    scene.env.stowbox(&failing).exits_with(127);
    assert_eq!(scene.forge.pull_request(), before);
    scene.follow_up("touch b");
    assert!(!scene.forge.pull_request().to_string().contains("MARK-NEVER-BEGUN"));
}

#[test]
fn side_branches_stay_in_the_description_until_they_are_deleted() {
    let scene = Scene::new();
    let is_named = || text(&scene.forge.pull_request(), "body").contains("work--idea");
    scene.start("git switch -qc idea; commit idea; git switch -q -; touch a");
    scene.follow_up("touch b");
    assert!(is_named());
    scene.git("branch -D work--idea");
    scene.follow_up("touch c");
    assert!(!is_named());
}

#[test]
fn a_branch_named_stowbox_makes_generated_names_take_another_prefix() {
    let scene = Scene::new();
    scene.git("branch stowbox main");
    let first = scene.start_unnamed(&["--task", "Add a"], "echo $STOWBOX_BRANCH >a");
    let branch = text(&first, "branch");
    assert!(branch.starts_with("stowbox-add-a-"), "{branch}");
    assert_eq!(scene.git(&format!("show {branch}:a")), branch);
    assert_eq!(scene.follow_up("touch b")["pull_request"], first["pull_request"]);
    let named = ["--repo", &scene.forge.remote.path, "--branch", "stowbox/mine"];
    scene.env.run(&named, "true").exits_with(125);

    scene.env.host("git init -q -b stowbox app; cd app; git commit -q --allow-empty -m first");
    let in_place = scene.env.record_of(&["--dir", "app"], &script("commit a"));
    assert!(text(&in_place, "branch").starts_with("stowbox-"), "{in_place:#}");
}

#[test]
fn an_attempt_that_lost_is_continued_on_a_branch_of_its_own() {
    let scene = Scene::new();
    let options = scene.forge.options(&["--attempts", "2"]);
    let winner = scene.env.record_of(&options, "seq $STOWBOX_ATTEMPT >try-$STOWBOX_ATTEMPT");
    let loser = scene.env.record_of(&["--continue", text(&winner["attempts"][1], "id")], "touch d");
    assert_ne!(loser["thread"], winner["thread"]);
    assert_eq!((&*scene.changes_of(&winner), &*scene.changes_of(&loser)), ("try-1", "d try-2"));
}

#[test]
#[ignore = "needs Claude Code: run scripts/test"]
fn an_agents_task_in_a_workspace_that_holds_a_clone_is_a_new_thread_on_its_repository() {
    for is_in_settings in [false, true] {
        let mut env = TestEnv::new();
        let remote = Remote::new(&env);
        if is_in_settings {
            env.write("state/config.toml", format!("repo = '{}'\n", remote.path));
        }
        let name: &[&str] = if is_in_settings { &[] } else { &["-w", "shop"] };
        let first = env.record_of(&[&["--repo", &remote.path], name].concat(), "touch a");
        let workspace = text(&first, "workspace");
        assert!(env.record_of(&["-w", workspace, "--task", "Look"], "test -e a")["repo"].is_null());

        let _model = Model::start(&mut env, "claude", &["touch b"]);
        let task = ["run", "--json", "--agent", "claude", "-w", workspace, "second task"];
        let second = env.stowbox(&task).success().json();
        assert_eq!((&second["thread"], &second["repo"]), (&second["id"], &first["repo"]));
        assert_eq!(remote.files(&env, text(&second, "branch")), ["README.md", "b"]);
        assert_eq!(remote.files(&env, text(&first, "branch")), ["README.md", "a"]);
    }
}
