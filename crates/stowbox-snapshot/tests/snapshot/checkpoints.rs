//! Taking checkpoints, and the history that they make.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{FileExt, MetadataExt, symlink};
use std::os::unix::net::UnixListener;
use std::sync::atomic::{AtomicBool, Ordering};

use stowbox_snapshot::{CheckpointOptions, Error, Note};

use crate::support::*;

#[test]
fn a_checkpoint_keeps_its_note_and_is_found_by_a_prefix() {
    let machine = Machine::new();
    machine.write("w", "a/b", "12345");
    let note =
        Note { message: "two\nlines".into(), labels: [("tool".into(), "call-1".into())].into() };
    let take = CheckpointOptions { note: note.clone(), ..CheckpointOptions::default() };
    let first = machine.store.checkpoint("w", &machine.folders("w"), take).unwrap().checkpoint;
    let ids: Vec<_> = (0..17).map(|_| machine.save("w")).collect();

    assert_eq!((&first.message, &first.labels), (&note.message, &note.labels));
    assert_eq!((first.files, first.bytes), (1, 5));
    assert_eq!(machine.ids("w")[1..], ids);
    assert_eq!(machine.store.find("w", Some(&first.id[..8])).unwrap(), first);
    let shared = ids
        .iter()
        .map(|id| &id[..1])
        .find(|digit| ids.iter().filter(|id| id.starts_with(digit)).count() > 1);
    assert!(matches!(machine.store.find("w", shared), Err(Error::AmbiguousCheckpoint { .. })));
    assert!(matches!(machine.store.find("w", Some("")), Err(Error::NoCheckpoint { .. })));
    assert!(matches!(machine.store.find("other", None), Err(Error::NoWorkspace { .. })));
}

#[test]
fn bad_names_and_huge_notes_are_refused() {
    let machine = Machine::new();
    for name in ["", "..", "../w", "a/b", "-w", "é", &"w".repeat(129)] {
        let outcome = machine.store.checkpoint(name, &[], "".into());
        assert!(matches!(outcome, Err(Error::InvalidName { .. })), "{name}");
    }
    let outcome = machine.store.checkpoint("w", &[], "m".repeat(70_000).as_str().into());
    assert!(matches!(outcome, Err(Error::NoteTooLong { .. })));
    assert_eq!(machine.store.workspaces().unwrap(), []);
}

#[test]
fn an_unchanged_workspace_adds_nothing() {
    let machine = Machine::new();
    machine.write("w", "large", noise(0, 1 << 20));
    let first = machine.save_file("w", "small", "text");
    let packs = machine.packs();

    let take = CheckpointOptions { only_if_changed: true, ..CheckpointOptions::default() };
    let taken = machine.store.checkpoint("w", &machine.folders("w"), take).unwrap();

    assert!(!taken.changed);
    assert_eq!((taken.checkpoint.id, machine.ids("w").len()), (first, 1));
    assert_eq!(machine.packs(), packs);
}

#[test]
fn an_edit_that_keeps_size_and_time_is_seen() {
    let machine = Machine::new();
    machine.save_file("w", "file", "aaa");
    for round in 0..20 {
        let text = format!("{round:03}");
        edit_unseen(&machine.path("w", "file"), text.as_bytes());
        if round % 5 == 0 {
            let_the_clock_tick();
        }
        machine.save("w");
        assert_eq!(machine.saved("w", "file").unwrap(), text.as_bytes());
    }
}

#[test]
fn swapping_folders_whose_files_look_alike_is_seen() {
    let machine = Machine::new();
    for name in ["a", "b"] {
        machine.write("w", format!("{name}/sub/file"), name);
        let file = File::open(machine.path("w", format!("{name}/sub/file"))).unwrap();
        file.set_modified(std::time::UNIX_EPOCH).unwrap();
    }
    let_the_clock_tick();
    machine.save("w");

    for (from, to) in [("a", "c"), ("b", "a"), ("c", "b")] {
        fs::rename(machine.path("w", from), machine.path("w", to)).unwrap();
    }
    machine.save("w");

    assert_eq!(machine.saved("w", "a/sub/file").unwrap(), b"b");
}

