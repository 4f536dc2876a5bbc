//! One suite over a folder, MinIO and the fake of GCS, and what only one of them can show.

use std::fs;
use std::net::TcpListener;

use stowbox_snapshot::{Bucket, Error, Prune, Store};

use crate::servers::{Remote, variables};
use crate::support::*;

macro_rules! on_every_remote {
    ($($test:ident),* $(,)?) => {
        mod folder {
            $(#[test] fn $test() { super::$test(&super::Remote::folder()) })*
        }
        mod gcs {
            $(#[test] fn $test() { super::$test(&super::Remote::gcs()) })*
        }
        mod minio {
            $(#[test] #[ignore = "needs MinIO: run scripts/test"]
            fn $test() { super::$test(&super::Remote::minio()) })*
        }
    };
}

on_every_remote![
    a_new_machine_continues_from_the_bucket_alone,
    work_goes_on_during_an_outage_and_is_uploaded_later,
    the_later_of_two_writers_is_kept_as_a_fork,
    a_writer_is_fenced_even_if_its_next_number_was_pruned,
    a_removed_name_can_be_used_again,
    removing_a_line_that_lost_its_name_takes_its_fork_and_leaves_the_winner,
    unneeded_packs_wait_before_they_are_deleted,
    a_marked_pack_that_is_needed_again_survives,
    damage_in_the_bucket_is_named_and_can_be_repaired,
];

/// Returns a machine that has uploaded one checkpoint of `w`, and the name of its file's pack.
fn uploaded(remote: &Remote) -> (Machine, String) {
    uploaded_with(remote, &noise(0, 200_000))
}

/// The same for any content. A small file is in one pack with its tree, and a large one is not.
fn uploaded_with(remote: &Remote, content: &[u8]) -> (Machine, String) {
    let machine = remote.machine();
    machine.save_file("w", "file", content);
    machine.store.upload("w").unwrap();
    let pack = machine.packs().remove(0);
    (machine, pack.file_name().unwrap().display().to_string())
}

fn names(machine: &Machine) -> Vec<String> {
    machine.store.workspaces().unwrap().into_iter().map(|found| found.name).collect()
}

fn remove(machine: &Machine, workspace: &str) {
    assert!(machine.store.remove_from_bucket(workspace).unwrap());
    assert!(machine.store.remove(workspace).unwrap());
}

fn a_new_machine_continues_from_the_bucket_alone(remote: &Remote) {
    let (first, _) = uploaded(remote);
    let odd = ["日本 🙂.txt", "a+b.txt", "50%.txt", "q?#.txt"];
    let ids = odd.map(|name| first.save_file("w", name, name));
    first.store.attach("w", &ids[0], "talk", b"words").unwrap();
    first.store.upload("w").unwrap();

    let second = remote.machine();
    let [listed] = second.store.workspaces().unwrap().try_into().unwrap();
    assert_eq!((&listed.newest.id, listed.newest.files, listed.is_local), (&ids[3], 5, false));
    assert_eq!(second.saved("w", "q?#.txt").unwrap(), b"q?#.txt");
    assert_eq!(second.store.attachment("w", &ids[0], "talk").unwrap().unwrap(), b"words");
    assert_eq!(second.stored_bytes(), 0);
    assert!(
        second.store.needs_restore("w").unwrap() && !second.store.is_upload_pending("w").unwrap()
    );
    second.restore("w").unwrap();
    assert_eq!(second.state("w"), first.state("w"));

    second.save_file("w", "file", "continued");
    assert_eq!(second.store.upload("w").unwrap().fork, None);
    assert!(first.store.pull("w").unwrap().changed);
    assert!(first.store.needs_restore("w").unwrap());
    first.restore("w").unwrap();
    assert_eq!((first.state("w"), first.ids("w")), (second.state("w"), second.ids("w")));
    assert!(!first.store.pull("w").unwrap().changed);
}

fn work_goes_on_during_an_outage_and_is_uploaded_later(remote: &Remote) {
    let (machine, _) = uploaded(remote);
    remote.set_failing(true);

    machine.save_file("w", "file", "during");
    let error = machine.store.upload("w").unwrap_err();
    assert!(error.is_temporary(), "{error:?}");
    machine.save_file("w", "file", "still");
    assert!(machine.store.is_upload_pending("w").unwrap());

    remote.set_failing(false);
    assert_eq!(machine.store.prune(&all_but_the_newest()).unwrap().checkpoints, 0);
    machine.store.upload("w").unwrap();
    assert!(!machine.store.is_upload_pending("w").unwrap());
    assert_eq!(remote.machine().ids("w"), machine.ids("w"));
    assert_eq!(remote.machine().saved("w", "file").unwrap(), b"still");
}

fn the_later_of_two_writers_is_kept_as_a_fork(remote: &Remote) {
    let ((earlier, _), later) = (uploaded(remote), remote.machine());
    later.restore("w").unwrap();
    earlier.save_file("w", "who", "earlier");
    later.save_file("w", "who", "later");
    earlier.store.upload("w").unwrap();

    let fork = later.store.upload("w").unwrap().fork.unwrap();
    later.save_file("w", "who", "later, still running");
    assert_eq!(later.store.upload("w").unwrap().fork.as_ref(), Some(&fork));
    later.save_file("w", "who", "later, at the end");
    assert_eq!(later.store.pull("w").unwrap().fork.as_ref(), Some(&fork));
    later.restore("w").unwrap();

    assert_eq!(later.read("w", "who"), "earlier");
    assert_eq!(names(&earlier), ["w", &fork]);
    assert_eq!(earlier.saved(&fork, "who").unwrap(), b"later, at the end");
    later.save("w");
    assert_eq!(later.store.upload("w").unwrap().fork, None);
}

fn a_writer_is_fenced_even_if_its_next_number_was_pruned(remote: &Remote) {
    let ((earlier, _), later) = (uploaded(remote), remote.machine());
    later.restore("w").unwrap();
    earlier.save_file("w", "who", "second");
    earlier.save_file("w", "who", "third");
    earlier.store.upload("w").unwrap();
    earlier.store.prune(&all_but_the_newest()).unwrap();

    later.save_file("w", "who", "later");

    assert!(later.store.upload("w").unwrap().fork.is_some());
    assert_eq!(remote.machine().ids("w"), earlier.ids("w"));
}

fn a_removed_name_can_be_used_again(remote: &Remote) {
    let ((machine, _), stale) = (uploaded(remote), remote.machine());
    stale.restore("w").unwrap();
    machine.store.fork("w", None, "w1").unwrap();
    machine.store.upload("w1").unwrap();
    assert!(matches!(stale.store.fork("w", None, "w1"), Err(Error::WorkspaceExists { .. })));

    remove(&machine, "w");
    assert_eq!(names(&remote.machine()), ["w1"]);
    let again = ["new", "newer"].map(|text| machine.save_file("w", "file", text));
    assert_eq!(machine.store.upload("w").unwrap().fork, None);

    assert!(stale.store.pull("w").unwrap().fork.is_some());
    assert_eq!(stale.ids("w"), again);
}

fn removing_a_line_that_lost_its_name_takes_its_fork_and_leaves_the_winner(remote: &Remote) {
    let ((winner, _), loser) = (uploaded(remote), remote.machine());
    loser.restore("w").unwrap();
    winner.save_file("w", "who", "winner");
    winner.store.upload("w").unwrap();
    loser.save_file("w", "who", "loser");
    let expire = || loser.store.remove_uploaded(&loser.store.upload_receipt("w").unwrap().unwrap());

    expire().unwrap();
    assert_eq!(names(&remote.machine()), ["w"], "before the loser knows that it lost");
    loser.store.upload("w").unwrap().fork.unwrap();
    expire().unwrap();
    assert_eq!(names(&remote.machine()), ["w"]);
    loser.save_file("w", "who", "loser again");
    loser.store.upload("w").unwrap().fork.unwrap();
    remove(&loser, "w");
    assert_eq!(names(&remote.machine()), ["w"]);
    assert_eq!(remote.machine().ids("w"), winner.ids("w"));
}

fn unneeded_packs_wait_before_they_are_deleted(remote: &Remote) {
    let (machine, _) = uploaded(remote);
    machine.save_file("kept", "file", "kept");
    machine.store.upload("kept").unwrap();
    remove(&machine, "w");
    let sweep = |prune: &Prune| {
        let pruned = remote.machine().store.prune(prune).unwrap();
        (pruned.remote_packs_waiting, pruned.remote_packs_deleted)
    };

    assert_eq!(sweep(&all_but_the_newest()), (2, 0));
    assert_eq!(sweep(&Prune::default()), (2, 0));
    assert_eq!(sweep(&all_but_the_newest()), (0, 2));
    assert_eq!(sweep(&all_but_the_newest()), (0, 0));
    assert_eq!(remote.machine().saved("kept", "file").unwrap(), b"kept");
}

fn a_marked_pack_that_is_needed_again_survives(remote: &Remote) {
    let ((machine, pack), pruner) = (uploaded_with(remote, b"small"), remote.machine());
    machine.store.fork("w", None, "fork").unwrap();
    remove(&machine, "w");
    assert_eq!(pruner.store.prune(&all_but_the_newest()).unwrap().remote_packs_waiting, 1);

    // A pruner that is in the middle of deleting the pack makes the upload wait.
    remote.set(&format!("marks/{pack}/deleting"), Some(Vec::new()));
    assert!(machine.store.upload("fork").unwrap_err().is_temporary());
    remote.set(&format!("marks/{pack}/deleting"), None);

    // The attempt removed the mark, so the wait starts anew even though no head is there yet.
    assert_eq!(pruner.store.prune(&all_but_the_newest()).unwrap().remote_packs_deleted, 0);
    machine.store.upload("fork").unwrap();
    assert_eq!(pruner.store.prune(&all_but_the_newest()).unwrap(), Default::default());
    assert_eq!(pruner.saved("fork", "file").unwrap(), b"small");
}

fn damage_in_the_bucket_is_named_and_can_be_repaired(remote: &Remote) {
    let (machine, pack) = uploaded(remote);
    let mut flipped = fs::read(&machine.packs()[0]).unwrap();
    flipped[100_000] ^= 1;
    for bytes in [Some(flipped), Some(Vec::new()), None] {
        let (is_missing, other) = (bytes.is_none(), remote.machine());
        remote.set(&format!("packs/{pack}"), bytes);

        let [fault] = other.store.verify(None, true).unwrap().faults.try_into().unwrap();
        assert!(fault.place.ends_with(&pack) && !fault.is_repaired);
        assert_eq!(fault.is_missing, is_missing);
        assert!(matches!(
            other.restore("w"),
            Err(Error::DamagedPack { .. } | Error::MissingPack { .. })
        ));

        assert!(machine.store.verify(Some("w"), true).unwrap().faults[0].is_repaired);
        other.restore("w").unwrap();
        assert_eq!(other.state("w"), machine.state("w"));
    }

    flip_byte(&machine.packs()[0], |size| size / 2);
    assert_eq!(machine.saved("w", "file").unwrap(), noise(0, 200_000));
    assert!(machine.store.verify(None, true).unwrap().faults[0].is_repaired);
    assert_eq!(machine.store.verify(None, false).unwrap().faults, []);
}

#[test]
fn an_upload_cut_off_at_any_request_leaves_a_sound_bucket_and_can_be_repeated() {
    let remote = Remote::gcs();
    let machine = remote.machine();
    for served in 0.. {
        let name = &format!("w{served}");
        let ids = ["first", "second"].map(|text| machine.save_file(name, "file", text));
        remote.script(&format!("status=403&after={served}"));
        let outcome = machine.store.upload(name);
        remote.set_failing(false);
        let other = remote.machine();
        if other.store.exists(name).unwrap() {
            assert_eq!(other.store.verify(Some(name), false).unwrap().faults, []);
        }

        assert_eq!(machine.store.upload(name).unwrap().fork, None);
        assert_eq!(other.ids(name), ids);
        match outcome {
            Ok(_) => return assert!(served > 5),
            Err(error) => assert!(!error.is_temporary(), "{error:?}"),
        }
    }
}

#[test]
fn a_few_refusals_are_ridden_out() {
    let remote = Remote::gcs();
    remote.script("status=503&after=2&count=2");
    let (machine, _) = uploaded(&remote);
    assert_eq!(remote.machine().ids("w"), machine.ids("w"));
}

#[test]
fn an_outage_in_a_restore_fails_it_openly() {
    let remote = Remote::gcs();
    let ((first, _), second) = (uploaded(&remote), remote.machine());
    second.store.pull("w").unwrap();
    remote.script("status=503&after=1");

    assert!(second.restore("w").unwrap_err().is_temporary());
    let outcome = second.store.checkpoint("w", &second.folders("w"), "".into());
    assert!(matches!(outcome, Err(Error::NeedsRestore { .. })));

    remote.set_failing(false);
    second.restore("w").unwrap();
    assert_eq!(second.state("w"), first.state("w"));
}

#[test]
fn a_server_that_hangs_up_is_temporary_and_a_missing_bucket_is_not() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let down = variables(&[("STORAGE_EMULATOR_HOST", &listener.local_addr().unwrap().to_string())]);
    std::thread::spawn(move || listener.incoming().for_each(drop));
    let remote = Remote::gcs();
    let upload = |url, variables| {
        let machine = Machine::with(Bucket::open(url, variables).ok());
        machine.save("w");
        machine.store.upload("w").unwrap_err()
    };

    assert!(upload("gs://stowbox", &down).is_temporary());
    assert!(matches!(
        upload("gs://other", &remote.variables),
        Error::Bucket { temporary: false, .. }
    ));
}

#[test]
fn a_pack_meant_for_no_bucket_does_not_reach_one_through_shared_content() {
    let (remote, mut machine) = (Remote::folder(), Machine::new());
    machine.write("private", "secret", noise(1, 50_000));
    machine.save_file("private", "library", noise(2, 50_000));

    machine.store = Store::open(machine.scratch.path().join("store"), Some(remote.bucket()));
    machine.save_file("public", "library", noise(2, 50_000));
    machine.store.upload("public").unwrap();

    let packs = fs::read_dir(format!("{}/packs", remote.url)).unwrap();
    assert!(packs.map(|pack| pack.unwrap().metadata().unwrap().len()).sum::<u64>() < 55_000);
}

#[test]
fn bad_settings_are_refused_before_anything_is_contacted() {
    let keys = [("AWS_ACCESS_KEY_ID", "made-up"), ("AWS_SECRET_ACCESS_KEY", "made-up")];
    for (url, given) in [("s3://b", &keys[..1]), ("s3://b", &[]), ("gs://b", &keys)] {
        assert!(matches!(Bucket::open(url, &variables(given)), Err(Error::NoCredentials { .. })));
    }
    for url in ["", "ftp://b", "s3://", "s3://b/../c", "s3://b//c//d", "s3://b?x"] {
        assert!(
            matches!(Bucket::open(url, &variables(&keys)), Err(Error::BucketSettings { .. })),
            "{url}"
        );
    }
    for bad in [
        ("AWS_ENDPOINT", "localhost:9000"),
        ("AWS_SESSION_TOKEN", "a\nb"),
        ("AWS_REGION", "us east"),
    ] {
        let outcome = Bucket::open("s3://b", &variables(&[keys[0], keys[1], bad]));
        assert!(matches!(outcome, Err(Error::BucketSettings { .. })), "{bad:?}");
    }
}

#[test]
fn a_lost_checkpoint_does_not_hold_up_the_upload_of_later_ones() {
    let remote = Remote::folder();
    let machine = remote.machine();
    let lost = machine.save_file("w", "file", noise(0, 100_000));
    flip_byte(&machine.packs()[0], |size| size / 2);
    assert!(matches!(machine.store.upload("w"), Err(Error::DamagedPack { .. })));
    machine.store.verify(None, false).unwrap();
    let sound = machine.save("w");

    assert_eq!(machine.store.upload("w").unwrap().left_out, [lost]);
    assert_eq!(remote.machine().ids("w"), [sound]);
    assert_eq!(remote.machine().saved("w", "file").unwrap(), noise(0, 100_000));
}

#[test]
fn removing_leaves_another_workspace_of_the_same_name() {
    let remote = Remote::folder();
    let ours = remote.machine();
    ours.save_file("w", "who", "never uploaded");
    let (theirs, _) = uploaded(&remote);

    assert!(!ours.store.remove_from_bucket("w").unwrap());
    assert_eq!(remote.machine().ids("w"), theirs.ids("w"));
}

#[test]
fn a_bucket_of_the_same_name_on_another_server_gets_its_own_upload() {
    let (old, new) = (Remote::gcs(), Remote::gcs());
    let (mut machine, _) = uploaded(&old);
    machine.store = Store::open(machine.scratch.path().join("store"), Some(new.bucket()));

    assert!(machine.store.is_upload_pending("w").unwrap());
    machine.store.upload("w").unwrap();
    assert_eq!(new.machine().saved("w", "file").unwrap(), noise(0, 200_000));
}
