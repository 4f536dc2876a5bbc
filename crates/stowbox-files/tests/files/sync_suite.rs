//! What holds for every kind of peer.

use std::fs::{self, File};
use std::sync::Once;

use stowbox_files::Progress;
use stowbox_files::sync::Side::{Peer, Project};
use stowbox_files::sync::{Conflict, Side, SyncError, SyncReport};

use crate::support::*;
use crate::world::{SIDES, World, skipped};

macro_rules! for_every_peer {
    ($($test:ident,)*) => {$(
        mod $test {
            #[test]
            fn folder() {
                super::$test(&super::World::folder());
            }

            #[test]
            #[ignore = "needs MinIO: run scripts/test"]
            fn minio() {
                super::$test(&super::World::minio());
            }

            #[test]
            #[ignore = "needs the GCS fake: run scripts/test"]
            fn gcs() {
                super::$test(&super::World::gcs());
            }
        }
    )*};
}

for_every_peer! {
    odd_names_travel_both_ways,
    empty_and_large_files_travel_both_ways,
    an_edit_of_the_same_size_and_time_is_carried,
    both_versions_are_kept_and_named,
    deletions_and_renames_travel,
    an_edit_outlives_a_deletion,
    a_change_of_type_is_carried,
    a_clash_of_types_keeps_both,
    a_write_during_the_sync_is_not_overwritten,
    a_write_during_the_sync_is_not_deleted,
    an_emptied_side_wipes_nothing,
    git_is_left_alone,
    left_out_paths_are_neither_read_nor_written,
    one_syncer_serves_many_rounds_and_keeps_others_out,
}

/// Starts both sides with these files.
pub(crate) fn seed(world: &World, files: &[(&str, &str)]) {
    files.iter().for_each(|(name, content)| world.put(Project, name, content));
    world.sync_to(files);
}

/// Syncs, and runs `interfere` once the sync has read `bytes` bytes.
fn sync_while(world: &World, bytes: u64, interfere: impl Fn() + Sync) -> SyncReport {
    let once = Once::new();
    let progress = |so_far: Progress| {
        if so_far.done >= bytes {
            once.call_once(&interfere);
        }
    };
    let report = world.open().unwrap().run(progress).unwrap();
    assert!(once.is_completed() && report.unsettled.is_empty());
    report
}

fn odd_names_travel_both_ways(world: &World) {
    let files = ODD_NAMES.map(|name| (name, name));
    seed(world, &files);
    let files = ODD_NAMES.map(|name| (name, "from outside"));
    files.iter().for_each(|(name, content)| world.put(Peer, name, content));
    assert_eq!(world.sync_to(&files).carried.len(), files.len());
    assert_eq!(world.sync_to(&files), SyncReport::default());
    files[1..].iter().for_each(|(name, _)| world.delete(Project, name));
    world.sync_to(&files[..1]);
}

fn empty_and_large_files_travel_both_ways(world: &World) {
    let mut large = vec![0; (9 << 20) + 1];
    for (side, name) in [(Project, "up"), (Project, "up"), (Peer, "down")] {
        blake3::Hasher::new().update(&large).finalize_xof().fill(&mut large);
        world.put(side, name, &large);
        world.put(side, &format!("{name}.empty"), "");
        let report = world.try_sync().unwrap();
        assert!(report.conflicts.is_empty() && report.skipped.is_empty());
        let files = world.files(Project);
        assert!(files[name] == large && files == world.files(Peer));
    }
}

fn an_edit_of_the_same_size_and_time_is_carried(world: &World) {
    seed(world, &[("a", "aaa")]);
    let path = world.project().join("a");
    let modified = fs::metadata(&path).unwrap().modified().unwrap();
    write(&path, "bbb");
    File::open(&path).unwrap().set_modified(modified).unwrap();
    world.sync_to(&[("a", "bbb")]);
    world.put(Peer, "a", "ccc");
    world.sync_to(&[("a", "ccc")]);
}

fn both_versions_are_kept_and_named(world: &World) {
    seed(world, &[("a.txt", "base"), ("agreed", "base")]);
    for (side, content) in [(Project, "ours"), (Peer, "theirs")] {
        world.put(side, "a.txt", content);
        world.put(side, "agreed", "the same");
    }
    let files = [("a.txt", "theirs"), ("a.conflict-1.txt", "ours"), ("agreed", "the same")];
    let report = world.sync_to(&files);
    let json =
        serde_json::json!([{"path": "a.txt", "copy": "a.conflict-1.txt", "copy_from": "project"}]);
    assert_eq!(serde_json::to_value(&report).unwrap()["conflicts"], json);
    assert_eq!(world.sync_to(&files), SyncReport::default());
}

fn deletions_and_renames_travel(world: &World) {
    seed(world, &[("job/a/b", "1"), ("job2/a", "2"), ("job.txt", "3"), ("old", "4")]);
    world.delete(Peer, "job");
    fs::rename(world.project().join("old"), world.project().join("new")).unwrap();
    for _ in 0..2 {
        world.sync_to(&[("job2/a", "2"), ("job.txt", "3"), ("new", "4")]);
        assert_eq!(names(world.project()), ["job.txt", "job2", "new"]);
    }
}

fn an_edit_outlives_a_deletion(world: &World) {
    seed(world, &[("a", "1"), ("d/edited", "2"), ("d/other", "3"), ("kept", "")]);
    world.delete(Project, "a");
    world.put(Peer, "a", "one");
    world.delete(Peer, "d");
    world.put(Project, "d/edited", "two");
    world.sync_to(&[("a", "one"), ("d/edited", "two"), ("kept", "")]);
}