#[test]
fn links_are_kept_unfollowed_and_special_files_are_named() {
    let machine = Machine::new();
    machine.write("w", "file", "text");
    fs::hard_link(machine.path("w", "file"), machine.path("w", "twin")).unwrap();
    symlink("/usr/bin/env", machine.path("w", "link")).unwrap();
    make_fifo(&machine.path("w", "fifo"));
    let _socket = UnixListener::bind(machine.path("w", "socket")).unwrap();

    for _ in 0..2 {
        let_the_clock_tick();
        let skipped = machine.take("w", None).skipped;
        let named: Vec<_> =
            skipped.iter().map(|s| format!("{} {}", s.path.display(), s.reason)).collect();
        assert_eq!(named, ["project/fifo is a FIFO", "project/socket is a socket"]);
    }
    assert_eq!(machine.saved_state("w"), machine.state("w"));
}

#[test]
fn exclusions_match_whole_names_and_can_be_lifted() {
    let machine = Machine::new();
    for path in ["sub/job/a", "sub/job2/a", "sub/job.txt"] {
        machine.write("w", path, "text");
    }
    let mut folders = machine.folders("w");
    folders[0].excluded = vec!["./sub/job/".into()];
    let_the_clock_tick();

    assert_eq!(machine.store.checkpoint("w", &folders, "".into()).unwrap().checkpoint.files, 2);
    assert!(matches!(machine.saved("w", "sub/job/a"), Err(Error::NotFound { .. })));
    assert_eq!(machine.take("w", None).checkpoint.files, 3);
}

#[test]
fn a_root_that_is_not_given_is_kept_and_one_that_is_missing_is_an_error() {
    let machine = Machine::new();
    machine.save_file("w", "file", "text");
    let folders = machine.folders("w");
    fs::remove_dir_all(&folders[0].path).unwrap();

    assert!(matches!(machine.store.checkpoint("w", &folders, "".into()), Err(Error::Io { .. })));
    assert!(!machine.store.checkpoint("w", &folders[1..], "".into()).unwrap().changed);
    assert_eq!(machine.saved("w", "file").unwrap(), b"text");
}

#[test]
fn what_its_owner_cannot_read_is_saved_and_keeps_its_mode() {
    as_ordinary_user(|| {
        let machine = Machine::new();
        machine.write("w", "closed/file", "secret");
        chmod(machine.path("w", "closed/file"), 0);
        chmod(machine.path("w", "closed"), 0);

        assert_eq!(machine.take("w", None).skipped, []);
        machine.store.fork("w", None, "copy").unwrap();
        machine.restore("copy").unwrap();

        assert_eq!(machine.saved("w", "closed/file").unwrap(), b"secret");
        for workspace in ["w", "copy"] {
            for path in ["closed", "closed/file"].map(|path| machine.path(workspace, path)) {
                assert_eq!(path.metadata().unwrap().mode() & 0o777, 0);
                chmod(path, 0o700);
            }
        }
    });
}

#[test]
fn folders_nested_too_deeply_are_named_and_survive_a_rewind() {
    let machine = Machine::new();
    let empty = machine.save("w");
    let (deepest_kept, too_deep) = ("d/".repeat(256) + "file", "d/".repeat(257) + "file");
    machine.write("w", &deepest_kept, "kept");
    machine.write("w", &too_deep, "unsaved");

    let skipped = machine.take("w", None).skipped;
    assert_eq!((skipped.len(), skipped[0].holds_data()), (1, true));
    assert_eq!(machine.saved_state("w").len(), 257);
    machine.store.snapshot("w", None).unwrap().export(&mut std::io::sink()).unwrap();

    machine.rewind("w", &empty);
    assert_eq!(machine.read("w", &too_deep), "unsaved");
}

#[test]
fn files_that_come_and_go_do_not_fail_a_checkpoint() {
    let machine = Machine::new();
    let is_done = AtomicBool::new(false);
    let churn = machine.path("w", "churn");
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                fs::create_dir_all(churn.join("a/b")).unwrap();
                fs::write(churn.join("a/file"), noise(0, 300_000)).unwrap();
                fs::remove_dir_all(&churn).unwrap();
                fs::write(&churn, "now a file").unwrap();
                fs::remove_file(&churn).unwrap();
                symlink("/", &churn).unwrap();
                fs::remove_file(&churn).unwrap();
            }
        });
        let mut takes =
            (0..60).map(|_| machine.store.checkpoint("w", &machine.folders("w"), "".into()));
        let failure = takes.find_map(Result::err);
        is_done.store(true, Ordering::Relaxed);
        assert!(failure.is_none(), "{failure:?}");
    });
    assert_eq!(machine.take("w", None).checkpoint.files, 0);
}

