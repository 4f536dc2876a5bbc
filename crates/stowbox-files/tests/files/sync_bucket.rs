//! What is particular to a bucket.

use std::fs;
use std::os::unix::fs::symlink;

use reqwest::Method;
use stowbox_files::sync::Side::{Peer, Project};

use crate::support::*;
use crate::sync_suite::seed;
use crate::world::{World, skipped};

#[test]
#[ignore = "needs MinIO: run scripts/test"]
fn what_a_bucket_cannot_hold_stays_in_the_project() {
    let world = World::minio();
    let project = world.project();
    seed(&world, &[("run", "old"), ("d/file", "")]);
    chmod(project.join("run"), 0o700);
    symlink("run", project.join("link")).unwrap();
    fs::create_dir_all(project.join("d/empty/er")).unwrap();
    fs::create_dir(project.join("taken")).unwrap();
    write(project.join("new\nline"), "");
    assert_eq!(skipped(&world.try_sync().unwrap()), ["link Link", "new\nline BadFileName"]);

    fs::remove_file(project.join("new\nline")).unwrap();
    world.put(Peer, "run", "new");
    world.put(Peer, "taken", "a file now");
    world.delete(Peer, "d");
    world.sync_to(&[("run", "new"), ("taken", "a file now")]);
    assert_eq!((mode(project.join("run")), mode(project.join("taken"))), (0o700, 0o644));
    assert!(project.join("d/empty/er").is_dir() && project.join("link").is_symlink());
}

#[test]
#[ignore = "needs MinIO: run scripts/test"]
fn an_object_that_hides_a_folder_deletes_nothing() {
    let world = World::minio();
    seed(&world, &[("a/b", "1")]);
    world.put(Peer, "a", "2");
    assert_eq!(skipped(&world.try_sync().unwrap()), ["a ObjectIsFolderToo"]);
    world.assert_side(Project, &[("a/b", "1")]);
}

#[test]
#[ignore = "needs the GCS fake: run scripts/test"]
fn names_that_are_not_paths_are_skipped_and_named() {
    let world = World::gcs();
    seed(&world, &[("!known", "1"), ("d/-known", "2")]);
    let bad = ["../out", "/abs", "d/../../../out", "d/x\ty"];
    bad.iter().for_each(|name| world.put_raw(&format!("/{name}"), "bad"));
    for marker in ["/", "/d/", "/empty/"] {
        world.put_raw(marker, "");
    }
    world.put_raw("0/beside", "another workspace's");
    world.put(Peer, "!known", "edited");
    world.put(Peer, "z", "new");

    let report = world.try_sync().unwrap();

    let mut named = skipped(&report);
    named.sort();
    assert_eq!(named, bad.map(|name| format!("{name} BadObjectName")));
    world.assert_side(Project, &[("!known", "edited"), ("d/-known", "2"), ("z", "new")]);
    assert_eq!(names(&world.scratch), ["project", "state"]);
}

#[test]
#[ignore = "needs the GCS fake: run scripts/test"]
fn an_outage_at_any_request_loses_nothing() {
    let world = World::gcs();
    seed(&world, &[("kept", "")]);
    for served in 0.. {
        seed(&world, &[("kept", ""), ("edited", "old"), ("deleted", ""), ("gone", "")]);
        world.put(Project, "edited", "new");
        world.delete(Project, "deleted");
        world.delete(Peer, "gone");
        world.put(Peer, "added", "new");
        world.ask_fake(Method::POST, &format!("_fail?status=503&after={served}"), "");
        let result = world.try_sync();
        world.ask_fake(Method::POST, "_fail?status=0", "");

        world.sync_to(&[("kept", ""), ("edited", "new"), ("added", "new")]);
        world.delete(Peer, "added");
        match result {
            Err(error) => assert!(error.is_temporary(), "{error:?}"),
            Ok(_) => return assert!(served > 4),
        }
    }
}

#[test]
#[ignore = "needs the GCS fake: run scripts/test"]
fn a_refusal_is_not_temporary() {
    let world = World::gcs();
    world.ask_fake(Method::POST, "_fail?status=403", "");
    assert!(!world.try_sync().unwrap_err().is_temporary());
}
