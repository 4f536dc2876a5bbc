//! From a repository to a pushed branch: the gateway and the rescue.

use serde_json::{Value, json};

use crate::support::{Remote, TestEnv, text};

/// Runs `script` on a new remote, and returns what a test needs to look at the result.
fn run_on_remote(options: &[&str], script: &str) -> (TestEnv, Remote, Value) {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    let record = env.record_of(&[&["--repo", &remote.path], options].concat(), script);
    (env, remote, record)
}

fn warnings(record: &Value) -> String {
    record["warnings"].to_string()
}

#[test]
fn commits_and_uncommitted_files_reach_a_branch_named_for_the_task() {
    for env in TestEnv::for_each_user() {
        let remote = Remote::new(&env);
        let script = "echo 1 >a; git add a; git commit -qm 'Add a'; echo 2 >b";
        let record =
            env.record_of(&["--repo", "remote.git", "--task", "Fix the login bug"], script);
        let branch = text(&record, "branch");
        assert_eq!(branch, format!("stowbox/fix-the-login-bug-{}", &text(&record, "id")[..4]));
        assert_eq!(remote.files(&env, branch), ["README.md", "a", "b"]);
        let log = remote.git(&env, &format!("log --format='%s, by %an <%ae>' main..{branch}"));
        assert_eq!(
            log,
            "Fix the login bug, by stowbox <agent@stowbox.invalid>\nAdd a, by stowbox <agent@stowbox.invalid>"
        );
        assert_eq!((&record["pushed"], &record["pull_request"]), (&json!(true), &json!(null)));
        env.assert_nothing_left();
    }
}

#[test]
fn a_run_that_changes_nothing_pushes_nothing_and_leaves_no_trace() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    let output = env
        .run(&["--repo", &remote.path, "-w", "demo", "--json"], "git status --porcelain --ignored");
    let record = output.success().says("no changes").json();
    assert_eq!((&record["branch"], &record["commit"]), (&json!(null), &json!(null)));
    assert_eq!(remote.refs(&env), ["main"]);
    assert_eq!(
        env.host("cd state/workspaces/demo; ls -A project home"),
        "home:\n\nproject:\n.git\nREADME.md\n"
    );
}

#[test]
fn inside_only_the_runs_own_branch_can_be_pushed() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    remote.push(&env, "other", "touch theirs");
    let id = env.create(&["--repo", &remote.path, "--branch", "mine"]);
    assert_eq!(env.exec(&id, "git remote get-url origin").success().stdout().trim(), remote.path);
    env.exec(&id, "touch a; git add a; git commit -qm a; git tag v1; git push; git push origin HEAD:refs/heads/mine--idea").success();
    assert_eq!(remote.files(&env, "mine"), ["README.md", "a"]);
    for target in ["HEAD:main", "v1", ":other", ":mine"] {
        env.exec(&id, &format!("git push origin {target}"))
            .exits_with(1)
            .says("rejected")
            .says("mine");
    }
    assert_eq!(remote.refs(&env), ["main", "mine", "mine--idea", "other"]);
    assert_eq!(remote.files(&env, "main"), ["README.md"]);
}

#[test]
fn hooks_locks_and_hostile_configuration_cannot_stop_the_rescue_or_run_on_the_host() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    let escape = env.path("escaped").display().to_string();
    let script = format!(
        "mkdir -p .git/hooks
         for hook in pre-commit pre-push reference-transaction; do
           printf '#!/bin/sh\\ntouch {escape}; echo spoilt >work; sleep 300; exit 1' >.git/hooks/$hook; chmod +x .git/hooks/$hook
         done
         git config core.fsmonitor .git/hooks/pre-commit; echo good >work; touch .git/index.lock"
    );
    let record = env.record_of(&["--repo", &remote.path], &script);
    assert_eq!(remote.file(&env, text(&record, "branch"), "work"), "good");
    assert!(!env.path("escaped").exists());
}

