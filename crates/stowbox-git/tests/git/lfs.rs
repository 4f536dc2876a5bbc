use stowbox_git::Reason::{LfsMissing, NoGitLfs, OutsideOnly, Secret};
use stowbox_git::*;

use crate::world::*;

/// The remote keeps `art/*.psd` in LFS. `art/a.psd` has had two versions.
fn lfs_world() -> World {
    let world = World::new();
    world.host(
        "git lfs install --skip-repo; cd other; git remote set-url origin file://$ROOT/remote.git
         commit art/.gitattributes '*.psd filter=lfs -text'; commit art/a.psd old
         commit art/a.psd pixels; commit 'art/b [1].psd' more; git push -q origin trunk",
    );
    world
}

/// Runs `script` in a fresh clone of the run's branch, all of whose content must be there.
fn in_a_clone(world: &World, script: &str) -> String {
    world.host(&format!(
        "rm -rf fresh; git clone -qb $BRANCH file://$ROOT/remote.git fresh; cd fresh
         git lfs fetch --all >&2; {script}"
    ))
}

#[test]
#[ignore = "needs git-lfs: run scripts/test"]
fn the_checkout_has_content_and_older_content_comes_through_the_gateway() {
    let world = lfs_world();
    let repo = world.start();
    assert_eq!(repo.warnings(), [""; 0]);
    let _gateway = world.serve(&repo);
    assert_eq!(world.agent("cat art/*.psd; git status --porcelain"), "pixels\nmore");
    let older = "git checkout -q HEAD~2; cat art/a.psd; git checkout -q -; touch art/*";
    assert_eq!(world.agent(older), "old");
    assert_eq!(world.finish(&repo).0, Rescue::default());
}

#[test]
#[ignore = "needs git-lfs: run scripts/test"]
fn the_agent_s_push_and_the_rescue_both_upload() {
    let world = lfs_world();
    let repo = world.start();
    let _gateway = world.serve(&repo);
    world.agent("commit art/a.psd pushed; git push -q");
    assert_eq!(in_a_clone(&world, "cat art/a.psd"), "pushed");

    let unhooked = world.refused("commit art/c.psd committed; git push --no-verify");
    assert_says(unhooked, "git lfs push origin HEAD");
    // Larger than a plain file may be.
    world.agent("head -c 4000000 /dev/zero >art/big.psd; echo loose >art/a.psd; : >art/empty.psd");
    assert_eq!(withheld(&world.finish(&repo).0), []);
    let content = in_a_clone(&world, "cat art/a.psd art/c.psd art/empty.psd; wc -c <art/big.psd");
    assert_eq!(content, "loose\ncommitted\n4000000");
    assert_says(world.remote("show $BRANCH:art/big.psd"), "size 4000000");
    assert_eq!(world.agent("git status --porcelain"), "");
}

#[test]
#[ignore = "needs git-lfs: run scripts/test"]
fn content_is_uploaded_only_with_a_valid_commit() {
    let mut world = lfs_world();
    world.policy.only =
        vec![RepoPath::new("art").unwrap(), RepoPath::new(".gitattributes").unwrap()];
    let repo = world.start();
    let _gateway = world.serve(&repo);
    assert_says(world.refused("commit art/key.psd $SECRET; git push"), "holds a secret's value");
    world.agent(
        "git lfs track '*.bin'; echo outside >x.bin; echo again $SECRET >art/a.psd; echo fine >art/c.psd
         echo stray | git lfs pointer --file=/dev/stdin >art/d.psd",
    );
    let (rescue, _) = world.finish(&repo);
    let held = [
        ("art/a.psd", Secret),
        ("art/d.psd", LfsMissing),
        ("art/key.psd", Secret),
        ("x.bin", OutsideOnly),
    ];
    assert_eq!(withheld(&rescue), held);
    assert_eq!(in_a_clone(&world, "cat art/a.psd art/c.psd"), "pixels\nfine");
    let stored = world.host("cat remote.git/lfs/objects/*/*/* | sort");
    assert_eq!(stored, "fine\nmore\nold\npixels");
}

#[test]
#[ignore = "needs git-lfs: run scripts/test"]
fn plain_content_is_refused_until_its_path_is_taken_out_of_lfs() {
    let world = lfs_world();
    let _gateway = world.serve(&world.start());
    let plain = "git update-index --cacheinfo 100644,$(git rev-parse HEAD:README.md),art/a.psd";
    let refusal = world.refused(&format!("{plain}; commit a 1; git push"));
    assert_says(refusal, "art/a.psd: belongs in Git LFS");
    world.agent("commit art/.gitattributes ''; git push -q");
}

