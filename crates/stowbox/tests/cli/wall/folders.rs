//! Host folders, and what an earlier run may have planted where they are mounted.

use crate::support::TestEnv;

#[test]
fn the_state_directory_cannot_be_moved_out_of_hiding() {
    for mut env in TestEnv::for_each_user() {
        env.set("STOWBOX_HOME", env.path("folder/a/b/state").display());
        env.write("folder/a/b/beside", "visible");
        let script = "! mv a moved; ! mv a/b a/moved; ! mv a/b/state a/b/moved
                      mv a/b/beside a/renamed; cat a/renamed; ls -A a/b/state";
        assert_eq!(env.run(&["--dir", "folder"], script).success().stdout(), "visible");
        assert_eq!(env.host("find folder -name moved; ls folder/a"), "b\nrenamed\n");
    }
}

#[test]
fn a_link_in_place_of_a_mount_point_does_not_uncover_the_state_directory() {
    for mut env in TestEnv::for_each_user() {
        env.set("STOWBOX_HOME", env.path("shared/state").display());
        env.make_folder("shared/link/state");
        // Once `shared` covers the project, `link/state` is the decoy.
        env.run(&["-w", "demo"], "ln -s . link").success();
        assert!(env.state("locks").exists());
        let output = env.run(&["-w", "demo", "--mount", "shared:/workspace/link"], "ls -A state");
        assert_eq!(output.success().stdout(), "");
    }
}

#[test]
fn a_link_in_place_of_a_mount_point_brings_in_no_file_of_the_hosts() {
    for env in TestEnv::for_each_user() {
        let private = env.write("private", "made-up-private-text");
        env.host("chmod 755 .; mkdir cache");
        // The next mount of `cache` covers /dev, where `null` then leads to the host's file.
        let plant = format!("ln -s {} /cache/null; ln -s /dev link", private.display());
        env.run(&["-w", "demo", "--mount", "cache:/cache:rw"], &plant).success();
        // The sandbox starts only if that path exists inside too.
        env.write("cache/private", "decoy");
        let decoy = format!("cache:{}", env.path("").display());
        let options = ["-w", "demo", "--mount", "cache:/workspace/link:rw", "--mount", &decoy];
        assert_eq!(env.run(&options, "test -L /dev/null; cat /proc/keys").success().stdout(), "");
    }
}

#[test]
fn a_set_id_program_in_a_mount_grants_nothing_inside() {
    for env in TestEnv::for_each_user() {
        env.make_folder("folder");
        let script = "findmnt -no OPTIONS -T . | grep -o nosuid; findmnt -no OPTIONS -T /usr | grep -o nosuid";
        assert_eq!(env.run(&["--dir", "folder"], script).success().stdout(), "nosuid\nnosuid\n");
    }
}

#[test]
fn a_set_id_file_that_was_already_there_cannot_be_changed() {
    let map = |name: &str| {
        format!(
            "python3 -c \"import mmap, os; mmap.mmap(os.open('{name}', os.O_RDWR), 0).write(b'new')\""
        )
    };
    for env in TestEnv::for_each_user() {
        env.host("mkdir -p folder/bin; cd folder; echo old | tee plain bin/user bin/group; chmod 4755 bin/user; chmod 2755 bin/group");
        let script = format!(
            "{}; {} || {} || cat bin/user",
            map("plain"),
            map("bin/user"),
            map("bin/group")
        );
        assert_eq!(env.run(&["--dir", "folder"], &script).success().stdout(), "old\n");
        assert_eq!(env.host("cd folder; cat plain bin/*"), "new\nold\nold\n");
    }
}
