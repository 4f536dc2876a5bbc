use stowbox_git::Reason::*;
use stowbox_git::*;

use crate::world::*;

const BASE_FILES: &str = ".gitignore README.md docs/guide.md tracked.log";

/// Runs `script` as the agent, then rescues and pushes.
#[track_caller]
fn after(world: &World, script: &str) -> Rescue {
    let repo = world.start();
    world.agent(script);
    world.finish(&repo).0
}

fn changes(world: &World) -> String {
    world
        .remote("diff --no-renames --name-status trunk...$BRANCH")
        .replace('\t', "")
        .replace('\n', " ")
}

fn subjects(world: &World) -> String {
    world.remote("log --reverse --format=%s trunk..$BRANCH").replace('\n', ", ")
}

#[test]
fn a_run_that_changes_nothing_pushes_nothing() {
    for script in
        ["echo ignored >x.log", "git checkout -q origin/feature", "git merge -q origin/trunk"]
    {
        let world = World::new();
        let base = world.host("cd other; git rev-parse HEAD; commit a 1; git push -q origin trunk; commit b 1; git push -q origin HEAD:refs/heads/feature");
        let repo = world.start_with(RepoRequest { base: Some(base), ..world.request() });
        world.agent(script);
        assert_eq!(world.finish(&repo), Default::default(), "{script}");
        assert_eq!(world.branches(), "feature trunk");
    }
}

#[test]
fn commits_and_uncommitted_files_both_arrive() {
    let world = World::new();
    let rescue = after(
        &world,
        "commit a 1; echo 2 >>a; rm README.md; echo 1 >'-new file'; ln -s /etc link; echo 1 >x.log; chmod +x docs/guide.md",
    );
    assert_eq!(changes(&world), "A-new file DREADME.md Aa Mdocs/guide.md Alink");
    assert_eq!(subjects(&world), "Write a, Do the task");
    let size = ChangeSize { files: 5, insertions: 4, deletions: 1 };
    let (commit, base) = (rescue.commit.clone(), rescue.base.clone());
    assert_eq!(rescue, Rescue { commit, base, size, ..Rescue::default() });
    assert_eq!(
        world.agent("git status --porcelain; git rev-parse HEAD"),
        world.remote("rev-parse $BRANCH")
    );
}

#[test]
fn commits_on_another_branch_or_on_none_go_to_the_run_s() {
    for checkout in ["-b mine", "--detach"] {
        let world = World::new();
        after(&world, &format!("git checkout -q {checkout}; commit a 1"));
        assert_eq!(subjects(&world), "Write a");
        assert_eq!(world.branches(), format!("{BRANCH} trunk"));
        assert_eq!(world.agent("git branch --show-current"), BRANCH);
    }
}

#[test]
fn other_branches_tags_and_stashes_go_beside_it() {
    let world = World::new();
    let rescue = after(
        &world,
        "git checkout -qb try/One; commit a 1; git checkout -q --detach; commit t 1; git tag -am v v1
         git checkout -q $BRANCH; echo stashed >README.md; echo $SECRET >.env; git stash -qu; commit b 1",
    );
    let stash = world.agent("git rev-parse --short=7 stash");
    assert_eq!(
        world.branches(),
        format!("{BRANCH} {BRANCH}--stash-{stash} {BRANCH}--tag-v1 {BRANCH}--try-one trunk")
    );
    assert_eq!(world.remote(&format!("show $BRANCH--stash-{stash}:README.md")), "stashed");
    assert_eq!(withheld(&rescue), [(".env", Secret)]);
    assert!(!world.all_content().contains(SECRET));
}

