use std::num::NonZeroU32;

use stowbox_git::*;

use crate::world::*;

/// A world whose first run has delivered the file `a`.
fn delivered() -> World {
    let world = World::new();
    let repo = world.start();
    world.agent("echo 1 >a");
    world.finish(&repo);
    world
}

fn resume(world: &World, branch: &str) -> Result<(RunRepo, Resumed)> {
    let repo =
        world.create(&world.git(), RepoRequest { branch: branch.parse()?, ..world.request() })?;
    assert_eq!(repo.check_out(&world.project)?, Checkout::Occupied);
    let resumed = repo.resume(&world.sandbox())?;
    Ok((repo, resumed))
}

#[test]
fn a_continued_run_takes_in_what_others_pushed_and_keeps_uncommitted_work() {
    let world = delivered();
    world.host(
        "cd other; git pull -q origin $BRANCH; commit theirs 1; git push -q origin HEAD:$BRANCH",
    );
    world.agent(
        r#"commit local 1; echo 2 >>a; touch .git/index.lock; mkdir .git/hooks
           printf '#!/bin/sh\ntouch %s/ran' $ROOT >.git/hooks/post-merge; chmod +x .git/hooks/*"#,
    );
    let (repo, resumed) = resume(&world, BRANCH).unwrap();
    assert_eq!(resumed, Resumed::default());
    assert_eq!(world.agent("git status --porcelain; cat theirs"), " M a\n1");
    assert!(!world.root.join("ran").exists());

    assert_eq!(world.finish(&repo).1.diverted, None);
    assert_eq!(world.remote("show $BRANCH:a $BRANCH:local"), "1\n2\n1");
}

#[test]
fn commits_that_cannot_be_merged_are_reported_and_nothing_is_lost() {
    for change in ["commit a ours", "echo ours >a"] {
        let world = delivered();
        world.host("cd other; git pull -q origin $BRANCH; commit a theirs; git push -q origin HEAD:$BRANCH");
        world.agent(&format!("{change}; echo 2 >>README.md"));
        let (repo, resumed) = resume(&world, BRANCH).unwrap();
        assert!(resumed.not_merged.is_some());
        assert_eq!(
            world.agent("cat a README.md; git show origin/$BRANCH:a"),
            "ours\nhello\n2\ntheirs"
        );
        assert_eq!(world.finish(&repo).1.diverted, Some(Diverted::Conflict));
    }
}

#[test]
fn a_new_branch_starts_from_the_workspace_and_pushes_only_if_it_changes() {
    let world = delivered();
    world.host("cd other; commit newer 1; git push -q origin trunk");
    world.agent("git checkout -qb old; commit old 1; git checkout -q $BRANCH");
    let (repo, _) = resume(&world, "second").unwrap();
    assert_eq!(world.agent("git branch --show-current; cat a newer"), "second\n1\n1");
    assert_eq!(world.finish(&repo).0, Rescue::default());

    world.agent("echo 1 >b");
    world.finish(&world.reopen());
    assert_eq!(world.branches(), format!("second {BRANCH} trunk"));
}

#[test]
fn work_that_was_squashed_into_the_base_is_not_offered_again() {
    let world = delivered();
    world.host("cd other; commit a 1; git push -q origin trunk :$BRANCH");
    let (repo, _) = resume(&world, "second").unwrap();
    assert_eq!(world.agent("git rev-parse HEAD"), world.remote("rev-parse trunk"));
    assert_eq!(world.finish(&repo).0, Rescue::default());
}

#[test]
fn copies_of_a_workspace_deliver_to_branches_of_their_own() {
    let mut world = World::new();
    world.start();
    for name in ["attempt-1", "attempt-2"] {
        world.host(&format!("cp -a project {name}"));
        world.project = world.root.join(name);
        let (repo, _) = resume(&world, name).unwrap();
        world.agent(&format!("echo {name} >a"));
        world.finish(&repo);
    }
    assert_eq!(world.branches(), "attempt-1 attempt-2 trunk");
    assert_eq!(world.remote("show attempt-1:a attempt-2:a"), "attempt-1\nattempt-2");
}

#[test]
fn a_project_without_a_usable_history_gets_the_branch_s() {
    for (damage, replaced) in [
        ("rm -rf .git", false),
        ("rm -rf .git; git init -q; git add -A; git commit -qm Anew", false),
        ("echo junk >.git/HEAD", true),
    ] {
        let world = delivered();
        world.agent(&format!("echo 2 >>a; rm README.md; {damage}"));
        let (repo, resumed) = resume(&world, BRANCH).unwrap();
        assert_eq!(resumed.history_replaced, replaced);
        let status = world.agent("git fsck --no-dangling; git status --porcelain; git remote");
        assert_eq!(status, " M a\norigin", "{damage}");
        let (rescue, _) = world.finish(&repo);
        assert_eq!((rescue.unfinished, rescue.work_remains), (None, replaced));
    }
}

#[test]
fn another_repository_s_project_is_refused() {
    let world = World::new();
    world.agent("git init -q; commit private 1");
    assert!(matches!(resume(&world, BRANCH), Err(Error::UnrelatedProject { .. })));
    assert!(RunRepo::open(&world.git(), &world.run_dir()).unwrap().is_none());
}

#[test]
fn a_shallow_project_stays_shallow() {
    let world = World::new();
    world.host("cd other; commit a 1; git push -q origin trunk");
    world.start_with(RepoRequest { depth: NonZeroU32::new(1), ..world.request() });
    world.host("cd other; commit a 2; git push -q origin trunk");
    resume(&world, "second").unwrap();
    assert_eq!(world.agent("git fsck; cat a; git rev-list --count HEAD"), "2\n2");
}
