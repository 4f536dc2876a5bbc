//! What is particular to a host folder, and what needs only one kind of peer to show.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rustix::process::{Signal, getpid, kill_process};
use stowbox_files::sync::Side::{self, Project};
use stowbox_files::sync::{Peer, SyncError, SyncReport, Syncer};

use crate::support::*;
use crate::sync_suite::seed;
use crate::world::{World, skipped};

/// Opens the sync of a [`World`] by its scratch folder alone.
fn open(scratch: &Path) -> Syncer {
    let host = Peer::Folder(scratch.join("host"));
    Syncer::open(&scratch.join("project"), host, &scratch.join("state/sync.json")).unwrap()
}

#[test]
fn modes_links_empty_folders_and_any_name_travel() {
    let world = World::folder();
    let (project, host) = (world.project(), world.host());
    let odd = OsStr::from_bytes(b"caf\xe9");
    write(project.join(odd), "");
    chmod(project.join(odd), 0o4750);
    symlink(odd, project.join("link")).unwrap();
    fs::create_dir(project.join("empty")).unwrap();
    chmod(project.join("empty"), 0o700);
    mkfifo(project.join("fifo"));
    assert_eq!(skipped(&world.try_sync().unwrap()), ["fifo Special"]);
    assert_eq!((mode(host.join(odd)), mode(host.join("empty"))), (0o750, 0o700));
    assert_eq!(fs::read_link(host.join("link")).unwrap(), odd);

    chmod(host.join(odd), 0o600);
    fs::remove_file(host.join("link"))
        .and_then(|()| symlink("/nowhere", host.join("link")))
        .unwrap();
    fs::remove_dir(host.join("empty")).unwrap();
    world.try_sync().unwrap();
    assert_eq!((mode(project.join(odd)), project.join("empty").exists()), (0o600, false));
    assert_eq!(fs::read_link(project.join("link")).unwrap(), Path::new("/nowhere"));
}

#[test]
fn nothing_is_read_or_written_through_a_link() {
    let world = World::folder();
    write(world.scratch.path().join("outside/secret"), "private");
    world.put(Side::Peer, ".git/config", "real");
    world.put(Project, "kept", "");
    for (name, target) in [("out", "../outside"), ("git", ".git")] {
        symlink(target, world.project().join(name)).unwrap();
        world.try_sync().unwrap();
        world.delete(Project, name);
        world.put(Project, &format!("{name}/config"), "planted");
        world.try_sync().unwrap();
    }
    let planted = [("git/config", "planted"), ("out/config", "planted"), ("kept", "")];
    world.assert_side(Project, &planted);
    world.assert_side(Side::Peer, &[&planted[..], &[(".git/config", "real")]].concat());
    assert_eq!(names(world.scratch.path().join("outside")), ["secret"]);
}

#[test]
fn a_repository_that_git_only_points_at_is_left_alone_too() {
    let world = World::folder();
    let theirs = [(".git", "gitdir: ./.bare\n"), (".bare/HEAD", "ref")];
    theirs.iter().for_each(|(name, content)| world.put(Side::Peer, name, content));
    world.put(Project, ".bare/hooks/pre-commit", "planted");
    assert_eq!(skipped(&world.try_sync().unwrap()), [".bare Git", ".git Git"]);
    world.assert_side(Side::Peer, &theirs);
}

#[test]
fn a_missing_side_stops_the_sync() {
    let world = World::folder();
    seed(&world, &[("a", "1")]);
    fs::remove_dir_all(world.host()).unwrap();
    let error = world.try_sync().unwrap_err();
    assert!(matches!(error, SyncError::Missing { .. }) && error.hint().is_some(), "{error}");
    assert!(!world.host().exists());
    world.assert_side(Project, &[("a", "1")]);
}

#[test]
fn what_cannot_be_read_is_not_taken_for_deleted() {
    unprivileged("sync_folder::what_cannot_be_read_is_not_taken_for_deleted", |scratch| {
        let (project, host) = (scratch.join("project"), scratch.join("host"));
        write(project.join("closed/file"), "1");
        write(project.join("file"), "2");
        open(scratch).run(|_| {}).unwrap();
        chmod(project.join("closed"), 0);
        chmod(project.join("file"), 0);
        write(project.join("new"), "3");
        let report = open(scratch).run(|_| {}).unwrap();
        chmod(project.join("closed"), 0o700);
        assert_eq!(
            report.skipped.iter().map(|it| &*it.path).collect::<Vec<_>>(),
            ["closed", "file"]
        );
        assert_eq!(
            ["closed/file", "file", "new"].map(|name| text(host.join(name))),
            ["1", "2", "3"]
        );
    });
}

