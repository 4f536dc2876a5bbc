//! Removing workspaces and reclaiming space on one machine.

use std::sync::atomic::{AtomicBool, Ordering};

use stowbox_snapshot::Prune;

use crate::support::*;

#[test]
fn removing_a_workspace_frees_its_name_and_its_packs_and_spares_its_neighbour() {
    let machine = Machine::new();
    machine.save_file("w1", "file", noise(1, 500_000));
    machine.save_file("w10", "file", "neighbour");

    assert!(machine.store.remove("w1").unwrap());
    assert!(!machine.store.remove("w1").unwrap());
    let pruned = machine.store.prune(&Prune::default()).unwrap();

    assert!(pruned.bytes > 500_000 && machine.stored_bytes() < 1000);
    assert_eq!(machine.saved("w10", "file").unwrap(), b"neighbour");
    let again = machine.save("w1");
    assert_eq!(machine.ids("w1"), [again]);
    assert_eq!(machine.saved("w1", "file").unwrap(), noise(1, 500_000));
}

#[test]
fn what_only_a_removed_workspace_held_is_erased_from_shared_packs() {
    let machine = Machine::new();
    machine.write("private", "secret", noise(1, 50_000));
    machine.save_file("private", "library", noise(2, 50_000));
    machine.save_file("other", "library", noise(2, 50_000));

    machine.store.remove("private").unwrap();
    machine.store.prune(&Prune::default()).unwrap();

    assert!(machine.stored_bytes() < 55_000);
    assert_eq!(machine.saved_state("other"), machine.state("other"));
    assert_eq!(machine.store.verify(None, false).unwrap().faults, []);
    assert_eq!(machine.store.prune(&Prune::default()).unwrap().bytes, 0);
}

#[test]
fn a_prune_keeps_forks_other_workspaces_and_the_attachments_of_what_it_keeps() {
    let machine = Machine::new();
    let ids = [1, 2, 3].map(|seed| machine.save_file("w", "file", noise(seed, 100_000)));
    machine.store.attach("w", &ids[1], "talk", &noise(4, 100_000)).unwrap();
    machine.store.attach("w", &ids[2], "talk", b"kept").unwrap();
    machine.store.fork("w", Some(&ids[0]), "fork").unwrap();
    let others = [machine.save("other"), machine.save("other")];

    let pruned =
        machine.store.prune(&Prune { workspace: Some("w"), ..all_but_the_newest() }).unwrap();

    assert_eq!((pruned.checkpoints, machine.ids("w")), (2, ids[2..].to_vec()));
    assert_eq!(machine.ids("other"), others);
    assert_eq!(machine.stored_bytes() / 100_000, 2);
    assert_eq!(machine.saved("fork", "file").unwrap(), noise(1, 100_000));
    assert_eq!(machine.store.attachment("w", &ids[2], "talk").unwrap().unwrap(), b"kept");
}

#[test]
fn pruning_beside_checkpoints_and_restores_harms_neither() {
    let machine = Machine::new();
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                machine.store.prune(&all_but_the_newest()).unwrap();
            }
        });
        let work = scope.spawn(|| {
            for round in 0..30 {
                // Content comes back just as the prune finds it unneeded.
                machine.save_file("w", "file", noise(round % 3, 20_000));
                assert_eq!(machine.saved_state("w"), machine.state("w"));
            }
        });
        let outcome = work.join();
        is_done.store(true, Ordering::Relaxed);
        outcome.unwrap();
    });
    assert_eq!(machine.store.verify(None, false).unwrap().faults, []);
}