#[test]
fn hooks_settings_and_locks_cannot_stop_it() {
    let world = World::new();
    after(
        &world,
        r#"mkdir .git/hooks; for hook in pre-commit pre-push reference-transaction post-index-change; do
             printf '#!/bin/sh\ntouch %s/ran; sleep 1000' $ROOT >.git/hooks/$hook; done; chmod +x .git/hooks/*
           git config core.fsmonitor .git/hooks/pre-commit; echo '[broken' >>.git/config
           mkdir .git/refs/heads/stowbox; touch .git/index.lock .git/HEAD.lock .git/refs/heads/$BRANCH.lock; echo 1 >a"#,
    );
    assert_eq!(changes(&world), "Aa");
    assert!(!world.root.join("ran").exists());
    assert!(!world.project.join(".git/index.lock").exists());
}

#[test]
fn the_state_of_the_index_hides_no_work_and_deletes_no_file() {
    for (script, expected) in [
        ("rm .git/index; echo 1 >a", "Aa"),
        ("echo garbage >.git/index; echo 1 >a", "Aa"),
        ("git rm -qr --cached .; echo 1 >a", "Aa"),
        ("git update-index --split-index; echo 1 >a; git add -N a", "Aa"),
        ("echo 1 >new.log; git add -f new.log", "Anew.log"),
        ("git update-index --assume-unchanged README.md; echo other >README.md", "MREADME.md"),
        ("git update-index --skip-worktree README.md; echo other >README.md", "MREADME.md"),
        ("git sparse-checkout set --cone none; test ! -e docs; echo 1 >a", "Aa"),
        ("mv docs moved; ln -s moved docs; git add -A", "Adocs Ddocs/guide.md Amoved/guide.md"),
        (
            "rm README.md; mkdir README.md; echo 1 >README.md/a; mkfifo pipe",
            "DREADME.md AREADME.md/a",
        ),
        (r#"echo 1 >"$(printf 'a\nb\377')""#, r#"A"a\nb\377""#),
    ] {
        let world = World::new();
        let rescue = after(&world, script);
        assert_eq!((changes(&world).as_str(), rescue.unfinished), (expected, None), "{script}");
    }
}

const CONFLICT: &str = "git checkout -qb side; commit README.md side; git checkout -q $BRANCH; commit a 1; commit README.md ours";

#[test]
fn a_conflicted_operation_is_saved_as_unfinished() {
    for (operation, target) in [("merge", "side"), ("rebase", "side"), ("cherry-pick", "side")] {
        let world = World::new();
        let rescue = after(
            &world,
            &format!(
                "{CONFLICT}; git tag -f ours >&2; ! git {operation} {target}; git rev-parse ours >../ours; git tag -d ours"
            ),
        );
        assert_eq!(rescue.unfinished, Some(Unfinished::Operation(operation.into())));
        assert_says(world.remote("show $BRANCH:README.md"), "<<<<<<<");
        assert_says(world.remote("rev-list --all"), &world.host("cat ours"));
        assert_says(world.agent("git status"), "nothing to commit, working tree clean");

        world.agent("echo more >b");
        let unfinished = world.finish(&world.reopen()).0.unfinished;
        assert_eq!(unfinished, Some(Unfinished::Conflicts(vec!["README.md".into()])));
        world.agent("echo resolved >README.md");
        let (rescue, delivery) = world.finish(&world.reopen());
        assert_eq!((rescue.unfinished, delivery.diverted), (None, None));
    }
}

#[test]
fn a_repository_inside_the_project_is_saved_as_plain_files() {
    for (script, history) in [
        ("echo 1 >sub/a", false),
        ("(cd sub; commit a 1)", true),
        ("(cd sub; commit a 1); git add -A; git commit -qm All", true),
    ] {
        let world = World::new();
        let rescue = after(
            &world,
            &format!(
                "git init -q sub; echo 1 >top; {script}; git init -q sub/deep; echo 1 >sub/deep/b; echo 1 >sub/x.log"
            ),
        );
        assert_eq!(changes(&world), "Asub/a Asub/deep/b Atop", "{script}");
        assert_eq!(rescue.flattened, ["sub", "sub/deep"]);
        assert_eq!(
            (withheld(&rescue).contains(&("sub/.git", NestedHistory)), rescue.work_remains),
            (history, history)
        );
        assert!(!world.remote("log --all --raw").contains("160000"));
    }
}

#[test]
fn large_files_and_caches_stay_behind_by_name() {
    let world = World::new();
    let repo = world.start();
    world.agent(
        "truncate -s 150M huge; head -c 4000000 /dev/zero >committed; git add committed; commit a 1
         mkdir -p web/node_modules/x out/debug; touch web/node_modules/x/i.js out/CACHEDIR.TAG out/debug/o
         touch web/node_modules/.package-lock.json web/package.json",
    );
    let request = RescueRequest { policy: &world.policy, message: "" };
    let rescue = repo.rescue(&world.sandbox(), request).unwrap();
    repo.push(&rescue).unwrap();

    assert_eq!(changes(&world), "Aa Aweb/package.json");
    let installed = [("huge", TooLarge), ("out", Cache), ("web/node_modules", Installed)];
    assert_eq!(withheld(&rescue), [&[("committed", TooLarge)], &installed[..]].concat());
    assert!(rescue.work_remains);
    assert_eq!(world.agent("git status --porcelain committed huge"), "?? committed\n?? huge");
}

#[test]
fn installed_packages_alone_are_neither_a_change_nor_work() {
    let rescue =
        after(&World::new(), "mkdir node_modules; cd node_modules; touch a .package-lock.json");
    assert_eq!(
        (withheld(&rescue), &rescue.commit, rescue.work_remains),
        (vec![("node_modules", Installed)], &None, false)
    );
}

#[test]
fn commits_with_a_secret_are_rebuilt_without_it() {
    let world = World::new();
    let rescue = after(
        &world,
        r#"commit first 1; git rev-parse HEAD >../first
           echo $SECRET >>README.md; echo 1 >a; git add -A; git commit -qm "Use $SECRET" --author 'Ada <ada@example.com>'
           git checkout -qb side; commit key $SECRET; commit s 1; git checkout -q $BRANCH; commit b 1; git merge -q side -m Join
           commit README.md clean; echo $SECRET >.env; echo 1 >c"#,
    );
    assert!(!world.all_content().contains(SECRET));
    assert_eq!(changes(&world), "MREADME.md Aa Ab Ac Afirst As");
    assert_says(world.remote("log --format='%an: %s' $BRANCH"), "Ada: Use ***");
    assert_says(world.remote("rev-list $BRANCH"), &world.host("cat first"));
    assert_eq!(world.branches(), format!("{BRANCH} trunk"));
    assert_eq!(withheld(&rescue)[..3], [(".env", Secret), ("README.md", Secret), ("key", Secret)]);
    assert_eq!(world.agent("git status --porcelain; git fsck --no-dangling"), "?? .env\n?? key");
}

#[test]
fn a_value_that_a_file_already_held_does_not_block_its_edit() {
    let world = World::new();
    world.host("cd other; commit fixtures $SECRET; git push -q origin trunk");
    let rescue = after(&world, "echo more >>fixtures; cp fixtures copy; echo 1 >>copy");
    assert_eq!((changes(&world).as_str(), withheld(&rescue)), ("Acopy Mfixtures", vec![]));
}

#[test]
fn only_keeps_other_paths_in_the_workspace() {
    let mut world = World::new();
    world.policy.only = vec![RepoPath::new("docs").unwrap()];
    let rescue = after(&world, "commit src/a 1; commit docs/a 1; rm README.md; echo 1 >docs/b");
    assert_eq!(
        (changes(&world), subjects(&world)),
        ("Adocs/a Adocs/b".into(), "Write docs/a, Do the task".into())
    );
    assert_eq!(withheld(&rescue), [("README.md", OutsideOnly), ("src/a", OutsideOnly)]);
    assert_eq!(world.agent("git status --porcelain"), " D README.md\n?? src/");
}

#[test]
fn injected_files_reach_no_commit_and_do_not_hold_the_workspace() {
    let mut world = World::new();
    world.policy.injected = vec![stowbox_git::Injected {
        path: RepoPath::new("AGENTS.md").unwrap(),
        content: b"Injected instructions\n".into(),
    }];
    let rescue = after(&world, "echo Injected instructions >AGENTS.md; git add -Af; commit a 1");
    assert_eq!((changes(&world).as_str(), rescue.work_remains), ("Aa", false));
}

#[test]
fn without_a_usable_history_the_files_go_onto_the_last_push_as_a_draft() {
    for (damage, remains) in [
        ("rm -rf .git", false),
        ("rm -rf .git; git init -q; git add -A; git commit -qm Anew", true),
        ("echo junk >.git/HEAD", true),
        ("rm .git/HEAD; mkfifo .git/HEAD", true),
        ("rm -f .git/objects/pack/*", true),
    ] {
        let world = World::new();
        let repo = world.start();
        let _gateway = world.serve(&repo);
        world.agent(&format!("commit a 1; git push -q; commit b 1; echo $SECRET >.env; {damage}"));
        let (rescue, _) = world.finish(&repo);
        assert_eq!(rescue.unfinished, Some(Unfinished::HistoryUnusable), "{damage}");
        assert_eq!(
            (changes(&world), subjects(&world)),
            ("Aa Ab".into(), "Write a, Do the task".into())
        );

        world.agent("rm .env");
        assert_eq!(world.finish(&world.reopen()).0.work_remains, remains, "{damage}");
    }
}

#[test]
fn an_emptied_tree_is_reported_and_not_pushed() {
    for script in ["rm -r * .gitignore", "rm -rf * .git*", "git rm -qr .; git commit -qm Nothing"] {
        let world = World::new();
        let rescue = after(&world, script);
        assert_eq!((withheld(&rescue), &rescue.commit), (vec![(".", Emptied)], &None), "{script}");
        assert_eq!((world.branches(), world.files("trunk")), ("trunk".into(), BASE_FILES.into()));
    }
}

#[test]
fn a_rescue_interrupted_at_any_step_ends_with_the_same_result() {
    let world = World::new();
    world.start();
    world.agent(&format!("{CONFLICT}; commit key $SECRET; ! git rebase side; echo 1 >new"));
    // The commit's date is fixed once the state file has it, so each trial starts from that point.
    let repo = world.reopen();
    world.host("cp -a project saved");
    let expected = world.rescue_in(&repo, &world.sandbox()).unwrap();
    assert_eq!((expected.side_branches.len(), withheld(&expected)), (1, vec![("key", Secret)]));
    for steps in 0.. {
        world.host("rm -rf project; cp -a saved project");
        let sandbox = world.sandbox();
        sandbox.spawns_left.set(steps);
        let was_interrupted = world.rescue_in(&world.reopen(), &sandbox).is_err();
        assert_eq!(
            world.rescue_in(&world.reopen(), &world.sandbox()).unwrap(),
            expected,
            "after {steps} steps"
        );
        if !was_interrupted {
            break;
        }
    }
}
