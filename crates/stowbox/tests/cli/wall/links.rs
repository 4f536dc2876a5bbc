//! Links in host folders: a sandbox's lead nowhere new, and the user's own keep working.

use crate::support::{Output, TestEnv, text};

const PRIVATE: &str = "KEY=made-up-private-text\n";

#[track_caller]
fn assert_refused(output: Output, link: &str) {
    let output = output.says(&format!("{link} is a link that a sandbox could have written"));
    assert!(!output.to_string().starts_with("exit: 0"), "{output}");
}

#[test]
fn a_link_that_a_sandbox_wrote_is_refused_wherever_a_host_path_is_named() {
    for env in TestEnv::for_each_user() {
        env.write("home/private/key", PRIVATE);
        env.host("git init -q home/private; git -C home/private commit -q --allow-empty -m first");
        env.stowbox(&["workspace", "create", "demo"]).success();
        env.stowbox_with_input(&["files", "put", "demo", "key"], "evil").success();
        let private = env.path("home/private").display().to_string();
        env.run(&["--dir", "p"], &format!("ln -s {private} fixtures")).success();
        // A later run does not make it the user's.
        env.run(&["--dir", "p"], "true").success();

        let url = format!("file://{}", env.path("p/fixtures").display());
        for options in [
            ["--mount", "p/fixtures:/mnt:rw"],
            ["--attach", "p/fixtures/key"],
            ["--env-file", "p/fixtures/key"],
            ["--dir", "p/fixtures/new"],
            ["--home", "p/fixtures"],
            ["--image", "./p/fixtures/image.tar"],
            ["--repo", "p/fixtures"],
            ["--repo", &url],
            ["--config", "p/fixtures/key"],
        ] {
            assert_refused(env.run(&options, "true"), "p/fixtures");
        }
        for setting in [
            "agent.instructions = 'p/fixtures/key'",
            "agent.skills = ['p/fixtures']",
            "agent.scripts = ['p/fixtures/key']",
            "store = 'p/fixtures'",
            "sync = 'p/fixtures'",
            "on_finish = 'cat >>p/fixtures/key'",
        ] {
            env.write("settings.toml", setting);
            assert_refused(env.run(&["--config", "settings.toml"], "true"), "p/fixtures");
        }
        for command in [
            &["files", "put", "demo", "stolen", "p/fixtures/key"][..],
            &["files", "get", "demo", "key", "p/fixtures"],
            &["workspace", "export", "demo", "p/fixtures/out.tar"],
            &["workspace", "create", "copy", "--from", "p/fixtures"],
            &["workspace", "sync", "demo", "p/fixtures"],
            &["image", "build", "mine", "p/fixtures"],
        ] {
            assert_refused(env.stowbox(command), "p/fixtures");
        }
        assert_eq!(env.host("ls home/private; cat home/private/key"), format!("key\n{PRIVATE}"));
    }
}

#[test]
fn a_sandboxs_link_is_refused_while_it_runs_after_a_rename_and_by_any_detour() {
    let env = TestEnv::new();
    env.write("private/key", PRIVATE);
    env.host(
        "git init -q p; mkdir -p p/a/b; ln -s ../private p/own; ln -s ../../private p/a/b/old",
    );
    let id = env.create(&[
        "--dir",
        "p",
        "--mount",
        &format!("{}:/cache:rw", env.make_folder("cache").display()),
    ]);
    env.exec(&id, "ln -s own chain; ln -s .git meta; mv a/b moved; ln -s ../private /cache/out")
        .success();
    let mount = |source: &str| env.run(&["--mount", &format!("{source}:/mnt")], "cat /mnt/key");
    assert_refused(mount("p/chain"), "p/chain");
    assert_refused(
        env.stowbox(&["run", "--in", &id, "--attach", "p/chain", "--", "true"]),
        "p/chain",
    );
    env.stowbox(&["stop", &id]).success();

    env.host("mv p q; ln -s q/chain mine");
    for link in ["q/chain", "q/meta", "q/moved/old", "cache/out"] {
        assert_refused(mount(link), link);
    }
    assert_refused(mount("mine"), "q/chain");
    env.run(&["-w", "demo"], &format!("ln -s {} out", env.path("private").display())).success();
    assert_refused(mount("state/workspaces/demo/project/out"), "project/out");
}

#[test]
fn a_sandboxs_link_is_refused_once_moved_or_copied_and_as_the_way_to_the_current_folder() {
    let env = TestEnv::new();
    env.write("private/key", PRIVATE);
    env.run(&["--dir", "p"], &format!("ln -s {} out", env.path("private").display())).success();
    let from_inside = |cd: &str| {
        env.host(&format!("{cd}; export PWD; {} run --attach key -- true 2>&1; true", env.binary()))
    };
    let refusal = "p/out is a link that a sandbox could have written";
    assert!(from_inside("set +e; cd p/out").contains(refusal));
    assert!(!from_inside("cd p/out; cd -P .").contains(refusal));

    env.host("cp -a p copy; mv p/out moved");
    // A run on the copy does not make it the user's.
    env.run(&["--dir", "copy"], "true").success();
    for link in ["moved", "copy/out"] {
        assert_refused(env.run(&["--attach", link], "true"), link);
    }
    env.host("rm moved; ln -s $PWD/private moved");
    env.run(&["--attach", "moved"], "true").success();
}