fn a_change_of_type_is_carried(world: &World) {
    seed(world, &[("foo", "file"), ("kept", "")]);
    for side in SIDES {
        for name in ["foo/deep/bar", "foo"] {
            world.delete(side, "foo");
            world.put(side, name, "new");
            assert_eq!(world.sync_to(&[(name, "new"), ("kept", "")]).conflicts, []);
        }
    }
}

fn a_clash_of_types_keeps_both(world: &World) {
    for (side, name) in [(Project, "a"), (Peer, "a/x"), (Project, "b/y"), (Peer, "b"), (Peer, "c")]
    {
        world.put(side, name, name);
    }
    let files =
        [("a.conflict-1", "a"), ("a/x", "a/x"), ("b.conflict-1", "b"), ("b/y", "b/y"), ("c", "c")];
    let conflict = |path: &str, copy_from: Side| Conflict {
        path: path.into(),
        copy: format!("{path}.conflict-1").into(),
        copy_from,
    };
    assert_eq!(world.sync_to(&files).conflicts, [conflict("a", Project), conflict("b", Peer)]);
}

fn a_write_during_the_sync_is_not_overwritten(world: &World) {
    seed(world, &[("a", "base"), ("b", "base")]);
    // `c` and `d` are new on both sides, and `e` goes up in parts.
    for (early, late, name, size) in [
        (Project, Peer, "a", 100),
        (Peer, Project, "b", 1000),
        (Project, Peer, "c", 10_000),
        (Peer, Project, "d", 100_000),
        (Project, Peer, "e", 9 << 20),
    ] {
        let content = "e".repeat(size);
        world.put(early, name, &content);
        // Each file is longer than all before it, so only its own copying reads this much.
        let report = sync_while(world, size as u64, || world.put(late, name, "late"));
        assert_eq!(report.conflicts.len(), 1, "{name}");
        let files = world.files(Project);
        let mut kept = [&files[name], &files[&format!("{name}.conflict-1")]];
        kept.sort();
        assert!(kept == [content.as_bytes(), b"late"] && files == world.files(Peer));
    }
}

fn a_write_during_the_sync_is_not_deleted(world: &World) {
    seed(world, &[("a", "base"), ("b", "base"), ("c", "c")]);
    for (early, late, name) in [(Project, Peer, "a"), (Peer, Project, "b")] {
        world.delete(early, name);
        // An edit of the same size is read after the scan, and before anything is deleted.
        world.put(Project, "c", name);
        sync_while(world, 1, || world.put(late, name, "late"));
    }
    world.assert_both(&[("a", "late"), ("b", "late"), ("c", "b")]);
}

fn an_emptied_side_wipes_nothing(world: &World) {
    let files = [("a", "1"), ("d/b", "2")];
    seed(world, &files);
    for (emptied, other) in [(Peer, Project), (Project, Peer)] {
        files.iter().for_each(|(name, _)| world.delete(emptied, name));
        let error = world.try_sync().unwrap_err();
        assert!(matches!(error, SyncError::Emptied { .. }) && !error.is_temporary(), "{error}");
        world.assert_side(other, &files);
        assert!(error.hint().unwrap().contains(world.state().to_str().unwrap()));
        fs::remove_file(world.state()).unwrap();
        world.sync_to(&files);
    }
}

fn git_is_left_alone(world: &World) {
    let ours =
        [(".git/hooks/x", "ours"), ("a/.GiT/config", "ours"), ("a/f", ""), ("b/.git", "ours")];
    let theirs = [(".git/config", "theirs"), ("c/.git./HEAD", "theirs"), ("a/f", "")];
    ours.iter().for_each(|(name, content)| world.put(Project, name, content));
    theirs[..2].iter().for_each(|(name, content)| world.put(Peer, name, content));
    for _ in 0..2 {
        let report = world.try_sync().unwrap();
        assert_eq!(skipped(&report), [".git Git", "a/.GiT Git", "b/.git Git", "c/.git. Git"]);
        world.assert_side(Project, &ours);
        world.assert_side(Peer, &theirs);
    }
}

fn left_out_paths_are_neither_read_nor_written(world: &World) {
    seed(world, &[("CLAUDE.md", "tracked"), ("CLAUDE.md2", "")]);
    let injected =
        [("CLAUDE.md", "injected"), (".claude/skills/a", "injected"), ("CLAUDE.md2", "2")];
    injected.iter().for_each(|(name, content)| world.put(Project, name, content));
    world.put(Peer, "CLAUDE.md", "edited outside");
    let mut syncer = world.open().unwrap();
    syncer.leave_out(["CLAUDE.md", "./.claude/skills"]);
    assert_eq!(syncer.run(|_| {}).unwrap().skipped, []);
    world.assert_side(Project, &injected);
    world.assert_side(Peer, &[("CLAUDE.md", "edited outside"), ("CLAUDE.md2", "2")]);
    assert!(!world.host().join(".claude").exists());

    drop(syncer);
    world.put(Project, "CLAUDE.md", "tracked");
    world.delete(Project, ".claude");
    world.sync_to(&[("CLAUDE.md", "edited outside"), ("CLAUDE.md2", "2")]);
}

fn one_syncer_serves_many_rounds_and_keeps_others_out(world: &World) {
    seed(world, &[("kept", "")]);
    let mut syncer = world.open().unwrap();
    assert!(matches!(world.open(), Err(SyncError::Locked { .. })));
    for (side, name) in [(Project, "a"), (Peer, "b")] {
        world.put(side, name, "");
        assert_eq!(syncer.run(|_| {}).unwrap().carried[0].path.to_str(), Some(name));
    }
    world.assert_both(&[("kept", ""), ("a", ""), ("b", "")]);
}