#[test]
fn commits_on_another_branch_or_a_detached_head_are_pushed() {
    for switch in ["git switch -qc mine", "git switch -q --detach"] {
        let (env, remote, record) =
            run_on_remote(&[], &format!("{switch}; touch a; git add a; git commit -qm 'Add a'"));
        assert_eq!(
            remote.git(&env, &format!("log --format=%s main..{}", text(&record, "branch"))),
            "Add a"
        );
    }
}

#[test]
fn branches_and_stashes_left_behind_go_to_side_branches() {
    let script =
        "git switch -qc idea; touch idea; git add idea; git commit -qm idea; git switch -q -
                  echo stashed >README.md; git stash -q; touch main-work";
    let (env, remote, record) = run_on_remote(&["--branch", "work"], script);
    let sides: Vec<_> =
        record["side_branches"].as_array().unwrap().iter().map(|side| text(side, "name")).collect();
    assert_eq!(remote.files(&env, "work--idea"), ["README.md", "idea"]);
    let stash = sides.iter().find(|name| name.contains("stash")).unwrap();
    assert_eq!(remote.file(&env, stash, "README.md"), "stashed");
}

#[test]
fn a_repository_inside_the_project_is_saved_as_files() {
    let script = "git init -q a; echo 1 >a/file; git init -q b; cd b; echo 2 >file; git add .; git commit -qm inner";
    let (env, remote, record) = run_on_remote(&["--branch", "work"], script);
    assert_eq!(remote.files(&env, "work"), ["README.md", "a/file", "b/file"]);
    assert!(warnings(&record).contains("a was a repository of its own"), "{record:#}");
}

#[test]
fn an_oversized_file_and_a_package_cache_stay_behind_and_are_named() {
    let script =
        "truncate -s 150M huge.bin; mkdir -p node_modules/x; touch node_modules/x/index.js small";
    let (env, remote, record) = run_on_remote(&["--branch", "work", "--rm"], script);
    assert_eq!(remote.files(&env, "work"), ["README.md", "small"]);
    assert!(
        warnings(&record).contains("huge.bin") && warnings(&record).contains("node_modules"),
        "{record:#}"
    );
    assert!(env.project_file(text(&record, "workspace"), "huge.bin").exists());
}

#[test]
fn only_the_named_paths_reach_the_branch() {
    let script = "mkdir docs; touch docs/a src; git add .; git commit -qm both; ! git push 2>/dev/null; touch docs/b docs2";
    for only in ["docs/", "docs/*"] {
        let (env, remote, record) = run_on_remote(&["--branch", "work", "--only", only], script);
        assert_eq!(remote.files(&env, "work"), ["README.md", "docs/a", "docs/b"]);
        assert!(warnings(&record).contains("docs2"), "{record:#}");
        env.run(&["--repo", &remote.path, "--only", "docs/*.md"], "true")
            .exits_with(125)
            .says("is a pattern");
    }
}

#[test]
fn what_someone_else_pushed_meanwhile_is_never_lost() {
    for (theirs, is_diverted) in [("echo theirs >other", false), ("echo theirs >ours", true)] {
        let env = TestEnv::new();
        let remote = Remote::new(&env);
        let id = env.create(&["--repo", &remote.path, "--branch", "work"]);
        env.exec(&id, "echo ours >ours").success();
        remote.push(&env, "work", theirs);
        let their_commit = remote.git(&env, "rev-parse work");
        let record = env.stowbox(&["stop", &id, "--json"]).success().json();
        remote.git(&env, &format!("merge-base --is-ancestor {their_commit} work"));
        assert_eq!(remote.file(&env, text(&record, "branch"), "ours"), "ours");
        assert_eq!(record["branch"] != "work", is_diverted);
    }
}

#[test]
fn any_branch_name_that_git_accepts_works_and_generated_ones_are_valid() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    for options in [
        ["--branch", "fix/#12+a"],
        ["--branch", "feat(x)"],
        ["--task", "../Fix: it?.lock"],
        ["--task", "🙂🙂"],
    ] {
        let record = env.record_of(&[&["--repo", &remote.path], &options[..]].concat(), "touch a");
        assert_eq!(remote.files(&env, text(&record, "branch")), ["README.md", "a"]);
    }
    env.run(&["--repo", &remote.path, "--branch", "a..b"], "true").exits_with(2);
}