#[test]
fn a_file_that_never_went_into_lfs_is_no_change() {
    let world = World::new();
    world.host("cd other; commit \"it's.psd\" plain; commit .gitattributes '*.psd filter=lfs'; git push -q origin trunk");
    let repo = world.start();
    world.agent("touch -d tomorrow *.psd");
    assert_eq!(world.finish(&repo).0, Rescue::default());
}

#[test]
#[ignore = "needs git-lfs: run scripts/test"]
fn content_outlasts_an_outage_and_the_workspace() {
    let world = lfs_world();
    let repo = world.start();
    world.agent("echo late >art/a.psd; mv ../remote.git ../away.git");
    let rescue = world.rescue_in(&repo, &world.sandbox()).unwrap();
    assert_eq!(withheld(&rescue), []);
    repo.push(&rescue).unwrap_err();

    world.host("mv away.git remote.git; rm -rf project");
    world.reopen().push(&rescue).unwrap();
    assert_eq!(in_a_clone(&world, "cat art/a.psd"), "late");
}

#[test]
#[ignore = "needs git-lfs: run scripts/test"]
fn without_git_lfs_the_run_says_so_and_pushes_the_rest() {
    let world = lfs_world();
    world.host("mkdir few; for name in git sh; do ln -s $(command -v $name) few; done");
    let mut env = world.env();
    env.insert("PATH".into(), world.root.join("few").display().to_string());
    let repo = world.create(&HostGit::new(&env), world.request()).unwrap();
    assert_eq!(repo.check_out(&world.project).unwrap(), Checkout::Done);
    assert_says(&repo.warnings()[0], "art/a.psd and 1 more are checked out without");
    assert_says(&repo.warnings()[0], "git-lfs is not installed");

    let edit = "echo 1 >top; echo new >art/a.psd; PATH=$ROOT/few git status --porcelain";
    assert_eq!(world.agent(edit), " M art/a.psd\n?? top");
    let rescue = world.rescue_in(&repo, &world.sandbox()).unwrap();
    repo.push(&rescue).unwrap();
    assert_eq!((withheld(&rescue), rescue.work_remains), (vec![("art/a.psd", NoGitLfs)], true));
    assert_eq!(world.remote("diff --name-only trunk $BRANCH"), "top");

    // Once git-lfs is there, the next rescue takes the file.
    let (rescue, delivery) = world.finish(&world.reopen());
    assert_eq!((withheld(&rescue), delivery.diverted), (vec![], None));
    assert_eq!(in_a_clone(&world, "cat top art/a.psd"), "1\nnew");
}

#[test]
#[ignore = "needs git-lfs: run scripts/test"]
fn a_later_run_gets_new_content_and_keeps_its_own() {
    let world = lfs_world();
    drop(world.start());
    world.agent("echo mine >'art/b [1].psd'; touch art/a.psd");
    world.host("cd other; commit art/a.psd newer; commit art/c.psd new; git push -q origin trunk");
    assert_eq!(world.take_up("later").warnings(), [""; 0]);
    let state = world.agent("cat art/*.psd; git status --porcelain");
    assert_eq!(state, "newer\nmine\nnew\n M \"art/b [1].psd\"");
}

#[test]
#[ignore = "needs git-lfs: run scripts/test"]
fn a_submodule_has_its_content_too() {
    let world = lfs_world();
    world.host(
        "git init -q -b main top; cd top
         git -c protocol.file.allow=always submodule -q add file://$ROOT/remote.git assets; commit a 1
         git clone -q --bare . ../top.git",
    );
    let remote = Remote::parse("top.git", &world.root).unwrap().0;
    let repo = world.start_with(RepoRequest { remote, ..world.request() });
    let _gateway = world.serve(&repo);
    let read = "cd assets; cat art/a.psd; git checkout -q HEAD~2; cat art/a.psd; git checkout -q -";
    assert_eq!(world.agent(&format!("{read}; touch art/*")), "pixels\nold");
    assert_eq!(world.finish(&repo).0, Rescue::default());
}

/// Has the base's `.lfsconfig` name another server.
fn use_server(world: &World, url: &str) {
    world.host(&format!(
        "cd other; git config -f .lfsconfig lfs.url {url}; git add .lfsconfig
         git commit -qm Move; git push -q --no-verify origin trunk"
    ));
}

#[test]
#[ignore = "needs git-lfs: run scripts/test"]
fn a_refused_login_fails_the_push_and_withholds_nothing() {
    for status in ["401 Unauthorized", "403 Forbidden"] {
        let world = lfs_world();
        let (url, _logins) = crate::credentials::server(status.into());
        use_server(&world, &url);
        let repo = world.start();
        world.agent("echo new >art/c.psd");

        let rescue = world.rescue_in(&repo, &world.sandbox()).unwrap();
        assert_eq!(withheld(&rescue), [], "{:?}", repo.warnings());
        assert!(matches!(repo.push(&rescue), Err(Error::Denied { .. })));
    }
}
