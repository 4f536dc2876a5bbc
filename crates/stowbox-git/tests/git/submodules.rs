use stowbox_git::Reason::{Submodule, SubmoduleWork, UnsafeGitmodules};
use stowbox_git::*;

use crate::world::*;

/// The remote has the submodule `vendor/lib`, which has `deep`. Both addresses are relative.
fn nested_world() -> World {
    let world = World::new();
    world.host(
        "git config --global protocol.file.allow always
         git init -q -b main deep; (cd deep; commit d 1)
         git init -q -b main lib; (cd lib; commit a 1; git submodule -q add ../deep; commit a 2)
         cd other; git submodule -q add ../lib vendor/lib; git commit -qm Lib; git push -q origin trunk",
    );
    world
}

fn changes(world: &World) -> String {
    world.remote("diff --name-only trunk $BRANCH").replace('\n', " ")
}

#[test]
fn nested_submodules_are_checked_out_and_git_works_in_each() {
    for depth in [None, 1.try_into().ok()] {
        let world = nested_world();
        let repo = world.start_with(RepoRequest { depth, ..world.request() });
        assert_eq!(repo.warnings(), [""; 0]);
        let _gateway = world.serve(&repo);
        let files = "cat vendor/lib/a vendor/lib/deep/d; git status --porcelain";
        assert_eq!(world.agent(files), "2\n1");
        assert_eq!(world.agent("grep -r 127.0.0.1 .git || true"), "");

        world.host("cd deep; commit d newer");
        let fetch = "cd vendor/lib/deep; git fetch -q; git show origin/main:d";
        assert_eq!(world.agent(fetch), "newer");
        assert_says(
            world.refused("cd vendor/lib; git push origin HEAD:main"),
            "its own repository",
        );
        // Git itself refuses a submodule's local address, so this clone can only use the gateway.
        world.agent("rm -rf vendor .git/modules; git submodule -q update --init --recursive");
        assert_eq!(world.agent(files), "2\n1");
        assert_eq!(world.finish(&repo).0, Rescue::default());
    }
}

#[test]
fn work_in_a_submodule_is_named_and_no_pointer_moves() {
    let (lib, deep) = (("vendor/lib", SubmoduleWork), ("vendor/lib/deep", SubmoduleWork));
    for (script, named) in [
        ("echo 1 >new", &[lib][..]),
        ("echo 2 >deep/d", &[deep]),
        ("commit a 3", &[lib]),
        ("git checkout -q HEAD~ 2>&1; rm -rf deep", &[lib]),
        ("cd deep; git checkout -qb idea; commit d 2; git checkout -q HEAD~", &[deep]),
        ("echo 3 >a; git stash -q", &[lib]),
        ("commit a 3; cd ../..; git commit -qam Bump", &[("vendor/lib", Submodule), lib]),
    ] {
        let world = nested_world();
        let repo = world.start();
        world.agent(&format!("echo 1 >top; cd vendor/lib; {script}"));
        let (rescue, _) = world.finish(&repo);
        assert_eq!((&withheld(&rescue)[..], rescue.work_remains), (named, true), "{script}");
        assert_eq!(changes(&world), "top", "{script}");
    }
}

#[test]
fn a_pointer_may_move_only_to_a_commit_that_its_remote_has() {
    let world = nested_world();
    let repo = world.start();
    let _gateway = world.serve(&repo);
    let bump = "(cd vendor/lib; commit a mine); git commit -qam Bump; git push";
    assert_says(world.refused(bump), "vendor/lib: is a submodule at a commit");

    let update = "git reset -q origin/trunk; git submodule -q update --remote";
    for (step, then) in
        [(3, "git commit -qam Bump; git push -q"), (4, "git reset -q origin/$BRANCH")]
    {
        let newest = world.host(&format!("cd lib; commit a {step}; git rev-parse HEAD"));
        world.agent(&format!("{update}; {then}"));
        assert_eq!(withheld(&world.finish(&repo).0), []);
        assert_eq!(world.remote("rev-parse $BRANCH:vendor/lib"), newest);
    }
}