#[test]
fn folders_that_overlap_are_refused() {
    let world = World::folder();
    symlink("project", world.scratch.path().join("alias")).unwrap();
    for name in ["", "project", "alias/new", "state"] {
        let host = Peer::Folder(world.scratch.path().join(name));
        let result = Syncer::open(&world.project(), host, &world.state());
        assert!(matches!(result, Err(SyncError::Overlap { .. })), "{name}");
    }
    assert_eq!(names(world.project()), [""; 0]);
}

#[test]
fn a_state_that_cannot_be_trusted_is_refused() {
    let world = World::folder();
    seed(&world, &[("a", "1")]);
    let other = Peer::Folder(world.scratch.path().join("other"));
    let result = Syncer::open(&world.project(), other, &world.state());
    assert!(matches!(result, Err(SyncError::OtherPeer { .. })));
    write(world.state(), r#"{"version": 2}"#);
    assert!(matches!(world.open(), Err(SyncError::NewerState { version: 2, .. })));
    write(world.state(), r#"{"version": 1, "pe"#);
    assert!(matches!(world.open(), Err(SyncError::DamagedState { .. })));
}

#[test]
fn an_idle_sync_reads_and_writes_nothing_yet_sees_the_next_edit() {
    let world = World::folder();
    seed(&world, &[("a", "aaa")]);
    // A file is read again for as long as its times are too recent to be trusted.
    std::thread::sleep(Duration::from_millis(3100));
    world.try_sync().unwrap();
    let state_inode = || fs::metadata(world.state()).unwrap().ino();
    let before = state_inode();
    let report = world.open().unwrap().run(|_| panic!("a file was read")).unwrap();
    assert_eq!((report, state_inode()), (SyncReport::default(), before));

    let path = world.host().join("a");
    let modified = fs::metadata(&path).unwrap().modified().unwrap();
    write(&path, "bbb");
    fs::File::open(&path).unwrap().set_modified(modified).unwrap();
    world.sync_to(&[("a", "bbb")]);
}

/// Syncs in a child that is killed as it reads for the `at`th time. Returns false if it got through.
fn sync_and_die(world: &World, at: u64) -> bool {
    let mut child = as_child("sync_folder::a_kill_at_any_step_loses_nothing", world.scratch.path());
    child.env("KILL_AT", at.to_string()).status().unwrap().signal() == Some(9)
}

#[test]
fn a_kill_at_any_step_loses_nothing() {
    if let Some(scratch) = child_folder() {
        let left = AtomicU64::new(std::env::var("KILL_AT").unwrap().parse().unwrap());
        let die = |_| {
            if left.fetch_sub(1, Ordering::Relaxed) == 1 {
                kill_process(getpid(), Signal::KILL).unwrap();
            }
        };
        open(&scratch).run(die).unwrap();
        return;
    }
    for at in 1.. {
        let world = World::folder();
        seed(&world, &[("both", "0"), ("edited", "0"), ("gone/a", "0"), ("type", "0")]);
        world.delete(Project, "gone");
        world.delete(Side::Peer, "type");
        world.put(Side::Peer, "type/b", "new");
        world.put(Side::Peer, "both", "theirs");
        world.put(Project, "both", "ours");
        world.put(Project, "edited", "1");
        let died = sync_and_die(&world, at);
        world.sync_to(&[
            ("both", "theirs"),
            ("both.conflict-1", "ours"),
            ("edited", "1"),
            ("type/b", "new"),
        ]);
        if !died {
            return assert!(at > 8);
        }
    }
}

#[test]
fn a_file_restored_after_a_killed_sync_is_not_deleted_again() {
    let world = World::folder();
    seed(&world, &[("a", "precious")]);
    world.delete(Project, "a");
    world.put(Project, "b", "new");
    // The first read hashes the host's `a`, and the second copies `b`, after the deletion.
    assert!(sync_and_die(&world, 2) && !world.host().join("a").exists());
    world.put(Project, "a", "precious");
    world.sync_to(&[("a", "precious"), ("b", "new")]);
}
