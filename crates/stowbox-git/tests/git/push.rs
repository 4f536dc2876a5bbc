use stowbox_git::*;

use crate::world::*;

fn hook(world: &World, name: &str, script: &str) {
    world.host(&format!("mkdir -p remote.git/hooks; cd remote.git/hooks; printf '#!/bin/sh\n{script}\n' >{name}; chmod +x {name}"));
}

fn rescued_change(world: &World) -> (RunRepo, Rescue) {
    let repo = world.start();
    world.agent("echo ours >README.md");
    let rescue = world.rescue_in(&repo, &world.sandbox()).unwrap();
    (repo, rescue)
}

#[test]
fn work_goes_on_top_of_what_others_pushed() {
    let world = World::new();
    let (repo, _) = rescued_change(&world);
    world.host("cd other; commit theirs 1; git push -q origin HEAD:refs/heads/$BRANCH");
    let (_, delivery) = world.finish(&repo);

    assert_eq!(delivery.diverted, None);
    assert_eq!(delivery.head.unwrap().commit.as_str(), world.remote("rev-parse $BRANCH"));
    assert_eq!(world.remote("show $BRANCH:theirs $BRANCH:README.md"), "1\nours");

    world.agent("echo later >README.md");
    assert_eq!(world.finish(&world.reopen()).1.diverted, None);
    assert_eq!(world.remote("show $BRANCH:theirs $BRANCH:README.md"), "1\nlater");
}

#[test]
fn work_that_conflicts_with_theirs_goes_to_a_named_branch() {
    let world = World::new();
    let (repo, _) = rescued_change(&world);
    world.host("cd other; commit README.md theirs; git push -q origin HEAD:refs/heads/$BRANCH");
    let (_, delivery) = world.finish(&repo);

    assert_eq!(delivery.diverted, Some(Diverted::Conflict));
    assert_eq!(delivery.head.unwrap().name.as_str(), format!("{BRANCH}--rescue"));
    assert_eq!(world.remote("show $BRANCH:README.md $BRANCH--rescue:README.md"), "theirs\nours");
}

#[test]
fn work_rewound_to_before_a_push_replaces_it() {
    let world = World::new();
    let repo = world.start();
    let _gateway = world.serve(&repo);
    world.agent("commit a first; git push -q; git reset -q --hard HEAD~; echo second >a");
    assert_eq!(world.finish(&repo).1.diverted, None);
    assert_eq!(world.remote("show $BRANCH:a"), "second");
    assert_eq!(world.remote("log --format=%s trunk..$BRANCH"), "Do the task");
}

#[test]
fn a_refusal_is_permanent_and_can_be_retried_once_it_is_lifted() {
    let world = World::new();
    let (repo, rescue) = rescued_change(&world);
    hook(&world, "pre-receive", "echo Frozen until Monday; exit 1");
    let error = repo.push(&rescue).unwrap_err();
    assert!(!error.is_temporary());
    assert_says(error, "Frozen until Monday");

    hook(&world, "pre-receive", "exit 0");
    assert_eq!(world.reopen().push(&rescue).unwrap().head.map(|head| head.commit), rescue.commit);
}

#[test]
fn a_lost_answer_is_harmless() {
    let world = World::new();
    let (repo, rescue) = rescued_change(&world);
    hook(&world, "reference-transaction", "test $1 != committed || kill -9 $PPID");
    assert_eq!(repo.push(&rescue).unwrap().head.map(|head| head.commit), rescue.commit);
    assert_eq!(world.remote("show $BRANCH:README.md"), "ours");
}

#[test]
fn a_push_that_the_remote_accepts_and_drops_is_not_delivered() {
    let world = World::new();
    let (repo, rescue) = rescued_change(&world);
    hook(&world, "post-receive", &format!("git update-ref -d refs/heads/{BRANCH}"));
    assert!(matches!(repo.push(&rescue), Err(Error::Unconfirmed { .. })));
}

#[test]
fn the_user_s_hooks_and_push_settings_do_not_apply() {
    let world = World::new();
    world.host(
        "mkdir hooks; printf '#!/bin/sh\ntouch %s/ran' $ROOT >hooks/pre-push; chmod +x hooks/*; cp -p hooks/* hooks/post-checkout
         git config --global core.hooksPath $ROOT/hooks; git config --global push.pushOption ci.skip
         git config --global push.gpgSign true; git config --global core.autocrlf true",
    );
    let (repo, rescue) = rescued_change(&world);
    repo.push(&rescue).unwrap();
    assert_eq!(rescue.size.files, 1);
    assert!(!world.root.join("ran").exists());
}
