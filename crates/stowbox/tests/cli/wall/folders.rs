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

/// This is a limit of the wall, which `docs/security.md` states.
#[test]
fn a_set_id_file_that_was_already_there_can_be_changed_and_keep_its_bit() {
    let script = "echo new >written
        python3 -c \"import mmap, os; mmap.mmap(os.open('mapped', os.O_RDWR), 0).write(b'new')\"";
    for env in TestEnv::for_each_user() {
        env.host("mkdir folder; cd folder; echo old | tee written mapped; chmod 4755 *");
        env.run(&["--dir", "folder"], script).success();
        assert_eq!(env.host("cd folder; cat *; find * -perm /6000"), "new\nnew\nmapped\n");
    }
}

/// This is a limit of the wall, which `docs/security.md` states.
#[test]
fn a_mounts_source_is_followed_even_if_an_earlier_run_made_it_a_link() {
    for env in TestEnv::for_each_user() {
        env.write("beside/file", "outside");
        env.run(&["--dir", "folder"], "ln -s ../beside cache; test ! -e cache/file").success();
        let output = env.run(&["--mount", "folder/cache:/cache"], "cat /cache/file");
        assert_eq!(output.success().stdout(), "outside");
    }
}
