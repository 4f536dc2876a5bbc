//! Random histories of threads on a real Gitea, against a model of what each branch must hold.
//!
//! `STOWBOX_TEST_HISTORIES` sets how many are played, and `STOWBOX_TEST_SEED` picks others.

use std::collections::BTreeSet;
use std::fs;

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use reqwest::Method;
use serde_json::{Value, json};

use super::script;
use crate::support::{Gitea, TestEnv, http, setting, text};

type Files = BTreeSet<String>;
type Step = fn(&mut World, usize);

/// Each history takes every step once, in an order of its own, mixed with a few random ones.
const STEPS: [(&str, Step); 11] = [
    ("follow up", World::follow_up),
    ("rewind", World::rewind),
    ("rewind", World::rewind),
    ("fork", World::fork),
    ("rebase", World::rebase),
    ("tasks in a sandbox", World::give_tasks),
    ("kill", World::kill),
    ("they push", World::they_push),
    ("they force", World::they_force),
    ("they merge the base in", World::they_update),
    ("they edit", World::they_edit),
];
/// What a rebase keeps of a commit.
const AUTHORSHIP: &str = "--format='%an %at %s'";
const CRASH_POINTS: [&str; 6] = [
    "before-rescue",
    "after-rescue",
    "before-push",
    "after-push",
    "before-pull-request",
    "after-pull-request",
];

#[derive(Default)]
struct Thread {
    workspace: String,
    branch: String,
    number: u64,
    /// What the branch must hold after the next run, apart from `their_files` and the base's.
    files: Files,
    their_files: Files,
    their_commits: Vec<String>,
    their_words: Vec<String>,
    their_title: Option<String>,
    checkpoints: Vec<(String, Files)>,
}

struct World {
    env: TestEnv,
    gitea: Gitea,
    rng: TestRng,
    threads: Vec<Thread>,
    names: u32,
}

#[test]
#[ignore = "needs Gitea: run scripts/test"]
fn each_thread_ends_with_one_pull_request_that_holds_its_workspace_and_everyones_work() {
    let first = setting("STOWBOX_TEST_SEED", 1);
    for seed in first..first + setting("STOWBOX_TEST_HISTORIES", 1) {
        let mut world = World::new(seed);
        let mut steps = STEPS.to_vec();
        steps.extend([(); 5].map(|()| STEPS[world.roll(STEPS.len())]));
        while !steps.is_empty() {
            let (name, step) = steps.swap_remove(world.roll(steps.len()));
            let thread = world.roll(world.threads.len());
            println!("seed {seed}, thread {thread}: {name}");
            step(&mut world, thread);
        }
        (0..world.threads.len()).for_each(|thread| world.check_at_rest(thread));
        let all = world.gitea.api("pulls?state=all", None);
        assert_eq!(all.as_array().unwrap().len(), world.threads.len());
        assert_eq!(world.gitea.copy(&world.env).refs(&world.env).len(), 1 + world.threads.len());
        world.env.assert_nothing_left();
    }
}

