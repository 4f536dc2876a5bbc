//! `--read-only`.

use crate::support::{Remote, TestEnv, text};

const EDITS: &str = "echo edited >README.md; touch committed; git add -A; git commit -qm edits
                     git branch side; touch stashed; git stash -qu; touch new; echo kept >~/note";

#[test]
fn nothing_is_pushed_then_or_by_a_later_run() {
    for is_follow_up in [false, true] {
        let env = TestEnv::new();
        let remote = Remote::new(&env);
        let on_work = ["--repo", &remote.path, "--branch", "work"];
        let first = is_follow_up.then(|| env.record_of(&on_work, "touch a"));
        let start =
            first.as_ref().map_or(on_work.to_vec(), |it| vec!["--continue", text(it, "id")]);
        let before = remote.git(&env, "for-each-ref");

        let options = [&start[..], &["--read-only", "--json"]].concat();
        let output = env.run(&options, &format!("{EDITS}; git push || true")).success();
        let record = output
            .says("this run is read-only")
            .says("edits to README.md, committed, new were undone")
            .json();
        assert!(record["read_only"] == true && record["commit"].is_null(), "{record:#}");
        assert_eq!(remote.git(&env, "for-each-ref"), before);

        env.run(&["--continue", text(&record, "id")], "cp ~/note b").success();
        let expected =
            if is_follow_up { &["README.md", "a", "b"][..] } else { &["README.md", "b"] };
        assert_eq!(remote.files(&env, "work"), expected);
        assert_eq!(remote.file(&env, "work", "README.md"), "hello");
        assert_eq!(remote.refs(&env), ["main", "work"]);
    }
}

#[test]
fn the_edits_are_undone_after_a_crash_too() {
    for point in ["before-withdraw", "before-undo", "after-undo"] {
        let env = TestEnv::new();
        let remote = Remote::new(&env);
        env.die_at(point);
        env.run(&["--repo", &remote.path, "-w", "w", "--read-only"], EDITS);
        assert!(env.path("crash-hook.used").exists(), "{point}");
        env.stowbox(&["sweep"]).success();
        let left = env.run(&["-w", "w"], "ls; git status --short; git stash list; cat ~/note");
        assert_eq!(left.success().stdout(), "README.md\nkept\n", "{point}");
        assert_eq!(remote.refs(&env), ["main"]);
    }
}

#[test]
fn earlier_work_and_the_check_outlast_a_read_only_run() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    let options = ["--repo", &remote.path, "--branch", "work", "--check", "test -e a"];
    let first = env.record_of(&options, "touch a");
    let question = env.record_of(&["--continue", text(&first, "id"), "--read-only"], "rm a");
    assert!(question["check"].is_null());
    let next = env.record_of(&["--continue", text(&first, "id")], "touch b");
    assert!(next["check"]["passed"] == true && next["pushed"] == true, "{next:#}");
}

#[test]
fn what_could_not_stay_read_only_is_refused() {
    let env = TestEnv::new();
    env.run(&["--read-only", "--dir", "co"], "true").exits_with(125).says("edit --dir");
    env.run(&["--read-only", "--check", "true"], "true").exits_with(125).says("--check");
}
