//! What other people do to a thread's branch is never undone.

use serde_json::json;

use super::Scene;
use crate::support::{Gitea, TestEnv, text, wait_until};

#[test]
fn a_rewind_past_someone_elses_commit_keeps_it_and_takes_back_the_threads_own() {
    let scene = Scene::new();
    scene.start("true");
    let start = scene.checkpoint();
    scene.follow_up("commit a");
    let after_a = scene.checkpoint();
    scene.follow_up("commit b");
    let theirs = scene.they_push("work", "touch theirs");
    scene.follow_up("commit c");

    scene.rewind(&after_a);
    let record = scene.follow_up("test -e theirs; test ! -e b; commit d; git push -q");
    assert!(Scene::warns(&record, "Take back commits"), "{record:#}");
    scene.assert_holds("a d theirs");
    assert!(!scene.subjects().contains("Write c"));
    scene.assert_keeps(&theirs);

    // A rebase drops merges, so it would bring back whatever only a merge had taken out.
    scene.they_push("main", "touch newer");
    scene.follow_up("git rebase -q origin/main");
    scene.assert_holds("a d theirs");

    scene.rewind(&start);
    scene.follow_up("true");
    scene.assert_holds("theirs");
}

#[test]
fn a_rebase_with_an_equal_copy_of_someone_elses_commit_replaces_the_branch() {
    for push in ["git push -qf", "true"] {
        let scene = Scene::new();
        scene.start("commit a");
        let after_a = scene.checkpoint();
        scene.they_push("work", "echo theirs >>README.md");
        let newer = scene.they_push("main", "sed -i '1i newer' README.md");
        let record = scene.follow_up(&format!("git rebase -q origin/main; commit b; {push}"));
        assert_eq!(scene.subjects(), "Write a, theirs, Write b");
        assert!(!Scene::warns(&record, "commit"), "{record:#}");
        scene.assert_keeps(&newer);

        // The copy is as much theirs as the original was.
        scene.rewind(&after_a);
        scene.follow_up("true");
        scene.assert_holds("README.md a");
        assert_eq!(scene.git("show work:README.md"), "newer\nhello\ntheirs");
    }
}

#[test]
fn a_rebase_that_alters_someone_elses_commit_keeps_the_original_and_says_so() {
    for edit in [
        "echo ours >a; git commit -qa --amend --no-edit",
        "git commit -q --amend -m theirs -m More",
    ] {
        let scene = Scene::new();
        scene.start("commit a");
        let theirs = scene.they_push("work", "echo theirs >a");
        let newer = scene.they_push("main", "touch newer");
        let record = scene.follow_up(&format!(
            "git rebase -q origin/main; {edit}; commit a last
             if git push -f 2>/tmp/refusal; then exit 1; fi; grep -q 'other people' /tmp/refusal"
        ));
        scene.assert_holds("a");
        assert_eq!(scene.git("show work:a"), "last");
        [theirs, newer].iter().for_each(|commit| scene.assert_keeps(commit));
        assert!(Scene::warns(&record, "Merge the run's work into work"), "{record:#}");
    }
}

#[test]
fn commits_that_a_force_push_takes_out_of_the_workspace_are_named() {
    let scene = Scene::new();
    let first = scene.start("commit a; commit b");
    let old = &text(&first, "commit")[..7];
    scene.they_run(
        "git reset -q --hard origin/main; touch t; git add t; git commit -qm t; git push -qf",
    );
    let record = scene.follow_up(&format!("test ! -e a; git cat-file -e {old}:b"));
    assert!(Scene::warns(&record, &format!("took 2 commits (see `git log {old}")), "{record:#}");
}

#[test]
fn commits_that_someone_removed_or_amended_stay_so() {
    let rewrites = [
        ("git reset -q --hard HEAD~", "a d"),
        ("git mv b renamed; git commit -q --amend --no-edit", "a d renamed"),
        ("git rebase -q --onto HEAD~2 HEAD~", "b d"),
    ];
    for (rewrite, files) in rewrites {
        for is_during_the_run in [false, true] {
            let scene = Scene::new();
            let removed = scene.start("commit a; commit b");
            let rewrite = || scene.they_run(&format!("{rewrite}; git push -qf"));
            if is_during_the_run {
                scene.sandbox();
                rewrite();
                scene.exec("commit d; git fetch -q; ! git push -qf 2>/dev/null");
                scene.env.stowbox(&["stop", "shop"]).success();
            } else {
                rewrite();
                scene.follow_up("commit d; git push -q");
            }
            scene.assert_holds(files);
            scene.follow_up("true");
            scene.assert_holds(files);
            assert!(!scene.git("rev-list work").contains(text(&removed, "commit")));
            let in_workspace = scene.env.project_file("shop", "b").exists();
            assert_eq!(in_workspace, files.contains('b'), "{files}");
        }
    }
}