/// The steps of stowbox's user.
impl World {
    fn new(seed: u64) -> Self {
        let mut env = TestEnv::new();
        let gitea = Gitea::new(&mut env);
        if seed % 2 == 1 {
            // Every commit then names a co-author, and so gets another id as it is pushed.
            env.write("home/.gitconfig", "[user]\nname = Sam\nemail = sam@example.test\n");
        }
        let rng = TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4));
        let mut world = Self { env, gitea, rng, threads: Vec::new(), names: 0 };
        let options = [&world.gitea.options()[..], &["-w", "shop"]].concat();
        world.env.record_of(&options, "true");
        world.threads.push(Thread { workspace: "shop".into(), ..Thread::default() });
        world.note_checkpoints(0, 1);
        world.follow_up(0);
        world
    }

    fn roll(&mut self, sides: usize) -> usize {
        self.rng.random_range(0..sides)
    }

    fn name(&mut self, prefix: &str) -> String {
        self.names += 1;
        format!("{prefix}-{}", self.names)
    }

    /// Returns a job that adds a file, and a line to the file that all jobs edit.
    fn job(&mut self, thread: usize) -> String {
        let file = self.name("ours");
        self.threads[thread].files.insert(file.clone());
        let commit = "git add -A; git commit -qm $file";
        let endings = ["true", commit, &format!("{commit}; git push -q || true")];
        format!("file={file}; echo $file | tee $file >>log; {}", endings[self.roll(endings.len())])
    }

    fn run(&mut self, thread: usize, job: &str) {
        println!("  {job}");
        let record = self.env.record_of(&["--continue", &self.threads[thread].workspace], job);
        self.after_run(thread, &record);
    }

    fn after_run(&mut self, thread: usize, record: &Value) {
        let Thread { branch, number, .. } = &mut self.threads[thread];
        if branch.is_empty() {
            *branch = text(record, "branch").into();
            *number = text(record, "pull_request").rsplit('/').next().unwrap().parse().unwrap();
        }
        self.check_branch(thread);
        // The last but one is from before the rescue's commit.
        self.note_checkpoints(thread, 2);
    }

    fn note_checkpoints(&mut self, thread: usize, count: usize) {
        let Thread { workspace, checkpoints, .. } = &mut self.threads[thread];
        let history = self.env.stowbox(&["history", workspace, "--json"]).success().json();
        let history = history.as_array().unwrap();
        let run = &history.last().unwrap()["labels"]["run"];
        let is_from_the_end = |it: &&Value| {
            let message = text(it, "message");
            it["labels"]["run"] == *run
                && (message.starts_with("end of run") || message.starts_with("rescue"))
        };
        let files = files_in(&self.env, workspace);
        let last = history.iter().rev().take(count).take_while(is_from_the_end);
        checkpoints.extend(last.map(|it| (text(it, "id").to_owned(), files.clone())));
    }

    fn follow_up(&mut self, thread: usize) {
        let job = self.job(thread);
        self.run(thread, &job);
    }

    fn rewind(&mut self, thread: usize) {
        let count = self.threads[thread].checkpoints.len();
        if count > 0 {
            let chosen = self.roll(count);
            let Thread { workspace, checkpoints, files, .. } = &mut self.threads[thread];
            self.env.stowbox(&["rewind", workspace, &checkpoints[chosen].0]).success();
            files.clone_from(&checkpoints[chosen].1);
        }
    }

    fn fork(&mut self, source: usize) {
        let (workspace, thread) = (self.name("fork"), self.threads.len());
        self.env.stowbox(&["fork", &self.threads[source].workspace, &workspace]).success();
        let files = files_in(&self.env, &self.threads[source].workspace);
        self.threads.push(Thread { workspace: workspace.clone(), files, ..Thread::default() });
        let job = self.job(thread);
        let record = self.env.record_of(&["-w", &workspace], &job);
        self.after_run(thread, &record);
    }

    fn rebase(&mut self, thread: usize) {
        self.advance_base();
        let job = self.job(thread);
        let push = ["true", "git push -qf || true"][self.roll(2)];
        let commit = "git add -A; git diff --cached --quiet || git commit -qm rest";
        self.run(thread, &format!("{job}; {commit}; git rebase -q origin/main; {push}"));
    }

    /// Has a sandbox deliver a task, lose it to a rewind and deliver another, while someone pushes.
    fn give_tasks(&mut self, thread: usize) {
        let Thread { workspace, branch, .. } = &self.threads[thread];
        let workspace = workspace.clone();
        let options = [&self.gitea.options()[..], &["-w", &workspace, "--branch", branch]];
        let id = self.env.create(&options.concat());
        let before = self.env.stowbox(&["checkpoint", &workspace, "--json"]).success().json();
        self.env.run(&["--in", &id], &script("commit unwanted")).success();
        self.they_push(thread);
        self.env.stowbox(&["rewind", &workspace, text(&before, "id")]).success();
        let job = self.job(thread);
        self.env.run(&["--in", &id], &job).success();
        let record = self.env.stowbox(&["stop", &id, "--json"]).success().json();
        self.after_run(thread, &record);
    }

    fn kill(&mut self, thread: usize) {
        let (point, job) = (CRASH_POINTS[self.roll(CRASH_POINTS.len())], self.job(thread));
        println!("  at {point}: {job}");
        let script = format!("#!/bin/sh\nif [ $1 = {point} ]; then rm $0; kill -9 $PPID; fi");
        let hook = self.env.write("crash-hook", script);
        self.env.run(&["--continue", &self.threads[thread].workspace], &job);
        assert!(!hook.exists(), "the run did not pass {point}");
        self.env.stowbox(&["sweep"]).success();
        let record = self.env.show(&self.threads[thread].workspace);
        self.after_run(thread, &record);
    }
}

