//! Random jobs: all work is pushed, or named and kept, and nothing else is pushed.
//!
//! `STOWBOX_TEST_JOBS` sets how many are run, and `STOWBOX_TEST_SEED` picks others.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::Value;

use super::Scene;
use crate::support::{setting, text};

/// The filter turns `WORK` into `JBEX`.
const FIRST: &str = "mkdir src vault; echo code >src/old; echo stale >lock; echo frperg >vault/old
    printf 'ignored/\\n.worktrees/\\n' >.gitignore; echo 'vault/* filter=rot' >.gitattributes";
const SETUP: &str = "mkdir -p made/empty; echo made | tee made/old >made/other; echo fresh >>lock";
const UNLOCK: &str =
    "for way in clean smudge; do git config filter.rot.$way 'tr a-zA-Z n-za-mN-ZA-M'; done
    rm vault/old; git checkout -q vault/old";
const CHECK: &str = "echo passed >junit.xml; echo checked >>src/old";

/// A path that ends in a slash stands for a new file in that folder.
const PATHS: &[&str] = &[
    "src/old",
    "src/",
    "lock",
    "made/old",
    "made/empty/",
    "ignored/",
    "vault/old",
    "vault/",
    "test/node_modules/",
    "node_modules/",
    "nested/",
    "__pycache__/",
];
const GIT_STEPS: &[&str] = &[
    "git add -A && git commit -qm all",
    "git commit -qam tracked",
    "git stash -q",
    "git stash -qu",
    "git switch -qc idea-$N",
    "git switch -q --detach",
    "git switch -q work",
    "git push -q origin HEAD:work",
    "git worktree add -q ~/tree-$N && cd ~/tree-$N",
    "git worktree add -q --detach /tmp/tree-$N && cd /tmp/tree-$N",
    "git worktree add -q .worktrees/tree-$N && cd .worktrees/tree-$N",
    "cd /workspace",
    "git init -q nested",
    "git init -q nested && git -C nested add -A && git -C nested commit -qm inner",
];

#[derive(Debug, Clone)]
enum Action {
    Write(&'static str),
    Git(&'static str),
}

#[derive(Debug, Clone)]
struct Job {
    is_unlocked: bool,
    has_check: bool,
    actions: Vec<Action>,
}

fn jobs() -> impl Strategy<Value = Job> {
    let action =
        prop_oneof![select(PATHS).prop_map(Action::Write), select(GIT_STEPS).prop_map(Action::Git)];
    (any::<bool>(), any::<bool>(), prop::collection::vec(action, 1..14))
        .prop_map(|(is_unlocked, has_check, actions)| Job { is_unlocked, has_check, actions })
}

/// Each write adds a line of its own, `WORK-N.`, and git's refusals are part of the game.
fn script(job: &Job) -> String {
    let line = |(number, action): (usize, &Action)| match action {
        Action::Write(path) => {
            let path = file(path, number);
            format!("mkdir -p $(dirname {path}); echo WORK-{number}. >>{path}\n")
        }
        Action::Git(step) => format!("N={number}; {{ {step}; }} >&2 || true\n"),
    };
    job.actions.iter().enumerate().map(line).collect()
}

fn file(path: &str, number: usize) -> String {
    if path.ends_with('/') { format!("{path}new-{number}") } else { path.to_owned() }
}

/// Tells whether a warning names the file, or a folder that holds it.
fn is_named(record: &Value, file: &str) -> bool {
    let warnings = record["warnings"].to_string();
    let ends = file.match_indices('/').map(|(slash, _)| slash).chain([file.len()]);
    ends.into_iter().any(|end| warnings.contains(&format!("{}: ", &file[..end])))
}

/// Returns all that a workspace holds, in files and in commits that a ref keeps.
fn kept(scene: &Scene, record: &Value) -> String {
    let workspace = scene.env.state("workspaces").join(text(record, "workspace"));
    scene.env.host(&format!(
        "cd {} 2>/dev/null || exit 0; grep -rhoa 'WORK-[0-9]*\\.' . || true
         git -C project log --all --reflog -m -p --text --no-textconv",
        workspace.display()
    ))
}

fn holds(job: &Job) -> Result<(), TestCaseError> {
    let setup = format!("{SETUP}; {}", if job.is_unlocked { UNLOCK } else { "true" });
    let scene = Scene::new(FIRST).with_setup(&setup);
    let record = scene.run(if job.has_check { &["--check", CHECK] } else { &[] }, &script(job));
    let (published, kept) = (scene.published(), kept(&scene, &record));

    for (number, action) in job.actions.iter().enumerate() {
        let Action::Write(path) = action else { continue };
        let (plain, filtered) = (format!("WORK-{number}."), format!("JBEX-{number}."));
        let has_filter = path.starts_with("vault/");
        prop_assert!(!has_filter || !published.contains(&plain), "{plain} went past its filter");
        let is_pushed = published.contains(if has_filter { &filtered } else { &plain });
        let is_kept = kept.contains(&plain) || kept.contains(&filtered);
        prop_assert!(
            is_pushed || *path == "ignored/" || (is_kept && is_named(&record, &file(path, number))),
            "{plain} is lost, or not named: {record:#}"
        );
    }

    let new_files =
        "rev-list --objects --all --not main --filter=object:type=blob | grep ' ' || true";
    for line in scene.remote.git(&scene.env, new_files).lines() {
        let (blob, path) = line.split_once(' ').unwrap();
        let content = scene.remote.git(&scene.env, &format!("cat-file blob {blob}"));
        let is_work = content.contains("WORK") || content.contains("JBEX");
        prop_assert!(is_work && !content.contains("checked"), "{path} was pushed as {content:?}");
    }
    for branch in scene.branches() {
        prop_assert!(!scene.changes(&branch).contains('D'), "{branch} lacks a file");
    }
    Ok(())
}

#[test]
fn all_work_and_only_work_is_pushed_or_else_named_and_kept() {
    let config = Config {
        cases: setting("STOWBOX_TEST_JOBS", 24).try_into().unwrap(),
        rng_seed: RngSeed::Fixed(setting("STOWBOX_TEST_SEED", 1)),
        max_shrink_iters: 30,
        failure_persistence: None,
        ..Config::default()
    };
    if let Err(failure) = TestRunner::new(config).run(&jobs(), |job| holds(&job)) {
        panic!("{failure}");
    }
}