#[test]
fn the_users_own_links_and_those_that_stay_in_the_folder_keep_working() {
    for env in TestEnv::for_each_user() {
        env.write("private/key", PRIVATE);
        env.host("mkdir -p disk/p; ln -s disk src; ln -s ../../private/key disk/p/.env");
        let print = |file: &str| {
            let output = env.run(&["--dir", "src/p", "--env-file", file], "echo KEY=$KEY");
            output.success().stdout()
        };
        assert_eq!(print("src/p/.env"), PRIVATE);
        env.run(&["--dir", "src/p"], "mkdir a; echo KEY=inside >a/env; ln -s a/env inner")
            .success();
        env.host("ln -s ../../private/key disk/p/later");
        for _ in 0..2 {
            assert_eq!([print("src/p/.env"), print("src/p/later")], [PRIVATE; 2]);
        }
        assert_eq!(print("src/p/inner"), "KEY=inside\n");
        let piped =
            format!("bash -c '{} run --env-file <(cat private/key) -- printenv KEY'", env.binary());
        assert_eq!(env.host(&piped), "made-up-private-text\n");
    }
}

#[test]
fn a_git_directory_that_a_sandbox_wrote_leads_to_no_other_and_runs_no_hook() {
    let env = TestEnv::new();
    env.host("git init -q private; git -C private commit -q --allow-empty -m first");
    let git_dir = env.path("private/.git").display().to_string();
    let init = "git init -q; git commit -q --allow-empty -m first";
    for (folder, script) in [
        ("file", format!("echo gitdir: {git_dir} >.git")),
        ("common", format!("{init}; echo {git_dir} >.git/commondir")),
        ("borrows", format!("{init}; echo {git_dir}/objects >.git/objects/info/alternates")),
    ] {
        env.run(&["--dir", folder], &script).success();
        for flag in ["--dir", "--repo"] {
            env.run(&[flag, folder], "true").exits_with(125).says("acts with your rights");
        }
    }

    let hook =
        format!("printf '#!/bin/sh\\ntouch {}' >.git/hooks/update", env.path("escaped").display());
    env.run(
        &["--dir", "new"],
        &format!("{init}; mkdir -p .git/hooks; {hook}; chmod +x .git/hooks/update"),
    )
    .success();
    env.run(&["--dir", "new"], "git commit -q --allow-empty -m second").success();
    env.run(&["--repo", "new"], "touch a")
        .exits_with(125)
        .says("hooks/update acts with your rights");
    assert!(!env.path("escaped").exists());

    // The `.git` of a --dir is the user's alone, also while a sandbox works there.
    env.create(&["--dir", "private"]);
    env.host("git -C private config user.name Me");
    env.run(&["--repo", "private"], "touch a").success();
}

#[test]
fn a_workspaces_host_folder_is_not_followed_once_a_sandbox_has_made_it_a_link() {
    let env = TestEnv::new();
    env.write("private/key", PRIVATE);
    env.run(&["-w", "demo", "--dir", "p/app"], "touch key").success();
    env.run(&["--dir", "p"], "rm -r app; ln -s ../private app").success();
    assert_refused(env.stowbox(&["files", "put", "demo", "key"]), "p/app");
    assert_eq!(env.read("private/key"), PRIVATE);
}

#[test]
fn a_link_stays_a_sandboxs_when_a_sync_or_a_rewind_puts_it_on_the_host() {
    let mut env = TestEnv::new();
    env.write("private/key", PRIVATE);
    let plant = format!("ln -s {} out", env.path("private").display());
    let attach = |env: &TestEnv, link: &str| env.run(&["--attach", link], "true");
    env.make_folder("synced");
    env.run(&["-w", "demo"], &plant).success();
    env.stowbox(&["workspace", "sync", "demo", "synced"]).success();
    assert_refused(attach(&env, "synced/out"), "synced/out");

    env.set("STOWBOX_SYNC", "all").run(&["-w", "demo"], "true").success();
    assert_refused(attach(&env, "all/demo/workspace/out"), "workspace/out");
    env.unset("STOWBOX_SYNC");

    let planted = env.record_of(&["-w", "in-place", "--dir", "p"], &plant);
    env.host("rm p/out");
    env.stowbox(&["rewind", "in-place", text(&planted, "checkpoint"), "--force"]).success();
    assert_refused(attach(&env, "p/out"), "p/out");
}

#[test]
fn a_loop_of_links_is_named() {
    let env = TestEnv::new();
    env.host("ln -s one two; ln -s two one");
    env.run(&["--attach", "one"], "true").exits_with(125).says("loop of links");
}

#[test]
fn a_sandboxs_link_is_refused_if_it_is_moved_or_copied_out_while_the_sandbox_runs() {
    let env = TestEnv::new();
    let private = env.write("private/key", PRIVATE).display().to_string();
    let id = env.create(&["--dir", "p"]);
    let plant = format!("mkdir d; for at in a b d/c; do ln -s {private} $at; done; sleep 0.1");
    env.exec(&id, &plant).success();
    env.host(&format!("mv p/a moved; cp -a p/b copied; mv p/d folder; ln -s {private} own"));
    let check = || {
        for link in ["moved", "copied", "folder/c"] {
            assert_refused(env.run(&["--attach", link], "true"), link);
        }
        env.run(&["--attach", "own"], "true").success();
    };
    check();
    env.stowbox(&["stop", &id]).success();
    check();
}
