use std::num::NonZeroU32;

use stowbox_git::*;

use crate::world::*;

#[test]
fn a_checkout_is_an_ordinary_clone_on_the_run_s_branch() {
    let world = World::new();
    world.host("cd other; git tag -am one v1; git push -q origin v1");
    let repo = world.start();

    assert_eq!(repo.source().base_branch.as_ref().unwrap().as_str(), "trunk");
    assert_eq!(
        world.agent("git status --porcelain --branch; git fsck --strict"),
        format!("## {BRANCH}")
    );
    assert_eq!(
        world.agent("cat README.md; git describe; git rev-parse --abbrev-ref origin/HEAD"),
        "hello\nv1\norigin/trunk"
    );
    assert_eq!(world.agent("find . -type f -links +1 -o -name alternates"), "");
    assert_eq!(repo.check_out(&world.project).unwrap(), Checkout::Occupied);
}

#[test]
fn the_base_may_be_a_branch_a_tag_or_a_commit() {
    let world = World::new();
    let old = world.host(
        "cd other; git tag -am one v1; git rev-parse HEAD; commit a 1; git push -q origin trunk v1
         git checkout -qb 'fix/#12+a'; commit b 2; git push -q origin HEAD",
    );
    let base = |name: &str| {
        world.create(&world.git(), RepoRequest { base: Some(name.into()), ..world.request() })
    };
    for (name, target, commit) in [
        ("fix/#12+a", "fix/#12+a", world.host("git -C other rev-parse HEAD")),
        ("v1", "trunk", old.clone()),
        (&old[..9], "trunk", old.clone()),
    ] {
        let source = base(name).unwrap().source().clone();
        assert_eq!(source.base_branch.unwrap().as_str(), target);
        assert_eq!(source.base_commit.unwrap().as_str(), commit);
    }
    for name in ["nowhere", "--all", ""] {
        assert!(matches!(base(name), Err(Error::UnknownBase { .. })), "{name}");
    }
}

#[test]
fn an_existing_branch_is_continued() {
    let world = World::new();
    world.host("cd other; git checkout -qb 'feat(x)'; commit a 1; git push -q origin HEAD");
    let repo =
        world.start_with(RepoRequest { branch: "feat(x)".parse().unwrap(), ..world.request() });
    assert_eq!(world.finish(&repo).0, Rescue::default());

    world.agent("echo 2 >>a");
    let (rescue, _) = world.finish(&repo);
    assert_eq!(world.remote("show 'feat(x):a'"), "1\n2");
    assert_eq!(rescue.size, ChangeSize { files: 1, insertions: 2, deletions: 0 });
}

#[test]
fn a_branch_that_git_could_not_store_is_refused_before_the_work() {
    let world = World::new();
    world.remote("branch stowbox trunk");
    let named = RepoRequest { branch: "stowbox/mine".parse().unwrap(), ..world.request() };
    assert!(matches!(world.create(&world.git(), named), Err(Error::BranchClash { .. })));
    assert_eq!(world.start().source().branch.as_str(), "stowbox-task-1a2b");
}

#[test]
fn an_empty_remote_stops_the_run() {
    let world = World::bare();
    world.host("git init -q --bare remote.git");
    assert_says(world.create(&world.git(), world.request()).err().unwrap(), "is empty");
    assert!(RunRepo::open(&world.git(), &world.run_dir()).unwrap().is_none());
}

#[test]
fn a_shallow_project_can_fetch_push_and_be_rescued() {
    let world = World::new();
    world.host("cd other; commit a 1; commit a 2; git push -q origin trunk");
    let repo = world.start_with(RepoRequest { depth: NonZeroU32::new(1), ..world.request() });
    assert_eq!(world.agent("git rev-list --count --all"), "1");

    let _gateway = world.serve(&repo);
    world.agent("commit b 1; git push -q; git fetch -q --deepen 1; echo 3 >a");
    world.finish(&repo);
    assert_eq!(world.remote("rev-list --count $BRANCH"), "5");
}

#[test]
fn a_local_checkout_gains_a_branch_and_nothing_else() {
    let world = World::new();
    // Shallow and on no branch, as in CI.
    world.host(
        "cd other; commit a 1; cd ..; git clone -q --depth 1 file://$ROOT/other mine; cd mine
         git checkout -q --detach; commit b 1; echo staged >c; git add c; echo dirty >>a",
    );
    let state = || world.host("cd mine; cksum .git/HEAD .git/index .git/config *.md a b c; ls -A");
    let before = state();
    let repo = world.start_with(RepoRequest {
        remote: Remote::parse("./mine", &world.root).unwrap().0,
        ..world.request()
    });
    world.agent("git fsck; echo work >d");
    world.finish(&repo);

    assert_eq!(world.host("git -C mine diff --name-only HEAD $BRANCH"), "d");
    assert_eq!(state(), before);
}

#[test]
fn a_local_checkout_s_own_branch_is_never_moved() {
    let world = World::new();
    world.host("git -C other config receive.denyCurrentBranch updateInstead");
    let remote = Remote::parse("other", &world.root).unwrap().0;
    let repo = world.start_with(RepoRequest {
        remote,
        branch: "trunk".parse().unwrap(),
        ..world.request()
    });
    world.agent("echo work >d");
    let rescue = world.rescue_in(&repo, &world.sandbox()).unwrap();
    assert!(matches!(repo.push(&rescue), Err(Error::Rejected { .. })));
    assert!(!world.root.join("other/d").exists());
}

#[test]
fn a_sha256_repository_works_throughout() {
    let world = World::bare();
    world.host("git init -q --object-format=sha256 -b trunk other; cd other; commit a 1; git clone -q --bare . ../remote.git");
    let repo = world.start();
    let _gateway = world.serve(&repo);
    world.agent("commit b 1; git push -q; echo 1 >c; echo $SECRET >.env");
    world.finish(&repo);
    assert_eq!(world.files(BRANCH), "a b c");
}

#[test]
fn a_new_project_gets_a_repository_and_an_identity() {
    let world = World::bare();
    init_project(&world.project).unwrap();
    assert_eq!(
        world.agent("commit a 1; git log --format='%an %ae %D'"),
        "stowbox agent@stowbox.invalid HEAD -> main"
    );
    init_project(&world.project).unwrap();
    let author = world.agent("git clone -q . ../copy; cd ../copy; git config --global user.name Ada; commit b 1; git log --format=%an");
    assert_eq!(author, "Ada\nstowbox");
}

#[test]
fn a_state_file_from_a_newer_version_is_refused_by_name() {
    let world = World::new();
    world.start();
    std::fs::write(world.run_dir().join("stowbox.json"), r#"{"version": 2}"#).unwrap();
    assert_says(
        RunRepo::open(&world.git(), &world.run_dir()).err().unwrap(),
        "format 2, from a newer stowbox",
    );
}