#[test]
fn the_default_branch_a_given_base_and_an_existing_branch_are_followed() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    remote.git(&env, "branch -m main trunk");
    remote.push(&env, "release", "touch released");
    assert_eq!(
        env.record_of(&["--repo", &remote.path], "test ! -e released; touch a")["base"],
        "trunk"
    );
    let options = ["--repo", &remote.path, "--base", "release", "--branch", "work"];
    assert_eq!(env.record_of(&options, "touch first")["base"], "release");
    env.record_of(&options, "touch second");
    assert_eq!(remote.files(&env, "work"), ["README.md", "first", "released", "second"]);
}

#[test]
fn a_named_workspace_is_taken_up_again_with_what_it_held() {
    let env = TestEnv::new();
    let remote = Remote::with(&env, "remote.git", "echo cache >.gitignore");
    let options = ["--repo", &remote.path, "-w", "demo", "--branch", "work"];
    env.record_of(&options, "touch first cache");
    remote.push(&env, "work", "touch theirs");
    env.record_of(&options, "test -e cache; test -e theirs; touch second");
    assert_eq!(remote.files(&env, "work"), [".gitignore", "first", "second", "theirs"]);
}

#[test]
fn an_empty_remote_stops_the_run_before_the_job() {
    let env = TestEnv::new();
    env.host("git init -q --bare empty.git");
    let output = env.run(&["--repo", "empty.git"], "echo started").exits_with(125).says("empty");
    assert_eq!(output.stdout(), "");
    env.assert_nothing_left();
}

#[test]
fn a_checkout_that_serves_as_the_remote_is_left_as_it_was() {
    let env = TestEnv::new();
    env.host(
        "git init -q -b main app; cd app; echo 1 >a; git add a; git commit -qm a; echo dirty >a",
    );
    let look = "cd app; git status --porcelain --branch; cat a";
    let before = env.host(look);
    env.record_of(&["--repo", "app", "--branch", "work"], "echo 2 >a");
    assert_eq!(env.host(look), before);
    assert_eq!(env.host("git -C app show work:a"), "2\n");
}

#[test]
fn a_push_that_fails_for_a_while_is_delivered_by_a_sweep() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    let run = env.start_run(
        &["--repo", &remote.path, "--branch", "work", "--rm", "--json"],
        "touch work; cat",
    );
    env.wait_for_file("work");
    env.host("mv remote.git away.git");
    let record = run.finish().exits_with(75).says("stowbox deliver").json();
    assert_eq!((text(&record, "state"), &record["exit_code"]), ("undelivered", &json!(0)));
    assert!(env.project_file(text(&record, "workspace"), "work").exists());
    assert_eq!(env.ps().len(), 1);

    env.host("mv away.git remote.git");
    env.stowbox(&["sweep"]).success();
    assert_eq!(remote.files(&env, "work"), ["README.md", "work"]);
    assert!(!env.project_file(text(&record, "workspace"), "").exists());
    env.assert_nothing_left();
}

#[test]
fn a_refused_push_waits_for_deliver() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    let hook = env
        .write("remote.git/hooks/pre-receive", "#!/bin/sh\necho frozen for the release; exit 1\n");
    let output =
        env.run(&["--repo", &remote.path, "--branch", "work", "--json", "-q"], "touch work");
    let record = output.exits_with(75).says("frozen for the release").json();
    env.stowbox(&["deliver", text(&record, "id")]).exits_with(75);
    std::fs::remove_file(hook).unwrap();
    env.stowbox(&["sweep"]).success();
    assert_eq!(remote.refs(&env), ["main"]);
    env.stowbox(&["deliver", text(&record, "id")]).success();
    assert_eq!(remote.files(&env, "work"), ["README.md", "work"]);
    env.assert_nothing_left();
}
