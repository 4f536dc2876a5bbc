//! Damaged, missing and newer files in a local store.

use std::fs;
use std::path::PathBuf;

use stowbox_snapshot::Error;

use crate::support::*;

/// Returns a machine whose workspace `w` is all in one pack, and that pack.
fn with_one_pack() -> (Machine, PathBuf) {
    let machine = Machine::new();
    machine.save_file("w", "file", noise(0, 100_000));
    let [pack] = machine.packs().try_into().unwrap();
    (machine, pack)
}

#[test]
fn a_damaged_pack_is_named_and_never_restored() {
    let (machine, pack) = with_one_pack();
    assert_eq!(machine.store.verify(None, false).unwrap().faults, []);
    machine.store.fork("w", None, "fork").unwrap();
    flip_byte(&pack, |size| size / 2);

    let [fault] = machine.store.verify(None, false).unwrap().faults.try_into().unwrap();

    assert_eq!((PathBuf::from(fault.place), fault.is_missing), (pack, false));
    assert_eq!(fault.workspaces, ["fork", "w"]);
    assert!(matches!(machine.restore("fork"), Err(Error::DamagedPack { .. })));
    assert!(!machine.path("fork", "file").exists());
    assert!(matches!(machine.saved("w", "file"), Err(Error::DamagedPack { .. })));
    let export = machine.store.snapshot("w", None).unwrap().export(&mut Vec::new());
    assert!(matches!(export, Err(Error::DamagedPack { .. })));
}

#[test]
fn any_flipped_or_cut_byte_of_a_pack_is_found() {
    let machine = Machine::new();
    machine.save_file("w", "file", "text");
    let [pack] = machine.packs().try_into().unwrap();
    let whole = fs::read(&pack).unwrap();
    for position in (0..whole.len()).step_by(4) {
        for is_cut in [false, true] {
            fs::write(&pack, if is_cut { &whole[..position] } else { &whole }).unwrap();
            if !is_cut {
                flip_byte(&pack, |_| whole.len() - 1 - position);
            }
            assert_eq!(machine.store.verify(None, false).unwrap().faults.len(), 1, "{position}");
            assert!(machine.saved("w", "file").ok().is_none_or(|bytes| bytes == b"text"));
        }
    }
}

#[test]
fn a_failed_restore_is_never_saved_over_the_good_checkpoint() {
    let (machine, _) = with_one_pack();
    let [first] = machine.packs().try_into().unwrap();
    machine.save_file("w", "second", "text");
    let (good, bytes) = (machine.state("w"), fs::read(&first).unwrap());
    fs::remove_dir_all(machine.top("w")).unwrap();
    fs::remove_file(&first).unwrap();

    assert!(matches!(machine.restore("w"), Err(Error::MissingPack { .. })));
    let outcome = machine.store.checkpoint("w", &machine.folders("w"), "".into());
    assert!(matches!(outcome, Err(Error::NeedsRestore { .. })));
    assert!(machine.store.verify(Some("w"), false).unwrap().faults[0].is_missing);

    fs::write(&first, bytes).unwrap();
    machine.restore("w").unwrap();
    assert_eq!(machine.state("w"), good);
}

#[test]
fn the_next_checkpoint_is_whole_after_damage_is_found() {
    let (machine, pack) = with_one_pack();
    flip_byte(&pack, |size| size / 2);
    machine.store.verify(None, false).unwrap();

    machine.save("w");

    assert_eq!(machine.saved_state("w"), machine.state("w"));
}

#[test]
fn a_checkpoint_succeeds_when_the_previous_one_is_lost() {
    let (machine, pack) = with_one_pack();
    fs::remove_file(pack).unwrap();
    fs::write(machine.scratch.path().join("store/workspaces/w/stat-cache"), "junk").unwrap();

    machine.save("w");

    assert_eq!(machine.saved_state("w"), machine.state("w"));
}

#[test]
fn a_prune_deletes_nothing_while_it_cannot_read_a_tree() {
    let (machine, first) = with_one_pack();
    machine.save_file("w", "second", "text");
    machine
        .packs()
        .iter()
        .filter(|pack| **pack != first)
        .for_each(|pack| fs::write(pack, "junk").unwrap());

    assert!(matches!(machine.store.prune(&all_but_the_newest()), Err(Error::DamagedPack { .. })));
    assert!(first.metadata().unwrap().len() > 100_000);
}

#[test]
fn a_newer_or_damaged_history_is_refused_by_name() {
    let (machine, _) = with_one_pack();
    let log = machine.scratch.path().join("store/workspaces/w/heads.jsonl");

    fs::write(&log, "{\"version\":2}\n").unwrap();
    assert!(matches!(machine.store.history("w"), Err(Error::NewerFormat { version: 2, .. })));

    fs::write(&log, "junk\n").unwrap();
    assert!(matches!(machine.store.history("w"), Err(Error::DamagedHistory { .. })));
    assert_eq!(machine.store.verify(None, false).unwrap().faults[0].place, log.to_str().unwrap());
    assert!(machine.store.remove("w").unwrap());
}
