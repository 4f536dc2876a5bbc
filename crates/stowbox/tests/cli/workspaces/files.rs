//! `stowbox files`.

use std::fs;

use super::{Commands, machine_with};
use crate::support::TestEnv;

#[test]
fn a_running_sandbox_sees_a_write_at_once_and_is_then_kept() {
    for env in TestEnv::for_each_user() {
        let id = env.create(&[]);
        env.put(&id, "new/folder/a", "first");
        assert_eq!(env.exec(&id, "cat new/folder/a; echo more >> new/folder/a").stdout(), "first");
        assert_eq!(env.get(&id, "/home/user/project/new/folder/a"), "firstmore\n");
        for _ in 0..2 {
            env.ok(&format!("files rm -r {id} new"));
        }
        assert_eq!(env.ok(&format!("stop {id} --json")).json()["workspace_kept"], true);
    }
}

#[test]
fn a_folder_named_project_in_the_home_is_not_taken_for_the_project() {
    let env = machine_with(&[("a", "project")]);
    assert_eq!(env.get("w", "/home/user/project/a"), "project");
    let job = "cd; rm project; mkdir project; printf home > project/a";
    env.stowbox(&["run", "-w", "w", "--", "sh", "-c", job]).success();
    env.ok("fork w f");
    for workspace in ["f", "w"] {
        assert_eq!(env.get(workspace, "/home/user/project/a"), "home");
        env.put(workspace, "/home/user/project/b", "new");
        env.ok(&format!("files rm {workspace} /home/user/project/a"));
        assert_eq!(env.column(&format!("files ls {workspace} /home/user/project"), "name"), ["b"]);
        assert_eq!(env.get(workspace, "a"), "project");
    }
}

#[test]
fn every_byte_value_and_an_empty_file_come_back_from_folders_and_checkpoints() {
    let env = machine_with(&[("empty", "")]);
    let bytes: Vec<u8> = (0..=255).collect();
    env.put("w", "/data/all", &bytes);
    env.ok("fork w f");
    for workspace in ["w", "f"] {
        assert_eq!(env.ok(&format!("files get {workspace} /data/all")).stdout_bytes, bytes);
        assert_eq!(env.get(workspace, "empty"), "");
    }
}

#[test]
fn a_gigabyte_is_streamed_in_bounded_memory() {
    let env = machine_with(&[]);
    let stowbox = env.command(&[]).get_program().display().to_string();
    let content = "(head -c 1073741824 /dev/zero; echo end)";
    let sums = env.host(&format!(
        "ulimit -d 800000
         {content} | cksum
         {content} | {stowbox} files put w big
         {stowbox} files get w big | cksum
         {stowbox} -q fork w f; {stowbox} files get f big | cksum"
    ));
    assert_eq!(sums, format!("{}\n", sums.lines().next().unwrap()).repeat(3));
}

#[test]
fn a_listing_names_links_and_special_files_and_blocks_on_none() {
    let env = TestEnv::new();
    env.run(&["-w", "w"], "ln -s nowhere dangling; ln -s loop loop; mkfifo pipe; mkdir sub")
        .success();
    assert_eq!(env.column("files ls w", "type"), ["symlink", "symlink", "fifo", "directory"]);
    env.try_("files get w pipe").exits_with(1).says("not a regular file");
}

#[test]
fn a_checkpoint_reads_exactly_as_the_folders_do() {
    let env = TestEnv::new();
    let script = "mkdir sub; echo text > sub/a; ln -s /workspace/sub absolute; ln -s ../sub/a sub/up
                  ln -s nowhere dangling; ln -s loop loop; ln -s /etc/passwd out; ln -s ../home above";
    env.run(&["-w", "w"], script).success();
    let id = env.checkpoint("w");
    let paths =
        ". sub sub/a absolute absolute/a sub/up dangling loop loop/x out above above/x sub/a/x no";
    for path in paths.split(' ') {
        for command in ["ls --json", "get"] {
            let [now, then] = [String::new(), format!(" --at {id}")]
                .map(|at| env.try_(&format!("files {command} w {path}{at}")).to_string());
            assert_eq!(now, then, "files {command} {path}");
        }
    }
}

#[test]
fn no_path_or_link_leads_out_of_a_workspace() {
    let env = TestEnv::new();
    let private = env.write("private/key", "secret");
    let script =
        format!("ln -s {} out; ln -s ../../../../private up", env.path("private").display());
    env.run(&["-w", "w"], &script).success();
    for path in ["../home/x", "/etc/passwd", "/data/../x", "out/key", "up/key"] {
        for command in ["ls", "get", "put", "rm"] {
            let refusal = env.try_(&format!("files {command} w {path}")).exits_with(1);
            assert!(refusal.stderr().contains(" out") && refusal.stdout().is_empty(), "{refusal}");
        }
    }
    env.ok("files rm -r w out");
    assert_eq!(fs::read_to_string(private).unwrap(), "secret");
}

#[test]
fn removing_matches_whole_names_and_can_be_undone() {
    let env = machine_with(&[("job/a", "1"), ("job2/a", "2"), ("job.txt", "3")]);
    fs::write(env.project_file("w", "job/unsaved"), "4").unwrap();
    env.try_("files rm w job").exits_with(1).says("not empty");
    env.ok("files rm -r w job");
    assert_eq!(env.column("files ls w", "name"), ["job.txt", "job2"]);

    let history = env.column("history w", "id");
    assert_eq!(env.get(&format!("w@{}", history[history.len() - 2]), "job/unsaved"), "4");
}

#[test]
fn a_download_that_fails_leaves_the_old_file() {
    let env = machine_with(&[("a", "new")]);
    env.write("out", "old");
    insta::assert_snapshot!(env.try_("files get w missing out"), @r"
    exit: 1
    stderr:
    error: /workspace/missing does not exist
    ");
    assert_eq!(env.read("out"), "old");
    env.ok("files get w a out");
    assert_eq!(env.read("out"), "new");
}

#[test]
fn an_upload_that_waits_for_its_input_holds_nothing_up() {
    let env = machine_with(&[("a", "old")]);
    let upload = env.spawn(&["files", "put", "w", "a"]);
    assert_eq!(env.run(&["-w", "w"], "cat a").success().stdout(), "old");
    upload.finish_with_input(b"new").success();
    assert_eq!(env.get("w", "a"), "new");
}

#[test]
fn a_mistyped_workspace_is_not_made() {
    let env = TestEnv::new();
    insta::assert_snapshot!(env.try_("files put typo a"), @r"
    exit: 1
    stderr:
    error: there is no workspace typo
    hint: List the workspaces with `stowbox workspace ls`.
    ");
    assert_eq!(env.ok("workspace ls --json").stdout(), "[]\n");
}

#[test]
fn no_write_is_lost_while_sandboxes_start_end_and_die() {
    let env = machine_with(&[]);
    let mut count = 0;
    std::thread::scope(|scope| {
        let sandboxes = scope.spawn(|| {
            for _ in 0..5 {
                env.run(&["-w", "w"], "sleep 0.05").success();
                env.kill_keeper(&env.create(&["-w", "w"]));
            }
        });
        while !sandboxes.is_finished() {
            count += 1;
            env.put("w", &format!("{count}"), "text");
        }
    });
    let newest = env.column("history w", "id").pop().unwrap();
    assert_eq!(env.column(&format!("files ls w@{newest}"), "name").len(), count);
}
