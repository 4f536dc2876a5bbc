//! Changes to CI definitions, which would run with the repository's CI secrets.

use crate::support::{Remote, TestEnv};

const WORKFLOW: &str = ".github/workflows/ci.yml";
const EDIT: &str = "mkdir -p .github/workflows; echo 'on: push' >.github/workflows/ci.yml; touch a
                    git add -A; git commit -qm Both";

#[test]
fn a_workflow_is_held_back_and_named_until_the_flag_is_given() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    let options = ["--repo", &remote.path, "--branch", "work", "--workspace", "w"];
    (env.run(&options, &format!("{EDIT}; ! git push")).success())
        .says(&format!("({WORKFLOW}: is a CI definition, which needs --allow-ci-changes)"))
        .says(&format!("kept out of the branch: {WORKFLOW}"));
    assert_eq!(remote.files(&env, "work"), ["README.md", "a"]);

    env.run(&[&options[..], &["--allow-ci-changes"]].concat(), "true").success();
    assert_eq!(remote.files(&env, "work"), [WORKFLOW, "README.md", "a"]);
}

#[test]
fn a_folder_s_own_branch_may_have_one() {
    let env = TestEnv::new();
    env.host("git init -q app; git -C app commit -q --allow-empty -m first");
    env.run(&["--dir", "app", "--branch", "work"], EDIT).success();
    assert_eq!(env.host(&format!("git -C app show work:{WORKFLOW}")), "on: push\n");
}