#[test]
fn a_submodule_that_cannot_be_fetched_is_a_warning() {
    for (script, words) in [
        ("rm -rf ../deep ../lib/.git/modules", "the submodule vendor/lib/deep is not checked out"),
        ("git update-index --cacheinfo 160000,$(git rev-parse HEAD),vendor/lib", "or commit"),
        ("sed -i 's,\"vendor/lib\",\"../../x\",' .gitmodules", "is not safe"),
        (
            "git config -f .gitmodules submodule.vendor/lib.url 'ext::touch x'",
            "is not a repository",
        ),
        ("echo '[' >>.gitmodules", ".gitmodules cannot be read"),
    ] {
        let world = nested_world();
        world.host(&format!(
            "cd other; {script}; git add .gitmodules; commit b 1; git push -q origin trunk"
        ));
        let repo = world.start();
        assert_says(repo.warnings().join("\n"), words);
        world.agent("echo 1 >top");
        assert_eq!(withheld(&world.finish(&repo).0), [], "{script}");
        assert_eq!(changes(&world), "top");
    }
}

#[test]
fn files_in_the_place_of_a_missing_submodule_are_named() {
    for (gone, path) in [("lib", "vendor/lib"), ("deep lib/.git/modules", "vendor/lib/deep")] {
        let world = nested_world();
        world.host(&format!("rm -rf {gone}"));
        let repo = world.start();
        world.agent(&format!("echo 1 >{path}/new"));
        assert_eq!(withheld(&world.finish(&repo).0), [(path, SubmoduleWork)]);
    }
}

#[test]
fn a_commit_that_no_branch_holds_is_asked_for_by_its_id() {
    let world = nested_world();
    world.host(
        "cd lib; commit a proposed; git update-ref refs/pull/1/head HEAD; git reset -q --hard HEAD~
         cd ../other; git update-index --cacheinfo 160000,$(git -C ../lib rev-parse pull/1/head),vendor/lib
         commit b 1; git push -q origin trunk",
    );
    let repo = world.start();
    assert_eq!(world.agent("cat vendor/lib/a"), "proposed");
    assert_eq!(world.finish(&repo).0, Rescue::default());
}

#[test]
fn a_gitmodules_that_git_refuses_stays_behind_alone() {
    let world = World::new();
    let repo = world.start();
    world.agent("git config -f .gitmodules submodule.x.url -uevil; echo 1 >top");
    assert_eq!(withheld(&world.finish(&repo).0), [(".gitmodules", UnsafeGitmodules)]);
    assert_eq!(changes(&world), "top");
}

#[test]
fn an_address_that_the_run_s_branch_changed_is_not_followed() {
    let world = nested_world();
    world.host("git clone -q lib private; cd private; git checkout -qb plans; commit plans 1");
    let first = world.start();
    world.agent("git config -f .gitmodules submodule.vendor/lib.url ../private");
    world.finish(&first);
    assert_eq!(changes(&world), ".gitmodules");

    world.host("rm -rf project");
    let _gateway = world.serve(&world.start());
    let branches = world.agent("cd vendor/lib; git fetch -q; git branch -r");
    assert!(branches.contains("main") && !branches.contains("plans"), "{branches}");
}

#[test]
fn a_later_run_brings_submodules_up_to_date_and_keeps_their_edits() {
    let world = nested_world();
    drop(world.start());
    world.agent("echo mine >vendor/lib/notes");
    world.host(
        "(cd deep; commit d 2); (cd lib; git submodule -q update --remote; git commit -qam Deep)
         cd other; git submodule -q update --remote; git submodule -q add ../lib second
         git commit -qam More; git push -q origin trunk",
    );
    let repo = world.take_up("later");
    assert_eq!(repo.warnings(), [""; 0]);
    let state = "cat vendor/lib/deep/d second/deep/d vendor/lib/notes; git status --porcelain";
    assert_eq!(world.agent(state), "2\n2\nmine\n M vendor/lib");
    let (rescue, _) = world.finish(&repo);
    assert_eq!((withheld(&rescue), &rescue.commit), (vec![("vendor/lib", SubmoduleWork)], &None));
}

#[test]
fn a_local_checkout_supplies_its_own_submodules() {
    let world = nested_world();
    world.host(
        "cd other; git submodule -q update --init --recursive; rm -rf ../lib ../deep
         (cd vendor/lib; commit a local); git commit -qam Local",
    );
    let remote = Remote::parse("other", &world.root).unwrap().0;
    assert_eq!(world.start_with(RepoRequest { remote, ..world.request() }).warnings(), [""; 0]);
    assert_eq!(world.agent("cat vendor/lib/a vendor/lib/deep/d"), "local\n1");
}
