//! `workspace create`, `ls`, `export` and `rm`.

use std::fs::{self, File};
use std::io::Read;
use std::process::Stdio;

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

use super::{Commands, entries_of, machine_with};
use crate::support::{Remote, TestEnv, text};

#[test]
fn a_folder_and_each_kind_of_archive_come_in_with_their_history() {
    let env = TestEnv::ordinary();
    env.host(
        "git init -q code; cd code; echo text > a; git add a; git commit -qm kept
         tar cf ../code.tar .; tar czf ../code.tgz .; python3 -m zipfile -c ../code.zip a .git",
    );
    for source in ["code", "code.tar", "code.tgz", "code.zip"] {
        env.ok(&format!("workspace create {source} --from {source}"));
        let seen = env.run(&["-w", source], "cat a; git log --format=%s").success();
        assert_eq!(seen.stdout(), "text\nkept\n", "{source}");
    }
    env.try_("workspace create code").exits_with(1).says("already exists");
}

#[test]
fn a_linked_worktree_comes_in_without_its_pointer() {
    let env = TestEnv::new();
    env.host(
        "git init -q main; cd main; echo text > a; git add a; git commit -qm first
         git worktree add -q ../linked",
    );
    env.ok("workspace create w --from linked").says("points at a repository outside");
    assert_eq!(env.column("files ls w", "name"), ["a"]);
}

#[test]
fn an_archive_that_reaches_out_or_expands_too_far_leaves_nothing() {
    let env = TestEnv::new();
    env.write(
        "archives.py",
        r#"
import tarfile, zipfile
def entry(name, link=""):
    info = tarfile.TarInfo(name)
    if link:
        info.type, info.linkname = tarfile.SYMTYPE, link
    return info
with tarfile.open("up.tar", "w") as archive:
    archive.addfile(entry("fine"))
    archive.addfile(entry("../../../../escaped"))
with tarfile.open("link.tar", "w") as archive:
    archive.addfile(entry("out", "../../../.."))
    archive.addfile(entry("out/escaped"))
with zipfile.ZipFile("bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive:
    archive.writestr("zeros", bytes(140 << 20))
"#,
    );
    env.host("python3 archives.py");
    for (archive, cause) in
        [("up.tar", "outside"), ("link.tar", "below a link"), ("bomb.zip", "limit")]
    {
        env.try_(&format!("workspace create w --from {archive}")).exits_with(1).says(cause);
    }
    assert!(!env.path("escaped").exists());
    assert_eq!(env.ok("workspace ls --json").stdout(), "[]\n");
    assert_eq!(entries_of(env.state("imports")).len(), 0);
}

#[test]
fn what_a_killed_import_left_is_neither_adopted_nor_kept() {
    let env = TestEnv::new();
    for name in ["again", "abandoned"] {
        env.write(format!("state/imports/{name}/project/half"), "");
    }
    env.ok("workspace create again");
    assert_eq!(env.ok("files ls again").stdout(), "");
    env.ok("sweep");
    assert_eq!(entries_of(env.state("imports")).len(), 0);
}

#[test]
fn an_export_is_a_plain_tar_that_makes_the_same_workspace() {
    let env = TestEnv::new();
    let id = env.create(&["-w", "w"]);
    env.exec(&id, "echo code > a; echo home > ~/b; echo data > /data/c").success();
    env.ok("workspace export w w.tar");
    assert_eq!(env.host("tar xOf w.tar data/c home/b project/a"), "data\nhome\ncode\n");

    env.ok("workspace create copy --from w.tar");
    assert_eq!(env.run(&["-w", "copy"], "cat a ~/b /data/c").stdout(), "code\nhome\ndata\n");
    assert_eq!(env.column("workspace ls", "state"), ["stopped", "running"]);
    assert_eq!(
        (&env.summary("copy")["files"], &env.summary("w")["bytes"]),
        (&3.into(), &15.into())
    );
}

#[test]
fn removing_a_workspace_in_use_needs_force_and_gives_its_space_back() {
    let env = TestEnv::new();
    let id = env.create(&["-w", "w"]);
    env.put("w", "a", "private");
    env.try_("workspace rm w").exits_with(1).says(&format!("in use by {id}"));
    env.exec(&id, "true").success();

    env.ok("workspace rm w --force");
    env.try_("workspace rm w").exits_with(1).says("there is no workspace w");
    env.run(&["--rm"], "echo private > a").success();
    for folder in ["workspaces", "store/workspaces", "store/packs"] {
        assert_eq!(entries_of(env.state(folder)).len(), 0, "{folder}");
    }
    env.assert_nothing_left();
}

#[test]
fn removing_work_that_is_undelivered_or_unpushed_needs_force() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    env.run(&["-w", "unpushed", "--repo", &remote.path, "--no-push"], "echo work > a").success();
    env.try_("workspace rm unpushed").exits_with(1).says("work that its repository lacks");

    env.write("remote.git/hooks/pre-receive", "#!/bin/sh\nexit 1\n");
    let run = env.run(&["-w", "w", "--repo", &remote.path, "--json"], "echo work > a");
    let record = run.exits_with(75).json();
    env.try_("workspace rm w").exits_with(1).says("undelivered");
    env.ok("workspace rm w --force");
    let record = env.show(text(&record, "id"));
    assert_eq!(record["state"], "done");
    assert!(record["warnings"].to_string().contains("removed before its work was delivered"));
    env.assert_nothing_left();
}

#[test]
fn folders_that_were_deleted_by_hand_are_restored_and_not_saved_as_empty() {
    let env = machine_with(&[("a", "text")]);
    fs::remove_dir_all(env.state("workspaces/w")).unwrap();
    assert_eq!(env.get("w", "a"), "text");
    assert_eq!(env.run(&["-w", "w"], "cat a").success().stdout(), "text");
}

#[test]
fn a_slow_command_shows_progress_on_a_terminal_unless_it_is_quiet() {
    let mut env = machine_with(&[]);
    env.set("TERM", "xterm");
    let start = |arguments: &[&str]| {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let terminal = openpt(flags).unwrap();
        unlockpt(&terminal).unwrap();
        let stderr = ioctl_tiocgptpeer(&terminal, flags).unwrap();
        let child = env.command(arguments).stdin(Stdio::piped()).stderr(stderr).spawn().unwrap();
        (child, File::from(terminal))
    };
    // Each waits for its input, and the one that shows a bar started last.
    let piped = env.spawn(&["files", "put", "w", "a"]);
    let (mut quiet, mut quiet_screen) = start(&["-q", "files", "put", "w", "b"]);
    let (mut usual, mut screen) = start(&["files", "put", "w", "c"]);
    let mut shown = Vec::new();
    while String::from_utf8_lossy(&shown).matches("working").count() < 3 {
        let mut piece = [0; 256];
        let count = screen.read(&mut piece).unwrap();
        shown.extend(&piece[..count]);
    }

    assert!(usual.wait().unwrap().success() && quiet.wait().unwrap().success());
    assert_eq!(quiet_screen.read(&mut [0]).unwrap_or(0), 0);
    assert_eq!(piped.finish().success().stderr(), "");
}