#[test]
fn a_small_edit_or_a_copy_of_a_large_file_stores_little() {
    let machine = Machine::new();
    let mut bytes = noise(1, 40 << 20);
    machine.save_file("w", "large", &bytes);
    let before = machine.stored_bytes();

    bytes.insert(20 << 20, 7);
    machine.save_file("w", "large", &bytes);
    machine.save_file("other", "copy", &bytes);

    assert!(machine.stored_bytes() - before < 2 << 20);
    assert!(machine.saved("other", "copy").unwrap() == bytes);
}

#[test]
fn one_change_in_a_crowded_folder_stores_little() {
    let machine = Machine::new();
    (0..3000).for_each(|number| machine.write("w", number.to_string(), number.to_string()));
    machine.save("w");
    let before = machine.stored_bytes();

    machine.save_file("w", "1500", "changed");

    assert!(machine.stored_bytes() - before < before / 10);
}

#[test]
fn a_sparse_file_stays_sparse() {
    const SIZE: u64 = 200 << 30;
    let machine = Machine::new();
    let file = File::create(machine.path("w", "disk")).unwrap();
    file.set_len(SIZE).unwrap();
    file.write_all_at(b"middle", SIZE / 2).unwrap();
    machine.save("w");

    machine.store.fork("w", None, "copy").unwrap();
    machine.restore("copy").unwrap();

    let (copy, mut bytes) = (File::open(machine.path("copy", "disk")).unwrap(), [1; 8]);
    copy.read_exact_at(&mut bytes, SIZE / 2 - 1).unwrap();
    assert_eq!((&bytes, copy.metadata().unwrap().len()), (b"\0middle\0", SIZE));
    assert!(copy.metadata().unwrap().blocks() < 10_000);
}

#[test]
fn a_fork_copies_nothing_and_takes_attachments_along() {
    let machine = Machine::new();
    let first = machine.save_file("w", "file", "first");
    let second = machine.save_file("w", "file", "second");
    machine.store.attach("w", &first, "talk", b"draft").unwrap();
    machine.store.attach("w", &first, "talk", &noise(0, 900_000)).unwrap();
    let packs = machine.packs();

    machine.store.fork("w", Some(&first), "fork").unwrap();

    assert_eq!(machine.packs(), packs);
    assert_eq!(machine.saved("fork", "file").unwrap(), b"first");
    assert_eq!(machine.store.attachment("fork", &first, "talk").unwrap(), Some(noise(0, 900_000)));
    assert_eq!(machine.store.attachment("w", &second, "talk").unwrap(), None);
    assert_eq!(machine.store.find("w", None).unwrap().id, second);
    assert!(machine.store.needs_restore("fork").unwrap());
    assert!(matches!(machine.store.fork("w", None, "fork"), Err(Error::WorkspaceExists { .. })));
}

#[test]
fn many_writers_of_one_workspace_lose_no_checkpoint() {
    let machine = Machine::new();
    let mut ids: Vec<_> = std::thread::scope(|scope| {
        let writers = ["a", "b", "c", "d"].map(|name| {
            let machine = &machine;
            scope.spawn(move || ["1", "2", "3"].map(|text| machine.save_file("w", name, text)))
        });
        writers.into_iter().flat_map(|writer| writer.join().unwrap()).collect()
    });

    let mut listed = machine.ids("w");
    ids.sort();
    listed.sort();
    assert_eq!(listed, ids);
    assert_eq!(machine.saved_state("w"), machine.state("w"));
}

#[test]
fn a_head_that_a_crash_cut_short_is_ignored() {
    let machine = Machine::new();
    let first = machine.save_file("w", "file", "first");
    let log = machine.scratch.path().join("store/workspaces/w/heads.jsonl");
    let torn = format!(r#"{{"version":1,"number":2,"line":"{}"#, "x".repeat(20_000));
    File::options().append(true).open(log).unwrap().write_all(torn.as_bytes()).unwrap();

    assert_eq!(machine.ids("w"), [first.as_str()]);
    let second = machine.save_file("w", "file", "second");
    assert_eq!(machine.ids("w"), [first, second]);
}
