use std::fs;
use std::os::unix::fs::symlink;

use stowbox_git::*;

use crate::world::*;

/// Gives the agent a copy of `folder`, with links where a sandbox would have mounts.
fn enter(world: &World, folder: &str) -> InPlace {
    let layout = Layout {
        project: world.project.clone(),
        borrowed: world.root.join("borrowed"),
        ..Layout::default()
    };
    let (dir, path) = (world.root.join("run"), world.root.join(folder));
    let run = InPlace::create(&world.git(), &dir, &path, BRANCH.parse().unwrap(), &layout)
        .unwrap()
        .unwrap();
    world.host(&format!("cp -a {folder}/. project; rm -rf project/.git; mkdir borrowed"));
    for mount in run.mounts() {
        assert_eq!(mount.writable, mount.source == dir.join("private"));
        if let Ok(within) = mount.target.strip_prefix(&world.project) {
            assert_eq!(
                path.join(within).is_dir(),
                mount.source.is_dir(),
                "no mount point for {mount:?}"
            );
        }
        symlink(&mount.source, &mount.target).unwrap();
    }
    run
}

#[test]
fn commits_come_back_as_a_branch_and_the_rest_of_the_repository_is_untouched() {
    for folder in ["other", "linked"] {
        let world = World::new();
        world.host(&format!(
            r#"cd other; git worktree add -q ../linked; git remote set-url origin https://me:$SECRET@example.com/x
               git config core.hooksPath $ROOT/hooks; mkdir ../hooks; cd ../{folder}; echo 1 >staged; git add staged
               for hook in pre-receive reference-transaction; do printf '#!/bin/sh\ntouch %s/ran' $ROOT >../hooks/$hook; done
               chmod +x ../hooks/*"#
        ));
        let state = || {
            world.host("cd other/.git; cksum HEAD index config worktrees/*/HEAD worktrees/*/index; ls -A ../../linked ..")
        };
        let before = state();
        enter(&world, folder);
        assert_eq!(
            world.agent("git status --porcelain; git log --format=%s"),
            "A  staged\nWrite README.md"
        );
        assert!(!world.agent("git config --list").contains(SECRET));
        world.agent(
            "commit a 1; commit key $SECRET; echo 1 >uncommitted; git config alias.x '!true'",
        );

        let run = InPlace::open(&world.git(), &world.root.join("run")).unwrap().unwrap();
        let (report, delivery) = run.collect(&world.sandbox(), &world.policy).unwrap();
        assert_eq!(withheld(&report), [("key", Reason::Secret)]);
        assert_eq!(world.host("git -C other diff --name-only trunk $BRANCH"), "a\nstaged");
        assert_eq!(run.collect(&world.sandbox(), &world.policy).unwrap().1, delivery);
        assert_eq!(state(), before);
        assert!(!world.root.join("ran").exists());
    }
}

#[test]
fn without_commits_no_branch_is_made() {
    let world = World::new();
    let run = enter(&world, "other");
    world.agent("echo 1 >a");
    assert_eq!(run.collect(&world.sandbox(), &world.policy).unwrap(), Default::default());
    assert_eq!(world.host("git -C other branch"), "* trunk");
}

#[test]
fn a_repository_with_no_commits_gets_its_first() {
    let world = World::bare();
    world.host("git init -q fresh");
    let run = enter(&world, "fresh");
    world.agent("commit a 1");
    assert_eq!(run.collect(&world.sandbox(), &world.policy).unwrap().0.size.files, 1);
    assert_eq!(world.host("git -C fresh show $BRANCH:a"), "1");
}

#[test]
fn git_works_beside_a_submodule() {
    let world = World::new();
    world.host("cd other; git -c protocol.file.allow=always submodule -q add $ROOT/remote.git lib; git commit -qm Lib");
    enter(&world, "other");
    assert_eq!(world.agent("echo 1 >a; git add -A; git status --porcelain"), "A  a");
}

#[test]
fn a_folder_needs_no_repository_but_one_that_cannot_be_protected_is_refused() {
    let world = World::new();
    let create = |folder: &str, branch: &str| {
        let (dir, folder) = (world.root.join("run"), world.root.join(folder));
        InPlace::create(&world.git(), &dir, &folder, branch.parse().unwrap(), &Layout::default())
    };
    assert!(create("project", BRANCH).unwrap().is_none());
    assert!(matches!(create("other", "trunk"), Err(Error::InvalidBranch { .. })));
    symlink(world.root.join("other/.git"), world.project.join(".git")).unwrap();
    assert!(matches!(create("project", BRANCH), Err(Error::Unprotectable { .. })));
}

#[test]
fn new_repositories_and_changed_hooks_give_warnings() {
    let world = World::new();
    world.host(
        "cd other; git config core.hooksPath .husky/_; mkdir -p .husky/_ .git/hooks; echo lint >.husky/pre-commit
         echo check >check.sh; ln -s ../../check.sh .git/hooks/pre-push; git init -q --template= old",
    );
    let folder = world.root.join("other");
    let stored =
        serde_json::to_string(&HookSnapshot::take(&world.git(), &folder).unwrap()).unwrap();
    let hook_snapshot: HookSnapshot = serde_json::from_str(&stored).unwrap();
    world.host("cd other; echo 1 >a; git config user.name Me; ln -s .. loop");
    assert_eq!(hook_snapshot.warnings(&folder).unwrap(), [""; 0]);

    world.host(
        "cd other; git init -q deep/new; echo more >>.husky/pre-commit; chmod +x check.sh
         git -C old config core.pager less; mkdir old/.git/hooks; mkfifo old/.git/hooks/post-merge",
    );
    fs::write(folder.join("docs/.git"), "gitdir: ../x").unwrap();
    let warnings = hook_snapshot.warnings(&folder).unwrap();
    let paths: Vec<_> = warnings.iter().map(|line| line.split(' ').next().unwrap()).collect();
    let expected = "deep/new/.git docs/.git .husky/pre-commit check.sh old/.git/config old/.git/hooks/post-merge";
    assert_eq!(paths.join(" "), expected);
}