/// The steps of other people.
impl World {
    /// Runs `body` in a new clone, on `branch`, and returns its output.
    fn in_clone(&self, branch: &str, body: &str) -> String {
        let url = self.gitea.url.replace("://", &format!("://x:{}@", self.gitea.token));
        let clone = format!("rm -rf clone; git clone -qb {branch} {url} clone; cd clone");
        self.env.host(&script(&format!("{clone}\n{body}"))).trim().to_owned()
    }

    fn advance_base(&mut self) {
        let file = self.name("base");
        self.in_clone("main", &format!("commit {file}; git push -q"));
    }

    fn push_as_them(&mut self, thread: usize, change: &str) {
        let push = format!("{change}; git push -q; git log -1 {AUTHORSHIP}");
        let commit = self.in_clone(&self.threads[thread].branch, &push);
        self.threads[thread].their_commits.push(commit);
    }

    fn they_push(&mut self, thread: usize) {
        let file = self.name("theirs");
        self.push_as_them(thread, &format!("commit {file}"));
        self.threads[thread].their_files.insert(file);
    }

    fn they_update(&mut self, thread: usize) {
        self.advance_base();
        self.push_as_them(thread, "git merge -q --no-ff --no-edit origin/main");
    }

    /// Replaces a commit of the thread's with one of theirs.
    fn they_force(&mut self, thread: usize) {
        let job = "git add -A; git commit -qm rest --allow-empty; commit mistake";
        self.env.record_of(&["--continue", &self.threads[thread].workspace], &script(job));
        let file = self.name("theirs");
        let amend = format!("git mv mistake {file}; git commit -q --amend --no-edit; git push -qf");
        self.push_as_them(thread, &amend);
        self.threads[thread].their_files.insert(file);
    }

    fn they_edit(&mut self, thread: usize) {
        let (words, title) = (self.name("Reviewed"), self.name("Retitled"));
        let Thread { number, their_words, their_title, .. } = &mut self.threads[thread];
        let pull_request = self.gitea.api(&format!("pulls/{number}"), None);
        let body = text(&pull_request, "body");
        let body = match their_words.len() % 2 {
            0 => format!("{body}\r\n\r\n{words}."),
            _ => format!("{words}.\r\n\r\n{body}"),
        };
        let url = format!("{}/pulls/{number}", text(&pull_request["base"]["repo"], "url"));
        http(Method::PATCH, &url, &self.gitea.token, Some(json!({"title": title, "body": body})));
        their_words.push(format!("{words}."));
        *their_title = Some(title);
    }
}

/// The checks.
impl World {
    fn check_branch(&self, thread: usize) {
        let Thread { branch, files, their_files, their_commits, .. } = &self.threads[thread];
        let commits = their_commits.iter().map(|it| format!("\"{it}\""));
        let commits = Vec::from_iter(commits).join(" ");
        let listing = self.in_clone(
            branch,
            &format!(
                "for commit in {commits}; do git log {AUTHORSHIP} | grep -xF \"$commit\" >/dev/null; done; ls"
            ),
        );
        let graph = || self.in_clone(branch, "git log --graph --stat --format='%h %an: %s'");
        assert_eq!(of_the_thread(listing.lines()), files | their_files, "{}", graph());
    }

    fn check_at_rest(&mut self, thread: usize) {
        self.run(thread, "true");
        let Thread { workspace, branch, number, their_words, their_title, .. } =
            &self.threads[thread];
        let project = self.env.project_file(workspace, "");
        self.in_clone(branch, &format!("diff -r -x .git . {} >&2", project.display()));

        let pull_request = self.gitea.api(&format!("pulls/{number}"), None);
        assert_eq!(
            (text(&pull_request, "state"), text(&pull_request["head"], "ref")),
            ("open", &**branch)
        );
        for words in their_words {
            assert!(text(&pull_request, "body").contains(words), "{pull_request:#}");
        }
        assert!(their_title.iter().all(|title| text(&pull_request, "title").ends_with(title)));
    }
}

fn files_in(env: &TestEnv, workspace: &str) -> Files {
    let entries = fs::read_dir(env.project_file(workspace, "")).unwrap();
    of_the_thread(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()))
}

/// Keeps the names that the model follows.
fn of_the_thread(names: impl Iterator<Item = impl Into<String>>) -> Files {
    let is_other =
        |name: &str| [".git", "README.md", "log"].contains(&name) || name.starts_with("base-");
    names.map(Into::into).filter(|name: &String| !is_other(name)).collect()
}
