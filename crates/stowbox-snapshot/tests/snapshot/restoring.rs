//! Restoring and rewinding in place.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown, symlink};
use std::sync::{Arc, Mutex};

use stowbox_snapshot::Error;

use crate::support::*;

#[test]
fn a_rewind_rewrites_only_what_differs_and_can_be_undone() {
    let machine = Machine::new();
    machine.write("w", "same", "same");
    let first = machine.save_file("w", "file", "first");
    let stamp = || machine.path("w", "same").metadata().map(|m| (m.ino(), m.ctime_nsec())).unwrap();
    let (untouched, original) = (stamp(), machine.state("w"));
    machine.write("w", "file", "unsaved");
    machine.write("w", "new/file", "unsaved");
    let unsaved = machine.state("w");

    machine.rewind("w", &first);
    assert_eq!((machine.state("w"), stamp()), (original, untouched));

    machine.rewind("w", &machine.ids("w")[1]);
    assert_eq!(machine.state("w"), unsaved);
}

#[test]
fn a_rewind_to_an_unknown_checkpoint_changes_nothing() {
    let machine = Machine::new();
    let first = machine.save_file("w", "file", "first");
    machine.write("w", "file", "second");

    let outcome = machine.store.rewind("w", "nope", &machine.folders("w"), "".into());

    assert!(matches!(outcome, Err(Error::NoCheckpoint { .. })));
    assert_eq!((machine.read("w", "file"), machine.ids("w")), ("second".into(), vec![first]));
}

#[test]
fn a_rewind_leaves_alone_excluded_paths_special_files_and_if_asked_git() {
    let machine = Machine::new();
    let first = machine.save_file("w", ".git/HEAD", "old");
    let kept = [".git/HEAD", "new/.git/HEAD", "new/cache/file"];
    kept.iter().chain(&["new/file"]).for_each(|path| machine.write("w", path, "new"));
    make_fifo(&machine.path("w", "fifo"));
    let mut folders = machine.folders("w");
    folders[0].excluded = vec!["new/cache".into()];
    folders[0].keep_git = true;

    machine.store.rewind("w", &first, &folders, "".into()).unwrap();

    assert_eq!(kept.map(|path| machine.read("w", path)), ["new"; 3]);
    assert!(machine.path("w", "fifo").exists() && !machine.path("w", "new/file").exists());
    machine.save("w");
    assert_eq!(machine.saved_state("w"), machine.state("w"));
}

#[test]
fn a_rewind_changes_nothing_outside_through_a_link() {
    let machine = Machine::new();
    for path in ["folder/file", "file", "twin"] {
        machine.write("w", path, "inside");
    }
    let (first, original) = (machine.save("w"), machine.state("w"));
    machine.write("outside", "file", "beyond");
    let outside = machine.state("outside");
    fs::remove_dir_all(machine.path("w", "")).unwrap();
    symlink(machine.path("outside", ""), machine.path("w", "folder")).unwrap();
    symlink(machine.path("outside", ""), machine.path("w", "extra")).unwrap();
    symlink(machine.path("outside", "file"), machine.path("w", "file")).unwrap();
    fs::hard_link(machine.path("outside", "file"), machine.path("w", "twin")).unwrap();

    machine.rewind("w", &first);

    assert_eq!((machine.state("w"), machine.state("outside")), (original, outside));
}

#[test]
fn a_rewind_works_in_read_only_folders() {
    as_ordinary_user(|| {
        let machine = Machine::new();
        machine.write("w", "kept/file", "first");
        chmod(machine.path("w", "kept"), 0o555);
        let (first, original) = (machine.save("w"), machine.state("w"));
        machine.write("w", "kept/file", "second");
        machine.write("w", "gone/sub/file", "second");
        for path in ["kept/file", "gone/sub", "gone"] {
            chmod(machine.path("w", path), 0o400);
        }

        machine.rewind("w", &first);

        assert_eq!(machine.state("w"), original);
        chmod(machine.path("w", "kept"), 0o755);
    });
}

#[test]
fn a_rewind_without_folders_moves_the_history_alone() {
    let machine = Machine::new();
    let first = machine.save_file("w", "file", "first");
    machine.save_file("w", "file", "second");

    machine.store.rewind("w", &first, &[], "".into()).unwrap();
    assert!(machine.store.needs_restore("w").unwrap());

    machine.restore("w").unwrap();
    assert!(!machine.store.needs_restore("w").unwrap());
    assert_eq!(machine.read("w", "file"), "first");
}

#[test]
fn a_restore_reports_progress_and_spares_the_next_checkpoint_its_reading() {
    let mut machine = Machine::new();
    machine.save_file("w", "sub/large", noise(0, 3 << 20));
    machine.store.fork("w", None, "fork").unwrap();
    let reports = Arc::new(Mutex::new(Vec::new()));
    let seen = reports.clone();
    machine.store = machine.store.with_progress(move |now| seen.lock().unwrap().push(now));

    machine.restore("fork").unwrap();
    assert!(!machine.take("fork", None).changed);

    let reports = reports.lock().unwrap();
    assert!(reports.iter().all(|now| now.stage == "restoring" && now.total == Some(3 << 20)));
    assert_eq!(reports.iter().map(|now| now.done).max(), Some(3 << 20));
}

#[test]
fn what_is_restored_belongs_to_the_owner_of_the_folder() {
    let machine = Machine::new();
    symlink("sub/file", machine.path("w", "link")).unwrap();
    machine.save_file("w", "sub/file", "text");
    machine.store.fork("w", None, "fork").unwrap();
    if rustix::process::geteuid().is_root() {
        chown(machine.path("fork", ""), Some(4321), Some(4322)).unwrap();
    }

    machine.restore("fork").unwrap();

    let owner =
        |path| machine.path("fork", path).symlink_metadata().map(|m| (m.uid(), m.gid())).unwrap();
    assert_eq!(["sub", "sub/file", "link"].map(owner), [owner(""); 3]);
}

/// Blocks are shared only where `TMPDIR` has reflinks. Elsewhere this tests the fallback.
#[test]
fn a_similar_folder_never_changes_what_is_restored() {
    let machine = Machine::new();
    for (seed, path) in (0..).zip(["same", "edited", "grown"]) {
        machine.write("w", path, noise(seed, 1 << 20));
    }
    machine.save("w");
    let original = machine.state("w");
    machine.write("w", "edited", noise(9, 1 << 20));
    machine.write("w", "grown", noise(2, 2 << 20));
    machine.store.fork("w", None, "fork").unwrap();
    let mut folders = machine.folders("fork");
    folders[0].similar = Some(machine.path("w", ""));

    machine.store.restore("fork", &folders).unwrap();

    assert_eq!(machine.state("fork"), original);
}