#[test]
fn work_that_conflicts_waits_beside_the_one_pull_request_until_it_is_merged() {
    let scene = Scene::new();
    scene.start("commit a");
    scene.sandbox();
    scene.exec("commit a ours");
    let theirs = scene.they_push("work", "echo theirs >a");
    scene.env.stowbox(&["stop", "shop"]).success().says("work--rescue");
    let idle = scene.follow_up("true");
    let note = "origin/work (it conflicts with the workspace's commits in a)";
    assert!(Scene::warns(&idle, note), "{idle:#}");
    assert_eq!(scene.git("show work:a work--rescue:a"), "theirs\nours");
    assert!(text(&scene.forge.pull_request(), "body").contains("work--rescue"));

    let record = scene.follow_up("git merge -q origin/work >/dev/null || commit a both");
    assert_eq!((text(&record, "branch"), &*scene.git("show work:a")), ("work", "both"));
    assert!(!Scene::warns(&record, "not merged"), "{record:#}");
    scene.assert_keeps(&theirs);
    assert!(!text(&scene.forge.pull_request(), "body").contains("work--rescue"));
}

#[test]
fn a_thread_that_was_merged_starts_anew_from_the_base() {
    let merges = [
        "git merge -q --squash work; git commit -qm Squashed",
        "git commit -q --allow-empty -m Other; git cherry-pick main..work",
        "git merge -q --no-ff --no-edit work",
    ];
    let endings = ["true", "git push -q origin :work"];
    for (merge, ending) in merges.iter().flat_map(|merge| endings.map(|ending| (merge, ending))) {
        let scene = Scene::new();
        scene.start("commit a; commit b");
        scene.they_push("work", "touch theirs");
        scene.they_run(&format!(
            "git checkout -q main; {merge}; git rm -q a; echo later >b; git commit -qam Later
             git push -q origin main; {ending}"
        ));
        let idle = scene.follow_up("test ! -e a; grep -q later b");
        assert_eq!(idle["pushed"], false, "{merge}; {ending}");
        scene.follow_up("commit d; git push -q");
        assert_eq!(scene.subjects(), "Write d", "{merge}; {ending}");
    }
}

#[test]
#[ignore = "needs Gitea: run scripts/test"]
fn a_squash_of_work_that_a_reviewer_edited_first_is_recognised_on_gitea() {
    let mut env = TestEnv::new();
    let gitea = Gitea::new(&mut env);
    let first = env.record_of(&gitea.options(), "echo ours >a");
    let (branch, url) =
        (text(&first, "branch"), gitea.url.replace("://", &format!("://x:{}@", gitea.token)));
    env.host(&format!("git clone -qb {branch} {url} theirs; cd theirs; echo theirs >a; git commit -qam Edit; git push -q"));
    let edited = env.host("git -C theirs rev-parse HEAD");
    wait_until("Gitea has checked the edit", || {
        let pull_request = gitea.pull_request();
        pull_request["mergeable"] == true && pull_request["head"]["sha"] == edited.trim()
    });
    let squash = json!({"Do": "squash", "delete_branch_after_merge": true});
    gitea.api("pulls/1/merge", Some(squash));

    let second = env.record_of(&["--continue", text(&first, "id")], "grep -q theirs a; touch d");
    assert!(text(&second, "pull_request").ends_with("/2"), "{second:#}");
    assert_eq!(gitea.copy(&env).git(&env, &format!("diff --name-only main...{branch}")), "d");
}

#[test]
fn a_merge_while_a_sandbox_runs_is_not_offered_again() {
    for ending in ["true", "git push -q origin :work"] {
        let scene = Scene::new();
        scene.sandbox();
        scene.env.run(&["--in", "shop"], "touch a b").success();
        scene.they_run(&format!(
            "git checkout -q main; git merge -q --squash work; git commit -qm Squashed
             git rm -q b; git commit -qm Later; git push -q origin main; {ending}"
        ));
        scene.env.run(&["--in", "shop"], "echo edited >a").success();
        scene.env.run(&["--in", "shop"], "touch d").success();
        scene.env.stowbox(&["stop", "shop"]).success();
        assert_eq!(scene.git("diff --name-status main...work"), "M\ta\nA\td", "{ending}");
        scene.follow_up("test ! -e b; touch e");
        assert_eq!(scene.git("diff --name-status main...work"), "M\ta\nA\td\nA\te", "{ending}");
    }
}

#[test]
fn a_merged_thread_whose_workspace_is_gone_is_cloned_from_the_base() {
    let scene = Scene::new();
    let first = scene.env.record_of(&scene.forge.options(&["--rm"]), "touch a");
    scene.they_run(
        "git checkout -q main; git merge -q --squash work; git commit -qm Squashed; git push -q",
    );
    scene.env.record_of(&["--continue", text(&first, "id")], "touch d");
    assert_eq!(scene.git("diff --name-only main...work"), "d");
}

#[test]
fn a_branch_that_was_deleted_unmerged_is_pushed_again_whole() {
    let scene = Scene::new();
    scene.start("commit a");
    scene.git("branch -D work");
    scene.they_push("main", "touch newer");
    scene.follow_up("commit d");
    assert_eq!(scene.git("diff --name-only main...work"), "a\nd");
}
