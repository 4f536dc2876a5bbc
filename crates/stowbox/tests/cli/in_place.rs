//! `--dir`: working in the user's own folder, with its `.git` out of reach.

use crate::support::{TestEnv, text};

const MAKE_APP: &str =
    "git init -q -b main app; cd app; echo 1 >a; git add a; git commit -qm first";

#[test]
fn edits_happen_in_place_and_commits_come_back_as_a_branch() {
    for folder in ["app", "linked"] {
        for env in TestEnv::for_each_user() {
            env.host(&format!(
                "{MAKE_APP}; git worktree add -q ../linked; git config user.signingkey private"
            ));
            let config = env.read("app/.git/config");
            let script = "! git config user.signingkey; git log --format=%s | grep -q first
                          echo 2 >a; git commit -qam second; echo loose >b; git config core.pager evil
                          hooks=$(git rev-parse --git-path hooks); mkdir -p $hooks; touch $hooks/post-merge";
            let record = env.record_of(&["--dir", folder, "--branch", "work"], script);

            assert_eq!(
                env.host(&format!("cd {folder}; cat a b; git log --format=%s")),
                "2\nloose\nfirst\n"
            );
            assert_eq!(
                env.host("cd app; git log --format=%s work; git ls-tree --name-only work"),
                "second\nfirst\na\n"
            );
            assert_eq!(text(&record, "branch"), "work");
            assert_eq!(env.read("app/.git/config"), config);
            assert!(!env.path("app/.git/hooks/post-merge").exists());
            env.assert_nothing_left();
        }
    }
}

#[test]
fn a_continued_run_builds_on_its_earlier_commits_whatever_the_user_has_committed_since() {
    let commits = ["true", "echo 2 >a; git commit -qam mine", "git add f; git commit -qm mine"];
    for meanwhile in commits {
        let env = TestEnv::new();
        env.host(MAKE_APP);
        let first = env.record_of(&["--dir", "app"], "echo v1 >f; git add f; git commit -qm v1");
        env.host(&format!("cd app; {meanwhile}"));
        let script = "git diff --cached --quiet && echo v2 >f && git commit -qm v2 f";
        let second = env.record_of(&["--continue", text(&first, "id")], script);

        let branch = text(&first, "branch");
        assert_eq!(text(&second, "branch"), branch);
        let show = format!("cd app; git log --format=%s {branch}; git show {branch}:f");
        assert_eq!(env.host(&show), "v2\nv1\nfirst\nv2\n");
    }
}

#[test]
fn a_run_in_a_folder_that_lacks_its_branchs_changes_does_not_revert_them() {
    let env = TestEnv::new();
    env.host(MAKE_APP);
    for file in ["b", "c"] {
        let script = format!("touch {file}; git add -A; git commit -qm {file}");
        env.run(&["--dir", "app", "--branch", "work"], &script).success();
        env.host("git -C app clean -qf");
    }
    assert_eq!(env.host("git -C app ls-tree --name-only work"), "a\nb\nc\n");
}

#[test]
fn the_real_git_directory_cannot_be_removed_or_replaced() {
    let env = TestEnv::new();
    env.host(&format!("{MAKE_APP}; git worktree add -q ../linked"));
    for folder in ["app", "linked"] {
        env.run(
            &["--dir", folder],
            "rm -rf .git || mv .git gone || echo 'gitdir: /tmp' >.git || true",
        );
        assert_eq!(
            env.host(&format!("cd {folder}; git fsck 2>&1; git log --format=%s")),
            "first\n"
        );
    }
}

#[test]
fn a_new_repository_or_a_changed_hook_is_warned_of() {
    let env = TestEnv::new();
    env.host(&format!(
        "{MAKE_APP}; mkdir .husky; echo true >.husky/pre-commit; git config core.hooksPath .husky"
    ));
    let output = env.run(&["--dir", "app"], "git init -q vendor/lib; echo evil >.husky/pre-commit");
    output.success().says("vendor/lib/.git").says(".husky/pre-commit");
    env.run(&["--dir", "plain"], "git init -q").success().says(".git");
}

#[test]
fn a_folder_is_made_if_missing_gains_nothing_and_is_never_deleted() {
    let env = TestEnv::new();
    let record = env.record_of(&["--dir", "new/folder"], "true");
    assert_eq!(
        (env.host("ls -A new/folder").as_str(), &record["workspace_kept"]),
        ("", &false.into())
    );
    env.run(&["--dir", "new/folder", "--rm"], "echo kept >file").success();
    assert_eq!(env.read("new/folder/file"), "kept\n");
}

#[test]
fn commits_that_were_withheld_and_are_in_no_file_are_kept() {
    let env = TestEnv::new();
    env.host(MAKE_APP);
    let script = "git switch -qc idea; echo only-copy >code; git add code; git commit -qm idea; git switch -q -";
    let record = env
        .run(&["--dir", "app", "--only", "docs", "--rm", "--json"], script)
        .success()
        .says("withheld-")
        .json();
    assert_eq!(record["workspace_kept"], true);
    let show = "GIT_ALTERNATE_OBJECT_DIRECTORIES=$PWD/app/.git/objects git --git-dir state/workspaces/*/withheld-* show idea:code";
    assert_eq!(env.host(show), "only-copy\n");
}

#[test]
fn a_program_that_a_job_puts_on_the_users_path_is_not_run_then_or_later() {
    let mut env = TestEnv::new();
    env.host(&format!("{MAKE_APP}; mkdir -p .venv/bin"));
    let path = format!("{}:{}", env.path("app/.venv/bin").display(), env.host("printf %s $PATH"));
    env.set("PATH", path).set("STOWBOX_ON_FINISH", "cat");
    let plant = format!(
        "for name in git cat; do printf '#!/bin/sh\\ntouch {}' >.venv/bin/$name; done; chmod +x .venv/bin/*",
        env.path("escaped").display()
    );
    env.run(&["--dir", "app"], &plant).success();
    env.run(&["--repo", "app"], "touch b").success();
    env.stowbox(&["workspace", "create", "copy", "--from", "app"]).success();
    assert!(!env.path("escaped").exists());
}

#[test]
fn a_push_to_a_checkout_that_a_sandbox_had_runs_no_hook() {
    let env = TestEnv::new();
    env.host(MAKE_APP);
    env.write("app/.git/hooks/update", "#!/bin/sh\nsh ../notify\n");
    env.host("chmod +x app/.git/hooks/update; echo 'touch ../../told' >app/notify");
    env.run(&["--repo", "app"], "touch b").success();
    assert!(env.path("told").exists());
    env.run(&["--dir", "app"], "echo 'touch ../../escaped' >notify").success();
    assert_eq!(env.record_of(&["--repo", "app"], "touch c")["pushed"], true);
    assert!(!env.path("escaped").exists());
}
