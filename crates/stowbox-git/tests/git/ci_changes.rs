use stowbox_git::Reason::CiDefinition;

use crate::world::*;

const WORKFLOW: &str = ".github/workflows/ci.yml";

fn world_with_a_workflow() -> World {
    let world = World::new();
    world.host(&format!("cd other; commit {WORKFLOW} 'on: push'; git push -q origin trunk"));
    world
}

#[test]
fn every_way_to_change_a_definition_is_refused_with_the_flag() {
    let world = world_with_a_workflow();
    let _gateway = world.serve(&world.start());
    for change in [
        "commit .github/workflows/ci.yml edited",
        "commit .GitHub/Workflows/new.yml 1",
        "commit .gitlab-ci.yml 1; git rm -q .gitlab-ci.yml; commit a 1",
        "git rm -qr .github; commit a 1",
        "git mv .github/workflows/ci.yml parked.yml; commit a 1",
        "git mv README.md .github/workflows/readme.yml; commit a 1",
        "chmod +x .github/workflows/ci.yml; git commit -qam Mode",
        "ln -s docs .gitea; git add .gitea; commit a 1",
        // The merge takes the workflow's absence from a commit that the remote has.
        "git reset -q --hard $(git commit-tree -p HEAD -p HEAD~ -m Merge HEAD~^{tree})",
    ] {
        let refusal =
            world.refused(&format!("git reset -q --hard origin/trunk; {change}; git push"));
        assert_says(refusal, "--allow-ci-changes");
    }
    assert_eq!(world.branches(), "trunk");
}

#[test]
fn the_base_s_own_changes_may_be_merged_but_not_undone() {
    let world = world_with_a_workflow();
    let _gateway = world.serve(&world.start());
    world.host(&format!("cd other; commit {WORKFLOW} newer; git push -q origin trunk"));
    world.agent("commit .github/CODEOWNERS @sam; git push -q; git fetch -q");
    assert_says(world.refused("git merge -q -s ours origin/trunk; git push"), WORKFLOW);
    world.agent("git reset -q --hard HEAD~; git merge -q origin/trunk; git push -q");
    assert_eq!(world.remote("diff --name-only trunk $BRANCH"), ".github/CODEOWNERS");
}

#[test]
fn the_rescue_leaves_definitions_out_of_every_branch() {
    let world = world_with_a_workflow();
    let repo = world.start();
    world.agent(
        "git checkout -qb idea; commit Jenkinsfile 1; commit idea 1; git checkout -q $BRANCH
         commit a 1; rm -r .github; ln -s docs .github",
    );
    let (rescue, _) = world.finish(&repo);
    let held = [".github", WORKFLOW, "Jenkinsfile"].map(|path| (path, CiDefinition));
    assert_eq!((withheld(&rescue), rescue.work_remains), (held.to_vec(), true));
    assert_eq!(world.remote("diff --name-only trunk $BRANCH"), "a");
    assert_eq!(world.remote("diff --name-only trunk $BRANCH--idea"), "idea");
}

#[test]
fn the_flag_lets_definitions_through() {
    let mut world = world_with_a_workflow();
    world.policy.allow_ci_changes = true;
    let repo = world.start();
    let _gateway = world.serve(&repo);
    world.agent("commit .gitlab-ci.yml 1; git push -q; rm -r .github");
    assert_eq!(withheld(&world.finish(&repo).0), []);
    let changed = world.remote("diff --name-only trunk $BRANCH");
    assert_eq!(changed, format!("{WORKFLOW}\n.gitlab-ci.yml"));
}
