use std::thread;
use std::time::Duration;

use stowbox_git::*;

use crate::world::*;

#[test]
fn twenty_runs_share_a_cold_mirror_while_the_sweeper_runs() {
    let world = World::new();
    let (git, mirrors, request, root) =
        (world.git(), world.mirrors(), world.request(), &world.root);
    thread::scope(|scope| {
        for run in 0..20 {
            let (git, mirrors, request) = (&git, &mirrors, request.clone());
            scope.spawn(move || {
                let repo = RunRepo::create(git, mirrors, &root.join(format!("run-{run}")), request)
                    .unwrap();
                assert_eq!(
                    repo.check_out(&root.join(format!("project-{run}"))).unwrap(),
                    Checkout::Done
                );
            });
            mirrors.sweep(git, Duration::ZERO).unwrap();
        }
    });
    assert_eq!(
        world.host("cat project-*/README.md | grep -c hello; ls mirrors/v1 | wc -l"),
        "20\n1"
    );
}

#[test]
fn what_a_killed_fetch_leaves_does_not_wedge_the_mirror() {
    let world = World::new();
    world.create(&world.git(), world.request()).unwrap();
    world.host(
        "cd other; commit a 1; git push -q origin trunk
         cd ../mirrors/v1/*; rm fetched-refs; touch refs/heads/trunk.lock packed-refs.lock objects/pack/tmp_pack_x",
    );
    world.start();
    assert_eq!(world.agent("cat a; find ../mirrors -name 'tmp_*'"), "1");
}

#[test]
fn a_warm_mirror_follows_the_remote_and_is_no_way_round_it() {
    let world = World::new();
    world.remote("branch old trunk");
    world.create(&world.git(), world.request()).unwrap();
    world.host(
        "cd remote.git; git branch -qD old; git branch old/new trunk; git branch -m trunk main",
    );
    assert_eq!(world.start().source().base_branch, Some("main".parse().unwrap()));
    assert_eq!(world.agent("git branch -r --format='%(refname:lstrip=3)'"), "HEAD\nmain\nold/new");

    world.host("rm remote.git/HEAD");
    assert!(matches!(world.create(&world.git(), world.request()), Err(Error::NoRepository { .. })));
}

#[test]
fn the_sweeper_keeps_what_a_run_borrows_and_removes_the_rest() {
    let world = World::new();
    let repo = world.start();
    // The run's base becomes unreachable, and the mirror gains many packs.
    world.host("cd other; git commit -q --amend -m Rewritten; git push -qf origin trunk");
    world.create(&world.git(), world.request()).unwrap();
    world.host(
        "rm -r run-2; cd mirrors/v1/*
         for n in $(seq 20); do echo $n | git hash-object -w --stdin | git pack-objects -q objects/pack/pack; done",
    );
    let sweep = |keep| world.mirrors().sweep(&world.git(), keep).unwrap();
    assert_eq!(sweep(Duration::ZERO), MirrorSweep { removed: 0, repacked: 1 });
    world.agent("echo 1 >a");
    let rescue = world.rescue_in(&repo, &world.sandbox()).unwrap();
    assert!(repo.push(&rescue).unwrap().head.is_some());

    world.host("rm -r run-1");
    assert_eq!(sweep(Duration::from_secs(3600)), MirrorSweep::default());
    assert_eq!(sweep(Duration::ZERO), MirrorSweep { removed: 1, repacked: 0 });
    assert_eq!(world.host("ls mirrors/v1"), "");
}

#[test]
fn a_sweep_continues_past_a_failed_mirror_and_skips_other_versions() {
    let world = World::bare();
    world.host(
        "mkdir -p mirrors/v2/newer.git mirrors/v1; cd mirrors/v1
         for n in $(seq 9); do mkdir $n-bad.git $n-idle.git; touch $n-bad.git/borrowers; done",
    );
    world.mirrors().sweep(&world.git(), Duration::ZERO).unwrap_err();
    assert_eq!(world.host("ls mirrors/v2; ls mirrors/v1 | cut -c3- | uniq"), "newer.git\nbad.git");
}
